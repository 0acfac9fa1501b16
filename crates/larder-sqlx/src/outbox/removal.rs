//! Removes the rows that have been dealt with.

use larder_core::Result;

use super::Relay;
use crate::dialect::Dialect;
use crate::dialect::Sql;
use crate::dialect::outbox::IDS_PER_STATEMENT;

/// How much of a collapsed backlog one tick removes, so that writers get their turns.
const SLICE: i64 = 20_000;

impl<DB: Dialect> Relay<DB> {
    /// By exact id, which takes no range lock and spares rows that have committed since.
    pub(super) async fn remove(&self, connection: &mut DB::Connection) -> Result<()> {
        let mut ids: Vec<i64> = self.tracker.lock().finished.iter().copied().collect();
        // In one order on every node, so that two relays do not deadlock.
        ids.sort_unstable();
        for ids in ids.chunks(IDS_PER_STATEMENT) {
            DB::execute(connection, DB::delete_by_id(&self.tables.outbox, ids)?).await?;
            let mut tracker = self.tracker.lock();
            for id in ids {
                tracker.finished.remove(id);
            }
        }
        self.remove_slice(connection).await
    }

    async fn remove_slice(&self, connection: &mut DB::Connection) -> Result<()> {
        let Some(last) = self.tracker.lock().finished_through else { return Ok(()) };
        let first = self.end(connection, "min").await?;
        let through = if first == 0 { last } else { last.min(first.saturating_add(SLICE)) };
        let mut delete = Sql::new(format!("DELETE FROM {} WHERE id <= ", self.tables.outbox));
        delete.bind(|arguments| DB::add_integer(arguments, through))?;
        DB::execute(connection, delete).await?;
        if through == last {
            self.tracker.lock().finished_through = None;
        }
        Ok(())
    }

    /// The `min` or `max` of the ids, or 0.
    pub(super) async fn end(&self, connection: &mut DB::Connection, which: &str) -> Result<i64> {
        let end = format!("SELECT coalesce({which}(id), 0) FROM {}", self.tables.outbox);
        DB::fetch_first(connection, Sql::new(end)).await?.map_or(Ok(0), |row| DB::integer(&row, 0))
    }
}
