//! One node's cache: its tiers, its background tasks, and the invalidation of guards.
//!
//! The read path and the write path both work on this.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::clock::{Clock, Moment};
use crate::config::{EngineSettings, Policy};
use crate::error::{Error, ErrorKind, Result};
use crate::guard::Guard;
use crate::loads::{LoadLimiter, RefreshBackoff, SingleFlight, WastedLoads};
use crate::local::{Counters, Local};
use crate::observe::{Stats, StatsByLabel};
use crate::remote::{Disabled, Drain, PROBERS, Remote, Session, Status};
use crate::store::{Connector, Fault, Names, Token};

/// When a commit whose outcome is unknown is invalidated again, counted from the time before. A
/// database that has still not decided after the last is taken never to.
const UNKNOWN_COMMIT_PAUSES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(5), Duration::from_secs(55)];

/// One node's cache.
pub struct Engine {
    pub(crate) settings: EngineSettings,
    /// The namespace, as metrics take it.
    pub(crate) label: metrics::SharedString,
    pub(crate) clock: Clock,
    pub(crate) status: Status,
    pub(crate) counters: Counters,
    pub(crate) local: Option<Local>,
    /// `None` for the in-process cache.
    pub(crate) remote: Option<Arc<Remote>>,
    /// The in-process cache is trusted until then: no other process can have written sooner.
    alone_until: AtomicI64,
    salt: AtomicU64,
    pub(crate) loads: SingleFlight,
    pub(crate) lookups: SingleFlight,
    pub(crate) backoff: RefreshBackoff,
    pub(crate) wasted: WastedLoads,
    pub(crate) limiter: LoadLimiter,
    pub(crate) stats: StatsByLabel,
    /// The types that have been warned about for values that stay out of Redis.
    pub(crate) kept_from_redis: Mutex<HashSet<&'static str>>,
    /// Where the background tasks run, which may outlive a caller's runtime.
    pub(crate) runtime: Handle,
    /// Finishes when that runtime shuts down.
    on_runtime: JoinHandle<()>,
    commits: TaskTracker,
    /// Each open transaction holds a clone.
    transactions: Arc<()>,
    stop: CancellationToken,
}

/// An engine, whose background tasks end when this is dropped.
#[derive(Debug)]
pub struct Running {
    /// The engine.
    pub engine: Arc<Engine>,
    _stop: DropGuard,
}

impl Engine {
    /// Starts a cache. A Redis that is merely out of reach is no error.
    pub async fn start(
        settings: EngineSettings,
        connector: Option<Box<dyn Connector>>,
    ) -> Result<Running> {
        settings.check()?;
        let local = match settings.local_capacity {
            0 if connector.is_none() => {
                return Err(ErrorKind::Setup.error("without Redis the local tier is the whole cache, so `local_capacity` cannot be 0"));
            }
            0 => None,
            capacity => Some(Local::new(capacity, settings.max_value_size)),
        };
        let stop = CancellationToken::new();
        let (clock, status, counters) = (Clock::new(), Status::default(), Counters::new());
        let remote = connector.map(|connector| {
            Remote::new(connector, &settings, counters.clone(), status.clone(), clock.real)
        });
        let engine = Arc::new(Self {
            label: Arc::<str>::from(settings.namespace.as_str()).into(),
            clock,
            status,
            counters,
            local,
            remote,
            alone_until: Moment::MAX.into(),
            salt: AtomicU64::new(0),
            loads: SingleFlight::default(),
            lookups: SingleFlight::default(),
            backoff: RefreshBackoff::new(),
            wasted: WastedLoads::default(),
            limiter: LoadLimiter::new(settings.max_loads),
            stats: StatsByLabel::default(),
            kept_from_redis: Mutex::default(),
            runtime: Handle::current(),
            on_runtime: tokio::spawn(stop.clone().cancelled_owned()),
            commits: TaskTracker::new(),
            transactions: Arc::default(),
            stop: stop.clone(),
            settings,
        });
        let running = Running { engine: engine.clone(), _stop: stop.drop_guard() };
        if let Some(remote) = &engine.remote {
            match remote.recover().await {
                Ok(()) => {}
                Err(Fault::Unusable(cause)) => return Err(ErrorKind::Setup.error(cause)),
                Err(cause) => {
                    tracing::warn!(%cause, "starting without Redis; caching begins once it answers")
                }
            }
            engine.spawn_service(remote.clone().recover_whenever_needed());
            for _ in 0..PROBERS {
                engine.spawn_service(remote.clone().probe_on_demand());
            }
        }
        Ok(running)
    }

    /// Invalidates the guards on every node. False if Redis did not acknowledge that, in which
    /// case nothing more is done about them.
    pub async fn try_invalidate(&self, guards: &[Guard]) -> bool {
        self.deliver(guards, &[]).await.is_some()
    }

