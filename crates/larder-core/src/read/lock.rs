//! One load for each key across all nodes, by a lock in Redis.
//!
//! The locks only save work: every result is validated as if there were none.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::held_locks::Locks;
use super::load::{KeyLoad, Loaded};
use super::request::Request;
use super::validate::RemoteCopy;
use crate::entry::digest;
use crate::entry::format::Now;
use crate::observe::Origin;
use crate::remote::Session;
use crate::store::{ABANDONED, Lock};
use crate::task::YieldBudget;

/// A waiter asks again after an eighth of what it has waited, within these bounds.
const QUICKEST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(25);

/// If this many holders in a row leave nothing usable, waiting for more is no use either.
const MOST_HOLDERS: u8 = 2;

struct Waiter {
    load: KeyLoad,
    lock: Lock,
    last_holder: Option<u64>,
    holders: u8,
}

impl Request {
    pub async fn load_under_locks(
        &self,
        session: &Arc<Session>,
        loads: Vec<KeyLoad>,
        loaded: &mut Vec<Loaded>,
    ) {
        let settings = &self.engine.settings;
        // Seeded by the system, so that no two nodes draw the same.
        let owner = RandomState::new().hash_one(()).max(ABANDONED + 1);
        let (mut waiters, mut mine) = (Vec::with_capacity(loads.len()), Vec::new());
        for load in loads {
            match self.lock_for(&load) {
                Some(lock) => waiters.push(Waiter { load, lock, last_holder: None, holders: 0 }),
                None => mine.push(load),
            }
        }
        let started = Instant::now();
        loop {
            let mut locks = Locks::new(&self.engine, Some(session.clone()));
            locks.owner = owner;
            let out_of_time = started.elapsed() >= settings.load_wait;
            waiters = self.try_locks(session, waiters, &mut locks, &mut mine, loaded).await;
            if out_of_time {
                mine.extend(waiters.drain(..).map(|waiter| waiter.load));
            }
            // Every lock is released before any is waited for, so nodes cannot deadlock.
            self.load_and_fill(std::mem::take(&mut mine), locks, loaded).await;
            if waiters.is_empty() {
                return;
            }
            tokio::time::sleep((started.elapsed() / 8).clamp(QUICKEST_POLL, SLOWEST_POLL)).await;
        }
    }

    /// The name includes the stamp, so nobody waits for a load that a write has overtaken.
    fn lock_for(&self, load: &KeyLoad) -> Option<Lock> {
        let entry = self.entry_name(&load.wanted.key);
        let tokens = load.versions.as_ref()?.iter().map(|&(_, token)| token);
        Some(Lock { name: format!("{entry}:{:x}", digest(tokens)), entry })
    }

    /// Tries every lock once. Keys that another node has filled go to `loaded`, those that this
    /// one should load go to `mine`, and the rest are returned.
    async fn try_locks(
        &self,
        session: &Session,
        waiters: Vec<Waiter>,
        locks: &mut Locks,
        mine: &mut Vec<KeyLoad>,
        loaded: &mut Vec<Loaded>,
    ) -> Vec<Waiter> {
        if waiters.is_empty() {
            return waiters;
        }
        let wanted: Vec<Lock> = waiters.iter().map(|waiter| waiter.lock.clone()).collect();
        // Until the answer says otherwise, a dropped read has to release them all.
        locks.names = wanted.iter().map(|lock| lock.name.clone()).collect();
        let attempts = session.store.lock(wanted, locks.owner, locks.expiry(session)).await;
        let Some(attempts) =
            self.engine.check(session, attempts).filter(|attempts| attempts.len() == waiters.len())
        else {
            mine.extend(waiters.into_iter().map(|waiter| waiter.load));
            return Vec::new();
        };
        let mut won = attempts.iter().map(|attempt| attempt.holder == locks.owner);
        locks.names.retain(|_| won.next().unwrap_or(true));
        let now = Now::on(&self.engine.clock);
        let (mut waiting, mut budget) = (Vec::new(), YieldBudget::default());
        for (mut waiter, attempt) in waiters.into_iter().zip(attempts) {
            let (key, versions) = (&waiter.load.wanted.key, waiter.load.versions.as_ref());
            let copy = |bytes| RemoteCopy { key, bytes, versions, needs_stamp: true };
            if let Some(bytes) = &attempt.entry
                && let Ok(entry) = self.open(session, copy(bytes), now).await
                && self.is_young(&entry, now.moment)
            {
                budget.after_entry(entry.bytes).await;
                loaded.push(waiter.load.finish(Ok((entry, Origin::Redis))));
                continue;
            }
            waiter.holders +=
                u8::from(waiter.last_holder.replace(attempt.holder) != Some(attempt.holder));
            if attempt.holder == locks.owner {
                waiter.load.lock = Some(waiter.lock.name);
                mine.push(waiter.load);
            } else if attempt.holder == ABANDONED
                || waiter.holders > MOST_HOLDERS
                || !waiter.load.wanted.waits_for_lock
            {
                mine.push(waiter.load);
            } else {
                waiting.push(waiter);
            }
        }
        waiting
    }
}
