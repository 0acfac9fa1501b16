//! Invalidates what a writer left in the outbox, and removes the rows that have been dealt with.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use larder_core::guard::Guard;
use larder_core::{Closure, Engine, ErrorKind, Result};
use parking_lot::Mutex;
use sqlx::Pool;
use tokio::time::MissedTickBehavior;

use super::{IDS_PER_STATEMENT, RECORD_COLUMNS, Record, Tables, insert_guards, with_ids};
use crate::changes::Changes;
use crate::dialect::Dialect;
use crate::schema::Schema;
use crate::sql::Sql;

/// How often finished rows are removed.
const TICK: Duration = Duration::from_millis(50);

/// A row is relayed when a second poll still finds it, which is a live writer's grace. Two polls
/// and a Redis deadline fit in the promised second.
const TICKS_PER_POLL: u64 = 4;

/// An idle node still has to notice that another cache has taken the database over.
const TICKS_PER_OWNER_CHECK: u64 = 20;

/// A backlog that fills a page collapses into the namespace's guard.
const PAGE: usize = 10_000;

/// Ids past this are forgotten. Their rows are then invalidated twice, which does no harm.
const MOST_FINISHED: usize = 100_000;

/// A connection that takes longer is given up, in case the network has swallowed it.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Relay<DB: Dialect> {
    pub tables: Tables,
    owner: String,
    engine: Arc<Engine>,
    schema: Arc<Schema>,
    pool: Pool<DB>,
    /// Not the pool's, so that a busy application cannot hold up the relay.
    connection: tokio::sync::Mutex<Option<DB::Connection>>,
    /// Rows that have been invalidated and are still to be removed.
    finished: Mutex<HashSet<i64>>,
    /// The other rows that the last poll found, and when each was first seen.
    waiting: Mutex<HashMap<i64, Instant>>,
}

#[derive(Clone, Copy)]
enum Job {
    Remove,
    Poll { check_owner: bool },
    Drain,
}

impl<DB: Dialect> Relay<DB> {
    /// Drains the outbox, then follows it in the background.
    pub async fn start(
        tables: Tables,
        owner: String,
        engine: Arc<Engine>,
        schema: Arc<Schema>,
        pool: Pool<DB>,
    ) -> Result<Arc<Self>> {
        let (connection, finished, waiting) = Default::default();
        let relay =
            Arc::new(Self { tables, owner, engine, schema, pool, connection, finished, waiting });
        let weak = Arc::downgrade(&relay);
        relay.engine.drain_with(Box::new(move || {
            let relay = weak.upgrade();
            Box::pin(async move { relay.ok_or(sqlx::Error::PoolClosed)?.run(Job::Drain).await })
        }));
        // If Redis is out of reach, recovery drains before the cache is used.
        relay
            .run(Job::Drain)
            .await
            .or_else(|error| if relay.engine.gate().is_open() { Err(error) } else { Ok(()) })?;
        relay.engine.spawn_service(relay.clone().follow());
        Ok(relay)
    }

    /// Hands over rows whose guards Redis has deleted.
    pub fn finish(&self, ids: impl IntoIterator<Item = i64>) {
        let mut finished = self.finished.lock();
        let room = MOST_FINISHED.saturating_sub(finished.len());
        finished.extend(ids.into_iter().take(room));
    }

    /// How many rows wait, and how long the oldest has.
    pub fn backlog(&self) -> (usize, Duration) {
        let waiting = self.waiting.lock();
        (waiting.len(), waiting.values().min().map(Instant::elapsed).unwrap_or_default())
    }

    pub async fn remove_finished(&self) -> Result<()> {
        if self.finished.lock().is_empty() { Ok(()) } else { self.run(Job::Remove).await }
    }

    async fn follow(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut failing = false;
        for tick in 1_u64.. {
            if self.pool.close_event().do_until(ticks.tick()).await.is_err()
                || self.engine.gate().has(Closure::Retired)
            {
                break;
            }
            if tick.is_multiple_of(TICKS_PER_POLL) {
                let polled = self
                    .run(Job::Poll { check_owner: tick.is_multiple_of(TICKS_PER_OWNER_CHECK) })
                    .await;
                if let (Err(error), false) = (&polled, failing) {
                    tracing::warn!(%error, "the relay cannot follow the outbox; it keeps trying");
                }
                failing = polled.is_err();
            }
            if !failing && let Err(error) = self.remove_finished().await {
                tracing::debug!(%error, "outbox rows will be removed later");
            }
        }
        self.engine.gate().close(Closure::Retired);
        *self.connection.lock().await = None;
    }

    async fn run(&self, job: Job) -> Result<()> {
        let mut slot = self.connection.lock().await;
        let attempt = async {
            // Taken out, so that a job which fails or is cancelled leaves no doubtful connection.
            let mut connection = match slot.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            match job {
                Job::Remove => self.remove(&mut connection).await?,
                Job::Poll { check_owner } => self.poll(&mut connection, check_owner).await?,
                Job::Drain => self.drain(&mut connection).await?,
            }
            *slot = Some(connection);
            Ok(())
        };
        let late = |_| {
            ErrorKind::Overloaded.error(format!("the outbox did not answer within {PATIENCE:?}"))
        };
        tokio::time::timeout(PATIENCE, attempt).await.map_err(late)?
    }

