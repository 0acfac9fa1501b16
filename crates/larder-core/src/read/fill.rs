//! Turning a loaded value into an entry, and storing it.

use std::sync::Arc;
use std::time::Duration;

use super::batch::Batch;
use super::load::Task;
use super::scope::Gathered;
use crate::clock::{between, nanos};
use crate::codec::{Encoded, Fetched};
use crate::counters::Counters;
use crate::engine::Engine;
use crate::entry::{Entry, Life, Stamp, digest};
use crate::stats::Event;
use crate::store::Fill;
use crate::survey::Survey;
use crate::wire::{self, Header};

impl Batch {
    /// Keeps the entry locally and adds it to `fill`, if it may be cached.
    pub fn build_entry(
        &self,
        task: &mut Task,
        fetched: Option<Fetched>,
        gathered: &Gathered,
        load_time: Duration,
        fill: &mut Fill,
    ) -> Arc<Entry> {
        let Engine { clock, counters, settings, .. } = &*self.engine;
        let (value, encode) = fetched.map(|fetched| (fetched.value, fetched.encode)).unzip();
        let own_guards = task.stamp.as_ref().map_or(0, Stamp::len);
        let stamp = task
            .stamp
            .take()
            .and_then(|own| with_parts(own, gathered, counters))
            .unwrap_or_default();
        let survey = match &value {
            _ if stamp.is_empty() => None,
            Some(value) => (self.space().codec.survey)(value),
            None => Some(Survey { missing: true, ..Survey::default() }),
        };
        let born = clock.now();
        let missing = survey.is_some_and(|survey| survey.missing);
        let expires =
            born + nanos(self.rules.lifetime(gathered.chosen_expiry, missing, clock.wall()));
        let expires = gathered.earliest_expiry.map_or(expires, |earliest| earliest.min(expires));
        let life = Life { born, expires, load_time };
        let entry = Arc::new(Entry {
            value,
            stamp,
            life,
            has_stale_parts: gathered.has_stale_parts,
            bytes: survey.map_or(0, |survey| survey.bytes),
        });
        if entry.stamp.is_empty() || expires <= born {
            return entry;
        }
        match survey {
            None => self.keep_from_redis("its `Serialize` fails, so it is not cached at all"),
            Some(survey) if survey.bytes > settings.max_value_size => {
                self.tally.count(Event::Uncacheable);
            }
            Some(survey) => {
                if self.engine.uses_redis() {
                    let encoded = encode.map(|encode| encode());
                    self.add_to_fill(task, &entry, own_guards, survey, encoded, fill);
                }
                self.keep_locally(&task.wanted.key, &entry);
            }
        }
        entry
    }

    fn add_to_fill(
        &self,
        task: &mut Task,
        entry: &Entry,
        own_guards: usize,
        survey: Survey,
        encoded: Option<Encoded>,
        fill: &mut Fill,
    ) {
        let keep = between(entry.life.born, entry.life.expires) + self.rules.afterlife();
        // Redis counts in whole milliseconds, and refuses zero.
        let keep = keep + Duration::from_millis(1);
        // Also for a value that stays local, since others may be built from it.
        let narrow = entry.stamp.iter().filter(|seen| !seen.guard.is_wide());
        fill.extend.extend(narrow.map(|seen| (seen.guard.clone(), keep)));

        let (own, parts) = entry.stamp.split_at(own_guards);
        let header = Header { digest: digest(own), life: entry.life, structure: survey.structure };
        let write = |value: Option<Vec<u8>>| {
            wire::write(&header, parts, value.as_deref(), &self.engine.clock)
        };
        match encoded.transpose().map(write) {
            Ok(Some(bytes)) => {
                fill.entries.push((self.space().entry_name(&task.wanted.key), bytes, keep));
                task.lock = None;
            }
            Ok(None) => self.tally.count(Event::Uncacheable),
            Err(why) => self.keep_from_redis(&why),
        }
    }

    fn keep_from_redis(&self, why: &str) {
        self.tally.count(Event::Uncacheable);
        let space = self.space();
        if self.engine.kept_from_redis.lock().insert(space.type_name) {
            let (cache, type_name) = (space.label, space.type_name);
            tracing::warn!(cache, "a value of `{type_name}` stays out of Redis: {why}");
        }
    }
}

/// The entry's own stamp followed by those of its parts, unless they cannot be combined.
///
/// A guard that was evicted or flushed gets a new token with no message on the bus. Local parts
/// with the old one are dropped here, or nothing built from them would be cached until they expire.
fn with_parts(mut stamp: Stamp, gathered: &Gathered, counters: &Counters) -> Option<Stamp> {
    gathered.disputed.iter().for_each(|guard| counters.bump(guard));
    if gathered.spoiled {
        return None;
    }
    let own_guards = stamp.len();
    for part in gathered.parts.values() {
        match stamp[..own_guards].iter_mut().find(|own| own.guard == part.guard) {
            Some(own) if own.token != part.token => {
                counters.bump(&own.guard);
                return None;
            }
            Some(own) => own.mark = own.mark.min(part.mark),
            None => stamp.push(part.clone()),
        }
    }
    Some(stamp)
}
