//! Merges concurrent reads into one `MGET`.

use std::sync::Arc;

use bytes::Bytes;
use larder_core::guard::Guard;
use larder_core::store::Found;
use redis::Value;
use tokio::time::Instant;

use crate::batch::{Batcher, TRIP_WEIGHT, Work};
use crate::fault::{self, Outcome};
use crate::router::Router;
use crate::shard::{Lane, Reply};

pub(crate) struct Reads(pub Arc<Router>);

pub(crate) struct Read {
    pub entries: Vec<String>,
    pub guards: Vec<Guard>,
}

impl Batcher<Reads> {
    pub async fn read(self: &Arc<Self>, read: Read) -> Outcome<Found> {
        self.admit()?;
        let weight = read.entries.len() + read.guards.len();
        if weight <= TRIP_WEIGHT {
            return self.call(read, weight.max(1)).await;
        }
        let mut found = Found::default();
        let (mut entries, mut guards) = (read.entries.into_iter(), read.guards.into_iter());
        while entries.len() + guards.len() > 0 {
            let entries: Vec<_> = entries.by_ref().take(TRIP_WEIGHT).collect();
            let guards = guards.by_ref().take(TRIP_WEIGHT - entries.len()).collect();
            let part = self.call(Read { entries, guards }, TRIP_WEIGHT).await?;
            found.entries.extend(part.entries);
            found.tokens.extend(part.tokens);
        }
        Ok(found)
    }
}

impl Work for Reads {
    type Call = Read;
    type Answer = Found;

    async fn run(&self, reads: Vec<Read>, since: Instant) -> Outcome<Vec<Found>> {
        let names = &self.0.generation.keys;
        let entry_count = reads.iter().map(|read| read.entries.len()).sum();
        let guard_count: usize = reads.iter().map(|read| read.guards.len()).sum();

        let mut keys = Vec::with_capacity(entry_count + guard_count);
        keys.extend(reads.iter().flat_map(|read| &read.entries).map(|entry| names.entry(entry)));
        // Where each guard's token will be. Most reads carry the same few wide guards.
        let mut places = Vec::with_capacity(guard_count);
        let mut wide: Vec<(&Guard, usize)> = Vec::new();
        for guard in reads.iter().flat_map(|read| &read.guards) {
            let place = keys.len() - entry_count;
            if guard.is_wide() {
                if let Some(&(_, earlier)) = wide.iter().find(|(asked, _)| *asked == guard) {
                    places.push(earlier);
                    continue;
                }
                wide.push((guard, place));
            }
            places.push(place);
            keys.push(names.guard(guard.name()));
        }

        // Unlike `GET`, this reads a key of the wrong type as missing.
        let replies = self.0.run(Lane::Read, self.0.commands_on("MGET", &keys), since).await?;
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

        let mut entries = entries.into_iter();
        let mut tokens = places.into_iter().map(|place| tokens[place]);
        let answer = |read: &Read| Found {
            entries: entries.by_ref().take(read.entries.len()).collect(),
            tokens: tokens.by_ref().take(read.guards.len()).collect(),
        };
        Ok(reads.iter().map(answer).collect())
    }
}

/// The values in a reply to `MGET`.
pub(crate) fn values_of(reply: Value) -> Outcome<Vec<Value>> {
    match reply {
        Value::Array(values) => Ok(values),
        Value::ServerError(error) => Err(fault::of_reply(&error)),
        _ => Err(fault::unexpected()),
    }
}

pub(crate) fn bytes_of(value: Value) -> Option<Bytes> {
    match value {
        Value::BulkString(bytes) => Some(bytes.into()),
        _ => None,
    }
}
