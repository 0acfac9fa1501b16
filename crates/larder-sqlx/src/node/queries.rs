//! What a node remembers of its queries: where each one's entries live, what it last loaded, and where its joins led.

use std::any::TypeId;
use std::collections::{BTreeSet, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, PoisonError};

use crossbeam_utils::sync::ShardedLock;
use larder_core::{KeyText, Keyspace};
use parking_lot::Mutex;
use quick_cache::{Equivalent, Weighter, sync, unsync};
use xxhash_rust::xxh3::xxh3_64;

/// Past this much SQL, the keyspaces that are used least are made again.
const MOST_BYTES: u64 = 16 << 20;

/// Further queries share one name in statistics and metrics.
const MOST_NAMES: usize = 500;

/// Names are never freed, so all the nodes of a process have a limit too.
const MOST_NAMES_IN_PROCESS: usize = 100_000;

const MOST_RESULTS: usize = 50_000;

/// Past this much, the witnesses that are used least are read again.
const MOST_WITNESS_BYTES: u64 = 16 << 20;

/// What a set of strings spends on each, and on its first node.
const BYTES_PER_VALUE: usize = 64;
const BYTES_PER_WITNESS: usize = 320;

/// The spelling of each witness's values. `None` where they are too many, or not known.
pub(crate) type Witnessed = Vec<Option<BTreeSet<String>>>;

static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());

/// What sets a query's entries apart, besides its SQL and its arguments.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    /// Of its rows and what decodes them.
    pub types: TypeId,
    pub is_first_row: bool,
    pub is_declared: bool,
}

#[derive(Clone, PartialEq, Eq)]
struct Key(Shape, Box<str>);

struct KeyRef<'a>(Shape, &'a str);

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        KeyRef(self.0, &self.1).hash(state);
    }
}

impl Hash for KeyRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.types.hash(state);
        state.write(self.1.as_bytes());
    }
}

impl Equivalent<Key> for KeyRef<'_> {
    #[inline]
    fn equivalent(&self, other: &Key) -> bool {
        self.0 == other.0 && self.1 == &*other.1
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<u64, Arc<Witnessed>> for BySize {
    fn weight(&self, _: &u64, witnessed: &Arc<Witnessed>) -> u64 {
        let values = witnessed.iter().flatten().flatten().map(|it| BYTES_PER_VALUE + it.len());
        (values.sum::<usize>() + witnessed.len() * BYTES_PER_WITNESS) as u64
    }
}

impl Weighter<Key, Keyspace> for BySize {
    fn weight(&self, key: &Key, _: &Keyspace) -> u64 {
        (size_of::<(Key, Keyspace)>() + key.1.len()) as u64
    }
}

pub(crate) struct Queries {
    /// The lock is ours because that of `quick_cache` would have all readers write to one place.
    keyspaces: ShardedLock<unsync::Cache<Key, Keyspace, BySize>>,
    names: Mutex<HashSet<&'static str>>,
    /// A hash of each entry's last result, by a hash of its name.
    results: sync::Cache<u64, u64>,
    /// The last witnesses, by a hash of the statement that reads them. They are only ever a guess.
    witnesses: sync::Cache<u64, Arc<Witnessed>, BySize>,
}

impl Default for Queries {
    fn default() -> Self {
        Self {
            keyspaces: unsync::Cache::with_weighter(MOST_BYTES, BySize).into(),
            names: Mutex::default(),
            results: sync::Cache::new(MOST_RESULTS),
            witnesses: sync::Cache::with_weighter(MOST_RESULTS, MOST_WITNESS_BYTES, BySize),
        }
    }
}

impl Queries {
    /// `make` is given the query's name, and a short text that stands for its SQL.
    #[inline]
    pub fn keyspace(
        &self,
        shape: Shape,
        sql: &str,
        make: impl FnOnce(&'static str, &str) -> Keyspace,
    ) -> Keyspace {
        let keyspaces = self.keyspaces.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = keyspaces.get(&KeyRef(shape, sql)) {
            return known.clone();
        }
        drop(keyspaces);
        let new = make(self.name(sql), KeyText::spelled(|out| out.text(sql)).as_str());
        let mut keyspaces = self.keyspaces.write().unwrap_or_else(PoisonError::into_inner);
        keyspaces.insert(Key(shape, sql.into()), new.clone());
        new
    }

    /// The same on every node and in every release.
    pub fn name(&self, sql: &str) -> &'static str {
        let name = format!("query.{:08x}", xxh3_64(sql.as_bytes()) as u32);
        let mut own = self.names.lock();
        if let Some(known) = own.get(&*name) {
            return known;
        }
        let mut all = NAMES.lock();
        if own.len() >= MOST_NAMES || all.len() >= MOST_NAMES_IN_PROCESS {
            return "query";
        }
        let name = all.get(&*name).copied().unwrap_or_else(|| name.leak());
        all.insert(name);
        own.insert(name);
        name
    }

    pub fn last_witnesses(&self, statement: u64) -> Option<Arc<Witnessed>> {
        self.witnesses.get(&statement)
    }

    /// Witnesses that follow no join are forgotten, since no load would read them again.
    pub fn note_witnesses(&self, statement: u64, found: &Arc<Witnessed>) {
        match found.iter().any(Option::is_some) {
            true => self.witnesses.insert(statement, found.clone()),
            false => drop(self.witnesses.remove(&statement)),
        }
    }

    /// Remembers a result, and says whether the entry's last one was the same.
    pub fn is_unchanged(&self, entry: u64, result: u64) -> bool {
        let last = self.results.get(&entry);
        self.results.insert(entry, result);
        last == Some(result)
    }
}
