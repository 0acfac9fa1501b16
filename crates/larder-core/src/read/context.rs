//! What a loader has read, so that its value is invalidated with its parts.
//!
//! Every read inside a loader must either add its stamp here or keep the value out of the cache. One
//! that did neither would leave a value that no write invalidates.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, iter, mem, panic};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::request::Request;
use super::stamp::Minting;
use super::task::TaskContext;
use super::{Mode, Source};
use crate::clock::Moment;
use crate::codec::LoadedValue;
use crate::config::Expiry;
use crate::engine::Engine;
use crate::entry::EntryKey;
use crate::entry::{Entry, StampedGuard};
use crate::entry::{Keyspace, ScopeId};
use crate::error::{Error, ErrorKind, Result};
use crate::guard::Guard;
use crate::key::KeyText;

/// Stops a recursion that never repeats a key.
const DEEPEST: usize = 256;

/// Nested loaders move to a new task this often, since each level takes much stack in a debug build.
const LEVELS_PER_TASK: usize = 4;

/// A value built from more guards is not cached: checking them would cost more than a load.
const MOST_PARTS: usize = 20_000;

/// One run of a loader.
pub struct LoadContext {
    engine: Weak<Engine>,
    parent: Option<Arc<LoadContext>>,
    /// One for a load that no loader asked for.
    depth: usize,
    key: EntryKey,
    label: &'static str,
    scope: ScopeId,
    /// `None` if its guards stay out of Redis.
    guard_life: Option<Duration>,
    /// Passed on to the reads inside: a refreshed page is built from refreshed rows.
    pub(super) mode: Mode,
    /// In a background refresh, parts that expire before this are refreshed too.
    pub(super) must_outlive: Option<Moment>,
    /// The load's permit, which the reads inside borrow one at a time.
    pub(super) permit: Semaphore,
    dependencies: Mutex<Dependencies>,
}

#[derive(Default)]
pub(super) struct Dependencies {
    pub parts: HashMap<Guard, StampedGuard>,
    pub earliest_expiry: Option<Moment>,
    pub chosen_expiry: Option<Expiry>,
    pub has_stale_parts: bool,
    pub is_uncacheable: bool,
    /// Whether the value may depend on who asked, so that it is not even shared with those who wait.
    pub is_private: bool,
    /// Whether the source has found the same value as at its last load of the key.
    pub is_unchanged: bool,
    /// Whether the loader has begun a transaction or buffered a write.
    may_have_written: bool,
    /// Guards that showed two tokens.
    pub disputed: Vec<Guard>,
    finished: bool,
}

impl Dependencies {
    fn add(&mut self, stamp: &[StampedGuard]) {
        self.is_uncacheable |= self.parts.len() > MOST_PARTS;
        if self.is_uncacheable {
            return;
        }
        for stamped in stamp {
            let first = self.parts.entry(stamped.guard.clone()).or_insert_with(|| stamped.clone());
            if !first.merge(stamped) {
                self.is_uncacheable = true;
                self.disputed.push(stamped.guard.clone());
            }
        }
    }
}

impl LoadContext {
    pub(super) fn new(request: &Request, key: &KeyText, is_stamped: bool) -> Self {
        Self {
            engine: Arc::downgrade(&request.engine),
            parent: request.parent.clone(),
            depth: 1 + request.parent.as_ref().map_or(0, |parent| parent.depth),
            key: EntryKey::new(request.keyspace_id(), key),
            label: request.keyspace().label,
            scope: request.scope,
            mode: request.mode,
            must_outlive: request.must_outlive,
            permit: Semaphore::new(request.source.takes_permit().into()),
            guard_life: request.guard_life(),
            dependencies: Dependencies { is_uncacheable: !is_stamped, ..Dependencies::default() }
                .into(),
        }
    }

    /// Runs the loader, with its reads recorded here.
    pub(super) async fn run(
        self: &Arc<Self>,
        source: Arc<dyn Source>,
        wanted: Vec<usize>,
    ) -> Result<Vec<Option<LoadedValue>>> {
        let context = self.clone();
        let outer = TaskContext::of_load(self.clone(), source.is_loader());
        let load = outer.around(async move { source.load(wanted, context).await });
        if !self.depth.is_multiple_of(LEVELS_PER_TASK) {
            return load.await;
        }
        match AbortOnDropHandle::new(tokio::spawn(load.in_current_span())).await {
            Ok(values) => values,
            // The loader's own panic, passed on as if there were no task in between.
            Err(error) => error
                .try_into_panic()
                .map_or_else(|error| Err(Error::other(error)), |panic| panic::resume_unwind(panic)),
        }
    }

    /// Keeps the value out of the cache, and every value that is built from it.
    pub fn do_not_cache(&self) {
        self.dependencies.lock().is_uncacheable = true;
    }

    /// Whether the value may still be cached.
    pub fn is_cacheable(&self) -> bool {
        !self.dependencies.lock().is_uncacheable
    }

    /// Whether the loader has made a cached read.
    pub fn has_parts(&self) -> bool {
        !self.dependencies.lock().parts.is_empty()
    }

    /// Says that the loader which is running, if one is, begins a transaction or buffers a write.
    pub fn note_write() {
        Self::current().inspect(|context| context.dependencies.lock().may_have_written = true);
    }

