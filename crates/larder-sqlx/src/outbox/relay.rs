//! Invalidates what a writer left in the outbox.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use larder_core::guard::Guard;
use larder_core::task::Turns;
use larder_core::{Disabled, Engine, Result};
use parking_lot::Mutex;
use sqlx::Pool;
use tokio::time::{Instant, MissedTickBehavior};

use super::cursor::Cursor;
use super::scan::PAGE;
use super::tracker::{Rows, Tracker};
use super::{Owner, Tables};
use crate::dialect::Dialect;
use crate::dialect::outbox::{IDS_PER_STATEMENT, RECORD_COLUMNS, Record, insert_guards, with_ids};
use crate::dialect::{in_time, outside_pool};
use crate::schema::Changes;
use crate::schema::Schema;

/// How often finished rows are removed.
const TICK: Duration = Duration::from_millis(50);

/// A row is relayed when a second poll still finds it, which is a live writer's grace. Two polls
/// and [`SLOW`] fit well in the promised second.
const POLL: Duration = Duration::from_millis(200);

/// How long a poll waits for Redis.
const SLOW: Duration = Duration::from_millis(100);

/// An idle node still has to notice that another cache has taken the database over.
const POLLS_PER_OWNER_CHECK: u64 = 5;

/// A connection that takes longer is given up, in case the network has swallowed it.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Relay<DB: Dialect> {
    pub tables: Tables,
    owner: Owner,
    pub(super) engine: Arc<Engine>,
    schema: Arc<Schema>,
    pool: Pool<DB>,
    /// Not the pool's, so that a busy application cannot hold up the relay.
    connection: tokio::sync::Mutex<Option<DB::Connection>>,
    pub(super) tracker: Arc<Mutex<Tracker>>,
    pub(super) cursor: Mutex<Cursor>,
    pub(super) turns: Turns,
}

#[derive(Clone, Copy)]
pub(super) enum Job {
    Remove,
    Poll { check_owner: bool },
    Drain,
    ReadRecord,
}

impl<DB: Dialect> Relay<DB> {
    /// Drains the outbox, then follows it in the background.
    pub async fn start(
        tables: Tables,
        owner: Owner,
        engine: Arc<Engine>,
        schema: Arc<Schema>,
        pool: Pool<DB>,
    ) -> Result<Arc<Self>> {
        let (connection, tracker, cursor, turns) = Default::default();
        let relay = Arc::new(Self {
            tables,
            owner,
            engine,
            schema,
            pool,
            connection,
            tracker,
            cursor,
            turns,
        });
        let weak = Arc::downgrade(&relay);
        relay.engine.drain_with(Box::new(move || {
            let relay = weak.upgrade();
            Box::pin(async move { relay.ok_or(sqlx::Error::PoolClosed)?.run(Job::Drain).await })
        }));
        // If Redis is out of reach, recovery drains before the cache is used.
        relay.run(Job::Drain).await.or_else(|error| {
            if relay.engine.status().is_enabled() { Err(error) } else { Ok(()) }
        })?;
        relay.engine.spawn_service(relay.clone().follow());
        Ok(relay)
    }

    /// Hands over rows whose guards Redis has deleted.
    pub fn finish(&self, ids: impl IntoIterator<Item = i64>) {
        self.tracker.lock().finish(ids);
    }

    /// How many rows wait, and how long the oldest has.
    pub fn backlog(&self) -> (usize, Duration) {
        self.tracker.lock().backlog()
    }

    pub async fn remove_finished(&self) -> Result<()> {
        if self.tracker.lock().has_finished_rows() { self.run(Job::Remove).await } else { Ok(()) }
    }

    /// Reads the record for a commit, which a busy pool could hold up.
    pub async fn read_record(&self) -> Result<()> {
        self.run(Job::ReadRecord).await
    }

