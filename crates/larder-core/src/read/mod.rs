//! The read path. Every lookup of entries is a call of [`Read::get`]. The loop in `request` takes
//! its keys through these steps:
//!
//! | Step | Does |
//! |---|---|
//! | `local` | Looks in the local tier |
//! | `remote` | Looks in Redis, together with concurrent reads (`merge`), and `validate` judges what it finds |
//! | `join` | Waits for a load of the same key on this node, or else leads one |
//! | `load` | Stamps the keys and takes their `lock` in Redis, in one round trip, and runs the [`Source`] |
//! | `fill` | Keeps the values locally with that stamp; `held_locks` sends them to Redis as it unlocks |
//!
//! No step may answer with a value that a commit has invalidated, if that commit returned before
//! the read began. The steps are not generic, so they are compiled once for all models.

mod context;
mod fill;
mod held_locks;
mod inspect;
mod join;
mod load;
mod local;
mod lock;
mod merge;
mod refresh;
mod remote;
mod request;
mod stamp;
mod task;
mod validate;

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, slice};

use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tracing::Instrument;

pub use self::context::LoadContext;
pub use self::inspect::AuditOutcome;
pub use self::merge::MergedLookups;
use self::request::{Answer, Request, Wanted};
use self::task::TaskContext;
pub use self::task::{
    REQUEST_TRUST, in_request, in_request_for, note_deferred_commit, observe, renew_request,
};
use crate::clock::Moment;
use crate::codec::{LoadedValue, Value};
use crate::config::Policy;
use crate::engine::Engine;
use crate::entry::{Keyspace, ScopeId};
use crate::error::Result;
use crate::guard::Guards;
use crate::key::KeyText;
use crate::loads::LoadKind;
use crate::observe::{Event, Observer, Origin};

/// One for each key. `None` is "not found".
pub type Values = SmallVec<[Option<Value>; 1]>;

/// A larger read is split, which bounds the work of each step.
const LARGEST_BATCH: usize = 4096;

/// How one call uses the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Reads it, and fills it on a miss.
    #[default]
    Aside,
    /// Neither reads nor fills it.
    Bypass,
    /// Fills it without reading it.
    Refresh,
    /// Reads it, and fails on a miss.
    CachedOnly,
}

/// What a handle adds to the reads made through it.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// How they use the cache.
    pub mode: Mode,
    /// Overrides the policy of the model or key.
    pub policy: Option<Arc<Policy>>,
    /// Whose entries they use.
    pub scope: ScopeId,
    /// The load that the handle was given to.
    pub loader: Option<Arc<LoadContext>>,
}

/// How to get the values of some keys from the database.
pub trait Source: Send + Sync + 'static {
    /// Where the values are cached.
    fn keyspace(&self) -> &Keyspace;

    /// What invalidates them.
    fn guards(&self) -> &Guards;

    /// Whether a load runs the application's code, which may wait for other loads.
    fn is_loader(&self) -> bool {
        false
    }

    /// Whether its keys are a query's arguments, which may never recur.
    fn is_query(&self) -> bool {
        false
    }

    /// Whether a load counts towards `max_loads`.
    fn takes_permit(&self) -> bool {
        true
    }

    /// The cause and the cure, if no copy of these values can be trusted. Each read then loads its own.
    fn uncached_because(&self) -> Option<&str> {
        None
    }

    /// Whether its values must stay out of Redis, whatever the policy.
    fn is_local_only(&self) -> bool {
        false
    }

    /// Whether its guards may not do, as when the schema has changed since they were chosen.
    fn is_outdated(&self) -> bool {
        false
    }

    /// Follows a load that an invalidation caused, and that has [found](LoadContext::note_unchanged) nothing new.
    fn note_unchanged_reload(&self) {}

    /// Lets concurrent reads of single keys share one lookup in Redis.
    fn merged_lookups(&self) -> Option<&MergedLookups> {
        None
    }

    /// One answer for each of these positions among the keys. No position is asked for twice.
    fn load(
        &self,
        wanted: Vec<usize>,
        context: Arc<LoadContext>,
    ) -> BoxFuture<'_, Result<Vec<Option<LoadedValue>>>>;
}

