//! Setting up a `Db`. Everything that could make it stale from the start is checked here.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use larder_core::model::Model;
use larder_core::{ErrorKind, Result, Running};
use sqlx::Pool;

use super::Db;
use crate::capture::Capture;
use crate::dialect::{Dialect, in_time};
use crate::node::{Audit, Auditor, Client, Database, Node, Presence, Watcher};
use crate::outbox::{Owner, Relay, Tables};
use crate::replicas::Replicas;
use crate::repo::Stored;
use crate::schema::{KeyRecord, Schema};
use crate::write_behind::{self, OnRejected, RejectedWrite, WriteBehind};

/// How long the start waits for each replica.
const REPLICA_CHECK: Duration = Duration::from_secs(1);

/// Sets up a [`Db`]. See [`Db::builder`].
///
/// ```
/// # use larder_docs::*; run(async |db| { let pool = db.pool().clone();
/// let db = larder::Db::builder(pool, larder::Cache::builder("shop").build().await?)
///     .check::<Product>()
///     .outbox(true)
///     .on_rejected_write(|write| eprintln!("{write:?}"))
///     .build()
///     .await?;
/// # Ok(()) });
/// ```
#[must_use]
pub struct DbBuilder<DB: Dialect> {
    pool: Pool<DB>,
    replicas: Vec<Pool<DB>>,
    cache: Running,
    outbox: Option<bool>,
    take_over: bool,
    single_tenant: bool,
    single_process: bool,
    capture: Capture,
    audit: Option<Audit>,
    on_rejected: Option<OnRejected>,
    models: Vec<&'static Model>,
}

impl<DB: Dialect> DbBuilder<DB> {
    pub(crate) fn new(pool: Pool<DB>, cache: Running) -> Self {
        Self {
            pool,
            replicas: Vec::new(),
            cache,
            outbox: None,
            take_over: false,
            single_tenant: false,
            single_process: false,
            capture: Capture::new(),
            audit: None,
            on_rejected: None,
            models: Vec::new(),
        }
    }

    /// Whether to use the outbox. By default it is required with Redis, and an in-process cache
    /// uses it if Larder's tables exist.
    ///
    /// Without it there is no capture, and a writer that dies before its invalidation reaches
    /// Redis leaves the old value cached until its TTL. A deferred commit is seen on other nodes
    /// only once the writer reaches Redis again.
    pub fn outbox(mut self, outbox: bool) -> Self {
        self.outbox = Some(outbox);
        self
    }

    /// Sends loads to this read replica whenever it has replayed every commit that has returned. Call it once
    /// for each replica, or give a pool that reaches several. One that is down or lags costs no error.
    ///
    /// On Postgres the pool must have the primary's user, who needs `pg_read_all_stats`. MySQL and MariaDB
    /// must replicate by GTID. [`Health::unused_replicas`](crate::Health::unused_replicas) says why one is passed over.
    pub fn replica(mut self, pool: Pool<DB>) -> Self {
        self.replicas.push(pool);
        self
    }

    /// Makes the database serve this cache although it has served another. Nodes of the other
    /// cache stop caching, but their writes do not reach this one: stop them first.
    pub fn take_over(mut self, take_over: bool) -> Self {
        self.take_over = take_over;
        self
    }

    /// Says that row-level security, and queries that read the session's user or settings, show the same
    /// rows to all who use this cache's namespace, on every node. Without this they are not cached.
    pub fn single_tenant(mut self, single_tenant: bool) -> Self {
        self.single_tenant = single_tenant;
        self
    }

    /// Says that no other process writes what this in-process cache holds, not even during a deploy.
    /// Without this it caches only while locks in the database prove it alone. With Redis it has no effect.
    pub fn single_process(mut self, single_process: bool) -> Self {
        self.single_process = single_process;
        self
    }

    /// Fails at start-up unless these tables have up-to-date triggers.
    pub fn capture(mut self, capture: Capture) -> Self {
        self.capture = capture;
        self
    }

    /// Compares a sample of what this node reads with the database. Off by default.
    pub fn audit(mut self, audit: Audit) -> Self {
        self.audit = Some(audit);
        self
    }

    /// Calls `hook` for each buffered write that this node's flushes drop, because its row is gone
    /// or the database refuses the value. It must not block. Such writes are logged in any case.
    pub fn on_rejected_write(
        mut self,
        hook: impl Fn(RejectedWrite) + Send + Sync + 'static,
    ) -> Self {
        self.on_rejected = Some(Box::new(hook));
        self
    }

