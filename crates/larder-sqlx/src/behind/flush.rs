//! When buffers are flushed: in the background, on demand and at shutdown.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use larder_core::read::Call;
use larder_core::store::Fault;
use larder_core::{Closure, ErrorKind, Result};

use super::Buffer;
use super::apply::Flush;
use crate::db::Db;
use crate::dialect::Dialect;
use crate::telemetry::without_values;

/// A node that has written nothing looks this seldom for what a dead one has left.
const INTERVALS_PER_SWEEP: u64 = 30;

/// The pauses before the last flush is tried again, so that a deadlock loses nothing.
const LAST_TRIES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];

#[derive(Clone, Copy, PartialEq)]
enum When {
    Always,
    /// This node has written to the buffer, or has failed to flush it.
    Changed,
}

impl<DB: Dialect> Db<DB> {
    /// Writes to the database what waits in the write-behind buffers, whichever node put it there.
    ///
    /// After an error, the rest stays buffered and is tried again. A row that the database rejects
    /// is no error here: see [`DbBuilder::on_rejected_write`](crate::DbBuilder::on_rejected_write).
    pub async fn flush(&self) -> Result<()> {
        self.flush_all(When::Always).await
    }

    /// Sends later writes to the database, and flushes the earlier ones. Fails if they are lost.
    pub(crate) async fn close_buffers(&self) -> Result<()> {
        *self.shared.behind.is_closed.write().await = true;
        let mut flushed = self.flush_all(When::Changed).await;
        for pause in LAST_TRIES {
            if flushed.is_err() {
                tokio::time::sleep(pause).await;
                flushed = self.flush_all(When::Changed).await;
            }
        }
        match flushed {
            Err(error) if self.shared.engine.uses_redis() => {
                tracing::warn!(
                    error = without_values(&error),
                    "buffered writes are left in Redis for another node"
                );
                Ok(())
            }
            flushed => flushed.map_err(|error| {
                ErrorKind::Other
                    .caused_by("buffered writes are lost unless a later `flush` succeeds", error)
            }),
        }
    }

    pub(crate) fn start_flushers(&self) {
        let interval = self.shared.engine.settings().flush_interval;
        for &address in self.shared.behind.buffers.keys() {
            let weak = Arc::downgrade(&self.shared);
            self.shared.engine.spawn_service(async move {
                let mut failing = false;
                for tick in 1_u64.. {
                    tokio::time::sleep(interval).await;
                    let Some(shared) = weak.upgrade() else { return };
                    let db = Self { shared, call: Call::default() };
                    let Some(buffer) = db.shared.behind.buffers.get(&address) else { return };
                    let engine = &db.shared.engine;
                    if db.pool().is_closed() {
                        return;
                    } else if !engine.can_invalidate() {
                        continue;
                    }
                    let sweeps = tick.is_multiple_of(INTERVALS_PER_SWEEP)
                        && !engine.gate().has(Closure::Retired);
                    let when = if sweeps { When::Always } else { When::Changed };
                    let flushed = db.flush_buffer(buffer, when).await;
                    if let (Err(error), false) = (&flushed, failing) {
                        let cache = buffer.column.name();
                        tracing::warn!(
                            cache,
                            error = without_values(error),
                            "a flush failed; it is tried again"
                        );
                    }
                    failing = flushed.is_err();
                }
            });
        }
    }

    async fn flush_all(&self, when: When) -> Result<()> {
        let db = self.with_call(Call::default());
        let mut outcome = Ok(());
        for buffer in db.shared.behind.buffers.values() {
            outcome = outcome.and(db.flush_buffer(buffer, when).await);
        }
        outcome
    }

    async fn flush_buffer(&self, buffer: &Buffer<DB>, when: When) -> Result<()> {
        let mut flushed = buffer.flushed.lock().await;
        let changes = buffer.changes.load(SeqCst);
        if when == When::Changed && changes == *flushed {
            return Ok(());
        }
        // Still unequal if this fails or is dropped.
        *flushed = changes.wrapping_sub(1);
        Box::pin(self.drain(buffer)).await.inspect_err(|_| {
            let (namespace, cache) = (self.shared.engine.label(), buffer.column.name());
            metrics::counter!("larder_failed_flushes_total", "namespace" => namespace, "cache" => cache)
                .increment(1);
        })?;
        // While rows wait, their writer may die, and the count of them would go out of date.
        if buffer.rows.load(Relaxed) == 0 {
            *flushed = changes;
        }
        Ok(())
    }

    /// Applies as many batches as wait now, so it ends however fast writes arrive.
    async fn drain(&self, buffer: &Buffer<DB>) -> Result<()> {
        let (store, name) = (&self.shared.behind.store, buffer.name.as_str());
        let failed = |fault: Fault| {
            ErrorKind::Other.error(format!("`{}` was not flushed: {fault}", buffer.column.name()))
        };
        let mut left = usize::MAX;
        while left > 0 {
            let sealed = store.call(|store| async move { store.seal(name).await }).await;
            let Some(batch) = sealed.map_err(failed)? else {
                buffer.rows.store(0, Relaxed);
                break;
            };
            buffer.rows.store(batch.rows, Relaxed);
            let (id, ledger) = (batch.id, self.ledger().await?);
            Flush { db: self, buffer, ledger }.apply(id, batch.writes).await?;
            let rows = store.call(|store| async move { store.discard(name, id).await }).await;
            buffer.rows.store(rows.map_err(failed)?, Relaxed);
            left = left.min(batch.batches).saturating_sub(1);
        }
        Ok(())
    }
}
