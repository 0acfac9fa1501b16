//! Merges concurrent reads into one `MGET`, in which each key is asked for once.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use larder_core::store::{Fault, Found, Names};
use larder_core::task::batcher::{BatchHandler, Batcher, TRIP_WEIGHT};
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::fault::{self, Outcome};
use crate::keys::Key;
use crate::large;
use crate::reply::{bytes_of, values_of};
use crate::router::Router;
use crate::shard::{Lane, Reply};

pub(crate) struct Reads(Arc<Batcher<ReadHandler>>);

struct ReadHandler(Arc<Router>);

impl Reads {
    pub fn new(router: Arc<Router>) -> Self {
        Self(Batcher::new(ReadHandler(router)))
    }

    pub async fn read(&self, read: Names) -> Outcome<Found> {
        fault::refuse_if(self.0.is_full())?;
        let weight = read.entries().len() + read.guards().len();
        if weight <= TRIP_WEIGHT {
            return self.0.call(read, weight.max(1)).await;
        }
        Box::pin(self.read_in_parts(read)).await
    }

    async fn read_in_parts(&self, read: Names) -> Outcome<Found> {
        let mut found = Found::default();
        for part in read.split(TRIP_WEIGHT) {
            let part = self.0.call(part, TRIP_WEIGHT).await?;
            found.entries.extend(part.entries);
            found.tokens.extend(part.tokens);
        }
        Ok(found)
    }
}

impl BatchHandler for ReadHandler {
    type Call = Names;
    type Answer = Found;
    type Error = Fault;

    /// So that Redis works on these while the next ones gather.
    const SEND_AT: usize = 32;

    fn runtime(&self) -> Cow<'_, Handle> {
        Cow::Borrowed(&self.0.runtime)
    }

    fn dropped() -> Fault {
        fault::shut_down()
    }

    async fn run(
        &self,
        close: impl FnOnce() -> Vec<Names> + Send,
        since: Instant,
    ) -> Outcome<Vec<Found>> {
        let reads = close();
        let names = &self.0.generation.keys;
        let mut keys = Vec::new();
        let entry_places = place(&reads, Names::entries, |entry| names.entry(entry), &mut keys);
        let entry_count = keys.len();
        let guard_places = place(&reads, Names::guards, |guard| names.guard(guard), &mut keys);

        let (room, since) = self.0.small_entries.enter(entry_count, since).await;
        // Unlike `GET`, this reads a key of the wrong type as missing.
        let replies = self.0.run(Lane::Read, self.0.commands_on("MGET", &keys), since).await?;
        drop(room);
        let mut entries = Vec::with_capacity(entry_count);
        let mut tokens = Vec::with_capacity(keys.len() - entry_count);
        for Reply { value, source } in replies {
            for value in values_of(value)? {
                if entries.len() < entry_count {
                    entries.push(bytes_of(value));
                } else {
                    tokens.push(source.token(&value, since).await?);
                }
            }
        }
        if entries.len() + tokens.len() != keys.len() {
            return Err(fault::unexpected());
        }
        large::fetch(&self.0, &keys, &mut entries).await?;

        if reads.len() == 1 {
            return Ok(vec![Found { entries, tokens }]);
        }
        let (mut entry_places, mut guard_places) = (&entry_places[..], &guard_places[..]);
        let answer = |read: &Names| {
            let of_entries = entry_places.split_off(..read.entries().len()).unwrap_or_default();
            let of_guards = guard_places.split_off(..read.guards().len()).unwrap_or_default();
            Found {
                entries: of_entries.iter().map(|&place| entries[place].clone()).collect(),
                tokens: of_guards.iter().map(|&place| tokens[place]).collect(),
            }
        };
        Ok(reads.iter().map(answer).collect())
    }
}

/// Appends the keys of some names, and says where among those each name's is. Concurrent reads
/// carry the same wide guards and often want the same popular rows, which are asked for once.
/// A read that is alone needs no places.
fn place<'a, Listed: ExactSizeIterator<Item = &'a [u8]>>(
    reads: &'a [Names],
    of_read: impl Fn(&'a Names) -> Listed,
    key: impl Fn(&'a [u8]) -> Key<'a>,
    keys: &mut Vec<Key<'a>>,
) -> Vec<usize> {
    let (start, count) = (keys.len(), reads.iter().map(|read| of_read(read).len()).sum());
    let names = reads.iter().flat_map(&of_read);
    keys.reserve(count);
    if reads.len() == 1 {
        keys.extend(names.map(key));
        return Vec::new();
    }
    let mut asked = HashMap::with_capacity_and_hasher(count, RandomState::default());
    let mut places = Vec::with_capacity(count);
    places.extend(names.map(|name| {
        *asked.entry(name).or_insert_with(|| {
            keys.push(key(name));
            keys.len() - 1 - start
        })
    }));
    places
}
