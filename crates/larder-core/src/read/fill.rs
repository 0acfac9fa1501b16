//! Turning a loaded value into an entry, and storing it.
//!
//! Its stamp is that of its own guards and of every cached read that its loader made. If those cannot
//! be combined, the entry gets no stamp, and neither it nor anything built from it is cached.

use std::sync::Arc;
use std::time::Duration;

use super::context::Dependencies;
use super::load::KeyLoad;
use super::request::Request;
use crate::clock::{between, nanos};
use crate::codec::measure::Measure;
use crate::codec::{Encoded, LoadedValue};
use crate::engine::Engine;
use crate::entry::format::{self, Header};
use crate::entry::{Entry, Lifetime, NO_TOKEN, Stamp, digest};
use crate::local::Counters;
use crate::observe::Event;
use crate::store::Fill;

impl Request {
    /// Keeps the entry locally and adds it to `fill`, if it may be cached.
    pub fn build_entry(
        &self,
        load: &mut KeyLoad,
        fetched: Option<LoadedValue>,
        dependencies: &Dependencies,
        load_time: Duration,
        fill: &mut Fill,
    ) -> Arc<Entry> {
        let Engine { clock, counters, settings, .. } = &*self.engine;
        let (value, encode) = fetched.map(|fetched| (fetched.value, fetched.encode)).unzip();
        let own = load.versions.as_ref().map(|it| self.stamp_of(&load.wanted.key, it));
        let own_guards = own.as_ref().map_or(0, Stamp::len);
        let stamp = own.and_then(|own| with_parts(own, dependencies, counters)).unwrap_or_default();
        let measure = match &value {
            _ if stamp.is_empty() => None,
            Some(value) => (self.keyspace().codec.measure)(value),
            None => Some(Measure { missing: true, ..Measure::default() }),
        };
        let born = clock.now();
        let missing = measure.is_some_and(|measure| measure.missing);
        let expires =
            born + nanos(self.policy.lifetime(dependencies.chosen_expiry, missing, clock.wall()));
        let expires =
            dependencies.earliest_expiry.map_or(expires, |earliest| earliest.min(expires));
        let life = Lifetime { born, expires, load_time };
        let entry = Arc::new(Entry {
            value,
            stamp,
            life,
            has_stale_parts: dependencies.has_stale_parts,
            bytes: measure.map_or(0, |measure| measure.bytes),
        });
        if entry.stamp.is_empty() || expires <= born {
            return entry;
        }
        match measure {
            None => self.keep_from_redis("its `Serialize` fails, so it is not cached at all"),
            Some(measure) if measure.bytes > settings.max_value_size => {
                self.count(Event::Uncacheable);
            }
            Some(measure) => {
                if entry.stamp.iter().all(|stamped| stamped.token != NO_TOKEN) {
                    let encoded = encode.map(|encode| encode());
                    self.add_to_fill(load, &entry, own_guards, measure, encoded, fill);
                }
                self.keep_locally(&load.wanted.key, &entry);
            }
        }
        entry
    }

    fn add_to_fill(
        &self,
        load: &mut KeyLoad,
        entry: &Entry,
        own_guards: usize,
        measure: Measure,
        encoded: Option<Encoded>,
        fill: &mut Fill,
    ) {
        let keep = between(entry.life.born, entry.life.expires) + self.policy.stale_window();
        // Also for a value that stays local, since others may be built from it.
        let narrow = entry.stamp.iter().filter(|stamped| !stamped.guard.is_wide());
        let outlasts_entry = self.guard_life() >= Some(entry.life.load_time + keep);
        let short = narrow.filter(|it| !(outlasts_entry && load.minted.contains(&it.token)));
        fill.extend.extend(short.map(|stamped| (stamped.guard.clone(), keep)));

        let (own, parts) = entry.stamp.split_at(own_guards);
        let header = Header {
            digest: digest(own.iter().map(|it| it.token)),
            life: entry.life,
            structure: measure.structure,
        };
        let write = |value: Option<Vec<u8>>| {
            format::write(&header, parts, value.as_deref(), &self.engine.clock)
        };
        match encoded.transpose().map(write) {
            Ok(Some(bytes)) => {
                fill.entries.push((self.entry_name(&load.wanted.key), bytes, keep));
                load.lock = None;
            }
            Ok(None) => self.count(Event::Uncacheable),
            Err(why) => self.keep_from_redis(&why),
        }
    }

    fn keep_from_redis(&self, why: &str) {
        self.count(Event::Uncacheable);
        let keyspace = self.keyspace();
        if self.engine.kept_from_redis.lock().insert(keyspace.type_name) {
            let (cache, type_name) = (keyspace.label, keyspace.type_name);
            tracing::warn!(cache, "a value of `{type_name}` stays out of Redis: {why}");
        }
    }
}

/// The entry's own stamp followed by those of its parts, unless they cannot be combined.
///
/// A guard that was evicted or flushed gets a new token with no message on the bus. Local parts
/// with the old one are dropped here, or nothing built from them would be cached until they expire.
fn with_parts(mut stamp: Stamp, dependencies: &Dependencies, counters: &Counters) -> Option<Stamp> {
    dependencies.disputed.iter().for_each(|guard| counters.bump(guard));
    if dependencies.is_uncacheable {
        return None;
    }
    let own_guards = stamp.len();
    for part in dependencies.parts.values() {
        match stamp[..own_guards].iter_mut().find(|own| own.guard == part.guard) {
            Some(own) => {
                if !own.merge(part) {
                    counters.bump(&own.guard);
                    return None;
                }
            }
            None => stamp.push(part.clone()),
        }
    }
    Some(stamp)
}
