//! The handle that applications keep. It puts the other modules together, and none of them needs it.

mod builder;
mod checked;
mod cx;
mod fetch;
mod health;
mod loader_sql;
mod metrics;
mod writes;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use larder_core::read::{Call, Mode, Read, renew_request};
use larder_core::{Disabled, Engine, ErrorKind, Policy, Result, Stats};
use sqlx::{Pool, SqlSafeStr};

pub use self::builder::DbBuilder;
pub use self::checked::CheckedQuery;
pub use self::cx::Cx;
pub use self::fetch::Entry;
pub use self::health::Health;
use crate::cache::Cache;
use crate::dialect::Dialect;
use crate::node::{Client, Node};
use crate::query::{Bound, Query, Rows, Scalars, Undeclared};
use crate::repo::{Repo, Stored};
use crate::scope::Scope;
use crate::write_behind::WriteBehind;

/// A database with its cache. Cloning it is cheap; keep one in the application's state.
pub struct Db<DB: Dialect> {
    pub(crate) client: Client<DB>,
}

impl<DB: Dialect> Db<DB> {
    /// Joins a pool and a [`Cache`]. The pool must lead to the primary, and the cache's namespace
    /// must serve no other database. With Redis, call [`migrate`](crate::migrate) first.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| { let pool = db.pool().clone();
    /// let cache = larder::Cache::builder("shop").build().await?;
    /// let db = larder::Db::new(pool, cache).await?;
    /// # Ok(()) });
    /// ```
    pub async fn new(pool: Pool<DB>, cache: Cache) -> Result<Self> {
        Self::builder(pool, cache).build().await
    }

    /// Like [`new`](Self::new), with options. [`DbBuilder`] has an example.
    pub fn builder(pool: Pool<DB>, cache: Cache) -> DbBuilder<DB> {
        DbBuilder::new(pool, cache.0)
    }

    /// The pool, for SQL that is not cached. A write through it is seen only on captured tables.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let rows = sqlx::query("SELECT * FROM products").fetch_all(db.pool()).await?;
    /// # Ok(()) });
    /// ```
    pub fn pool(&self) -> &Pool<DB> {
        &self.client.node.database.pool
    }

    /// The repository of a model.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let tea = db.repo::<Product>().by_sku("TEA-1").await?;
    /// # Ok(()) });
    /// ```
    pub fn repo<M: Stored<DB>>(&self) -> M::Repo {
        Repo::new(self.client.clone()).into()
    }