    /// See [`note_write`](Self::note_write).
    pub fn may_have_written(&self) -> bool {
        self.dependencies.lock().may_have_written
    }

    /// Says that the load has found the same value as the last one.
    pub fn note_unchanged(&self) {
        self.dependencies.lock().is_unchanged = true;
    }

    /// Adds guards that could not be named before the load began. Stamp-first: what they cover must
    /// be read after this has returned.
    pub async fn stamp(&self, guards: Vec<Guard>) {
        self.stamp_for(guards, self.guard_life).await;
    }

    /// Like [`stamp`](Self::stamp), for what must stay out of Redis. So does the value, then.
    pub async fn stamp_locally(&self, guards: Vec<Guard>) {
        self.stamp_for(guards, None).await;
    }

    async fn stamp_for(&self, guards: Vec<Guard>, life: Option<Duration>) {
        let Some(engine) = self.engine.upgrade().filter(|_| self.is_cacheable()) else { return };
        let Some(mut minting) = Minting::new(&engine, life) else { return self.do_not_cache() };
        let mut stamp = Vec::from_iter(guards.into_iter().map(|guard| {
            let (mark, token) = minting.add(&engine, &guard);
            StampedGuard { guard, mark, token }
        }));
        match minting.finish(&engine).await {
            Some(held) if !stamp.iter().any(|it| it.mark.is_pending()) => {
                stamp.iter_mut().for_each(|it| _ = held.correct(&mut it.token));
                self.dependencies.lock().add(&stamp);
            }
            _ => self.do_not_cache(),
        }
    }

    /// Drops the guards that were stamped on a guess, and have turned out not to cover anything.
    pub fn keep_only(&self, guards: &[Guard]) {
        let Dependencies { parts, is_uncacheable, .. } = &mut *self.dependencies.lock();
        *parts = guards.iter().filter_map(|guard| parts.remove_entry(guard)).collect();
        *is_uncacheable |= parts.len() < guards.len();
    }

    /// Whether this is a load of a query that has gone long without a hit, whatever its arguments.
    pub fn never_hits(&self) -> bool {
        let engine = self.engine.upgrade();
        engine.is_some_and(|it| it.wasted.never_hits(self.key.keyspace, it.clock.now()))
    }

    /// Keeps the value from every other reader, and every value that is built from it.
    pub fn keep_private(&self) {
        for context in iter::successors(Some(self), |context| context.parent.as_deref()) {
            let mut dependencies = context.dependencies.lock();
            (dependencies.is_uncacheable, dependencies.is_private) = (true, true);
        }
    }

    /// The loader that is running in this task, if one is.
    #[inline]
    pub fn current() -> Option<Arc<Self>> {
        TaskContext::loader()
    }

    /// Replaces the policy's expiry. The value still expires with the first of its parts.
    pub fn expire(&self, expiry: Expiry) {
        self.dependencies.lock().chosen_expiry = Some(expiry);
    }

    /// Whether a read on this engine belongs to the load. Another cache's guards mean nothing
    /// here, and a handle can outlive its loader.
    pub(super) fn admits(&self, engine: &Arc<Engine>) -> bool {
        let mut dependencies = self.dependencies.lock();
        let same_cache = self.engine.as_ptr() == Arc::as_ptr(engine);
        dependencies.is_uncacheable |= !same_cache;
        same_cache && !dependencies.finished
    }

    /// A value that holds what one scope sees must not be cached for another, or for all.
    pub(super) fn note_scope(&self, engine: &Engine, of_read: ScopeId) {
        if of_read != ScopeId::NONE && of_read != self.scope {
            let cause = "it read through a scoped handle, and was not asked for in that scope";
            if engine.count_uncached(self.label, cause) == 1 {
                tracing::warn!(cache = self.label, "a value is not cached, since {cause}");
            }
            self.keep_private();
        }
    }

    pub(super) fn depend_on(&self, entry: &Entry, stale: bool) {
        let mut dependencies = self.dependencies.lock();
        dependencies.has_stale_parts |= stale || entry.has_stale_parts;
        dependencies.is_uncacheable |= entry.stamp.is_empty();
        dependencies.add(&entry.stamp);
        let expires = entry.life.expires;
        dependencies.earliest_expiry =
            Some(dependencies.earliest_expiry.map_or(expires, |other| other.min(expires)));
    }

    pub(super) fn finish(&self) -> Dependencies {
        mem::replace(
            &mut self.dependencies.lock(),
            Dependencies { finished: true, ..Dependencies::default() },
        )
    }

    pub(super) fn refuse_cycle(
        &self,
        keyspace: &Keyspace,
        scope: ScopeId,
        keys: &[KeyText],
    ) -> Result<()> {
        let mut loading = iter::successors(Some(self), |context| context.parent.as_deref());
        let label = keyspace.label;
        if loading.any(|context| {
            context.key.keyspace == keyspace.id_in(scope) && keys.contains(&context.key.key)
        }) {
            return Err(ErrorKind::Cycle
                .error(format!("the loader of a `{label}` key reads that same key")));
        }
        if self.depth >= DEEPEST {
            return Err(ErrorKind::Cycle
                .error(format!("loaders are nested more than {DEEPEST} deep, at `{label}`")));
        }
        Ok(())
    }
}

impl fmt::Debug for LoadContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadContext").finish_non_exhaustive()
    }
}
