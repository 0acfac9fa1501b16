//! The node's dealings with Redis: the breaker, the bus, trust and pending guards.

pub(crate) mod bus;
mod pending;
mod recovery;
mod trust;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use self::pending::Pending;
pub(crate) use self::trust::{PROBERS, Trust};
use crate::engine::Engine;
use crate::error::Result;
use crate::gate::Closure;
use crate::guard::Guard;
use crate::store::{Connector, Fault, Store};

/// Invalidates whatever the outbox holds. It runs before a node uses Redis again.
pub type Drain = Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>;

pub(crate) struct Remote {
    connector: Box<dyn Connector>,
    /// `None` while the breaker is open, so that no call pays a deadline.
    session: RwLock<Option<Session>>,
    /// Where the last session was.
    primary: Mutex<Option<String>>,
    /// Wakes the recovery task.
    trouble: Notify,
    /// Keeps a shutdown and the recovery task from each opening a session.
    catching_up: tokio::sync::Mutex<()>,
    pub pending: Pending,
    pub drain: OnceLock<Drain>,
}

/// One store, from its connection to its first fault.
#[derive(Clone)]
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
    pub fn new(connector: Box<dyn Connector>) -> Self {
        Self {
            connector,
            session: RwLock::new(None),
            primary: Mutex::default(),
            trouble: Notify::new(),
            catching_up: tokio::sync::Mutex::default(),
            pending: Pending::default(),
            drain: OnceLock::new(),
        }
    }
}

impl Engine {
    pub(crate) fn session(&self) -> Option<Session> {
        self.remote.as_ref()?.session.read().clone()
    }

    /// The answer of a store call, if it gave one. A lost session opens the breaker.
    pub(crate) fn answer<T>(&self, session: &Session, result: Result<T, Fault>) -> Option<T> {
        match &result {
            Ok(_) => {}
            Err(Fault::Refused(cause)) => tracing::debug!(%cause, "Redis refused a call"),
            Err(Fault::Lost(cause) | Fault::Unusable(cause)) => self.lose(&session.lost, cause),
        }
        result.ok()
    }

    /// Like [`answer`](Self::answer), for the calls that the cache cannot do without.
    fn vital_answer(&self, session: &Session, result: Result<(), Fault>) -> bool {
        result.inspect_err(|fault| self.lose(&session.lost, &fault.to_string())).is_ok()
    }

    fn lose(&self, lost: &Arc<AtomicBool>, cause: &str) {
        let Some(remote) = &self.remote else { return };
        let mut current = remote.session.write();
        lost.store(true, SeqCst);
        let Some(session) = current.take_if(|session| Arc::ptr_eq(&session.lost, lost)) else {
            return;
        };
        self.gate.close(Closure::Breaker);
        // Dropping a store may call its listener, which takes this lock.
        drop(current);
        drop(session);
        tracing::warn!(%cause, "lost Redis; reading from the database until it is back");
        self.trust.wake_readers();
        remote.trouble.notify_one();
    }

    /// Deletes the guards and publishes their names. False if that was not acknowledged.
    pub(crate) async fn deliver(&self, guards: &[Guard]) -> bool {
        let Some(session) = self.session() else { return false };
        let result = session.store.invalidate(guards.to_vec(), bus::message(guards)).await;
        self.vital_answer(&session, result)
    }

    /// Keeps the guards pending until the recovery task has delivered them.
    pub(crate) fn defer(&self, guards: &[Guard]) {
        if let Some(remote) = &self.remote {
            remote.pending.add(guards, &self.counters);
            remote.trouble.notify_one();
        }
    }
}
