//! The local tier: decoded entries, bounded in bytes.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, Equivalent, OptionsBuilder, Weighter};

use crate::entry::{Entry, Seen};
use crate::error::{ErrorKind, Result};
use crate::key::KeyText;
use crate::space::Space;

/// What the map and the allocator spend on an entry, besides the structs counted below.
const BOOKKEEPING: usize = 128;

/// Sizes the map's memory of evicted keys. It need only be of the right order.
const TYPICAL_ENTRY: usize = 1024;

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

#[derive(Clone)]
struct ByMemory;

impl Weighter<EntryKey, Arc<Entry>> for ByMemory {
    fn weight(&self, key: &EntryKey, entry: &Arc<Entry>) -> u64 {
        let names = entry.stamp.iter().filter(|seen| !seen.guard.is_wide());
        let names: usize = names.map(|seen| seen.guard.name().len() + size_of::<Seen>()).sum();
        let structs = size_of::<EntryKey>() + size_of::<Entry>();
        (BOOKKEEPING + structs + key.key.as_bytes().len() + names + entry.bytes) as u64
    }
}

pub(crate) struct Local(Cache<EntryKey, Arc<Entry>, ByMemory>);

impl Local {
    pub fn new(capacity: usize, largest_value: usize) -> Result<Self> {
        // A value has to fit in one shard.
        let shards = (capacity / 2 / largest_value).clamp(1, 64);
        let options = OptionsBuilder::new()
            .shards(1 << shards.ilog2())
            .weight_capacity(capacity as u64)
            .estimated_items_capacity((capacity / TYPICAL_ENTRY).max(1))
            .build()
            .map_err(|error| ErrorKind::Setup.caused_by("`local_capacity` is not usable", error))?;
        Ok(Self(Cache::with_options(
            options,
            ByMemory,
            DefaultHashBuilder::default(),
            DefaultLifecycle::default(),
        )))
    }

    #[inline]
    pub fn get(&self, space: &Space, key: &KeyText) -> Option<Arc<Entry>> {
        self.0.get(&Borrowed(space.id, key))
    }

    pub fn insert(&self, space: &Space, key: &KeyText, entry: Arc<Entry>) {
        self.0.insert(EntryKey::new(space, key), entry);
    }

    pub fn bytes(&self) -> u64 {
        self.0.weight()
    }
}