    /// Invalidates the guards on every node. False if that is deferred: they are then pending
    /// here until Redis acknowledges it.
    pub async fn invalidate(&self, guards: &[Guard]) -> bool {
        self.invalidate_and_read(guards, &[]).await.is_some()
    }

    /// Like [`invalidate`](Self::invalidate), and in the same round trip gets the tokens of `read`, if
    /// there is a Redis. `None` if it is deferred.
    pub async fn invalidate_and_read(
        &self,
        guards: &[Guard],
        read: &[Guard],
    ) -> Option<Vec<Option<Token>>> {
        let tokens = self.deliver(guards, read).await;
        if let (Some(remote), None) = (&self.remote, &tokens) {
            remote.defer(guards);
        }
        tokens
    }

    async fn deliver(&self, guards: &[Guard], read: &[Guard]) -> Option<Vec<Option<Token>>> {
        let tokens = match &self.remote {
            Some(remote) if !guards.is_empty() => remote.deliver(guards, read).await,
            _ => Some(Vec::new()),
        };
        // Only after the delete, or a reader could take a new mark and then an old token.
        guards.iter().for_each(|guard| self.counters.bump(guard));
        if tokens.is_some() && !guards.is_empty() {
            metrics::counter!("larder_invalidated_guards_total", "namespace" => self.label.clone())
                .increment(guards.len() as u64);
        }
        tokens
    }

    /// Whether each guard has a token in Redis. `None` if Redis cannot be asked.
    pub async fn have_tokens(&self, guards: &[Guard]) -> Option<Vec<bool>> {
        let session = self.session()?;
        let found = self.check(&session, session.store.read(Names::of_guards(guards)).await)?;
        Some(found.tokens.iter().map(Option::is_some).collect())
    }

    /// The token of each guard. One that has none gets one that lasts this long, if Redis takes it.
    pub async fn mint(&self, guards: Vec<Guard>, life: Duration) -> Option<Vec<Token>> {
        let session = self.session()?;
        let proposed = guards.into_iter().map(|guard| (guard, session.store.new_token()));
        self.check(&session, session.store.mint(proposed.collect(), life).await)
    }

    /// Lets the in-process cache serve until then. What it holds is invalidated if it could not serve
    /// just now, since another process may have written.
    pub fn stay_alone_until(&self, until: Instant) {
        if self.status.has(Disabled::NotAlone) || !self.is_trusted(self.clock.real.now()) {
            self.counters.bump(&Guard::namespace());
        }
        self.alone_until.store(self.clock.real.at(until), SeqCst);
        self.status.clear(Disabled::NotAlone);
    }

    /// Keeps this node's entries in Redis apart from those of nodes with another salt. Guards stay shared.
    pub fn set_salt(&self, salt: u64) {
        self.salt.store(salt, SeqCst);
    }

    pub(crate) fn salt(&self) -> u64 {
        self.salt.load(SeqCst)
    }

    /// Settle: waits out any trust that predates an invalidation which has just been acknowledged.
    /// Until then a node that has not heard of it may serve its local copy without a probe.
    pub async fn settle(&self) {
        let settle = self.settings.freshness.settle();
        if self.uses_redis() && !settle.is_zero() {
            // Tokio's timer would add up to two milliseconds.
            futures_timer::Delay::new(settle).await;
        }
    }

    /// Keeps pending the guards of a commit that may yet land, when no outbox row will tell.
    pub fn hold_unknown_commit(self: &Arc<Self>, guards: Vec<Guard>) {
        // Not by `hold`: a task that is cancelled must leave them pending.
        guards.iter().for_each(|guard| self.counters.hold(guard));
        let engine = self.clone();
        self.spawn_service(async move {
            for pause in UNKNOWN_COMMIT_PAUSES {
                tokio::time::sleep(pause).await;
                engine.invalidate(&guards).await;
            }
            guards.iter().for_each(|guard| engine.counters.release(guard));
        });
    }

    /// Keeps the guards pending here until the result is dropped.
    pub fn hold(self: &Arc<Self>, guards: Vec<Guard>) -> impl Drop + Send + use<> {
        guards.iter().for_each(|guard| self.counters.hold(guard));
        PendingGuards(self.clone(), guards)
    }

    /// Sets what runs before the node uses Redis again after an outage.
    pub fn drain_with(&self, drain: Drain) {
        if let Some(remote) = &self.remote {
            remote.drain.get_or_init(|| drain);
        }
    }

    /// Runs a task for as long as the engine lives, on its runtime: the caller's may end sooner.
    pub fn spawn_service(&self, service: impl Future<Output = ()> + Send + 'static) {
        // An in-process cache can outlive the runtime that built it, as one that tests share does.
        let callers = self.on_runtime.is_finished().then(Handle::try_current).and_then(Result::ok);
        let runtime = callers.as_ref().unwrap_or(&self.runtime);
        runtime.spawn(self.stop.clone().run_until_cancelled_owned(service));
    }

