//! Loading keys that this reader leads: stamp, lock, load, fill.

use std::collections::HashSet;
use std::sync::Arc;

use tracing::Instrument;

use super::Mode;
use super::batch::{Batch, Wanted};
use super::flights::Lead;
use super::locks::Locks;
use super::pace::Pace;
use super::scope::Scope;
use crate::entry::{Entry, Stamp};
use crate::error::{ErrorKind, Result};
use crate::observe::Origin;
use crate::remote::Session;
use crate::stats::Event;
use crate::store::Fill;

pub(super) struct Task {
    pub wanted: Wanted,
    lead: Option<Lead>,
    /// `None` if the value will not be cached.
    pub stamp: Option<Stamp>,
    /// The lock that it holds in Redis, until there is an entry for those who wait.
    pub lock: Option<String>,
}

pub(super) type Loaded = (Wanted, Result<(Arc<Entry>, Origin)>);

impl Task {
    pub fn new(wanted: Wanted, lead: Option<Lead>) -> Self {
        Self { wanted, lead, stamp: None, lock: None }
    }

    pub fn finish(self, outcome: Result<(Arc<Entry>, Origin)>) -> Loaded {
        if let Some(lead) = &self.lead {
            lead.land(Some(outcome.clone().map(|(entry, _)| entry)));
        }
        (self.wanted, outcome)
    }
}

impl Batch {
    /// Guards are read afresh here, so the results hold every commit that returned before the
    /// flights began.
    pub async fn load(&self, mut tasks: Vec<Task>) -> Vec<Loaded> {
        let mut loaded = Vec::with_capacity(tasks.len());
        if tasks.is_empty() {
            return loaded;
        }
        let session = self.stamp(&mut tasks).await;
        let may_reuse = self.mode == Mode::Aside;
        match &session {
            Some(session) if may_reuse && self.rules.lock => {
                self.load_for_fleet(session, tasks, &mut loaded).await
            }
            _ => {
                if may_reuse && !self.engine.uses_redis() {
                    tasks = self.take_just_landed(tasks, &mut loaded);
                }
                self.load_and_fill(tasks, Locks::new(&self.engine, session), &mut loaded).await;
            }
        }
        loaded
    }

    /// Stamp-first. Returns the session that gave the tokens.
    async fn stamp(&self, tasks: &mut [Task]) -> Option<Session> {
        let engine = &*self.engine;
        if self.mode == Mode::Bypass || !self.space().is_cached || !engine.gate.is_open() {
            return None;
        }
        let marked = self.mark(tasks.iter().map(|task| &task.wanted.key));
        let (session, tokens) = if engine.uses_redis() {
            let session = engine.session()?;
            let life = self.rules.ttl + self.rules.afterlife() + engine.settings.load_wait;
            let minted = session.store.mint(marked.guards.clone(), life).await;
            let tokens = engine.answer(&session, minted)?;
            (Some(session), tokens)
        } else {
            (None, vec![0; marked.guards.len()])
        };
        for (position, task) in tasks.iter_mut().enumerate() {
            task.stamp = marked.stamp(position, |at| tokens.get(at).copied());
        }
        session
    }

    /// Another flight may have landed between this reader's miss and its lead.
    fn take_just_landed(&self, tasks: Vec<Task>, loaded: &mut Vec<Loaded>) -> Vec<Task> {
        let engine = &*self.engine;
        let now = engine.clock.now();
        let unanswered = |task: Task| {
            let local = engine.local.as_ref().filter(|_| task.stamp.is_some());
            match local.and_then(|local| local.get(self.space(), &task.wanted.key)) {
                Some(entry)
                    if self.is_fresh(&entry, now) && engine.counters.match_stamp(&entry.stamp) =>
                {
                    loaded.push(task.finish(Ok((entry, Origin::Local))));
                    None
                }
                _ => Some(task),
            }
        };
        tasks.into_iter().filter_map(unanswered).collect()
    }

    /// Runs the loader, stores what it gave and releases the locks, and only then lands the
    /// flights, so that a waiter who must recheck finds the entry.
    pub async fn load_and_fill(
        &self,
        mut tasks: Vec<Task>,
        locks: Locks,
        loaded: &mut Vec<Loaded>,
    ) {
        let mut fill = Fill::default();
        let entries = locks.held_during(self.run_loader(&mut tasks, &mut fill)).await;
        let unfilled: HashSet<String> =
            tasks.iter_mut().filter_map(|task| task.lock.take()).collect();
        locks.release_with(fill, |lock| unfilled.contains(lock)).await;
        match entries {
            Ok(entries) => loaded.extend(
                tasks
                    .into_iter()
                    .zip(entries)
                    .map(|(task, entry)| task.finish(Ok((entry, Origin::Load)))),
            ),
            Err(error) => {
                loaded.extend(tasks.into_iter().map(|task| task.finish(Err(error.clone()))))
            }
        }
    }

    async fn run_loader(&self, tasks: &mut [Task], fill: &mut Fill) -> Result<Vec<Arc<Entry>>> {
        let Some(first) = tasks.first() else { return Ok(Vec::new()) };
        self.count_load(tasks);
        let scope = Arc::new(Scope::new(self, &first.wanted.key));
        let (started, now) = (std::time::Instant::now(), self.engine.clock.real());
        tasks.iter().flat_map(|task| &task.lead).for_each(|lead| lead.loads_after(now));
        let positions = tasks.iter().map(|task| task.wanted.at).collect();
        let span =
            tracing::debug_span!("larder.load", cache = self.space().label, keys = tasks.len());
        let values = scope.run(self.source.clone(), positions).instrument(span).await;
        let gathered = scope.finish();
        let values = values.inspect_err(|_| self.tally.count(Event::FailedLoad))?;
        if values.len() != tasks.len() {
            return Err(ErrorKind::Other.error("a load gave the wrong number of answers"));
        }
        let load_time = started.elapsed();
        let labels = [("namespace", self.engine.label()), ("cache", self.space().label.into())];
        metrics::histogram!("larder_load_seconds", &labels).record(load_time);
        let (mut entries, mut pace) = (Vec::with_capacity(tasks.len()), Pace::default());
        for (task, value) in tasks.iter_mut().zip(values) {
            let entry = self.build_entry(task, value, &gathered, load_time, fill);
            pace.after_entry(entry.bytes).await;
            entries.push(entry);
        }
        Ok(entries)
    }

    fn count_load(&self, tasks: &[Task]) {
        self.tally.count(Event::Load);
        if tasks.iter().all(|task| task.wanted.miss.is_none()) {
            self.tally.count(Event::BackgroundLoad);
        }
        for task in tasks {
            let reason = match task.wanted.miss {
                Some(miss) if task.stamp.is_some() || miss == Event::Bypassed => miss,
                // Such a value stands in for cached ones that a commit has overtaken.
                Some(_) if !self.space().is_cached => Event::Invalidated,
                Some(_) => Event::Unavailable,
                None => continue,
            };
            self.tally.count(reason);
            tracing::trace!(cache = self.space().label, ?reason, "miss");
        }
    }
}
