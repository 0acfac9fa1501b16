//! Looking in Redis: entries and the tokens of their guards, in one round trip.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join;
use tokio::time::{Instant, timeout_at};

use super::request::{Progress, Request, Wanted};
use super::stamp::{Marks, Seen};
use super::validate::RemoteCopy;
use crate::clock::Moment;
use crate::entry::format::Now;
use crate::entry::{Entry, ScopeId};
use crate::key::KeyText;
use crate::observe::{Event, Origin};
use crate::remote::Session;
use crate::store::{Found, Names};
use crate::task::YieldBudget;

/// So many keys travel in halves: one is decoded while Redis looks up the other.
const HALVE_FROM: usize = 80;

/// Fewer keys cost less to fetch than to wait for, and the store merges their round trips anyway.
const SHARED_FROM: usize = 256;

/// A key's entry, or why it is a miss.
pub(super) type Lookup = Result<Arc<Entry>, (Event, Option<Arc<Seen>>)>;

/// Redis could not be asked.
pub(super) const UNANSWERED: Lookup = Err((Event::Absent, None));

impl Request {
    /// Returns the keys that Redis did not answer.
    pub async fn try_remote(&self, mut open: Vec<Wanted>, progress: &mut Progress) -> Vec<Wanted> {
        if !self.uses_redis() {
            return open;
        }
        // With a local tier, popular keys do not come this far.
        let may_merge =
            self.is_plain && self.scope == ScopeId::NONE && !self.engine.uses_local_tier();
        match (&open[..], self.source.merged_lookups().filter(|_| may_merge)) {
            ([], _) => open,
            ([wanted], Some(merged)) => {
                let lookup = merged.look_up(self, &wanted.key).await;
                let now = self.engine.clock.aged(self.began);
                let unanswered = open.pop().and_then(|it| self.apply(it, lookup, now, progress));
                open.extend(unanswered);
                open
            }
            (keys, _) if keys.len() < SHARED_FROM => {
                Box::pin(self.look_up(open, false, progress)).await
            }
            _ => Box::pin(self.lead_or_join_lookups(open, progress)).await,
        }
    }

