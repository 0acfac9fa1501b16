//! Puts a table's keys in the record before a read relies on them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use larder_core::Result;
use larder_core::guard::{Guard, TableGuards};
use sqlx::Pool;
use tokio::time::Instant;

use super::keys::{self, TableKey, TableKeys};
use super::{Schema, Table};
use crate::catalog::TableName;
use crate::dialect::{Dialect, in_time};

/// How long a read waits for that, as on SQLite behind an open transaction.
const PATIENCE: Duration = Duration::from_secs(2);

/// After a failure, reads do without for this long.
const PAUSE: Duration = Duration::from_secs(5);

pub(super) const UNRECORDED: &str = "the keys of a table cannot be recorded, so reads through them are \
    not cached; grant INSERT on `larder_meta`";

/// Some keys of one table, and whether reads may rely on them yet.
#[derive(Debug, Default)]
pub(crate) struct Needed {
    pub(super) keys: TableKeys,
    is_recorded: AtomicBool,
    is_refused: AtomicBool,
    /// While not all writers follow the record, each program has to declare every key instead.
    is_optional: AtomicBool,
}

impl Needed {
    pub(super) fn new(keys: TableKeys) -> Self {
        Self { keys, ..Self::default() }
    }

    pub fn is_recorded(&self) -> bool {
        self.is_recorded.load(SeqCst)
    }

    pub(super) fn is_reliable(&self) -> bool {
        self.is_recorded() || self.is_optional.load(SeqCst)
    }

    pub(super) fn is_refused(&self) -> bool {
        self.is_refused.load(SeqCst) && !self.is_recorded()
    }
}

impl Schema {
    /// Records the keys of all the models at once, so that no later read has to.
    pub async fn record_models<DB: Dialect>(&self, pool: &Pool<DB>) -> Result<()> {
        let Some(versions) = &self.versions else { return Ok(()) };
        let tables = versions.tables();
        let keys = tables
            .iter()
            .flat_map(|table| keys::of_models(table).into_iter().map(|key| (table.guards(), key)));
        // The first read of each table tries again, and says why if it fails.
        let _ = self.announce(pool, keys.collect()).await;
        *self.next_announcement.lock().await = None;
        let read = async { self.record.read::<DB>(&mut *pool.acquire().await?).await };
        self.record
            .restamp(tables.iter().map(|it| it.guards()).collect(), &versions.engine, read)
            .await
    }

    /// Prepares for a read through the ids, indexes or declared keys of the table's models.
    #[inline]
    pub async fn rely_on_models<DB: Dialect>(&self, pool: &Pool<DB>, table: &Table) {
        if !table.model_keys.is_recorded() {
            Box::pin(self.rely(pool, table, &table.model_keys)).await;
            table.model_keys.is_optional.store(!self.record.is_followed(), SeqCst);
        }
    }

    /// Prepares for a query that its guarded columns bound.
    pub async fn rely_on_columns<DB: Dialect>(&self, pool: &Pool<DB>, table: &Table) {
        if !table.column_keys.is_recorded() && self.record.is_followed() {
            Box::pin(self.rely(pool, table, &table.column_keys)).await;
        }
    }

    async fn rely<DB: Dialect>(&self, pool: &Pool<DB>, table: &Table, needed: &Needed) {
        let keys = needed.keys.iter().map(|key| (table.guards.clone(), key.clone()));
        match self.announce(pool, keys.collect()).await {
            Ok(is_recorded) => {
                needed.is_recorded.fetch_or(is_recorded, SeqCst);
                if is_recorded && needed.is_refused.load(SeqCst) {
                    self.report.note_cause("larder_meta".into(), None);
                }
            }
            Err(error) if error.is_overloaded() || error.is_retryable() => {
                tracing::debug!(%error, "keys will be recorded later");
            }
            Err(error) if self.record.is_followed() => {
                needed.is_refused.store(true, SeqCst);
                self.report
                    .note_cause("larder_meta".into(), Some(&format!("{UNRECORDED} ({error})")));
            }
            Err(error) => tracing::debug!(%error, "keys cannot be recorded"),
        }
    }

    /// False if this is not the time.
    async fn announce<DB: Dialect>(
        &self,
        pool: &Pool<DB>,
        keys: Vec<(TableGuards, TableKey)>,
    ) -> Result<bool> {
        let (Some(versions), keys) = (&self.versions, self.record.unannounced(keys)) else {
            return Ok(false);
        };
        if keys.is_empty() {
            return Ok(true);
        }
        let mut next = self.next_announcement.lock().await;
        let keys = self.record.unannounced(keys);
        let is_idle = self.record.is_shared() && !versions.engine.status().is_enabled();
        if !keys.is_empty() && (is_idle || next.is_some_and(|next| Instant::now() < next)) {
            return Ok(false);
        }
        let announced = in_time(PATIENCE, self.record.announce(pool, &versions.engine, keys)).await;
        announced.inspect_err(|_| *next = Some(Instant::now() + PAUSE)).map(|()| true)
    }

    /// Looks once at the record.
    pub(super) async fn refresh_record<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
    ) -> Result<()> {
        let meta = [TableName::new(None, "larder_meta")];
        if self.record.is_absent()
            && DB::versions(connection, &meta).await?.iter().any(Option::is_some)
        {
            tracing::warn!(
                "`larder_meta` has appeared, so each write invalidates its whole table; restart this node"
            );
            self.record.set_unreadable();
            self.invalidate_to_end(vec![Guard::namespace()]).await;
        }
        self.record.read::<DB>(connection).await?;
        if self.record.take_loss() {
            // As after a restore. Reads record their keys again.
            for schema in self.by_scope.all().iter().map(Arc::as_ref).chain([self]) {
                let tables = Vec::from_iter(schema.tables.read().values().cloned());
                tables.iter().for_each(|table| schema.retire(table));
            }
            self.invalidate_to_end(vec![Guard::namespace()]).await;
        }
        self.follow_record();
        Ok(())
    }

    /// Forgets the tables whose record has grown, so that their next write follows it.
    pub fn follow_record(&self) {
        self.by_scope.all().iter().for_each(|schema| schema.follow_record());
        let is_behind = |table: &&Arc<Table>| {
            table.follows_record != self.record.is_followed()
                || self.record.has_more(&table.guards, &table.keys)
        };
        let behind = Vec::from_iter(self.tables.read().values().filter(is_behind).cloned());
        behind.iter().for_each(|table| self.retire(table));
    }
}
