//! The local tier: decoded entries, bounded in bytes.
//!
//! Nothing is removed when a guard is invalidated. Its counter moves, and the entry stops matching.
//! A match proves freshness only under trust, which the caller must check first.

mod counters;

use std::hash::{BuildHasher, Hash, Hasher};
use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard};
use quick_cache::unsync::Cache;
use quick_cache::{DefaultHashBuilder, Equivalent, Weighter};

pub(crate) use self::counters::Counters;
use self::counters::Summary;
use crate::clock::Moment;
use crate::codec::Value;
use crate::entry::KeyspaceId;
use crate::entry::{Entry, EntryKey, EntryKeyRef, StampedGuard};
use crate::key::KeyText;
use crate::observe::StatCounters;

/// What the map and the allocator spend on an entry, besides the structs counted below.
const BOOKKEEPING: usize = 128;

/// An entry, and a copy of what a hit needs from it. Following a pointer would cost the hit more
/// than all its other work.
struct Slot {
    value: Option<Value>,
    refresh_at: Moment,
    stamp: Summary,
    stats: Arc<StatCounters>,
    entry: Arc<Entry>,
    was_hit: AtomicBool,
}

impl Slot {
    #[inline(always)]
    fn if_hit(&self, now: Moment, counters: &Counters, on_first: impl FnOnce()) -> Option<&Self> {
        // Has the value's memory fetched together with the counters', and not afterwards.
        black_box(self.value.as_ref().map(Arc::strong_count));
        let is_hit = now < self.refresh_at
            && (counters.match_summary(&self.stamp) || counters.match_stamp(&self.entry.stamp));
        if is_hit && !self.was_hit.load(Relaxed) {
            self.was_hit.store(true, Relaxed);
            on_first();
        }
        is_hit.then_some(self)
    }
}

/// Spares a reader that waits for a probe a second lookup.
pub(crate) struct Candidate {
    value: Option<Value>,
    stamp: Summary,
    /// For a long stamp, some counter of which has usually been moved by another guard.
    entry: Option<Arc<Entry>>,
}

impl Candidate {
    /// The value, if its stamp still plainly matches.
    #[inline]
    pub fn confirm(self, counters: &Counters) -> Option<Option<Value>> {
        let is_valid = counters.match_summary(&self.stamp)
            || self.entry.is_some_and(|it| counters.match_stamp(&it.stamp));
        is_valid.then_some(self.value)
    }
}

struct ByMemory;

impl Weighter<Hashed<EntryKey>, Slot> for ByMemory {
    fn weight(&self, Hashed(_, key): &Hashed<EntryKey>, Slot { entry, .. }: &Slot) -> u64 {
        let names = entry.stamp.iter().filter(|stamped| !stamped.guard.is_wide());
        let names: usize =
            names.map(|stamped| stamped.guard.name().len() + size_of::<StampedGuard>()).sum();
        // The map also remembers evicted keys, each in a slot of the same size.
        let structs = size_of::<(Hashed<EntryKey>, Slot)>() * 3 / 2 + size_of::<Entry>();
        (BOOKKEEPING + structs + key.key.as_bytes().len() + names + entry.bytes) as u64
    }
}

/// A key and its hash, which finds both its shard and its place there.
#[derive(Clone, PartialEq, Eq)]
struct Hashed<K>(u64, K);

impl<K> Hash for Hashed<K> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0);
    }
}

impl Equivalent<Hashed<EntryKey>> for Hashed<EntryKeyRef<'_>> {
    #[inline]
    fn equivalent(&self, other: &Hashed<EntryKey>) -> bool {
        self.1.equivalent(&other.1)
    }
}

type Shard = Cache<Hashed<EntryKey>, Slot, ByMemory>;

/// The locks are ours because `quick_cache`'s own lend no value: they only hand out clones.
pub(crate) struct Local {
    /// A power of two of them.
    shards: Box<[ShardedLock<Shard>]>,
    hasher: DefaultHashBuilder,
}

impl Local {
    pub fn new(capacity: usize, largest_value: usize) -> Self {
        // A value has to fit in one shard.
        let count = 1 << (capacity / 2 / largest_value).clamp(1, 64).ilog2();
        let shard = |_| Shard::with_weighter((capacity / count) as u64, ByMemory).into();
        Self { shards: (0..count).map(shard).collect(), hasher: DefaultHashBuilder::default() }
    }

    pub fn get(&self, keyspace: KeyspaceId, key: &KeyText) -> Option<Arc<Entry>> {
        let key = self.hashed(keyspace, key);
        Some(read(self.shard(&key)).get(&key)?.entry.clone())
    }

    /// What [`hit`](Self::hit) would give, for a reader that has yet to earn trust.
    pub fn candidate(
        &self,
        keyspace: KeyspaceId,
        key: &KeyText,
        now: Moment,
        counters: &Counters,
        on_first: impl FnOnce(),
    ) -> Option<Candidate> {
        let key = self.hashed(keyspace, key);
        let shard = read(self.shard(&key));
        let Slot { value, stamp, entry, .. } = shard.get(&key)?.if_hit(now, counters, on_first)?;
        let entry = (!stamp.is_short()).then(|| entry.clone());
        Some(Candidate { value: value.clone(), stamp: stamp.clone(), entry })
    }

    /// Counts a hit and gives the value, if its stamp matches and its expiry is far off. `on_first` runs
    /// if the entry has had no hit before.
    #[inline(always)]
    pub fn hit(
        &self,
        keyspace: KeyspaceId,
        key: &KeyText,
        now: Moment,
        counters: &Counters,
        on_first: impl FnOnce(),
    ) -> Option<Option<Value>> {
        let key = self.hashed(keyspace, key);
        let shard = read(self.shard(&key));
        let slot = shard.get(&key)?.if_hit(now, counters, on_first)?;
        slot.stats.local_hit();
        Some(slot.value.clone())
    }

    /// Reads before `refresh_at` need not think about expiry.
    pub fn insert(
        &self,
        keyspace: KeyspaceId,
        key: &KeyText,
        entry: Arc<Entry>,
        refresh_at: Moment,
        stats: Arc<StatCounters>,
    ) {
        let slot = Slot {
            value: entry.value.clone(),
            refresh_at,
            stamp: Summary::of(&entry.stamp),
            stats,
            entry,
            was_hit: false.into(),
        };
        let key = Hashed(self.hashed(keyspace, key).0, EntryKey::new(keyspace, key));
        self.shard(&key).write().unwrap_or_else(PoisonError::into_inner).insert(key, slot);
    }

    pub fn bytes(&self) -> u64 {
        self.shards.iter().map(|shard| read(shard).weight()).sum()
    }

    #[inline(always)]
    fn hashed<'k>(&self, keyspace: KeyspaceId, key: &'k KeyText) -> Hashed<EntryKeyRef<'k>> {
        let (key, mut hasher) = (EntryKeyRef(keyspace, key), self.hasher.build_hasher());
        key.hash(&mut hasher);
        Hashed(hasher.finish(), key)
    }

    #[inline(always)]
    fn shard<K>(&self, Hashed(hash, _): &Hashed<K>) -> &ShardedLock<Shard> {
        &self.shards[(hash >> 32) as usize & (self.shards.len() - 1)]
    }
}

#[inline]
fn read(shard: &ShardedLock<Shard>) -> ShardedLockReadGuard<'_, Shard> {
    shard.read().unwrap_or_else(PoisonError::into_inner)
}