    /// Through a pool of its own, so that the application's `after_connect` applies.
    async fn connect(&self) -> Result<DB::Connection> {
        let options = self.pool.options().clone().min_connections(0).max_connections(1);
        let own = options.connect_lazy_with((*self.pool.connect_options()).clone());
        let mut connection = own.acquire().await?.detach();
        if let Some(setup) = DB::RELAY_SETUP {
            DB::script(&mut connection, setup.to_owned()).await?;
        }
        Ok(connection)
    }

    async fn poll(&self, connection: &mut DB::Connection, check_owner: bool) -> Result<()> {
        let ids = self.page(connection).await?;
        let is_backlog = ids.len() == PAGE;
        let overdue = self.note(&ids);
        if (check_owner || is_backlog || !overdue.is_empty()) && !self.is_owner(connection).await? {
            return Ok(());
        }
        if is_backlog {
            self.collapse(connection, ids).await
        } else if self.engine.can_invalidate() {
            self.relay(connection, overdue).await
        } else {
            Ok(())
        }
    }

    async fn drain(&self, connection: &mut DB::Connection) -> Result<()> {
        let ids = self.page(connection).await?;
        if !self.is_owner(connection).await? {
            Ok(())
        } else if ids.len() == PAGE {
            self.invalidate(&[Guard::namespace()]).await
        } else {
            self.relay(connection, ids).await
        }
    }

    /// From the start every time: ids commit out of order, so there can be no cursor.
    async fn page(&self, connection: &mut DB::Connection) -> Result<Vec<i64>> {
        let page = format!("SELECT id FROM {} ORDER BY id LIMIT {PAGE}", self.tables.outbox);
        DB::fetch(connection, Sql::new(page)).await?.iter().map(|row| DB::integer(row, 0)).collect()
    }

    /// Remembers the unfinished rows among these, and returns those that the last poll found too.
    fn note(&self, ids: &[i64]) -> Vec<i64> {
        let (finished, mut waiting, now) =
            (self.finished.lock(), self.waiting.lock(), Instant::now());
        let unfinished = || ids.iter().copied().filter(|id| !finished.contains(id));
        let overdue = unfinished().filter(|id| waiting.contains_key(id)).collect();
        *waiting = unfinished().map(|id| (id, waiting.get(&id).copied().unwrap_or(now))).collect();
        overdue
    }

    async fn is_owner(&self, connection: &mut DB::Connection) -> Result<bool> {
        let owner = self.tables.owner::<DB>(connection).await?;
        if owner != self.owner {
            tracing::error!(%owner, "another cache has taken this database over; this node no longer caches");
            self.engine.gate().close(Closure::Retired);
        }
        Ok(owner == self.owner)
    }

    async fn relay(&self, connection: &mut DB::Connection, ids: Vec<i64>) -> Result<()> {
        let mut changes = Changes::default();
        for ids in ids.chunks(IDS_PER_STATEMENT) {
            let select = format!("SELECT {RECORD_COLUMNS} FROM {}", self.tables.outbox);
            let rows = DB::fetch(connection, with_ids(select, ids)?).await?;
            let records = rows.iter().map(Record::from_row::<DB>).collect::<Result<_>>()?;
            changes.add_records::<DB>(records, &self.schema, connection).await?;
        }
        self.invalidate(&changes.guards()).await?;
        self.finish(ids);
        Ok(())
    }

    /// The rows beyond the page cannot wait their turn, so everything is invalidated. While Redis
    /// is away, one row that says as much replaces the page, which bounds the outbox.
    async fn collapse(&self, connection: &mut DB::Connection, ids: Vec<i64>) -> Result<()> {
        let everything = Guard::namespace();
        if !self.engine.try_invalidate(std::slice::from_ref(&everything)).await {
            DB::execute(connection, insert_guards(&self.tables.outbox, everything.name())?).await?;
        }
        self.finish(ids);
        Ok(())
    }

    async fn invalidate(&self, guards: &[Guard]) -> Result<()> {
        let delivered = self.engine.try_invalidate(guards).await;
        if delivered {
            Ok(())
        } else {
            Err(ErrorKind::Other.error("Redis did not acknowledge an invalidation"))
        }
    }

    /// By exact id, which takes no range lock and spares rows that have committed since.
    async fn remove(&self, connection: &mut DB::Connection) -> Result<()> {
        let mut ids: Vec<i64> = self.finished.lock().iter().copied().collect();
        // In one order on every node, so that two relays do not deadlock.
        ids.sort_unstable();
        for ids in ids.chunks(IDS_PER_STATEMENT) {
            DB::execute(connection, with_ids(DB::delete_by_id(&self.tables.outbox), ids)?).await?;
            let mut finished = self.finished.lock();
            for id in ids {
                finished.remove(id);
            }
        }
        Ok(())
    }
}
