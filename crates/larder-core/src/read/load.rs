//! Loading the keys that this reader leads: stamp, lock, load, fill.
//!
//! Stamp-first: tokens are read before the database is. A commit that the load misses then deletes a
//! token that the stamp holds, so the entry is dead on arrival. Read afterwards, the tokens would
//! vouch for the old value.

use std::pin::pin;
use std::sync::Arc;

use smallvec::SmallVec;
use tracing::Instrument;

use super::Mode;
use super::context::LoadContext;
use super::held_locks::Locks;
use super::request::{Request, Wanted};
use super::stamp::{HeldTokens, Minting, Version, Versions};
use crate::entry::{Entry, Token};
use crate::error::{ErrorKind, Result};
use crate::loads::Leader;
use crate::observe::Event;
use crate::observe::Origin;
use crate::store::Fill;
use crate::task::YieldBudget;

pub(super) struct KeyLoad {
    pub wanted: Wanted,
    leader: Option<Leader>,
    /// What its guards held before the load. `None` if the value will not be cached.
    pub versions: Option<Versions>,
    /// The tokens among those that are new with this load.
    pub minted: SmallVec<[Token; 2]>,
    /// The lock that it holds in Redis, until there is an entry for those who wait.
    pub lock: Option<String>,
}

pub(super) type Loaded = (Wanted, Result<(Arc<Entry>, Origin)>);

impl KeyLoad {
    pub fn new(wanted: Wanted, leader: Option<Leader>) -> Self {
        Self { wanted, leader, versions: None, minted: SmallVec::new(), lock: None }
    }

    /// Takes the tokens that its guards really have. False if those are not the ones proposed.
    pub fn confirm(&mut self, held: Option<&HeldTokens>) -> bool {
        let Some(held) = held else { return self.versions.take().is_none() };
        let proposed = self.minted.len();
        self.minted.retain(|token| !held.correct(token));
        self.versions.iter_mut().flatten().for_each(|(_, token)| _ = held.correct(token));
        self.minted.len() == proposed
    }

    pub fn finish(self, outcome: Result<(Arc<Entry>, Origin)>) -> Loaded {
        if let Some(leader) = &self.leader {
            leader.complete(Some(outcome.clone().map(|(entry, _)| entry)));
        }
        (self.wanted, outcome)
    }
}

impl Request {
    pub async fn load(&self, mut loads: Vec<KeyLoad>) -> Vec<Loaded> {
        let mut loaded = Vec::with_capacity(loads.len());
        if loads.is_empty() {
            return loaded;
        }
        let minting = self.begin_stamps(&mut loads);
        let session = minting.as_ref().and_then(Minting::session);
        let may_reuse = self.mode == Mode::Aside;
        if let Some(session) = session.as_ref().filter(|_| may_reuse && self.policy.lock) {
            self.load_under_locks(session, loads, minting, &mut loaded).await;
            return loaded;
        }
        let held = self.mint(minting).await;
        loads.iter_mut().for_each(|load| _ = load.confirm(held.as_ref()));
        if may_reuse && !self.uses_redis() {
            loads = self.take_just_loaded(loads, &mut loaded);
        }
        self.load_and_fill(loads, Locks::new(&self.engine, session), &mut loaded).await;
        loaded
    }

    /// Gives each load the versions that its lookup saw, and proposes tokens for its other guards.
    /// `None` if nothing will be cached.
    fn begin_stamps(&self, loads: &mut [KeyLoad]) -> Option<Minting> {
        let (engine, guards) = (&*self.engine, self.source.guards());
        let is_cached = self.keyspace().is_cached && self.source.uncached_because().is_none();
        if self.mode == Mode::Bypass || !is_cached || !engine.status.is_enabled() {
            return None;
        }
        let mut minting = Minting::new(engine, self.guard_life())?;
        let mut shared: SmallVec<[Option<Version>; 4]> = guards.shared().map(|_| None).collect();
        for KeyLoad { wanted, leader, versions, minted, .. } in loads {
            let mut seen = wanted.seen.as_ref().filter(|_| self.uses_redis());
            if let Some((seen, leader)) = seen.zip(leader.as_ref()) {
                // Recheck-joined: another node's entry is judged by these tokens, and is only as new.
                leader.holds_commits_before(seen.at);
            }
            let mut own = Versions::new();
            for (at, guard) in guards.of([&wanted.key]).enumerate() {
                let kept = seen.and_then(|seen| *seen.versions.get(at)?);
                // A counter that has moved since says that the token is probably gone.
                if let Some(kept) = kept.filter(|&(mark, _)| mark == engine.counters.mark(&guard)) {
                    own.push(kept);
                    continue;
                }
                // Reset-on-subscribe: the first guard is the namespace's. Under a new mark of that, the
                // others would pass for current though their deletion went unheard.
                seen = seen.filter(|_| at > 0);
                let mut propose = || minting.add(engine, &guard);
                let version @ (_, token) = match shared.get_mut(at) {
                    Some(shared) => *shared.get_or_insert_with(propose),
                    None => propose(),
                };
                minted.push(token);
                own.push(version);
            }
            *versions = Some(own).filter(|own| !own.iter().any(|(mark, _)| mark.is_pending()));
        }
        Some(minting)
    }