    /// Asks for the entries of these keys, and for their guards, which it marks first.
    pub async fn read_remote<'k>(
        &self,
        session: &Session,
        keys: impl ExactSizeIterator<Item = &'k KeyText> + Clone,
    ) -> Option<(Found, Marks)> {
        let guards = self.source.guards();
        let mut names = Names::with_capacity(2 * keys.len() + 1 + guards.common.len());
        let prefix = self.keyspace().prefix(self.engine.salt(), self.scope);
        for key in keys.clone() {
            names.add_entry(|out| {
                [&prefix[..], key.as_bytes()].into_iter().for_each(|it| out.extend(it))
            });
        }
        guards
            .shared()
            .for_each(|guard| names.add_guard(|out| out.extend(guard.name().as_bytes())));
        if let Some(by_key) = &guards.by_key {
            keys.for_each(|key| names.add_guard(|out| by_key.spell(key, out)));
        }
        let marks = self.mark(names.guards());
        Some((self.engine.check(session, session.store.read(names).await)?, marks))
    }

    async fn look_up(
        &self,
        open: Vec<Wanted>,
        needs_stamps: bool,
        progress: &mut Progress,
    ) -> Vec<Wanted> {
        let lookups = if open.len() < HALVE_FROM {
            self.fetch(open.iter().map(key_of), needs_stamps).await
        } else {
            Box::pin(self.fetch_halves(&open, needs_stamps)).await
        };
        let now = self.engine.clock.now();
        let unanswered = |(wanted, lookup)| self.apply(wanted, lookup, now, progress);
        open.into_iter().zip(lookups).filter_map(unanswered).collect()
    }

    /// Answers with what was found, or hands the key back.
    fn apply(
        &self,
        wanted: Wanted,
        lookup: Lookup,
        now: Moment,
        progress: &mut Progress,
    ) -> Option<Wanted> {
        match lookup {
            Ok(entry) => self.offer(wanted, entry, Origin::Redis, now, progress),
            // The local tier may have had a better reason.
            Err((Event::Absent, seen)) => Some(Wanted { seen, ..wanted }),
            Err((miss, seen)) => Some(Wanted { miss: Some(miss), seen, ..wanted }),
        }
    }

    async fn fetch_halves(&self, open: &[Wanted], needs_stamps: bool) -> Vec<Lookup> {
        let (first, second) = open.split_at(open.len() / 2);
        let second = async {
            // Lets the first half leave, or Redis would answer both at once.
            tokio::task::yield_now().await;
            self.fetch(second.iter().map(key_of), needs_stamps).await
        };
        let (mut all, second) =
            join(self.fetch(first.iter().map(key_of), needs_stamps), second).await;
        all.extend(second);
        all
    }

    /// One answer for each key.
    pub async fn fetch<'k>(
        &self,
        keys: impl ExactSizeIterator<Item = &'k KeyText> + Clone,
        needs_stamps: bool,
    ) -> Vec<Lookup> {
        let mut lookups = vec![UNANSWERED; keys.len()];
        let Some(session) = self.session().filter(|_| !lookups.is_empty()) else { return lookups };
        let began = self.engine.clock.real.now();
        let Some((found, marks)) = self.read_remote(&session, keys.clone()).await else {
            return lookups;
        };
        let (now, mut budget) = (Now::on(&self.engine.clock), YieldBudget::default());
        for (position, (key, bytes)) in keys.zip(&found.entries).enumerate() {
            let mut opened = Err(Event::Absent);
            if let Some(bytes) = bytes {
                let versions = marks.versions(position, |at| *found.tokens.get(at)?);
                let versions = versions.as_ref();
                let copy = RemoteCopy { key, bytes, versions, needs_stamp: needs_stamps };
                opened = self.open(&session, copy, now).await;
            }
            lookups[position] = opened.map_err(|miss| {
                let versions = marks.each_version(position, &found.tokens);
                (miss, Some(Arc::new(Seen { at: began, versions, entry: bytes.clone() })))
            });
            budget.after_entry(lookups[position].as_ref().map_or(0, |entry| entry.bytes)).await;
        }
        lookups
    }

    fn session(&self) -> Option<Arc<Session>> {
        self.engine.status.is_enabled().then(|| self.engine.session())?
    }

    /// Lets large reads that overlap fetch each key once. A reader ends its own lookups before it
    /// waits for any other, so none can deadlock.
    async fn lead_or_join_lookups(
        &self,
        open: Vec<Wanted>,
        progress: &mut Progress,
    ) -> Vec<Wanted> {
        let engine = &self.engine;
        let Some(patience) = self.session().map(|it| it.store.timeout()) else { return open };
        let (mut led, mut leaders, mut joined) = (Vec::new(), HashMap::new(), Vec::new());
        let now = engine.clock.real.now();
        for wanted in open {
            match engine.lookups.lead(self.entry_key(&wanted), now) {
                Ok(leader) => {
                    leaders.insert(wanted.at, leader);
                    led.push(wanted);
                }
                Err(flight) => joined.push((wanted, flight)),
            }
        }
        let answered_before = progress.answers.len();
        let mut open = self.look_up(led, true, progress).await;
        for answer in &progress.answers[answered_before..] {
            if let Some(leader) = leaders.get(&answer.at) {
                leader.complete(Some(Ok(answer.entry.clone())));
            }
        }
        drop(leaders);

        // Not for long, since the reader that leads may have been paused by its caller.
        let (deadline, mut again) = (Instant::now() + patience, Vec::new());
        for (wanted, flight) in joined {
            match timeout_at(deadline, flight.outcome.wait()).await {
                Ok(Some(Ok(entry))) if flight.began_after(self.began) => {
                    let now = engine.clock.now();
                    open.extend(self.offer(wanted, entry.clone(), Origin::Redis, now, progress));
                }
                // Recheck-joined: an earlier lookup may have missed a commit that this read must see.
                Ok(_) => again.push(wanted),
                Err(_) => {
                    engine.lookups.forget(&self.entry_key(&wanted), &flight);
                    again.push(wanted);
                }
            }
        }
        let again = self.try_local(again, progress).await;
        open.extend(self.look_up(again, false, progress).await);
        open
    }
}

fn key_of(wanted: &Wanted) -> &KeyText {
    &wanted.key
}