    /// The tasks that [`finish`](Self::finish) waits for.
    pub fn commits(&self) -> &TaskTracker {
        &self.commits
    }

    /// Counts a transaction as open until the result is dropped.
    pub fn count_transaction(&self) -> Arc<()> {
        self.transactions.clone()
    }

    /// Names the usual cause of a read that got no connection.
    pub(crate) fn explain_stall(&self, error: Error) -> Error {
        let open = Arc::strong_count(&self.transactions) - 1;
        if open == 0 || !error.is_pool_timeout() {
            return error;
        }
        let cause = format!(
            "a read got no connection while open transactions held {open}; a task that holds a `Tx` and \
             misses through `db` needs a second one, so read through the `Tx` or before it begins"
        );
        ErrorKind::Other.caused_by(cause, error)
    }

    /// Waits for commits under way, then tries once more to deliver the pending guards. False if
    /// some remain.
    pub async fn finish(self: &Arc<Self>) -> bool {
        self.commits.close();
        self.commits.wait().await;
        match self.remote.as_ref().filter(|_| self.pending_guards() > 0) {
            Some(remote) => remote.catch_up().await.is_ok(),
            None => true,
        }
    }

    /// Whether reads may use the cache.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// The value of every metric's `namespace` label.
    pub fn label(&self) -> metrics::SharedString {
        self.label.clone()
    }

    /// What the cache was built with.
    pub fn settings(&self) -> &EngineSettings {
        &self.settings
    }

    /// The policy in force, given what a call and a model or key set.
    pub fn policy(&self, call: Option<&Policy>, declared: &Policy) -> Policy {
        call.map_or(*declared, |call| call.or(declared)).or(&self.settings.policy)
    }

    /// False for the in-process cache.
    pub fn uses_redis(&self) -> bool {
        self.remote.is_some()
    }

    /// False if it is off, or Redis cannot carry the bus.
    #[inline]
    pub fn uses_local_tier(&self) -> bool {
        self.local.is_some() && !self.remote.as_ref().is_some_and(|it| it.lacks_bus.load(SeqCst))
    }

    /// Whether an invalidation could be delivered now.
    pub fn can_invalidate(&self) -> bool {
        !self.uses_redis() || self.session().is_some()
    }

    /// How many guards wait for Redis to come back.
    pub fn pending_guards(&self) -> usize {
        self.remote.as_ref().map_or(0, |remote| remote.pending.len())
    }

    /// The estimated memory of the local tier.
    pub fn local_bytes(&self) -> u64 {
        self.local.as_ref().map_or(0, Local::bytes)
    }

    /// What reads have done so far.
    pub fn stats(&self) -> Stats {
        self.stats.total()
    }

    /// The same for each model, index and key family.
    pub fn stats_by_label(&self) -> Vec<(&'static str, Stats)> {
        self.stats.by_label()
    }

    /// Counts a value that its source left uncached, and gives the count.
    pub fn count_uncached(&self, label: &'static str, cause: &'static str) -> u64 {
        self.stats.with(label, |stats| stats.count_cause(cause))
    }

    /// Those counts, by their cause.
    pub fn uncached_counts(&self, label: &'static str) -> BTreeMap<&'static str, u64> {
        self.stats.with(label, |stats| stats.causes())
    }

    /// Ages every entry, as this node sees it.
    pub fn advance_clock(&self, duration: Duration) {
        self.clock.skip(duration);
    }

    pub(crate) fn session(&self) -> Option<Arc<Session>> {
        self.remote.as_ref()?.session()
    }

    /// See [`Remote::check`].
    pub(crate) fn check<T>(&self, session: &Session, result: Result<T, Fault>) -> Option<T> {
        self.remote.as_ref()?.check(session, result)
    }

    /// Whether a read that began then may believe the local counters now.
    #[inline]
    pub(crate) fn is_trusted(&self, began: Moment) -> bool {
        match &self.remote {
            Some(remote) => remote.trust.covers(began),
            None => began < self.alone_until.load(SeqCst),
        }
    }

    /// Waits until it may. False if it never will.
    pub(crate) async fn wait_for_trust(&self, began: Moment) -> bool {
        match &self.remote {
            Some(remote) => remote.wait_for_trust(began).await,
            None => self.is_trusted(began),
        }
    }

    /// Follows a local hit, so that a busy node never waits for a probe.
    #[inline]
    pub(crate) fn renew_trust_if_due(&self, now: Moment) {
        if let Some(remote) = &self.remote {
            remote.trust.renew_if_due(now);
        }
    }
}

struct PendingGuards(Arc<Engine>, Vec<Guard>);

impl Drop for PendingGuards {
    fn drop(&mut self) {
        self.1.iter().for_each(|guard| self.0.counters.release(guard));
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("settings", &self.settings).finish_non_exhaustive()
    }
}