    /// `None` if the loads have no stamp after all.
    pub async fn mint(&self, minting: Option<Minting>) -> Option<HeldTokens> {
        // Asked after the stamp: a source is outdated before its guards are deleted for that.
        minting?.finish(&self.engine).await.filter(|_| !self.source.is_outdated())
    }

    /// Another load may have ended between this reader's miss and its own load.
    fn take_just_loaded(&self, loads: Vec<KeyLoad>, loaded: &mut Vec<Loaded>) -> Vec<KeyLoad> {
        let engine = &*self.engine;
        let now = engine.clock.now();
        let unanswered = |load: KeyLoad| {
            let may_look = load.versions.is_some() && engine.is_trusted(self.began);
            let local = engine.local.as_ref().filter(|_| may_look);
            match local.and_then(|local| local.get(self.keyspace_id(), &load.wanted.key)) {
                Some(entry) if self.is_young(&entry, now) && self.is_valid_locally(&entry) => {
                    // Recheck-joined: trust may not cover those who began later.
                    load.leader.iter().for_each(|leader| leader.holds_commits_before(self.began));
                    loaded.push(load.finish(Ok((entry, Origin::Local))));
                    None
                }
                _ => Some(load),
            }
        };
        loads.into_iter().filter_map(unanswered).collect()
    }

    /// Runs the loader, stores what it gave and releases the locks, and only then completes the
    /// flights, so that a waiter who must recheck finds the entry.
    pub async fn load_and_fill(
        &self,
        mut loads: Vec<KeyLoad>,
        locks: Locks,
        loaded: &mut Vec<Loaded>,
    ) {
        let mut fill = Fill::default();
        let entries = locks.held_during(pin!(self.run_source(&mut loads, &mut fill))).await;
        fill.abandon.extend(loads.iter_mut().filter_map(|load| load.lock.take()));
        locks.release_with(fill).await;
        match entries {
            Ok(entries) => loaded.extend(
                loads
                    .into_iter()
                    .zip(entries)
                    .map(|(load, entry)| load.finish(Ok((entry, Origin::Load)))),
            ),
            Err(error) => {
                loaded.extend(loads.into_iter().map(|load| load.finish(Err(error.clone()))))
            }
        }
    }

    async fn run_source(&self, loads: &mut [KeyLoad], fill: &mut Fill) -> Result<Vec<Arc<Entry>>> {
        let Some(first) = loads.first() else { return Ok(Vec::new()) };
        self.count_load(loads);
        let context = Arc::new(LoadContext::new(self, &first.wanted.key, first.versions.is_some()));
        let (started, now) = (std::time::Instant::now(), self.engine.clock.real.now());
        loads
            .iter()
            .flat_map(|load| &load.leader)
            .for_each(|leader| leader.holds_commits_before(now));
        let positions = loads.iter().map(|load| load.wanted.at).collect();
        let span =
            tracing::debug_span!("larder.load", cache = self.keyspace().label, keys = loads.len());
        let values = context.run(self.source.clone(), positions).instrument(span).await;
        let (dependencies, load_time) = (context.finish(), started.elapsed());
        self.with_stats(|stats| stats.add_load_time(load_time));
        if dependencies.is_private {
            loads.iter().flat_map(|load| &load.leader).for_each(Leader::keep_private);
        }
        let values = values.inspect_err(|_| self.count(Event::FailedLoad))?;
        if values.len() != loads.len() {
            return Err(ErrorKind::Other.error("a load gave the wrong number of answers"));
        }
        if dependencies.is_unchanged && loads[0].wanted.miss == Some(Event::Invalidated) {
            self.count(Event::UnchangedReload);
            self.source.note_unchanged_reload();
        }
        let labels = [("namespace", self.engine.label()), ("cache", self.keyspace().label.into())];
        metrics::histogram!("larder_load_seconds", &labels).record(load_time);
        let (mut entries, mut budget) = (Vec::with_capacity(loads.len()), YieldBudget::default());
        for (load, value) in loads.iter_mut().zip(values) {
            let entry = self.build_entry(load, value, &dependencies, load_time, fill);
            budget.after_entry(entry.bytes).await;
            entries.push(entry);
        }
        Ok(entries)
    }

    fn count_load(&self, loads: &[KeyLoad]) {
        self.count(Event::Load);
        if loads.iter().all(|load| load.wanted.miss.is_none()) {
            self.count(Event::BackgroundLoad);
        }
        for load in loads {
            let reason = match load.wanted.miss {
                Some(miss @ (Event::Bypassed | Event::Uncertain)) => miss,
                Some(miss) if load.versions.is_some() => miss,
                Some(_) if self.engine.status.uncertainty().is_some() => Event::Uncertain,
                // An index read that fell back to one query, because a commit overtook its entries.
                Some(_) if !self.keyspace().is_cached => Event::Invalidated,
                Some(_) => Event::Unavailable,
                None => continue,
            };
            self.count(reason);
            tracing::trace!(cache = self.keyspace().label, ?reason, "miss");
        }
    }
}
