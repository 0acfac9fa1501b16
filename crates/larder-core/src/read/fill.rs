//! Turning a loaded value into an entry, and storing it.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::batch::Batch;
use super::load::Task;
use super::scope::Gathered;
use crate::clock::{between, nanos};
use crate::codec::Value;
use crate::counters::Counters;
use crate::engine::Engine;
use crate::entry::{Entry, Life, Stamp, digest};
use crate::key::KeyText;
use crate::remote::Session;
use crate::stats::Event;
use crate::store::Fill;
use crate::survey::Survey;
use crate::wire::{self, Header};

impl Batch {
    /// Keeps the entry locally and adds it to `fill`, if it may be cached.
    pub fn build_entry(
        &self,
        task: &mut Task,
        value: Option<Value>,
        gathered: &Gathered,
        load_time: Duration,
        fill: &mut Fill,
    ) -> Arc<Entry> {
        let Engine { clock, counters, .. } = &*self.engine;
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
        if !entry.stamp.is_empty() && expires > born {
            let survey =
                survey.filter(|survey| survey.bytes <= self.engine.settings.max_value_size);
            if survey
                .and_then(|survey| self.store(&task.wanted.key, &entry, own_guards, survey, fill))
                .is_none()
            {
                self.tally.count(Event::Uncacheable);
            }
        }
        entry
    }

    fn store(
        &self,
        key: &KeyText,
        entry: &Arc<Entry>,
        own_guards: usize,
        survey: Survey,
        fill: &mut Fill,
    ) -> Option<()> {
        if self.engine.uses_redis() {
            let encoded = match &entry.value {
                Some(value) => Some((self.space().codec.encode)(value)?),
                None => None,
            };
            let (own, parts) = entry.stamp.split_at(own_guards);
            let header =
                Header { digest: digest(own), life: entry.life, structure: survey.structure };
            let bytes = wire::write(&header, parts, encoded.as_deref(), &self.engine.clock)?;
            let keep = between(entry.life.born, entry.life.expires) + self.rules.afterlife();
            // Redis counts in whole milliseconds, and refuses zero.
            let keep = keep + Duration::from_millis(1);
            fill.entries.push((self.space().entry_name(key), bytes, keep));
            let narrow = entry.stamp.iter().filter(|seen| !seen.guard.is_wide());
            fill.extend.extend(narrow.map(|seen| (seen.guard.clone(), keep)));
        }
        self.keep_locally(key, entry);
        Some(())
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

/// The locks that a load holds in Redis. They are released even if the load is dropped or panics.
pub(super) struct Locks {
    engine: Arc<Engine>,
    session: Option<Session>,
    pub owner: u64,
    pub names: Vec<String>,
}

impl Locks {
    pub fn new(engine: &Arc<Engine>, session: Option<Session>) -> Self {
        Self { engine: engine.clone(), session, owner: 0, names: Vec::new() }
    }

    pub async fn release_with(mut self, fill: Fill) {
        let fill = Fill { unlock: self.names.clone(), owner: self.owner, ..fill };
        // A session that was lost meanwhile would only make the reader wait for its deadline.
        if let Some(session) = self.session.as_ref().filter(|session| !session.is_lost())
            && !(fill.entries.is_empty() && fill.unlock.is_empty())
        {
            self.engine.answer(session, session.store.fill(fill).await);
        }
        self.names.clear();
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        if self.names.is_empty() {
            return;
        }
        if let (Some(session), Ok(runtime)) =
            (self.session.take(), tokio::runtime::Handle::try_current())
        {
            let fill =
                Fill { unlock: mem::take(&mut self.names), owner: self.owner, ..Fill::default() };
            runtime.spawn(async move { session.store.fill(fill).await });
        }
    }
}
