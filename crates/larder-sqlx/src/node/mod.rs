//! What the handles of one `Db` share: the pool, the engine, the schema and the relay.
//!
//! Repositories, transactions and queries each hold a [`Client`], so none of them needs the `Db`.

mod audit;
mod invalidate;
mod presence;
mod queries;
mod watch;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use larder_core::read::{Call, LoadContext, Read};
use larder_core::{Engine, Running};
use sqlx::Pool;

pub(crate) use self::audit::Auditor;
pub use self::audit::{Audit, Mismatch};
pub use self::invalidate::Committed;
pub(crate) use self::invalidate::Invalidations;
pub(crate) use self::presence::Presence;
pub(crate) use self::queries::{Queries, Shape};
pub(crate) use self::watch::Watcher;
use crate::dialect::Dialect;
use crate::outbox::Relay;
use crate::schema::Schema;

/// A pool, and what is known of its tables.
pub(crate) struct Database<DB: Dialect> {
    pub pool: Pool<DB>,
    pub schema: Arc<Schema>,
}

pub(crate) struct Node<DB: Dialect> {
    pub database: Arc<Database<DB>>,
    pub engine: Arc<Engine>,
    /// `None` without the outbox.
    pub relay: Option<Arc<Relay<DB>>>,
    /// `None` with Redis, or if there can be no other process.
    pub presence: Option<Presence>,
    pub auditor: Option<Auditor>,
    pub queries: Arc<Queries>,
    /// The state of write-behind. It is built on transactions, so its type cannot be named here.
    pub write_behind: Box<dyn Any + Send + Sync>,
    pub _running: Running,
}

impl<DB: Dialect> Node<DB> {
    /// How long the application is willing to wait for a connection that works.
    pub fn acquire_timeout(&self) -> Duration {
        self.database.pool.options().get_acquire_timeout()
    }
}

/// A node, and how the calls of one handle use its cache.
pub(crate) struct Client<DB: Dialect> {
    pub node: Arc<Node<DB>>,
    pub call: Call,
}

impl<DB: Dialect> Client<DB> {
    pub fn new(node: Arc<Node<DB>>) -> Self {
        Self { node, call: Call::default() }
    }

    /// A handle that is made while a loader runs belongs to it, in whichever task it is then used.
    #[inline]
    pub fn with_call(&self, mut call: Call) -> Self {
        call.loader = LoadContext::current().or(call.loader);
        Self { node: self.node.clone(), call }
    }

    #[inline(always)]
    pub fn read(&self) -> Read<'_> {
        Read::begin(&self.node.engine, &self.call)
    }

    /// For a read that no guard covers. The value of a loader that makes it is not cached.
    pub fn do_not_cache_loader(&self) {
        self.read().abandon();
    }

    /// Runs a job in the background, without keeping the cache alive.
    pub fn every(&self, period: Duration, mut job: impl FnMut(Self) + Send + 'static) {
        let node = Arc::downgrade(&self.node);
        self.node.engine.spawn_service(async move {
            loop {
                tokio::time::sleep(period).await;
                let Some(node) = node.upgrade() else { return };
                job(Self::new(node));
            }
        });
    }
}

impl<DB: Dialect> Clone for Client<DB> {
    fn clone(&self) -> Self {
        self.with_call(self.call.clone())
    }
}

impl<DB: Dialect> fmt::Debug for Client<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = &self.node.engine.settings().namespace;
        f.debug_struct("Db")
            .field("database", &DB::NAME)
            .field("namespace", namespace)
            .finish_non_exhaustive()
    }
}