/// One read of the application's. It may look up several entries, under one probe.
///
/// Unless it ends with [`done`](Self::done), a loader that made it has built its value on an
/// error or a timeout, and that value is not cached.
pub struct Read<'a> {
    engine: &'a Arc<Engine>,
    policy: Option<&'a Policy>,
    mode: Mode,
    scope: ScopeId,
    began: Moment,
    /// What trust must cover: when it began, or its request did.
    as_of: Moment,
    loader: Option<Arc<LoadContext>>,
    observer: Option<Arc<Observer>>,
}

impl<'a> Read<'a> {
    /// Begins a read. It will see every commit that has returned by now, or by the start of its request.
    #[inline(always)]
    pub fn begin(engine: &'a Arc<Engine>, call: &'a Call) -> Self {
        let (clock, policy) = (engine.clock.real, call.policy.as_deref());
        let began = clock.now();
        let of_task = TaskContext::with(|TaskContext { loader, observer, request }| {
            let as_of = request.as_ref().map_or(began, |request| request.as_of(clock, began));
            (loader.clone(), observer.clone(), as_of)
        });
        let (running, observer, as_of) = of_task.unwrap_or((None, None, began));
        let (loader, mode) = match (running, &call.loader) {
            (None, None) => (None, call.mode),
            (running, _) => Self::enter(engine, call, running),
        };
        Self { engine, policy, mode, scope: call.scope, began, as_of, loader, observer }
    }

    /// The loader that is running takes the dependencies, whichever handle it reads through.
    #[cold]
    fn enter(
        engine: &Arc<Engine>,
        call: &Call,
        running: Option<Arc<LoadContext>>,
    ) -> (Option<Arc<LoadContext>>, Mode) {
        let loader = running.into_iter().chain(call.loader.clone()).find(|it| it.admits(engine));
        loader.iter().for_each(|loader| loader.note_scope(engine, call.scope));
        let mode = match (&loader, call.mode) {
            (Some(loader), Mode::Aside) => loader.mode,
            (_, mode) => mode,
        };
        (loader, mode)
    }

    #[inline]
    fn is_plain(&self) -> bool {
        self.mode == Mode::Aside && self.policy.is_none() && self.loader.is_none()
    }

    /// [`get`](Self::get) for one key, whose hit need not build a list.
    #[inline]
    pub async fn get_one<S: Source, F: Future<Output = Result<S>>>(
        &self,
        keyspace: &Keyspace,
        key: &KeyText,
        source: impl FnOnce() -> F,
    ) -> Result<Option<Value>> {
        if let Some(value) = self.trusted_hit(keyspace, key) {
            return Ok(value);
        }
        if let Some(value) = self.probed_hit(keyspace, key).await {
            return Ok(value);
        }
        let mut values = Values::new();
        self.boxed_rest(source, slice::from_ref(key), &mut values).await?;
        Ok(values.pop().flatten())
    }

    /// The value of each key, in order. `source` is not made while the local tier answers.
    #[inline]
    pub async fn get<S: Source, F: Future<Output = Result<S>>>(
        &self,
        keyspace: &Keyspace,
        keys: &[KeyText],
        source: impl FnOnce() -> F,
    ) -> Result<Values> {
        let mut values = Values::with_capacity(keys.len());
        self.first_hits(keyspace, keys, &mut values).await;
        if values.len() < keys.len() {
            self.boxed_rest(source, keys, &mut values).await?;
        }
        Ok(values)
    }

    /// The values up to the first key that is no plain local hit.
    #[inline]
    async fn first_hits(&self, keyspace: &Keyspace, keys: &[KeyText], values: &mut Values) {
        for key in keys {
            let hit = match self.trusted_hit(keyspace, key) {
                None => self.probed_hit(keyspace, key).await,
                hit => hit,
            };
            let Some(value) = hit else { return };
            values.push(value);
        }
    }

