//! Applies one batch, exactly once.
//!
//! Rows go in the order of their encoded ids, and each transaction records how far it got. Usually
//! one takes the whole batch. When the database rejects it, smaller ones close in on the row at
//! fault, which also finds a row that fails only at COMMIT.

use larder_core::write_behind::{BatchId, Write};
use larder_core::{Error, ErrorKind, Result};

use super::ledger::{DirectWrites, Ledger};
use super::rejection::{is_rejection, is_unreadable};
use super::{Buffer, WriteBehind};
use crate::dialect::Dialect;
use crate::dialect::Isolation;
use crate::tx::Tx;

/// A direct write is remembered until a batch is this much newer, which allows for wrong clocks.
const MEMORY_MICROS: i64 = 3_600_000_000;

/// How often a node leaves a batch that it cannot read to nodes of other releases. After that the
/// unreadable rows are rejected, so that they do not hold up the buffer for ever.
const TRIES_IF_UNREADABLE: u32 = 30;

type Row = (Vec<u8>, Write);

/// The rows of one transaction.
struct Part<'a> {
    batch: BatchId,
    rows: &'a [Row],
    is_last: bool,
    /// Why the database rejected the only row, which is now to be passed over.
    rejection: Option<Error>,
}

enum Step {
    /// The first `earlier` rows had been applied already.
    Done {
        earlier: usize,
    },
    /// Committed, but not invalidated.
    Deferred,
    /// A row that it wrote was set directly meanwhile, and will be left out next time.
    Overtaken,
    Rejected(Error),
}

pub(super) struct Flush<'a, DB: Dialect> {
    pub write_behind: &'a WriteBehind<'a, DB>,
    pub buffer: &'a Buffer<DB>,
    pub ledger: &'a Ledger,
}

impl<DB: Dialect> Flush<'_, DB> {
    /// On success, each row is in the database or was rejected, and no node caches its old value.
    pub async fn apply(&self, batch: BatchId, mut rows: Vec<Row>) -> Result<()> {
        rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let gives_up = self.unreadable_tries(batch) >= TRIES_IF_UNREADABLE;
        let is_final =
            |error: &Error| is_rejection::<DB>(error) || gives_up && is_unreadable(error);
        let (mut rest, mut size, mut rejection) = (&rows[..], rows.len(), None);
        while !rest.is_empty() {
            let (rows, later) = rest.split_at(size.min(rest.len()));
            let part = Part { batch, rows, is_last: later.is_empty(), rejection: rejection.take() };
            // At this level a flusher that has waited for a lock sees what its holder wrote.
            let tx = Tx::begin(self.write_behind.client, Some(Isolation::ReadCommitted)).await?;
            let step = match self.step(tx, &part).await {
                Err(error) if part.rejection.is_none() && is_final(&error) => Step::Rejected(error),
                Err(error) if is_unreadable(&error) => {
                    let tries = self.unreadable_tries(batch).saturating_add(1);
                    *self.buffer.tries.lock() = Some((batch, tries));
                    return Err(error);
                }
                step => step?,
            };
            match step {
                Step::Done { earlier } => {
                    self.invalidate(&rows[..earlier]).await?;
                    (rest, size) = (later, rows.len() * 2);
                }
                Step::Deferred => return Err(not_invalidated()),
                Step::Overtaken => {}
                Step::Rejected(error) if rows.len() == 1 => rejection = Some(error),
                Step::Rejected(_) => size = rows.len() / 2,
            }
        }
        Ok(())
    }

    fn unreadable_tries(&self, batch: BatchId) -> u32 {
        self.buffer.tries.lock().filter(|(id, _)| *id == batch).map_or(0, |(_, tries)| tries)
    }

    async fn step(&self, mut tx: Tx<'static, DB>, part: &Part<'_>) -> Result<Step> {
        let Self { write_behind, buffer, ledger } = self;
        let mut applied = ledger.lock::<DB>(tx.connection(), &buffer.name).await?;
        let earlier = part.rows.partition_point(|row| applied.covers(part.batch, &row.0));
        let rows = &part.rows[earlier..];
        let Some((last, _)) = rows.last() else {
            return tx.rollback().await.map(|()| Step::Done { earlier });
        };

        let sets: Vec<&[u8]> =
            rows.iter().filter(|row| time_of(row).is_some()).map(|row| &row.0[..]).collect();
        let direct = ledger.direct_writes::<DB>(tx.connection(), &buffer.name, &sets).await?;
        let mut rejected = Vec::new();
        for row @ (id, write) in rows {
            if let Some(error) = &part.rejection {
                rejected.push((id, error.clone()));
            } else if !is_superseded(row, &direct)
                && let Err(error) = buffer.column.apply(&mut tx, id, write).await?
            {
                rejected.push((id, error));
            }
        }
        // Only now are the rows locked against direct writes.
        let latest = ledger.direct_writes::<DB>(tx.connection(), &buffer.name, &sets).await?;
        if rows.iter().any(|row| is_superseded(row, &latest) && !is_superseded(row, &direct)) {
            return tx.rollback().await.map(|()| Step::Overtaken);
        }
        if let Some(oldest) = rows.iter().filter_map(time_of).min().filter(|_| part.is_last) {
            let before = oldest.saturating_sub(MEMORY_MICROS);
            ledger.forget_direct_writes::<DB>(tx.connection(), &buffer.name, before).await?;
        }
        applied.advance(part.batch, (!part.is_last).then(|| last.clone()));
        ledger.save::<DB>(tx.connection(), &buffer.name, &applied).await?;
        let committed = tx.commit().await?;

        write_behind.count_writes(buffer, "flushed", rows.len() - rejected.len());
        rejected
            .into_iter()
            .for_each(|(id, error)| write_behind.report_rejected(buffer, id, error));
        Ok(if committed.is_deferred() { Step::Deferred } else { Step::Done { earlier } })
    }

    /// Whoever applied these rows may not have invalidated them yet. Once the batch is gone, a
    /// read of a value with what is pending relies on the cached row.
    async fn invalidate(&self, rows: &[Row]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (node, column) = (&self.write_behind.client.node, self.buffer.column);
        let plan = node.database.schema.plan(&node.database.pool, column.model()).await?;
        let guards = match &plan.by_id.guards.by_key {
            Some(by_id) => {
                rows.iter().filter_map(|row| Some(by_id.guard(&column.spell(&row.0)?))).collect()
            }
            None => vec![plan.table.any_change.clone()],
        };
        if !node.engine.invalidate(&guards).await {
            return Err(not_invalidated());
        }
        node.engine.settle().await;
        Ok(())
    }
}

fn time_of(row: &Row) -> Option<i64> {
    match row.1 {
        Write::Set { at, .. } => Some(at),
        Write::Add(_) => None,
    }
}

fn is_superseded(row: &Row, direct: &DirectWrites) -> bool {
    time_of(row).is_some_and(|at| direct.supersede(&row.0, at))
}

fn not_invalidated() -> Error {
    ErrorKind::Other.error("Redis went out of reach during a flush, which will be completed later")
}
