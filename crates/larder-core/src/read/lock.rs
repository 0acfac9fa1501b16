//! One load for each key across all nodes, by a lock in Redis.
//!
//! The locks only save work: every result is validated as if there were none. A lock is named after the
//! stamp, so the first try counts on the proposed tokens, and travels with them.

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join;

use super::held_locks::Locks;
use super::load::{KeyLoad, Loaded};
use super::request::Request;
use super::stamp::{HeldTokens, Minting};
use super::validate::RemoteCopy;
use crate::entry::digest;
use crate::entry::format::Now;
use crate::observe::Origin;
use crate::remote::Session;
use crate::store::{ABANDONED, Lock, LockAttempt};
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
        mut minting: Option<Minting>,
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
            if !waiters.is_empty() {
                let tried = self.try_locks(session, &mut waiters, minting.take(), &mut locks).await;
                waiters = self.judge(session, waiters, tried, owner, &mut mine, loaded).await;
            }
            if out_of_time {
                mine.extend(waiters.drain(..).map(|waiter| waiter.load));
            }
            // Every lock is released before any is waited for, so nodes cannot deadlock.
            self.load_and_fill(mem::take(&mut mine), locks, loaded).await;
            if waiters.is_empty() {
                return;
            }
            if waiters.iter().all(|waiter| waiter.last_holder.is_some()) {
                let pause = (started.elapsed() / 8).clamp(QUICKEST_POLL, SLOWEST_POLL);
                tokio::time::sleep(pause).await;
            }
        }
    }

    /// The name includes the stamp, so nobody waits for a load that a write has overtaken.
    fn lock_for(&self, load: &KeyLoad) -> Option<Lock> {
        let entry = self.entry_name(&load.wanted.key);
        let tokens = load.versions.as_ref()?.iter().map(|&(_, token)| token);
        let name = format!("{entry}:{:x}", digest(tokens));
        Some(Lock { name, entry: Some(entry) })
    }

    /// Tries every lock once, and with `minting` confirms the stamps. A waiter whose stamp was not
    /// confirmed gets no attempt. `None` if Redis did not answer.
    async fn try_locks(
        &self,
        session: &Session,
        waiters: &mut [Waiter],
        minting: Option<Minting>,
        locks: &mut Locks,
    ) -> Option<Vec<Option<LockAttempt>>> {
        let is_first_try = minting.is_some();
        let wanted = Vec::from_iter(waiters.iter().map(|Waiter { load, lock, .. }| {
            // No entry can have a token that is only being minted.
            let entry = lock.entry.as_ref().filter(|_| !is_first_try || load.minted.is_empty());
            Lock { name: lock.name.clone(), entry: entry.cloned() }
        }));
        // Until the answer says otherwise, a dropped read has to release them all.
        locks.names = wanted.iter().map(|lock| lock.name.clone()).collect();
        let mint = pin!(async {
            if is_first_try { self.mint(minting).await } else { Some(HeldTokens::default()) }
        });
        let (held, attempts) =
            join(mint, session.store.lock(wanted, locks.owner, locks.expiry(session))).await;
        let are_confirmed =
            Vec::from_iter(waiters.iter_mut().map(|it| it.load.confirm(held.as_ref())));
        let attempts =
            self.engine.check(session, attempts).filter(|it| it.len() == waiters.len())?;

        // Released as this is dropped. Nobody waits for them.
        let mut misnamed = locks.fork();
        let tried = mem::take(&mut locks.names).into_iter().zip(attempts).zip(are_confirmed);
        let keep = |((name, attempt), is_confirmed): ((String, LockAttempt), bool)| {
            if attempt.holder == locks.owner {
                if is_confirmed { &mut locks.names } else { &mut misnamed.names }.push(name);
            }
            is_confirmed.then_some(attempt)
        };
        Some(tried.map(keep).collect())
    }

    /// Keys that another node has filled go to `loaded`, those that this one should load go to
    /// `mine`, and the rest are returned.
    async fn judge(
        &self,
        session: &Session,
        waiters: Vec<Waiter>,
        attempts: Option<Vec<Option<LockAttempt>>>,
        owner: u64,
        mine: &mut Vec<KeyLoad>,
        loaded: &mut Vec<Loaded>,
    ) -> Vec<Waiter> {
        let Some(attempts) = attempts else {
            mine.extend(waiters.into_iter().map(|waiter| waiter.load));
            return Vec::new();
        };
        let (mut waiting, mut budget) = (Vec::new(), YieldBudget::default());
        for (mut waiter, attempt) in waiters.into_iter().zip(attempts) {
            let Some(attempt) = attempt else {
                match self.lock_for(&waiter.load) {
                    Some(lock) => waiting.push(Waiter { lock, ..waiter }),
                    None => mine.push(waiter.load),
                }
                continue;
            };
            let useless = waiter.load.wanted.seen.as_ref().and_then(|seen| seen.entry.as_ref());
            let (key, versions) = (&waiter.load.wanted.key, waiter.load.versions.as_ref());
            let copy = |bytes| RemoteCopy { key, bytes, versions, needs_stamp: true };
            if let Some(bytes) = attempt.entry.as_ref().filter(|&bytes| Some(bytes) != useless)
                && let now = Now::on(&self.engine.clock)
                && let Ok(entry) = self.open(session, copy(bytes), now).await
                && self.is_young(&entry, now.moment)
            {
                budget.after_entry(entry.bytes).await;
                loaded.push(waiter.load.finish(Ok((entry, Origin::Redis))));
                continue;
            }
            waiter.holders +=
                u8::from(waiter.last_holder.replace(attempt.holder) != Some(attempt.holder));
            if attempt.holder == owner {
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