    /// Boxed, or every hit would pay for moving so large a future.
    fn boxed_rest<S: Source, F: Future<Output = Result<S>>>(
        &self,
        source: impl FnOnce() -> F,
        keys: &[KeyText],
        values: &mut Values,
    ) -> impl Future<Output = Result<()>> {
        Box::pin(async move {
            let explain = |error| self.engine.explain_stall(error);
            let source = Arc::new(source().await.map_err(explain)?);
            self.get_rest(source, keys, values).await.map_err(explain)
        })
    }

    /// Completes `values`, which holds those of the first keys.
    async fn get_rest(
        &self,
        source: Arc<dyn Source>,
        keys: &[KeyText],
        values: &mut Values,
    ) -> Result<()> {
        let first = values.len();
        if let Some(loader) = &self.loader {
            loader.refuse_cycle(source.keyspace(), self.scope, keys)?;
        }
        let request = Request::new(self, source)?;
        let cache = request.keyspace().label;
        let span = tracing::debug_span!("larder.read", cache, keys = keys.len() - first);
        values.resize(keys.len(), None);
        for start in (first..keys.len()).step_by(LARGEST_BATCH) {
            let batch = keys.iter().enumerate().skip(start).take(LARGEST_BATCH);
            let open = batch.map(|(at, key)| Wanted::new(at, key.clone())).collect();
            for answer in pin!(request.answer(open)).instrument(span.clone()).await? {
                tracing::trace!(parent: &span, cache, origin = ?answer.origin, "answered");
                values[answer.at] = self.take(&answer);
            }
        }
        Ok(())
    }

    /// Tells the loader and the observer of this read what it got.
    fn take(&self, Answer { entry, origin, stale, .. }: &Answer) -> Option<Value> {
        if let Some(loader) = &self.loader {
            loader.depend_on(entry, *stale);
        }
        if let Some(observer) = &self.observer {
            observer.note(*origin, *stale || entry.has_stale_parts);
        }
        entry.value.clone()
    }

    /// Runs statements whose answer can be neither cached nor shared, within `max_loads` and counted
    /// under `label`. It ends the read, and the value of a loader that made it is not cached.
    pub async fn load_uncached<T>(
        self,
        label: &'static str,
        load: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Engine { limiter, stats, settings, .. } = &**self.engine;
        let lender = self.loader.as_ref().map(|loader| &loader.permit);
        let _permit = limiter.take(LoadKind::Statement, lender, settings.load_wait).await?;
        let stats = stats.of(label);
        stats.count(Event::Load);
        stats.count(Event::Bypassed);
        if let Some(observer) = &self.observer {
            observer.note(Origin::Load, false);
        }
        let started = Instant::now();
        let loaded = load.await.inspect_err(|_| stats.count(Event::FailedLoad));
        stats.add_load_time(started.elapsed());
        loaded.map_err(|error| self.engine.explain_stall(error))
    }

    /// Says that its answer may depend on who asked, so that a loader's value is not shared.
    pub fn keep_private(&self) {
        self.loader.iter().for_each(|loader| loader.keep_private());
    }

    /// The loader that it is a part of.
    pub fn loader(&self) -> Option<&LoadContext> {
        self.loader.as_deref()
    }

    /// How this read uses the cache.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Ends a read as dropping it does, so that the value of a loader that made it is not cached.
    pub fn abandon(self) {
        drop(self);
    }

    /// Ends a read that succeeded.
    #[inline]
    pub fn done(mut self) {
        self.loader = None;
    }
}

impl Drop for Read<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(loader) = &self.loader {
            loader.do_not_cache();
        }
    }
}

impl fmt::Debug for Read<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Read").field("mode", &self.mode).finish_non_exhaustive()
    }
}
