//! Reads a value together with the writes that wait for it, counting each once.

use larder_core::buffer::{Field, Waiting, Write};
use larder_core::read::Mode;
use larder_core::{AsKey, ErrorKind, Result};

use super::write::encode_id;
use crate::dialect::Dialect;
use crate::repo::{Keys, Repo, select};
use crate::stored::Stored;

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    #[doc(hidden)]
    pub async fn __with_pending<T>(
        &self,
        field: &'static Field<M, T>,
        id: impl AsKey<M::Id>,
    ) -> Result<Option<T>> {
        // No guard changes when a write is buffered.
        self.db.spoil_loader();
        let id = id.into_key();
        let (buffer, encoded) = (self.db.shared.behind.buffer(field)?, encode_id(field.name, &id)?);
        let (buffer, encoded) = (buffer.name.as_str(), encoded.as_slice());

        // The buffer comes first: a batch that has left it is in the row by then.
        let mut waiting = self.peek(buffer, encoded).await;
        if waiting.writes.is_empty() {
            return self.get(&id).await?.map(|row| merge(field, &row, [])).transpose();
        }
        if field.is_counter() && !waiting.any_sealed {
            let (row, before) = (self.get(&id).await?, waiting);
            waiting = self.peek(buffer, encoded).await;
            let batch = |waiting: &Waiting| waiting.writes.first().map(|(batch, _)| *batch);
            // Its batch is still open, so the row cannot hold it.
            if !waiting.any_sealed && batch(&waiting) == batch(&before) {
                let writes = waiting.writes.iter().map(|(_, write)| write);
                return row.map(|row| merge(field, &row, writes)).transpose();
            }
        }
        Box::pin(self.ask_database(field, &id, buffer, encoded, &waiting)).await
    }

    /// Finds nothing while Redis is out of reach.
    async fn peek(&self, buffer: &str, id: &[u8]) -> Waiting {
        let store = &self.db.shared.behind.store;
        store.call(|store| async move { store.peek(buffer, id).await }).await.unwrap_or_default()
    }

    /// Only the database knows which of these writes the row holds, or has overtaken.
    async fn ask_database<T>(
        &self,
        field: &Field<M, T>,
        id: &M::Id,
        buffer: &str,
        encoded: &[u8],
        waiting: &Waiting,
    ) -> Result<Option<T>> {
        let db = &self.db;
        if db.call.mode == Mode::CachedOnly {
            return Err(ErrorKind::NotCached.error(format!("`{}` is not cached", field.name)));
        }
        let (plan, ledger) =
            (db.shared.schema.plan(db.pool(), M::model()).await?, db.ledger().await?);
        let mut connection = db.pool().acquire().await?;
        let sets: &[&[u8]] = if field.is_counter() { &[] } else { &[encoded] };
        let direct = ledger.direct_writes::<DB>(&mut connection, buffer, sets).await?;
        let mut writes: Vec<_> = waiting.writes.iter().collect();
        writes.retain(
            |(_, write)| !matches!(write, Write::Set { at, .. } if direct.supersede(encoded, *at)),
        );
        // Each round but the last sees one more of the writes applied.
        loop {
            let keys = Keys::new([id], M::bind_id);
            let row = select::<M, DB>(&mut connection, &plan, &plan.by_id, &keys).await?;
            let applied = ledger.read::<DB>(&mut connection, buffer, "").await?;
            let count = writes.len();
            writes.retain(|(batch, _)| !applied.covers(*batch, encoded));
            if writes.len() == count {
                let writes = writes.iter().map(|(_, write)| write);
                return row
                    .iter()
                    .flatten()
                    .next()
                    .map(|row| merge(field, row, writes))
                    .transpose();
            }
        }
    }
}

/// Passes over a write that a flush would reject for its type.
fn merge<'a, M, T>(
    field: &Field<M, T>,
    row: &M,
    writes: impl IntoIterator<Item = &'a Write>,
) -> Result<T> {
    let stored = field.copy((field.get)(row))?;
    Ok(writes.into_iter().fold(stored, |value, write| field.after(&value, write).unwrap_or(value)))
}