    /// A SELECT whose result is cached under its SQL and arguments, until a write could have changed it.
    ///
    /// Larder tells that from the SQL. If it cannot, as when the query reads the clock, the query runs
    /// each time and [`Query::explain`] says why. A statement that writes is refused.
    ///
    /// The rows travel through Redis by their own `Serialize` and `Deserialize`, and stay in
    /// this process if those might alter them.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let listed = db.query_as::<(String, i64)>("SELECT sku, price_cents FROM products WHERE category_id = $1");
    /// assert_eq!(listed.bind(7).fetch_all().await?.len(), 2);
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn query_as<T>(&self, sql: impl SqlSafeStr) -> Query<'_, T, DB> {
        Query::new(&self.client, Bound::new(sql.into_sql_str()), Rows)
    }

    /// Like [`query_as`](Self::query_as), for the first column of each row.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// assert_eq!(*db.query_scalar::<i64>("SELECT count(*) FROM products").fetch_one().await?, 2);
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn query_scalar<T>(&self, sql: impl SqlSafeStr) -> Query<'_, T, DB, Undeclared, Scalars> {
        Query::new(&self.client, Bound::new(sql.into_sql_str()), Scalars)
    }

    /// A handle whose loads and transactions run with the scope's role and settings, and whose entries are apart
    /// from those of every other scope. A write in any scope invalidates all. It is cheap to make for each request.
    ///
    /// Policies of row-level security count as part of each read. [`pool`](Self::pool) stays outside the scope.
    /// On MySQL and SQLite a scope only keeps entries apart. On a scoped handle, it adds to that one's scope.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let db = db.scoped(larder::Scope::new().role("member").set("app.tenant", 7));
    /// let tea = db.repo::<Product>().get(1).await?;
    /// # Ok(()) });
    /// ```
    #[must_use]
    pub fn scoped(&self, scope: Scope) -> Self {
        Self { client: self.client.in_scope(scope) }
    }

    /// A handle whose calls use this policy before any other.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let brief = larder::Policy::new().ttl(std::time::Duration::from_secs(5));
    /// let tea = db.with_policy(brief).repo::<Product>().get(1).await?;
    /// # Ok(()) });
    /// ```
    #[must_use]
    pub fn with_policy(&self, policy: Policy) -> Self {
        let policy = self.client.call.policy.as_ref().map_or(policy, |earlier| policy.or(earlier));
        self.with_call(Call { policy: Some(Arc::new(policy)), ..self.client.call.clone() })
    }

    /// A handle whose reads go to the database and leave the cache alone.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let tea = db.bypass().repo::<Product>().get(1).await?;
    /// # Ok(()) });
    /// ```
    #[must_use]
    pub fn bypass(&self) -> Self {
        self.with_call(Call { mode: Mode::Bypass, ..self.client.call.clone() })
    }

    /// A handle whose reads go to the database and cache what they find. Other nodes keep their
    /// local copies; to replace those, invalidate.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// db.refresh().repo::<Product>().get_many([1, 2]).await?; // Warms the cache.
    /// # Ok(()) });
    /// ```
    #[must_use]
    pub fn refresh(&self) -> Self {
        self.with_call(Call { mode: Mode::Refresh, ..self.client.call.clone() })
    }

    /// A handle whose reads load nothing. A miss is an error for which `is_not_cached` is true.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// assert!(db.cached_only().repo::<Product>().get(1).await.unwrap_err().is_not_cached());
    /// # Ok(()) });
    /// ```
    #[must_use]
    pub fn cached_only(&self) -> Self {
        self.with_call(Call { mode: Mode::CachedOnly, ..self.client.call.clone() })
    }

    /// Sends this node's reads to the database until [`resume`](Self::resume). Its writes go on
    /// invalidating, so other nodes stay right and resuming needs no flush.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// db.pause();
    /// assert!(!db.health().caching);
    /// db.resume();
    /// # Ok(()) });
    /// ```
    pub fn pause(&self) {
        self.client.node.engine.status().set(Disabled::Paused);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.client.node.engine.status().clear(Disabled::Paused);
    }

    /// What this node's reads have done so far.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// db.repo::<Product>().get(1).await?;
    /// assert_eq!((db.stats().hits(), db.stats().misses()), (0, 1));
    /// # Ok(()) });
    /// ```
    pub fn stats(&self) -> Stats {
        self.client.node.engine.stats()
    }

    /// The same for each model, index, family of keys and query, by its [name](larder_core::Explanation::name).
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// db.repo::<Product>().get(1).await?;
    /// assert_eq!(db.stats_by_name()["Product"].misses(), 1);
    /// # Ok(()) });
    /// ```
    pub fn stats_by_name(&self) -> BTreeMap<&'static str, Stats> {
        self.client.node.engine.stats_by_label().into_iter().collect()
    }

    /// Writes to the database what waits in the write-behind buffers, whichever node put it there.
    ///
    /// After an error, the rest stays buffered and is tried again. A row that the database rejects
    /// is no error here: see [`DbBuilder::on_rejected_write`](crate::DbBuilder::on_rejected_write).
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// db.flush().await?;
    /// # Ok(()) });
    /// ```
    pub async fn flush(&self) -> Result<()> {
        let flushed = WriteBehind::of(&self.client)?.flush().await;
        // Another node may have made the commits.
        renew_request();
        flushed
    }

    /// Flushes this node's buffered writes, waits for commits under way, delivers what it can of
    /// deferred ones and stops the relay. Call it after the last request and before the pool is
    /// closed. Later reads and writes go to the database.
    ///
    /// Fails only if something is lost: an invalidation without the outbox, or buffered writes
    /// without Redis.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// db.shutdown().await?;
    /// db.pool().close().await;
    /// # Ok(()) });
    /// ```
    pub async fn shutdown(&self) -> Result<()> {
        let flushed = WriteBehind::of(&self.client)?.close().await;
        flushed.and(self.stop().await)
    }

    #[doc(hidden)]
    pub fn __read(&self) -> Read<'_> {
        self.client.read()
    }

    /// Comes before Redis is asked for a value that was built from other reads.
    #[doc(hidden)]
    pub async fn __check_models(&self) -> Result<()> {
        let database = self.client.database();
        database.schema.check_models_in_scope(&database.pool).await
    }

    #[doc(hidden)]
    pub fn __engine(&self) -> &Engine {
        &self.client.node.engine
    }

    #[doc(hidden)]
    pub fn __location_of_query(&self, name: &str) -> Option<&'static Location<'static>> {
        self.client.node.database.schema.report.location(name)
    }

    async fn stop(&self) -> Result<()> {
        let Node { engine, relay, .. } = &*self.client.node;
        let delivered = engine.finish().await;
        engine.status().set(Disabled::Stopped);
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
