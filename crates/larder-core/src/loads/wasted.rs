//! Which keys and queries are loaded again and again, with no hit in between.
//!
//! Their loads do without Redis: no lookup, no lock and no fill. The local tier still keeps what they
//! give, so the first hit brings them back, and so does a pause.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::RandomState;

use crate::clock::Moment;
use crate::entry::{EntryKeyRef, KeyspaceId};
use crate::key::KeyText;

/// Loads of one key in a row.
const MOST_OF_A_KEY: u16 = 16;

/// Loads of one query in a row, whatever its arguments. Few caches are so cold that nothing hits for as long.
const MOST_OF_A_QUERY: u16 = 2_048;

/// Two loads in so many still use Redis, one to fill it and one to find that. A node that has no local
/// tier would otherwise not hit again.
const PERIOD: u16 = 16;

const CELLS: usize = 2_048;

#[derive(Default)]
pub(crate) struct WastedLoads {
    of_keys: Streaks,
    of_queries: Streaks,
    hasher: RandomState,
}

impl WastedLoads {
    pub fn note_hit(&self, keyspace: KeyspaceId, key: &KeyText) {
        self.of_keys.end(self.hash(keyspace, key));
        self.of_queries.end(keyspace.hash());
    }

    /// `is_query` has it count for the whole keyspace too.
    pub fn note_load(&self, keyspace: KeyspaceId, key: &KeyText, is_query: bool, now: Moment) {
        self.of_keys.lengthen(self.hash(keyspace, key), now);
        if is_query {
            self.of_queries.lengthen(keyspace.hash(), now);
        }
    }

    /// Whether the key's next load should do without Redis.
    pub fn skips_redis(&self, keyspace: KeyspaceId, key: &KeyText, now: Moment) -> bool {
        let skips = |loads: u16, most: u16| loads >= most && loads % PERIOD < PERIOD - 2;
        match self.of_queries.length(keyspace.hash(), now) {
            loads @ MOST_OF_A_QUERY.. => skips(loads, MOST_OF_A_QUERY),
            _ => skips(self.of_keys.length(self.hash(keyspace, key), now), MOST_OF_A_KEY),
        }
    }

    pub fn never_hits(&self, query: KeyspaceId, now: Moment) -> bool {
        self.of_queries.length(query.hash(), now) >= MOST_OF_A_QUERY
    }

    fn hash(&self, keyspace: KeyspaceId, key: &KeyText) -> u64 {
        self.hasher.hash_one(EntryKeyRef(keyspace, key))
    }
}

/// Counts by hash. A race or a collision loses a count, which only keeps a key in Redis for longer.
///
/// A cell holds 32 more bits of the hash, the second of the last load, and the count.
struct Streaks(Box<[AtomicU64]>);

impl Streaks {
    /// It ends after a whole second without a load.
    fn length(&self, hash: u64, now: Moment) -> u16 {
        let held = self.cell(hash).load(Relaxed);
        let is_recent =
            second(now).wrapping_sub((held >> 16) as u16).cast_signed().unsigned_abs() <= 1;
        if held >> 32 == hash >> 32 && is_recent { held as u16 } else { 0 }
    }

    fn lengthen(&self, hash: u64, now: Moment) {
        let length = self.length(hash, now).checked_add(1).unwrap_or(MOST_OF_A_QUERY);
        let held = hash >> 32 << 32 | u64::from(second(now)) << 16 | u64::from(length);
        self.cell(hash).store(held, Relaxed);
    }

    /// Mostly only reads, so that hits on different cores stay out of each other's way.
    fn end(&self, hash: u64) {
        if self.cell(hash).load(Relaxed) >> 32 == hash >> 32 {
            self.cell(hash).store(0, Relaxed);
        }
    }

    fn cell(&self, hash: u64) -> &AtomicU64 {
        &self.0[hash as usize % CELLS]
    }
}

impl Default for Streaks {
    fn default() -> Self {
        Self((0..CELLS).map(|_| AtomicU64::new(0)).collect())
    }
}

fn second(moment: Moment) -> u16 {
    (moment / 1_000_000_000) as u16
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::entry::{Keyspace, ScopeId};

    const SECOND: Moment = 1_000_000_000;

    /// How many of the loads skip Redis.
    fn load(
        wasted: &WastedLoads,
        keys: impl Iterator<Item = u32>,
        is_query: bool,
        now: Moment,
    ) -> usize {
        let load = |key: &KeyText| {
            let skips = wasted.skips_redis(keyspace(), key, now);
            wasted.note_load(keyspace(), key, is_query, now);
            skips
        };
        keys.map(|it| KeyText::of(&it)).filter(load).count()
    }

    fn keyspace() -> KeyspaceId {
        Keyspace::uncached::<()>("any").id_in(ScopeId::NONE)
    }

    #[test]
    fn a_key_skips_redis_until_it_hits_or_pauses() {
        let wasted = WastedLoads::default();
        let skipped = |loads, now| load(&wasted, std::iter::repeat_n(7, loads), false, now);
        assert_eq!((skipped(16, 0), skipped(32, SECOND)), (0, 28));
        wasted.note_hit(keyspace(), &KeyText::of(&8));
        assert_eq!(skipped(1, 2 * SECOND), 1);
        assert_eq!((skipped(16, 4 * SECOND), skipped(1, 4 * SECOND)), (0, 1));
        wasted.note_hit(keyspace(), &KeyText::of(&7));
        assert_eq!(skipped(16, 4 * SECOND), 0);
        assert_eq!(load(&wasted, 100..10_000, false, 4 * SECOND), 0, "a scan of rows is no waste");
    }

    #[test]
    fn a_query_skips_redis_for_as_long_as_no_argument_hits() {
        let wasted = WastedLoads::default();
        let skipped = |arguments: Range<u32>| load(&wasted, arguments, true, 0);
        assert_eq!(skipped(0..2_048), 0);
        // Past the largest count that a cell holds.
        assert_eq!(skipped(10_000..90_000), 70_000);
        wasted.note_hit(keyspace(), &KeyText::of(&7));
        assert_eq!((wasted.never_hits(keyspace(), 0), skipped(0..1_000)), (false, 0));
    }
}
