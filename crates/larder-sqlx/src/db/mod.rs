//! The handle that applications keep. It puts the other modules together, and none of them needs it.

mod builder;
mod cx;
mod fetch;
mod health;
mod metrics;

use std::fmt;
use std::sync::Arc;

use larder_core::read::{Call, Mode};
use larder_core::{Cached, Disabled, ErrorKind, Policy, Result, Stats, Tag};
use sqlx::{Pool, SqlSafeStr};

pub use self::builder::DbBuilder;
pub use self::cx::Cx;
pub use self::fetch::Entry;
pub use self::health::Health;
use crate::cache::Cache;
use crate::dialect::{Dialect, Isolation};
use crate::node::{Client, Committed, Invalidations, Node};
use crate::query::Query;
use crate::repo::{Repo, Stored};
use crate::tx::Tx;
use crate::write_behind::WriteBehind;

/// A database with its cache. Cloning it is cheap; keep one in the application's state.
pub struct Db<DB: Dialect> {
    pub(crate) client: Client<DB>,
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

    /// The pool, for SQL that is not cached. A write through it is seen only on captured tables.
    pub fn pool(&self) -> &Pool<DB> {
        &self.client.node.pool
    }

    /// The repository of a model.
    pub fn repo<M: Stored<DB>>(&self) -> M::Repo {
        Repo::new(self.client.clone()).into()
    }

    /// A query whose result is cached under its SQL and arguments.
    ///
    /// Before it can be fetched it must say what it depends on, or that it relies on its TTL alone.
    /// Its rows travel through Redis by their own `Serialize` and `Deserialize`, and stay in
    /// this process if those might alter them.
    ///
    /// ```
    /// # #[derive(sqlx::FromRow, larder::Cached)]
    /// # #[cache(table = "products")]
    /// # struct Product { #[cache(id)] id: i64, name: String, price_cents: i64 }
    /// # async fn example(db: larder::Db<sqlx::Postgres>) -> larder::Result<()> {
    /// let cheap = db
    ///     .query_as::<(i64, String)>("SELECT id, name FROM products WHERE price_cents < $1")
    ///     .bind(500_i64)
    ///     .depends_on::<Product>()
    ///     .fetch_all()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn query_as<T>(&self, sql: impl SqlSafeStr) -> Query<'_, T, DB> {
        Query::new(&self.client, sql.into_sql_str().as_str())
    }

    /// Begins a transaction at the database's default isolation level.
    pub async fn begin(&self) -> Result<Tx<'static, DB>> {
        Tx::begin(&self.client, None).await
    }

    /// Begins a transaction at this isolation level.
    pub async fn begin_with(&self, isolation: Isolation) -> Result<Tx<'static, DB>> {
        Tx::begin(&self.client, Some(isolation)).await
    }

    /// A handle whose calls use this policy before any other.
    #[must_use]
    pub fn with_policy(&self, policy: Policy) -> Self {
        let policy = self.client.call.policy.as_ref().map_or(policy, |earlier| policy.or(earlier));
        self.with_call(Call { policy: Some(Arc::new(policy)), ..self.client.call.clone() })
    }

    /// A handle whose reads go to the database and leave the cache alone.
    #[must_use]
    pub fn bypass(&self) -> Self {
        self.with_call(Call { mode: Mode::Bypass, ..self.client.call.clone() })
    }

    /// A handle whose reads go to the database and cache what they find. Other nodes keep their
    /// local copies; to replace those, invalidate.
    #[must_use]
    pub fn refresh(&self) -> Self {
        self.with_call(Call { mode: Mode::Refresh, ..self.client.call.clone() })
    }

    /// A handle whose reads load nothing. A miss is an error for which `is_not_cached` is true.
    #[must_use]
    pub fn cached_only(&self) -> Self {
        self.with_call(Call { mode: Mode::CachedOnly, ..self.client.call.clone() })
    }

    /// Invalidates a key, or every entry that has a tag. After a write, prefer
    /// [`Tx::invalidate`], which a crash cannot separate from the commit.
    pub async fn invalidate(&self, key: impl Tag) -> Result<Committed> {
        self.client.invalidate_now(|it| it.add_key(&key)).await
    }

    /// Invalidates a key or a tag for all of its arguments.
    pub async fn invalidate_family<T: Tag>(&self) -> Result<Committed> {
        self.client.invalidate_now(Invalidations::add_family::<T>).await
    }

    /// Invalidates everything that came from a model's table.
    pub async fn invalidate_model<M: Cached>(&self) -> Result<Committed> {
        self.client.invalidate_now(Invalidations::add_model::<M>).await
    }

    /// Invalidates the whole namespace, and nothing else in that Redis.
    pub async fn invalidate_all(&self) -> Result<Committed> {
        self.client.invalidate_now(Invalidations::add_everything).await
    }

    /// Sends this node's reads to the database until [`resume`](Self::resume). Its writes go on
    /// invalidating, so other nodes stay right and resuming needs no flush.
    pub fn pause(&self) {
        self.client.node.engine.status().disable(Disabled::Paused);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.client.node.engine.status().enable(Disabled::Paused);
    }

    /// What this node's reads have done so far.
    pub fn stats(&self) -> Stats {
        self.client.node.engine.stats()
    }

    /// Writes to the database what waits in the write-behind buffers, whichever node put it there.
    ///
    /// After an error, the rest stays buffered and is tried again. A row that the database rejects
    /// is no error here: see [`DbBuilder::on_rejected_write`](crate::DbBuilder::on_rejected_write).
    pub async fn flush(&self) -> Result<()> {
        WriteBehind::of(&self.client)?.flush().await
    }

    /// Flushes this node's buffered writes, waits for commits under way, delivers what it can of
    /// deferred ones and stops the relay. Call it after the last request and before the pool is
    /// closed. Later reads and writes go to the database.
    ///
    /// Fails only if something is lost: an invalidation without the outbox, or buffered writes
    /// without Redis.
    pub async fn shutdown(&self) -> Result<()> {
        let flushed = WriteBehind::of(&self.client)?.close().await;
        flushed.and(self.stop().await)
    }

    async fn stop(&self) -> Result<()> {
        let Node { engine, relay, .. } = &*self.client.node;
        let delivered = engine.finish().await;
        engine.status().disable(Disabled::Stopped);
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

    fn with_call(&self, call: Call) -> Self {
        Self { client: self.client.with_call(call) }
    }
}

impl<DB: Dialect> Clone for Db<DB> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone() }
    }
}

impl<DB: Dialect> fmt::Debug for Db<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.client.fmt(f)
    }
}
