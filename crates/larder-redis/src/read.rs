//! Merges concurrent reads into one `MGET`.

use std::sync::Arc;

use bytes::Bytes;
use larder_core::guard::is_wide;
use larder_core::store::{Found, Names};
use redis::Value;
use tokio::time::Instant;

use crate::batch::{Batcher, TRIP_WEIGHT, Work};
use crate::fault::{self, Outcome};
use crate::router::Router;
use crate::shard::{Lane, Reply};

pub(crate) struct Reads(pub Arc<Router>);

impl Batcher<Reads> {
    pub async fn read(self: &Arc<Self>, read: Names) -> Outcome<Found> {
        self.admit()?;
        let weight = read.entries().len() + read.guards().len();
        if weight <= TRIP_WEIGHT {
            return self.call(read, weight.max(1)).await;
        }
        Box::pin(self.read_in_parts(read)).await
    }

    async fn read_in_parts(self: &Arc<Self>, read: Names) -> Outcome<Found> {
        let mut found = Found::default();
        for part in read.split(TRIP_WEIGHT) {
            let part = self.call(part, TRIP_WEIGHT).await?;
            found.entries.extend(part.entries);
            found.tokens.extend(part.tokens);
        }
        Ok(found)
    }
}

impl Work for Reads {
    type Call = Names;
    type Answer = Found;

    async fn run(&self, reads: Vec<Names>, since: Instant) -> Outcome<Vec<Found>> {
        let names = &self.0.generation.keys;
        let entry_count = reads.iter().map(|read| read.entries().len()).sum();
        let guard_count: usize = reads.iter().map(|read| read.guards().len()).sum();

        let mut keys = Vec::with_capacity(entry_count + guard_count);
        keys.extend(reads.iter().flat_map(Names::entries).map(|entry| names.entry(entry)));
        // Where each guard's token will be. Most reads carry the same few wide guards.
        let mut places = Vec::with_capacity(guard_count);
        let mut wide: Vec<(&str, usize)> = Vec::new();
        for guard in reads.iter().flat_map(Names::guards) {
            let place = keys.len() - entry_count;
            if is_wide(guard) {
                if let Some(&(_, earlier)) = wide.iter().find(|(asked, _)| *asked == guard) {
                    places.push(earlier);
                    continue;
                }
                wide.push((guard, place));
            }
            places.push(place);
            keys.push(names.guard(guard));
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
        let answer = |read: &Names| Found {
            entries: entries.by_ref().take(read.entries().len()).collect(),
            tokens: tokens.by_ref().take(read.guards().len()).collect(),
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
