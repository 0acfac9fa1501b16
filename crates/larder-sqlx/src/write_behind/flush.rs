//! When buffers are flushed: in the background, on demand and at shutdown.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use larder_core::read::Call;
use larder_core::store::Fault;
use larder_core::{Disabled, ErrorKind, Result};

use super::apply::Flush;
use super::{Buffer, WriteBehind};
use crate::dialect::Dialect;
use crate::dialect::without_values;
use crate::node::Client;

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

impl<DB: Dialect> WriteBehind<'_, DB> {
    pub async fn flush(&self) -> Result<()> {
        self.flush_all(When::Always).await
    }

    /// Sends later writes to the database, and flushes the earlier ones. Fails if they are lost.
    pub async fn close(&self) -> Result<()> {
        *self.state.is_closed.write().await = true;
        let mut flushed = self.flush_all(When::Changed).await;
        for pause in LAST_TRIES {
            if flushed.is_err() {
                tokio::time::sleep(pause).await;
                flushed = self.flush_all(When::Changed).await;
            }
        }
        match flushed {
            Err(error) if self.client.node.engine.uses_redis() => {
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

    pub fn start_flushers(&self) {
        let interval = self.client.node.engine.settings().flush_interval;
        for &address in self.state.buffers.keys() {
            let weak = Arc::downgrade(&self.client.node);
            self.client.node.engine.spawn_service(async move {
                let mut failing = false;
                for tick in 1_u64.. {
                    tokio::time::sleep(interval).await;
                    let Some(node) = weak.upgrade() else { return };
                    let client = Client::new(node);
                    let Ok(this) = WriteBehind::of(&client) else { return };
                    let Some(buffer) = this.state.buffers.get(&address) else { return };
                    let engine = &client.node.engine;
                    if client.node.database.pool.is_closed() {
                        return;
                    } else if !engine.can_invalidate() {
                        continue;
                    }
                    let sweeps = tick.is_multiple_of(INTERVALS_PER_SWEEP)
                        && !engine.status().has(Disabled::Stopped);
                    let when = if sweeps { When::Always } else { When::Changed };
                    let flushed = this.flush_buffer(buffer, when).await;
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
        let client = self.client.with_call(Call::default());
        let this = WriteBehind { client: &client, state: self.state };
        let mut outcome = Ok(());
        for buffer in self.state.buffers.values() {
            outcome = outcome.and(this.flush_buffer(buffer, when).await);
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
            let (namespace, cache) = (self.client.node.engine.label(), buffer.column.name());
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
        let (store, name) = (&self.state.store, buffer.name.as_str());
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
            Flush { write_behind: self, buffer, ledger }.apply(id, batch.writes).await?;
            let rows = store.call(|store| async move { store.discard(name, id).await }).await;
            buffer.rows.store(rows.map_err(failed)?, Relaxed);
            left = left.min(batch.batches).saturating_sub(1);
        }
        Ok(())
    }
}
