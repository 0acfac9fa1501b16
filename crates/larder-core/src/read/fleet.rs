//! One load for each key across all nodes. The locks only save work: every result is validated
//! as if there were none.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use super::batch::Batch;
use super::load::{Loaded, Task};
use super::locks::{Locks, lease};
use super::pace::Pace;
use crate::entry::digest;
use crate::observe::Origin;
use crate::remote::Session;
use crate::store::{ABANDONED, Lock};

/// A waiter asks again after an eighth of what it has waited, within these bounds.
const QUICKEST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(25);

/// If this many holders in a row leave nothing usable, waiting for more is no use either.
const MOST_HOLDERS: u8 = 2;

struct Waiter {
    task: Task,
    lock: Lock,
    last_holder: Option<u64>,
    holders: u8,
}

impl Batch {
    pub async fn load_for_fleet(
        &self,
        session: &Session,
        tasks: Vec<Task>,
        loaded: &mut Vec<Loaded>,
    ) {
        let settings = &self.engine.settings;
        // Seeded by the system, so that no two nodes draw the same.
        let owner = RandomState::new().hash_one(()).max(ABANDONED + 1);
        let (mut waiters, mut mine) = (Vec::with_capacity(tasks.len()), Vec::new());
        for task in tasks {
            match self.lock_for(&task) {
                Some(lock) => waiters.push(Waiter { task, lock, last_holder: None, holders: 0 }),
                None => mine.push(task),
            }
        }
        let started = Instant::now();
        loop {
            let mut locks = Locks::new(&self.engine, Some(session.clone()));
            locks.owner = owner;
            let out_of_time = started.elapsed() >= settings.load_wait;
            waiters = self.claim(session, waiters, &mut locks, &mut mine, loaded).await;
            if out_of_time {
                mine.extend(waiters.drain(..).map(|waiter| waiter.task));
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
    fn lock_for(&self, task: &Task) -> Option<Lock> {
        let entry = self.space().entry_name(&task.wanted.key);
        Some(Lock { name: format!("{entry}:{:x}", digest(task.stamp.as_ref()?)), entry })
    }

    /// Tries every lock once. Keys that another node has filled go to `loaded`, those that this
    /// one should load go to `mine`, and the rest are returned.
    async fn claim(
        &self,
        session: &Session,
        waiters: Vec<Waiter>,
        locks: &mut Locks,
        mine: &mut Vec<Task>,
        loaded: &mut Vec<Loaded>,
    ) -> Vec<Waiter> {
        if waiters.is_empty() {
            return waiters;
        }
        let wanted: Vec<Lock> = waiters.iter().map(|waiter| waiter.lock.clone()).collect();
        // Until the answer says otherwise, a dropped read has to release them all.
        locks.names = wanted.iter().map(|lock| lock.name.clone()).collect();
        let claims = session.store.lock(wanted, locks.owner, lease(&self.engine.settings)).await;
        let Some(claims) =
            self.engine.answer(session, claims).filter(|claims| claims.len() == waiters.len())
        else {
            mine.extend(waiters.into_iter().map(|waiter| waiter.task));
            return Vec::new();
        };
        let mut won = claims.iter().map(|claim| claim.holder == locks.owner);
        locks.names.retain(|_| won.next().unwrap_or(true));
        let (mut waiting, mut pace) = (Vec::new(), Pace::default());
        for (mut waiter, claim) in waiters.into_iter().zip(claims) {
            let Task { wanted, stamp, .. } = &waiter.task;
            if let Some(bytes) = &claim.entry
                && let Ok(entry) = self.open_entry(session, &wanted.key, bytes, stamp.clone()).await
                && self.is_fresh(&entry, self.engine.clock.now())
            {
                pace.after_entry(entry.bytes).await;
                loaded.push(waiter.task.finish(Ok((entry, Origin::Redis))));
                continue;
            }
            waiter.holders +=
                u8::from(waiter.last_holder.replace(claim.holder) != Some(claim.holder));
            if claim.holder == locks.owner {
                waiter.task.lock = Some(waiter.lock.name);
                mine.push(waiter.task);
            } else if claim.holder == ABANDONED
                || waiter.holders > MOST_HOLDERS
                || !waiter.task.wanted.waits_for_lock
            {
                mine.push(waiter.task);
            } else {
                waiting.push(waiter);
            }
        }
        waiting
    }
}
