//! The read path: the local tier, then Redis, then a load that concurrent readers share.

mod batch;
mod fill;
mod fleet;
mod flights;
mod inspect;
mod load;
mod locks;
mod lookups;
mod pace;
mod partial;
mod renew;
mod retries;
mod scope;
mod share;
mod skim;
mod stamp;
mod tiers;
mod turns;

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tracing::Instrument;

use self::batch::Batch;
pub(crate) use self::flights::Flights;
pub use self::inspect::Finding;
pub use self::partial::{Partial, Values};
pub(crate) use self::retries::Retries;
pub(crate) use self::scope::Ambient;
pub use self::scope::Scope;
pub use self::skim::Skimmer;
use self::turns::Kind;
pub(crate) use self::turns::Turns;
use crate::clock::Moment;
use crate::codec::{Fetched, Value};
use crate::engine::Engine;
use crate::entry::Entry;
use crate::error::Result;
use crate::guard::Guards;
use crate::key::KeyText;
use crate::observe::{Observer, Origin};
use crate::policy::Policy;
use crate::space::Space;
use crate::stats::Event;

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
    /// The load that the handle was given to.
    pub scope: Option<Arc<Scope>>,
}

/// How to get the values of some keys from the database.
pub trait Source: Send + Sync + 'static {
    /// Where the values are cached.
    fn space(&self) -> &Space;

    /// What invalidates them.
    fn guards(&self) -> &Guards;

    /// Whether a load runs the application's code, which may wait for other loads.
    fn is_loader(&self) -> bool {
        false
    }

    /// One answer for each of these positions among the keys. No position is asked for twice.
    fn load(
        &self,
        wanted: Vec<usize>,
        scope: Arc<Scope>,
    ) -> BoxFuture<'_, Result<Vec<Option<Fetched>>>>;
}

/// One call of the application. It may look up several entries, under one probe.
///
/// Unless it ends with [`done`](Self::done), a loader that made it has built its value on an
/// error or a timeout, and that value is not cached.
pub struct Read<'a> {
    engine: &'a Arc<Engine>,
    policy: Option<&'a Policy>,
    mode: Mode,
    began: Moment,
    scope: Option<Arc<Scope>>,
    observer: Option<Arc<Observer>>,
}

impl<'a> Read<'a> {
    /// Begins a read. It will see every commit that has returned by now.
    #[inline(always)]
    pub fn begin(engine: &'a Arc<Engine>, call: &'a Call) -> Self {
        let Ambient { scope, observer } = Ambient::current();
        let mut read = Self {
            engine,
            policy: call.policy.as_deref(),
            mode: call.mode,
            began: engine.clock.real(),
            scope: None,
            observer,
        };
        if scope.is_some() || call.scope.is_some() {
            read.enter(scope, call.scope.clone());
        }
        read
    }

    /// The loader that is running takes the dependencies, whichever handle it reads through.
    #[cold]
    fn enter(&mut self, running: Option<Arc<Scope>>, of_handle: Option<Arc<Scope>>) {
        self.scope = running.into_iter().chain(of_handle).find(|scope| scope.admits(self.engine));
        if let (Some(scope), Mode::Aside) = (&self.scope, self.mode) {
            self.mode = scope.mode;
        }
    }

    #[inline]
    fn is_plain(&self) -> bool {
        let is_default = self.mode == Mode::Aside && self.policy.is_none();
        is_default && self.scope.is_none() && self.engine.gate.is_open()
    }

    /// The fast path: the value, if the local tier has it and at most a probe is needed.
    #[inline]
    pub async fn local_hit(&self, space: &Space, key: &KeyText) -> Option<Option<Value>> {
        let Engine { trust, local, clock, counters, tallies, .. } = &**self.engine;
        let local = local.as_ref().filter(|_| self.is_plain())?;
        let now = clock.aged(self.began);
        // Trust-then-check. A look at the counters before that only saves a needless probe.
        let value = if trust.covers(self.began) {
            local.hit(space, key, now, counters)?
        } else {
            let candidate = local.candidate(space, key, now, counters)?;
            let is_trusted = self.engine.earn_trust(self.began).await;
            let value = is_trusted.then(|| candidate.confirm(counters))??;
            tallies.with(space.label, |tally| tally.local_hit());
            value
        };
        trust.keep_up(self.began);
        tracing::trace!(cache = space.label, origin = ?Origin::Local, "answered");
        if let Some(observer) = &self.observer {
            observer.note(Origin::Local, false);
        }
        Some(value)
    }

    /// The values of the keys up to the first that the fast path does not answer.
    pub async fn local_hits(&self, space: &Space, keys: &[KeyText]) -> Vec<Option<Value>> {
        let mut values = Vec::with_capacity(keys.len());
        for key in keys {
            let Some(value) = self.local_hit(space, key).await else { break };
            values.push(value);
        }
        values
    }

    /// The value of each key, in order.
    pub async fn many(&self, source: Arc<dyn Source>, partial: Partial) -> Result<Values> {
        let Partial { mut values, open } = partial;
        if let Some(scope) = &self.scope {
            scope.refuse_cycle(source.space(), &open)?;
        }
        let batch = Batch::new(self, source)?;
        let span =
            tracing::debug_span!("larder.read", cache = batch.space().label, keys = open.len());
        let mut open = open.into_iter();
        while open.len() > 0 {
            let answers = batch.answer(open.by_ref().take(LARGEST_BATCH).collect(), self.began);
            for answer in answers.instrument(span.clone()).await? {
                tracing::trace!(parent: &span, cache = batch.space().label, origin = ?answer.origin, "answered");
                values[answer.at] = self.take(&answer.entry, answer.origin, answer.stale);
            }
        }
        Ok(values)
    }

    /// Runs statements whose answer can be neither cached nor shared, as a load: in a turn, and
    /// counted under `label`. It ends the read, and gives the loader which made that no stamp.
    pub async fn load_uncached<T>(
        self,
        label: &'static str,
        load: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Engine { turns, tallies, settings, .. } = &**self.engine;
        let lender = self.scope.as_ref().map(|scope| &scope.turn);
        let _turn = turns.take(Kind::Statement, lender, settings.load_wait).await?;
        let tally = tallies.of(label);
        tally.count(Event::Load);
        tally.count(Event::Bypassed);
        if let Some(observer) = &self.observer {
            observer.note(Origin::Load, false);
        }
        load.await.inspect_err(|_| tally.count(Event::FailedLoad))
    }

    /// How this read uses the cache.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Ends a read that gives the loader which made it no stamp, as dropping it does.
    pub fn abandon(self) {}

    /// Ends a read that succeeded.
    #[inline]
    pub fn done(mut self) {
        self.scope = None;
    }

    #[inline]
    fn take(&self, entry: &Entry, origin: Origin, stale: bool) -> Option<Value> {
        if let Some(scope) = &self.scope {
            scope.take_over(entry, stale);
        }
        if let Some(observer) = &self.observer {
            observer.note(origin, stale || entry.has_stale_parts);
        }
        entry.value.clone()
    }
}

impl Drop for Read<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(scope) = &self.scope {
            scope.spoil();
        }
    }
}

impl fmt::Debug for Read<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Read").field("mode", &self.mode).finish_non_exhaustive()
    }
}
