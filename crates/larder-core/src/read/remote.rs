//! Looking in Redis: entries and the tokens of their guards, in one round trip.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};

use super::request::{Progress, Request, Wanted};
use super::stamp::Marks;
use super::validate::RemoteCopy;
use crate::entry::Entry;
use crate::entry::format::Now;
use crate::key::KeyText;
use crate::observe::{Event, Origin};
use crate::remote::Session;
use crate::store::{Found, Names};
use crate::task::YieldBudget;

/// So many keys travel in halves: one is decoded while Redis looks up the other.
const HALVE_FROM: usize = 80;

/// Fewer keys cost less to fetch than to wait for, and the store merges their round trips anyway.
const SHARED_FROM: usize = 256;

/// For each key its entry, or why it is a miss.
type Lookups = SmallVec<[Result<Arc<Entry>, Event>; 1]>;

impl Request {
    /// Returns the keys that Redis did not answer.
    pub async fn try_remote(&self, open: Vec<Wanted>, progress: &mut Progress) -> Vec<Wanted> {
        match self.session_for(&open) {
            None => open,
            Some(session) if open.len() < SHARED_FROM => {
                self.look_up(&session, open, false, progress).await
            }
            Some(session) => Box::pin(self.lead_or_join_lookups(&session, open, progress)).await,
        }
    }

    fn session_for(&self, open: &[Wanted]) -> Option<Arc<Session>> {
        (!open.is_empty() && self.engine.status.is_enabled()).then(|| self.engine.session())?
    }

    /// Asks for the entries of these keys, and for their guards, which it marks first.
    pub async fn read_remote<'k>(
        &self,
        session: &Session,
        keys: impl ExactSizeIterator<Item = &'k KeyText> + Clone,
    ) -> Option<(Found, Marks)> {
        let guards = self.source.guards();
        let mut names = Names::with_capacity(2 * keys.len() + 1 + guards.common.len());
        keys.clone().for_each(|key| names.add_entry(|out| self.keyspace().spell_entry(key, out)));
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
        session: &Session,
        open: Vec<Wanted>,
        is_handed_on: bool,
        progress: &mut Progress,
    ) -> Vec<Wanted> {
        let (lookups, now) = if open.len() < HALVE_FROM {
            self.fetch(session, &open, is_handed_on).await
        } else {
            Box::pin(self.fetch_halves(session, &open, is_handed_on)).await
        };
        let mut lookups = lookups.into_iter();
        let unanswered = |wanted: Wanted| match lookups.next() {
            Some(Ok(entry)) => self.offer(wanted, entry, Origin::Redis, now.moment, progress),
            // The local tier may have had a better reason.
            Some(Err(Event::Absent)) | None => Some(wanted),
            Some(Err(miss)) => Some(Wanted { miss: Some(miss), ..wanted }),
        };
        open.into_iter().filter_map(unanswered).collect()
    }

    async fn fetch_halves(
        &self,
        session: &Session,
        open: &[Wanted],
        is_handed_on: bool,
    ) -> (Lookups, Now) {
        let (first, second) = open.split_at(open.len() / 2);
        let second = async {
            // Lets the first half leave, or Redis would answer both at once.
            tokio::task::yield_now().await;
            self.fetch(session, second, is_handed_on).await
        };
        let ((mut all, _), (second, now)) =
            join(self.fetch(session, first, is_handed_on), second).await;
        all.extend(second);
        (all, now)
    }

    async fn fetch(
        &self,
        session: &Session,
        open: &[Wanted],
        is_handed_on: bool,
    ) -> (Lookups, Now) {
        let reply = self.read_remote(session, open.iter().map(key_of)).await;
        let now = Now::on(&self.engine.clock);
        let mut lookups = Lookups::from_elem(Err(Event::Absent), open.len());
        let Some((found, marks)) = reply else { return (lookups, now) };
        let mut budget = YieldBudget::default();
        for (position, (wanted, bytes)) in open.iter().zip(&found.entries).enumerate() {
            let Some(bytes) = bytes else { continue };
            let versions = marks.versions(position, |at| *found.tokens.get(at)?);
            let shared = found.shared.get(position).and_then(Option::as_deref);
            let (key, versions) = (&wanted.key, versions.as_ref());
            let copy = RemoteCopy { key, bytes, versions, shared, is_handed_on };
            lookups[position] = self.open(session, copy, now).await;
            budget.after_entry(lookups[position].as_ref().map_or(0, |entry| entry.bytes)).await;
        }
        (lookups, now)
    }

    /// Lets large reads that overlap fetch each key once. A reader ends its own lookups before it
    /// waits for any other, so none can deadlock.
    async fn lead_or_join_lookups(
        &self,
        session: &Session,
        open: Vec<Wanted>,
        progress: &mut Progress,
    ) -> Vec<Wanted> {
        let engine = &self.engine;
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
        let (answered_before, mut open) = (progress.answers.len(), Vec::new());
        if !led.is_empty() {
            open = self.look_up(session, led, true, progress).await;
        }
        for answer in &progress.answers[answered_before..] {
            if let Some(leader) = leaders.get(&answer.at) {
                leader.complete(Some(Ok(answer.entry.clone())));
            }
        }
        drop(leaders);

        // Not for long, since the reader that leads may have been paused by its caller.
        let (deadline, mut again) = (Instant::now() + session.store.timeout(), Vec::new());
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
        // The session may have been replaced during the wait.
        match self.session_for(&again) {
            Some(session) => open.extend(self.look_up(&session, again, false, progress).await),
            None => open.extend(again),
        }
        open
    }
}

fn key_of(wanted: &Wanted) -> &KeyText {
    &wanted.key
}
