//! Looking for valid entries in the local tier and in Redis.

use std::mem;
use std::sync::Arc;

use super::Mode;
use super::batch::{Batch, Progress, Wanted};
use super::pace::Pace;
use crate::clock::{Moment, nanos};
use crate::codec::Value;
use crate::entry::{Entry, Stamp, digest};
use crate::guard::Guard;
use crate::key::KeyText;
use crate::observe::Origin;
use crate::remote::Session;
use crate::space::Space;
use crate::stats::Event;
use crate::store::{Names, Token};
use crate::wire::{self, Now, Parsed};

impl Batch {
    /// Returns the keys that the local tier did not answer.
    pub async fn try_local(
        &self,
        open: Vec<Wanted>,
        began: Moment,
        progress: &mut Progress,
    ) -> Vec<Wanted> {
        let engine = &self.engine;
        let Some(local) = engine.local.as_ref().filter(|_| engine.gate.is_open()) else {
            return open;
        };
        let mut entries: Vec<_> =
            open.iter().map(|wanted| local.get(self.space(), &wanted.key)).collect();
        let is_valid = |entry: &Arc<Entry>| engine.counters.match_stamp(&entry.stamp);
        // Trust-then-check. The first look at the counters only saves a needless probe.
        let trusted = entries.iter().flatten().any(is_valid) && engine.earn_trust(began).await;
        let now = engine.clock.now();
        if trusted {
            engine.trust.keep_up(began);
            // Another reader may have fetched them during the probe.
            for (entry, wanted) in entries.iter_mut().zip(&open).filter(|(it, _)| it.is_none()) {
                *entry = local.get(self.space(), &wanted.key);
            }
        }
        let unanswered = |(mut wanted, entry): (Wanted, Option<Arc<Entry>>)| match entry {
            Some(entry) if trusted && is_valid(&entry) => {
                self.offer(wanted, entry, Origin::Local, now, progress)
            }
            Some(_) => {
                wanted.miss = Some(Event::Invalidated);
                Some(wanted)
            }
            None => Some(wanted),
        };
        open.into_iter().zip(entries).filter_map(unanswered).collect()
    }

    /// Returns the keys that Redis did not answer.
    pub async fn try_redis(&self, mut open: Vec<Wanted>, progress: &mut Progress) -> Vec<Wanted> {
        let engine = &*self.engine;
        let known = open.iter_mut().map(|wanted| mem::take(&mut wanted.miss_in_redis));
        if known.filter(|&known| known).count() == open.len() || !engine.gate.is_open() {
            return open;
        }
        let Some(session) = engine.session() else { return open };
        let marked = self.mark(open.iter().map(|wanted| &wanted.key));
        let entries = open.iter().map(|wanted| self.space().entry_name(&wanted.key));
        let found = session.store.read(Names::new(entries, &marked.guards)).await;
        let Some(found) = engine.answer(&session, found) else { return open };
        let now = engine.clock.now();
        let (mut unanswered, mut pace) = (Vec::new(), Pace::default());
        for (position, mut wanted) in open.into_iter().enumerate() {
            if let Some(Some(bytes)) = found.entries.get(position) {
                let stamp = marked.stamp(position, |at| *found.tokens.get(at)?);
                match self.open_entry(&session, &wanted.key, bytes, stamp).await {
                    Ok(entry) => {
                        pace.after_entry(entry.bytes).await;
                        unanswered.extend(self.offer(wanted, entry, Origin::Redis, now, progress));
                        continue;
                    }
                    Err(miss) => wanted.miss = Some(miss),
                }
            }
            unanswered.push(wanted);
        }
        unanswered
    }

    /// Answers with a valid entry, or hands the key back if the entry is too old.
    pub fn offer(
        &self,
        mut wanted: Wanted,
        entry: Arc<Entry>,
        origin: Origin,
        now: Moment,
        progress: &mut Progress,
    ) -> Option<Wanted> {
        if !self.is_fresh(&entry, now) {
            wanted.miss = Some(Event::Expired);
            wanted.expired = Some((entry, origin));
            return Some(wanted);
        }
        let at = wanted.at;
        if self.mode == Mode::Aside && entry.life.is_due(self.rules.early_refresh, now) {
            progress.to_renew.push((wanted, entry.life.renewed_past()));
        }
        self.accept(at, entry, origin, progress);
        None
    }

    /// Validates and decodes an entry from Redis, and keeps it locally. `stamp` holds the current
    /// tokens of its own guards.
    pub async fn open_entry(
        &self,
        session: &Session,
        key: &KeyText,
        bytes: &[u8],
        stamp: Option<Stamp>,
    ) -> Result<Arc<Entry>, Event> {
        let now = Now::on(&self.engine.clock);
        let parsed = wire::parse(bytes, now).ok_or(Event::Corrupt)?;
        let life = parsed.header.life;
        let mut stamp = stamp
            .filter(|stamp| digest(stamp) == parsed.header.digest)
            .ok_or(Event::Invalidated)?;
        if life.expires + nanos(self.rules.afterlife()) <= now.moment {
            return Err(Event::Expired);
        }
        if !parsed.parts.is_empty() {
            stamp.extend(
                Box::pin(self.validate_parts(session, &parsed.parts))
                    .await
                    .ok_or(Event::Invalidated)?,
            );
        }
        let (value, bytes) = decode(self.space(), &parsed).ok_or(Event::Corrupt)?;
        let entry = Arc::new(Entry { value, stamp, life, has_stale_parts: false, bytes });
        self.keep_locally(key, &entry);
        Ok(entry)
    }

    async fn validate_parts(&self, session: &Session, parts: &[(&str, Token)]) -> Option<Stamp> {
        let marked = self.mark_guards(parts.iter().map(|(name, _)| Guard::named(name)).collect());
        let found = session.store.read(Names::of_guards(&marked.guards)).await;
        let tokens = self.engine.answer(session, found)?.tokens;
        marked.stamp(0, |at| tokens.get(at)?.filter(|&token| token == parts[at].1))
    }
}

/// The value and its size in memory.
pub(super) fn decode(space: &Space, parsed: &Parsed<'_>) -> Option<(Option<Value>, usize)> {
    let Some(encoded) = parsed.value()? else { return Some((None, 0)) };
    let codec = &space.codec;
    let value = (codec.decode)(&encoded)?;
    let survey =
        (codec.survey)(&value).filter(|survey| survey.structure == parsed.header.structure)?;
    Some((Some(value), survey.bytes))
}
