use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use larder_core::read::{Call, Mode, Read};
use larder_core::{Cached, Closure, Engine, ErrorKind, Policy, Result, Running, Stats, Tag};
use sqlx::Pool;

use crate::audit::Auditor;
use crate::behind::WriteBehind;
use crate::builder::DbBuilder;
use crate::cache::Cache;
use crate::dialect::Dialect;
use crate::outbox::Relay;
use crate::repo::Repo;
use crate::schema::Schema;
use crate::stored::Stored;
use crate::tx::{Committed, Isolation, Tx, Work};

/// A database with its cache. Cloning it is cheap; keep one in the application's state.
pub struct Db<DB: Dialect> {
    pub(crate) shared: Arc<Shared<DB>>,
    pub(crate) call: Call,
}

pub(crate) struct Shared<DB: Dialect> {
    pub pool: Pool<DB>,
    pub engine: Arc<Engine>,
    pub schema: Arc<Schema>,
    pub relay: Option<Arc<Relay<DB>>>,
    pub auditor: Option<Auditor>,
    pub behind: WriteBehind<DB>,
    pub _running: Running,
}

impl<DB: Dialect> Shared<DB> {
    /// How long the application is willing to wait for a connection that works.
    pub fn patience(&self) -> Duration {
        self.pool.options().get_acquire_timeout()
    }
}

impl<DB: Dialect> Db<DB> {
    /// Joins a pool and a [`Cache`]. The pool must lead to the primary, and the cache's namespace
    /// must serve no other database. With Redis, call [`migrate`](crate::migrate) first.
    pub async fn new(pool: Pool<DB>, cache: Cache) -> Result<Self> {
        Self::builder(pool, cache).build().await
    }

    /// Like [`new`](Self::new), with options.
    pub fn builder(pool: Pool<DB>, cache: Cache) -> DbBuilder<DB> {
        DbBuilder::new(pool, cache.0)
    }

    pub(crate) fn from_shared(shared: Shared<DB>) -> Self {
        let db = Self { shared: Arc::new(shared), call: Call::default() };
        db.start_metrics();
        db.start_auditor();
        db.start_flushers();
        db
    }

    /// The pool, for SQL that is not cached. A write through it is seen only on captured tables.
    pub fn pool(&self) -> &Pool<DB> {
        &self.shared.pool
    }

    /// The repository of a model.
    pub fn repo<M: Stored<DB>>(&self) -> M::Repo {
        Repo::new(self.clone()).into()
    }

    /// Begins a transaction at the database's default isolation level.
    pub async fn begin(&self) -> Result<Tx<'static, DB>> {
        Tx::begin(self, None).await
    }

    /// Begins a transaction at this isolation level.
    pub async fn begin_with(&self, isolation: Isolation) -> Result<Tx<'static, DB>> {
        Tx::begin(self, Some(isolation)).await
    }

    /// A handle whose calls use this policy before any other.
    #[must_use]
    pub fn with_policy(&self, policy: Policy) -> Self {
        let policy = self.call.policy.as_ref().map_or(policy, |earlier| policy.or(earlier));
        self.with_call(Call { policy: Some(Arc::new(policy)), ..self.call.clone() })
    }

    /// A handle whose reads go to the database and leave the cache alone.
    #[must_use]
    pub fn bypass(&self) -> Self {
        self.with_call(Call { mode: Mode::Bypass, ..self.call.clone() })
    }

    /// A handle whose reads go to the database and cache what they find. Other nodes keep their
    /// local copies; to replace those, invalidate.
    #[must_use]
    pub fn refresh(&self) -> Self {
        self.with_call(Call { mode: Mode::Refresh, ..self.call.clone() })
    }

    /// A handle whose reads load nothing. A miss is an error for which `is_not_cached` is true.
    #[must_use]
    pub fn cached_only(&self) -> Self {
        self.with_call(Call { mode: Mode::CachedOnly, ..self.call.clone() })
    }

    /// Invalidates a key, or every entry that has a tag. After a write, prefer
    /// [`Tx::invalidate`], which a crash cannot separate from the commit.
    pub async fn invalidate(&self, key: impl Tag) -> Result<Committed> {
        self.invalidate_now(|work| work.invalidate(&key)).await
    }

    /// Invalidates a key or a tag for all of its arguments.
    pub async fn invalidate_family<T: Tag>(&self) -> Result<Committed> {
        self.invalidate_now(Work::invalidate_family::<T>).await
    }

    /// Invalidates everything that came from a model's table.
    pub async fn invalidate_model<M: Cached>(&self) -> Result<Committed> {
        self.invalidate_now(Work::invalidate_model::<M>).await
    }

    /// Invalidates the whole namespace, and nothing else in that Redis.
    pub async fn invalidate_all(&self) -> Result<Committed> {
        self.invalidate_now(Work::invalidate_all).await
    }

    /// Sends this node's reads to the database until [`resume`](Self::resume). Its writes go on
    /// invalidating, so other nodes stay right and resuming needs no flush.
    pub fn pause(&self) {
        self.shared.engine.gate().close(Closure::Paused);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.shared.engine.gate().lift(Closure::Paused);
    }

    /// What this node's reads have done so far.
    pub fn stats(&self) -> Stats {
        self.shared.engine.stats()
    }

    /// Flushes this node's buffered writes, waits for commits under way, delivers what it can of
    /// deferred ones and stops the relay. Call it after the last request and before the pool is
    /// closed. Later reads and writes go to the database.
    ///
    /// Fails only if something is lost: an invalidation without the outbox, or buffered writes
    /// without Redis.
    pub async fn shutdown(&self) -> Result<()> {
        let flushed = self.close_buffers().await;
        flushed.and(self.retire().await)
    }

    async fn retire(&self) -> Result<()> {
        let Shared { engine, relay, .. } = &*self.shared;
        let delivered = engine.finish().await;
        engine.gate().close(Closure::Retired);
        match relay {
            Some(relay) => {
                if let Err(error) = relay.remove_finished().await {
                    tracing::debug!(%error, "outbox rows are left for another node to remove");
                }
                Ok(())
            }
            None if delivered => Ok(()),
            None => Err(ErrorKind::Other.error("Redis is out of reach and there is no outbox, so some commits stay cached until their TTL")),
        }
    }

    #[inline(always)]
    pub(crate) fn read(&self) -> Read<'_> {
        Read::begin(&self.shared.engine, &self.call)
    }

    /// Keeps the value of the loader that makes this call, if one does, out of the cache.
    pub(crate) fn spoil_loader(&self) {
        self.read().abandon();
    }

    /// Runs a chore in the background, without keeping the cache alive.
    pub(crate) fn every(&self, period: Duration, mut chore: impl FnMut(&Self) + Send + 'static) {
        let shared = Arc::downgrade(&self.shared);
        self.shared.engine.spawn_service(async move {
            loop {
                tokio::time::sleep(period).await;
                let Some(shared) = shared.upgrade() else { return };
                chore(&Self { shared, call: Call::default() });
            }
        });
    }

    pub(crate) fn with_call(&self, call: Call) -> Self {
        Self { shared: self.shared.clone(), call }
    }
}

impl<DB: Dialect> Clone for Db<DB> {
    fn clone(&self) -> Self {
        self.with_call(self.call.clone())
    }
}

impl<DB: Dialect> fmt::Debug for Db<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = &self.shared.engine.settings().namespace;
        f.debug_struct("Db")
            .field("database", &DB::NAME)
            .field("namespace", namespace)
            .finish_non_exhaustive()
    }
}
