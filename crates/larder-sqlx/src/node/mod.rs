//! What the handles of one `Db` share: the pool, the engine, the schema and the relay.
//!
//! Repositories, transactions and queries each hold a [`Client`], so none of them needs the `Db`.

mod audit;
mod database;
mod invalidate;
mod presence;
mod queries;
mod watch;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use larder_core::read::{Call, LoadContext, Read};
use larder_core::{Engine, Running, ScopeId};

pub(crate) use self::audit::Auditor;
pub use self::audit::{Audit, Mismatch};
pub(crate) use self::database::{Database, Needs};
pub use self::invalidate::Committed;
pub(crate) use self::invalidate::Invalidations;
pub(crate) use self::presence::Presence;
pub(crate) use self::queries::{Queries, Shape, Witnessed};
pub(crate) use self::watch::Watcher;
use crate::dialect::Dialect;
use crate::outbox::Relay;
use crate::scope::Scope;

pub(crate) struct Node<DB: Dialect> {
    /// Outside any scope.
    pub database: Arc<Database<DB>>,
    /// Who the pool's connections are. A scope that names no role reads as that.
    pub user: String,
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
    pub scope: Option<Arc<Scope>>,
}

impl<DB: Dialect> Client<DB> {
    pub fn new(node: Arc<Node<DB>>) -> Self {
        Self { node, call: Call::default(), scope: None }
    }

    /// With its scope, and nothing else of its calls.
    pub fn plain(&self) -> Self {
        let call = Call { scope: self.call.scope, ..Call::default() };
        Self { node: self.node.clone(), call, scope: self.scope.clone() }
    }

    pub fn in_scope(&self, scope: Scope) -> Self {
        let scope = match &self.scope {
            Some(outer) => scope.within(outer),
            None if scope.is_empty() => return self.clone(),
            None => scope,
        };
        let parts = scope.settings().flat_map(<[&str; 2]>::from);
        let id = ScopeId::of(parts.chain([self.node.user.as_str()]));
        let client = self.with_call(Call { scope: id, ..self.call.clone() });
        Self { scope: Some(Arc::new(scope)), ..client }
    }

    /// The scope, if it changes what a connection does.
    pub fn session_scope(&self) -> Option<&Arc<Scope>> {
        self.scope.as_ref().filter(|_| DB::HAS_SCOPES)
    }

    /// As its scope finds it.
    pub fn database(&self) -> Arc<Database<DB>> {
        let database = &self.node.database;
        self.session_scope()
            .map_or_else(|| database.clone(), |scope| Arc::new(database.in_scope(scope)))
    }

    /// A handle that is made while a loader runs belongs to it, in whichever task it is then used.
    #[inline]
    pub fn with_call(&self, mut call: Call) -> Self {
        call.loader = LoadContext::current().or(call.loader);
        Self { node: self.node.clone(), call, scope: self.scope.clone() }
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