    async fn follow(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut failing, mut may_remove, mut has_warned_of_removal) = (false, true, false);
        let (mut polls, mut last_poll) = (0_u64, Instant::now());
        while self.pool.close_event().do_until(ticks.tick()).await.is_ok()
            && !self.engine.status().has(Disabled::Stopped)
        {
            // At the nearest tick by the clock: slow removals would stretch a count of ticks.
            if last_poll.elapsed() >= POLL - TICK / 2 {
                (polls, last_poll) = (polls + 1, Instant::now());
                let check_owner = polls.is_multiple_of(POLLS_PER_OWNER_CHECK);
                let polled = self.run(Job::Poll { check_owner }).await;
                if let (Err(error), false) = (&polled, failing) {
                    tracing::warn!(%error, "the relay cannot follow the outbox; it keeps trying");
                }
                (failing, may_remove) = (polled.is_err(), polled.is_ok());
            }
            if let Some(after) = self.cursor.lock().take_recheck() {
                self.engine.spawn_service(self.clone().recheck_cursor(after));
            }
            if may_remove && self.tracker.lock().has_finished_rows() {
                let removed = self.run(Job::Remove).await;
                // Each try may wait for a lock, which would put off the next poll.
                may_remove = removed.is_ok();
                match removed {
                    Ok(()) => has_warned_of_removal = false,
                    Err(error) if error.is_retryable() || has_warned_of_removal => {
                        tracing::debug!(%error, "outbox rows will be removed later");
                    }
                    Err(error) => {
                        has_warned_of_removal = true;
                        tracing::warn!(%error, "outbox rows cannot be removed; from {PAGE} on, every poll invalidates the whole cache");
                    }
                }
            }
        }
        self.engine.status().set(Disabled::Stopped);
        *self.connection.lock().await = None;
    }

    pub(super) async fn run(&self, job: Job) -> Result<()> {
        let mut slot = self.connection.lock().await;
        let attempt = async {
            // Taken out, so that a job which fails or is cancelled leaves no doubtful connection.
            let mut connection = match slot.take() {
                Some(connection) => connection,
                None => {
                    // It may be another server, with other ids.
                    self.cursor.lock().rewind();
                    self.connect().await?
                }
            };
            match job {
                Job::Remove => self.remove(&mut connection).await?,
                Job::Poll { check_owner } => self.poll(&mut connection, check_owner).await?,
                Job::Drain => self.drain(&mut connection).await?,
                Job::ReadRecord => self.schema.record.read::<DB>(&mut connection).await?,
            }
            *slot = Some(connection);
            Ok(())
        };
        in_time(TIMEOUT, attempt).await
    }

    pub(super) async fn connect(&self) -> Result<DB::Connection> {
        let mut connection = outside_pool(&self.pool).await?;
        if let Some(setup) = DB::RELAY_SETUP {
            DB::script(&mut connection, setup.to_owned()).await?;
        }
        Ok(connection)
    }

    async fn poll(&self, connection: &mut DB::Connection, check_owner: bool) -> Result<()> {
        let started = Instant::now();
        let ids = self.page(connection).await?;
        let (first, took, is_backlog) =
            (ids.first().copied(), started.elapsed(), ids.len() == PAGE);
        // A slow poll has given the writers their grace already.
        let overdue = self.tracker.lock().note(&ids, took >= POLL);
        if (check_owner || is_backlog || !overdue.is_empty()) && !self.is_owner(connection).await? {
            return Ok(());
        }
        if is_backlog {
            return self.collapse(connection, ids).await;
        }
        if !overdue.is_empty() && self.engine.can_invalidate() {
            let guards = self.guards_in(connection, &overdue).await?;
            self.relay(guards, Rows::Listed(overdue)).await;
        }
        self.move_cursor(connection, first, took).await
    }

    pub(super) async fn is_owner(&self, connection: &mut DB::Connection) -> Result<bool> {
        let asked = Instant::now();
        let owner = self.tables.owner::<DB>(connection).await?;
        self.cursor.lock().note_round_trip(asked.elapsed());
        let record = &self.schema.record;
        // Only release 0.1 undoes an upgrade, when it takes the database over.
        let is_undone = record.is_shared() && record.is_followed() && !owner.is_upgraded;
        if owner.cache != self.owner.cache || is_undone {
            tracing::error!(
                owner = owner.cache,
                "another cache has taken this database over; this node no longer caches"
            );
            self.engine.status().set(Disabled::Stopped);
            return Ok(false);
        }
        if owner.is_upgraded && !record.is_followed() {
            record.set_followed();
            self.schema.follow_record();
        }
        Ok(true)
    }

    pub(super) async fn guards_in(
        &self,
        connection: &mut DB::Connection,
        ids: &[i64],
    ) -> Result<Vec<Guard>> {
        let mut changes = Changes::default();
        for ids in ids.chunks(IDS_PER_STATEMENT) {
            let select = format!("SELECT {RECORD_COLUMNS} FROM {}", self.tables.outbox);
            let rows = DB::fetch(connection, with_ids(select, ids)?).await?;
            let records = rows.iter().map(Record::from_row::<DB>).collect::<Result<_>>()?;
            // A table that cannot be described must not hold up the rows of all others.
            if let Err(error) = changes.add_records::<DB>(records, &self.schema, connection).await {
                tracing::warn!(%error, "cannot describe a captured table; invalidating everything");
                changes.add([Guard::namespace()]);
            }
        }
        if changes.has_unknown() {
            // If this fails, the namespace stands in.
            let _ =
                self.schema.add_uncaptured::<DB>(connection, &mut changes, &HashSet::new()).await;
        }
        // The rows have committed, so this read of the record is late enough.
        if !ids.is_empty() {
            self.schema.record.read::<DB>(connection).await?;
            self.schema.follow_record();
            changes.add(self.schema.record.missed(&changes));
        }
        Ok(changes.guards())
    }

    /// A slow Redis must not stretch the second. Every node finds the same rows, so each keeps
    /// their guards pending until its delete lands, and polls on. A delete that fails opens the
    /// breaker, and the rows are drained before that closes.
    async fn relay(&self, guards: Vec<Guard>, rows: Rows) {
        let (engine, deleted) = (self.engine.clone(), guards.clone());
        let mut delivery = Box::pin(async move { engine.try_invalidate(&deleted).await });
        if let Ok(delivered) = tokio::time::timeout(SLOW, &mut delivery).await {
            return self.tracker.lock().end_delivery(rows, delivered);
        }
        let (pending, tracker) = (self.engine.hold(guards), self.tracker.clone());
        tracker.lock().begin_delivery(&rows);
        self.engine.spawn_service(async move {
            let delivered = delivery.await;
            tracker.lock().end_delivery(rows, delivered);
            drop(pending);
        });
    }

    /// The rows beyond the page cannot wait their turn, so everything is invalidated. While Redis
    /// is away, one row that says as much replaces the page, which bounds the outbox.
    async fn collapse(&self, connection: &mut DB::Connection, ids: Vec<i64>) -> Result<()> {
        // Read first. Every row up to it has then committed, however many pages they fill.
        let rows = match DB::ONE_WRITER {
            true => Rows::Through(self.end(connection, "max").await?),
            false => Rows::Listed(ids),
        };
        let everything = Guard::namespace();
        if self.engine.can_invalidate() {
            self.relay(vec![everything], rows).await;
        } else {
            DB::execute(connection, insert_guards(&self.tables.outbox, everything.name())?).await?;
            self.tracker.lock().end_delivery(rows, true);
        }
        Ok(())
    }
}
