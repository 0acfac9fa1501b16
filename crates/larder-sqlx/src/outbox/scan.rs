//! Finds the ids of the rows in the outbox.

use std::sync::Arc;
use std::time::Duration;

use larder_core::Result;
use tokio::time::Instant;

use super::Relay;
use crate::dialect::Dialect;
use crate::dialect::Sql;

/// A backlog that fills a page collapses into the namespace's guard.
pub(super) const PAGE: usize = 10_000;

impl<DB: Dialect> Relay<DB> {
    /// The lowest ids.
    pub(super) async fn page(&self, connection: &mut DB::Connection) -> Result<Vec<i64>> {
        let after =
            self.tracker.lock().finished_through.unwrap_or(0).max(self.cursor.lock().after());
        let mut page = Sql::new(format!("SELECT id FROM {}", self.tables.outbox));
        if after > 0 {
            page.push(" WHERE id > ").bind(|arguments| DB::add_integer(arguments, after))?;
        }
        page.push(&format!(" ORDER BY id LIMIT {PAGE}"));
        DB::fetch(connection, page).await?.iter().map(|row| DB::integer(row, 0)).collect()
    }

    /// Follows a [`page`](Self::page) that took this long.
    pub(super) async fn move_cursor(
        &self,
        connection: &mut DB::Connection,
        first: Option<i64>,
        took: Duration,
    ) -> Result<()> {
        if !self.cursor.lock().pass(first, took) {
            return Ok(());
        }
        let after = self.cursor.lock().after();
        let end = DB::outbox_end(connection, &self.tables.outbox, after).await;
        let end = end.inspect_err(|_| self.cursor.lock().give_up())?;
        self.cursor.lock().note_end(end);
        Ok(())
    }

    /// Drops the cursor once the rows behind it have been purged, or if it has skipped one. That
    /// scan is slow, so it has a connection of its own.
    pub(super) async fn recheck_cursor(self: Arc<Self>, after: i64) {
        let scan = async {
            let mut connection = self.connect().await?;
            let mut skipped =
                Sql::new(format!("SELECT id FROM {} WHERE id <= ", self.tables.outbox));
            skipped
                .bind(|arguments| DB::add_integer(arguments, after))?
                .push(" ORDER BY id LIMIT 1");
            let started = Instant::now();
            Result::<_>::Ok((DB::fetch(&mut connection, skipped).await?, started.elapsed()))
        };
        let scanned = scan.await;
        let mut cursor = self.cursor.lock();
        if !scanned.is_ok_and(|(rows, took)| rows.is_empty() && cursor.is_slow(took)) {
            cursor.rewind();
        }
    }
}
