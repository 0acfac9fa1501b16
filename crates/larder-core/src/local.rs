//! The local tier: decoded entries, bounded in bytes.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, PoisonError};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard};
use quick_cache::unsync::Cache;
use quick_cache::{DefaultHashBuilder, Equivalent, Weighter};

use crate::clock::Moment;
use crate::codec::Value;
use crate::counters::{Counters, Summary};
use crate::entry::{Entry, Seen};
use crate::key::KeyText;
use crate::space::Space;
use crate::stats::Tally;

/// What the map and the allocator spend on an entry, besides the structs counted below.
const BOOKKEEPING: usize = 128;

/// Names an entry in this process.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct EntryKey {
    pub space: u64,
    pub key: KeyText,
}

impl EntryKey {
    pub fn new(space: &Space, key: &KeyText) -> Self {
        Self { space: space.id, key: key.clone() }
    }
}

impl Hash for EntryKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Borrowed(self.space, &self.key).hash(state);
    }
}

struct Borrowed<'a>(u64, &'a KeyText);

impl Hash for Borrowed<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0);
        state.write(self.1.as_bytes());
    }
}

impl Equivalent<EntryKey> for Borrowed<'_> {
    #[inline]
    fn equivalent(&self, other: &EntryKey) -> bool {
        self.0 == other.space && self.1.as_bytes() == other.key.as_bytes()
    }
}

/// An entry, and a copy of what a hit needs from it. Following a pointer would cost the hit more
/// than all its other work.
struct Kept {
    value: Option<Value>,
    carefree_until: Moment,
    stamp: QuickStamp,
    tally: Arc<Tally>,
    entry: Arc<Entry>,
}

impl Kept {
    #[inline]
    fn is_hit(&self, now: Moment, counters: &Counters) -> bool {
        now < self.carefree_until && self.stamp.matches(counters)
    }
}

#[derive(Clone)]
enum QuickStamp {
    Short(Summary),
    Long(Arc<Entry>),
}

impl QuickStamp {
    #[inline]
    fn matches(&self, counters: &Counters) -> bool {
        match self {
            Self::Short(summary) => counters.match_summary(summary),
            Self::Long(entry) => counters.match_stamp(&entry.stamp),
        }
    }
}

/// Spares a reader that waits for a probe a second lookup.
pub(crate) struct Candidate {
    value: Option<Value>,
    stamp: QuickStamp,
}

impl Candidate {
    /// The value, if its stamp still matches.
    #[inline]
    pub fn confirm(self, counters: &Counters) -> Option<Option<Value>> {
        self.stamp.matches(counters).then_some(self.value)
    }
}

struct ByMemory;

impl Weighter<EntryKey, Kept> for ByMemory {
    fn weight(&self, key: &EntryKey, Kept { entry, .. }: &Kept) -> u64 {
        let names = entry.stamp.iter().filter(|seen| !seen.guard.is_wide());
        let names: usize = names.map(|seen| seen.guard.name().len() + size_of::<Seen>()).sum();
        // The map also remembers evicted keys, each in a slot of the same size.
        let structs = size_of::<(EntryKey, Kept)>() * 3 / 2 + size_of::<Entry>();
        (BOOKKEEPING + structs + key.key.as_bytes().len() + names + entry.bytes) as u64
    }
}

type Shard = Cache<EntryKey, Kept, ByMemory>;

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

    pub fn get(&self, space: &Space, key: &KeyText) -> Option<Arc<Entry>> {
        let key = Borrowed(space.id, key);
        Some(read(self.shard(&key)).get(&key)?.entry.clone())
    }

    /// What [`hit`](Self::hit) would give, for a reader that has yet to earn trust.
    pub fn candidate(
        &self,
        space: &Space,
        key: &KeyText,
        now: Moment,
        counters: &Counters,
    ) -> Option<Candidate> {
        let key = Borrowed(space.id, key);
        let shard = read(self.shard(&key));
        let Kept { value, stamp, .. } =
            shard.get(&key).filter(|kept| kept.is_hit(now, counters))?;
        Some(Candidate { value: value.clone(), stamp: stamp.clone() })
    }

    /// Counts a hit and gives the value, if its stamp matches and its expiry is far off.
    #[inline]
    pub fn hit(
        &self,
        space: &Space,
        key: &KeyText,
        now: Moment,
        counters: &Counters,
    ) -> Option<Option<Value>> {
        let key = Borrowed(space.id, key);
        let shard = read(self.shard(&key));
        let kept = shard.get(&key).filter(|kept| kept.is_hit(now, counters))?;
        kept.tally.local_hit();
        Some(kept.value.clone())
    }

    /// Reads before `carefree_until` need not think about expiry.
    pub fn insert(
        &self,
        space: &Space,
        key: &KeyText,
        entry: Arc<Entry>,
        carefree_until: Moment,
        tally: Arc<Tally>,
    ) {
        let kept = Kept {
            value: entry.value.clone(),
            carefree_until,
            stamp: Summary::of(&entry.stamp)
                .map_or_else(|| QuickStamp::Long(entry.clone()), QuickStamp::Short),
            tally,
            entry,
        };
        let shard = self.shard(&Borrowed(space.id, key));
        let key = EntryKey::new(space, key);
        shard.write().unwrap_or_else(PoisonError::into_inner).insert(key, kept);
    }

    pub fn bytes(&self) -> u64 {
        self.shards.iter().map(|shard| read(shard).weight()).sum()
    }

    #[inline]
    fn shard(&self, key: &Borrowed<'_>) -> &ShardedLock<Shard> {
        &self.shards[(self.hasher.hash_one(key) >> 32) as usize & (self.shards.len() - 1)]
    }
}

#[inline]
fn read(shard: &ShardedLock<Shard>) -> ShardedLockReadGuard<'_, Shard> {
    shard.read().unwrap_or_else(PoisonError::into_inner)
}