    /// Checks a model against its table at start-up instead of at its first use.
    pub fn check<M: Stored<DB>>(mut self) -> Self {
        self.models.push(M::model());
        self
    }

    /// Checks the database, invalidates what the outbox holds and starts the relay.
    pub async fn build(self) -> Result<Db<DB>> {
        let engine = self.cache.engine.clone();
        DB::check_pool(&self.pool).await?;
        let tables = self.tables().await?;
        let record = self.record().await?;
        let auditor = self.audit.map(Auditor::new).transpose()?;
        let schema = Arc::new(Schema::new(&engine, record, tables.is_some(), self.single_tenant));
        for replica in &self.replicas {
            // One that is down is no error.
            let checked = in_time(REPLICA_CHECK, DB::check_pool(replica)).await;
            checked.or_else(|error| if error.is_setup() { Err(error) } else { Ok(()) })?;
        }
        let replicas = Replicas::new(&self.pool, self.replicas)?.map(Arc::new);
        let (pool, scope) = (self.pool.clone(), None);
        let database = Arc::new(Database { pool, schema: schema.clone(), scope, replicas });
        let watcher = Watcher::new(database.clone(), engine.clone()).await?;
        self.capture.verify(&schema, &self.pool).await?;
        for model in self.models {
            schema.plan(&self.pool, model).await?;
        }
        let mut relay = None;
        if let Some(tables) = tables {
            let owner = tables
                .claim::<DB>(&mut *self.pool.acquire().await?, &engine, self.take_over)
                .await?;
            if owner.is_upgraded {
                schema.record.set_followed();
                schema.follow_record();
            }
            relay = Some(
                Relay::start(tables, owner, engine.clone(), schema.clone(), self.pool.clone())
                    .await?,
            );
        }
        schema.record_models(&self.pool).await?;
        let presence = match engine.uses_redis() || self.single_process {
            true => None,
            false => Presence::join(&self.pool, &engine).await,
        };
        let user = watcher.user();
        engine.spawn_service(watcher.run());
        let client = Client::new(Arc::new(Node {
            database,
            user,
            presence,
            write_behind: Box::new(write_behind::State::<DB>::new(
                engine.clone(),
                self.on_rejected,
            )),
            engine,
            relay,
            auditor,
            queries: Arc::default(),
            _running: self.cache,
        }));
        client.start_auditor();
        WriteBehind::of(&client)?.start_flushers();
        super::metrics::start(&client);
        Ok(Db { client })
    }

    async fn record(&self) -> Result<KeyRecord> {
        let engine = &self.cache.engine;
        if !engine.uses_redis() {
            return Ok(KeyRecord::in_memory(true));
        }
        let connection = &mut *self.pool.acquire().await?;
        // A node that does without the outbox still writes what other nodes read.
        let Some(tables) = Tables::find::<DB>(connection).await? else {
            return Ok(KeyRecord::in_memory(false));
        };
        let owner = match tables.owner::<DB>(connection).await {
            Err(error) if self.outbox == Some(false) => {
                tracing::warn!(%error, "cannot read `larder_meta`, so each write invalidates its whole table; grant SELECT on it");
                let record = KeyRecord::in_memory(false);
                record.set_unreadable();
                return Ok(record);
            }
            owner => owner?,
        };
        let record = KeyRecord::open::<DB>(connection, &tables.meta).await?;
        if owner == Owner::of(engine) {
            record.set_followed();
        }
        Ok(record)
    }

    async fn tables(&self) -> Result<Option<Tables>> {
        let is_needed = self.cache.engine.uses_redis() || !self.capture.is_empty();
        match self.outbox {
            Some(false) if self.capture.is_empty() => Ok(None),
            Some(false) => Err(ErrorKind::Setup
                .error("capture needs the outbox; drop `outbox(false)` or `capture(..)`")),
            None if !is_needed => Tables::find::<DB>(&mut *self.pool.acquire().await?).await,
            _ => Tables::require::<DB>(&mut *self.pool.acquire().await?).await.map(Some),
        }
    }
}

impl<DB: Dialect> fmt::Debug for DbBuilder<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DbBuilder")
            .field("outbox", &self.outbox)
            .field("capture", &self.capture)
            .finish_non_exhaustive()
    }
}
