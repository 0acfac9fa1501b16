//! The node's dealings with Redis: the breaker, the bus, trust and pending guards.
//!
//! The node has one session or none. Any doubt about a session ends it and opens the breaker, which
//! only `recovery` closes, after it has invalidated whatever the node may have missed.

mod bus;
mod pending;
mod recovery;
mod status;
mod trust;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use self::pending::Pending;
pub use self::status::{Disabled, Status};
pub(crate) use self::trust::PROBERS;
use self::trust::Trust;
use crate::clock::RealClock;
use crate::config::EngineSettings;
use crate::error::Result;
use crate::guard::Guard;
use crate::local::Counters;
use crate::store::{Connector, Fault, Store, Token};

/// Invalidates whatever the outbox holds. It runs before a node uses Redis again.
pub type Drain = Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>;

pub(crate) struct Remote {
    connector: Box<dyn Connector>,
    /// Only a node with a local tier needs the bus.
    subscribes: bool,
    /// Whether the server cannot carry it. Nothing enters the local tier then.
    pub lacks_bus: AtomicBool,
    hashes_keys: bool,
    counters: Counters,
    status: Status,
    clock: RealClock,
    runtime: Handle,
    /// `None` while the breaker is open, so that no call pays a deadline.
    session: RwLock<Option<Arc<Session>>>,
    /// Where the last session was.
    primary: Mutex<Option<String>>,
    /// Wakes the recovery task.
    trouble: Notify,
    /// Keeps a shutdown and the recovery task from each opening a session.
    catching_up: tokio::sync::Mutex<()>,
    pub trust: Trust,
    pub pending: Pending,
    pub drain: OnceLock<Drain>,
}

/// One store, from its connection to its first fault.
pub(crate) struct Session {
    pub store: Arc<dyn Store>,
    lost: Arc<AtomicBool>,
}

impl Session {
    pub fn is_lost(&self) -> bool {
        self.lost.load(SeqCst)
    }
}

impl Remote {
    /// It starts with the breaker open.
    pub fn new(
        connector: Box<dyn Connector>,
        settings: &EngineSettings,
        counters: Counters,
        status: Status,
        clock: RealClock,
    ) -> Arc<Self> {
        status.set(Disabled::BreakerOpen);
        Arc::new(Self {
            connector,
            subscribes: settings.local_capacity > 0,
            lacks_bus: false.into(),
            hashes_keys: settings.hash_keys,
            counters,
            status,
            clock,
            runtime: Handle::current(),
            session: RwLock::new(None),
            primary: Mutex::default(),
            trouble: Notify::new(),
            catching_up: tokio::sync::Mutex::default(),
            trust: Trust::new(settings.freshness.trust()),
            pending: Pending::default(),
            drain: OnceLock::new(),
        })
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        self.session.read().clone()
    }

    /// The answer of a store call, if it gave one. A lost session opens the breaker.
    pub fn check<T>(&self, session: &Session, result: Result<T, Fault>) -> Option<T> {
        match &result {
            Ok(_) => {}
            Err(Fault::Refused(cause)) => tracing::debug!(%cause, "Redis refused a call"),
            Err(Fault::Lost(cause) | Fault::Unusable(cause)) => {
                self.open_breaker(&session.lost, cause);
            }
        }
        result.ok()
    }

    /// For the calls that the cache cannot do without: even a refusal opens the breaker.
    fn require<T>(&self, session: &Session, result: Result<T, Fault>) -> Option<T> {
        result.inspect_err(|fault| self.open_breaker(&session.lost, &fault.to_string())).ok()
    }

    /// Ends the session that has this flag. A late fault of an earlier one changes nothing.
    fn open_breaker(&self, lost: &Arc<AtomicBool>, cause: &str) {
        let mut current = self.session.write();
        lost.store(true, SeqCst);
        let Some(session) = current.take_if(|session| Arc::ptr_eq(&session.lost, lost)) else {
            return;
        };
        self.status.set(Disabled::BreakerOpen);
        // Dropping a store may call its listener, which takes this lock.
        drop(current);
        drop(session);
        tracing::warn!(%cause, "lost Redis; reading from the database until it is back");
        self.trust.wake_readers();
        self.trouble.notify_one();
    }

    /// Deletes the guards, publishes their names, and gives the tokens of those in `read`. `None` if
    /// that was not acknowledged.
    pub async fn deliver(&self, guards: &[Guard], read: &[Guard]) -> Option<Vec<Option<Token>>> {
        let session = self.session()?;
        let message = bus::message(guards, self.hashes_keys);
        let sent = session.store.invalidate(guards.to_vec(), message, read.to_vec());
        self.require(&session, sent.await)
    }

    /// Keeps the guards pending until the recovery task has delivered them.
    pub fn defer(&self, guards: &[Guard]) {
        self.pending.add(guards, &self.counters);
        self.trouble.notify_one();
    }
}
