//! Reads a value together with the writes that wait for it, counting each once.

use larder_core::read::{Mode, renew_request};
use larder_core::write_behind::{Field, Waiting, Write};
use larder_core::{AsKey, ErrorKind, Result};

use super::WriteBehind;
use super::ledger::Ledger;
use super::write::encode_id;
use crate::dialect::Dialect;
use crate::repo::Stored;
use crate::repo::{Keys, Repo, rows_by_id, to_model};
use crate::schema::Plan;

/// One column of one row, in its buffer.
struct Buffered<'a> {
    buffer: &'a str,
    /// Empty for an id that is never buffered.
    id: &'a [u8],
}

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    #[doc(hidden)]
    pub async fn __with_pending<T>(
        &self,
        field: &'static Field<M, T>,
        id: impl AsKey<M::Id>,
    ) -> Result<Option<T>> {
        // No guard changes when a write is buffered.
        self.client.do_not_cache_loader();
        let id = id.into_key();
        let encoded = encode_id(field.name, &id)?.unwrap_or_default();
        let write_behind = WriteBehind::of(&self.client)?;
        let place = Buffered { buffer: &write_behind.buffer(field)?.name, id: &encoded };

        // The buffer comes first: a batch that has left it is in the row by then.
        let mut waiting = match self.client.session_scope() {
            Some(_) => Waiting::default(),
            None => write_behind.peek(&place).await,
        };
        renew_request();
        if waiting.writes.is_empty() || field.is_counter() && !waiting.any_sealed {
            let row = self.get(&id).await?;
            let batch = |waiting: &Waiting| waiting.writes.first().map(|(batch, _)| *batch);
            let before = batch(&waiting);
            if before.is_some() {
                waiting = write_behind.peek(&place).await;
            }
            // Its batch, if it has one, is still open, so the row cannot hold it.
            if before.is_none() || !waiting.any_sealed && batch(&waiting) == before {
                let Some(row) = row else { return Ok(None) };
                if let Some(stored) = field.copy((field.get)(&row)) {
                    return Ok(Some(merge(field, stored, waiting.writes.iter().map(|it| &it.1))));
                }
            }
        }
        Box::pin(write_behind.ask_database(field, &id, &place, &waiting)).await
    }
}

impl<DB: Dialect> WriteBehind<'_, DB> {
    /// Finds nothing while Redis is out of reach.
    async fn peek(&self, &Buffered { buffer, id }: &Buffered<'_>) -> Waiting {
        let store = &self.state.store;
        store.call(|store| async move { store.peek(buffer, id).await }).await.unwrap_or_default()
    }

    /// Only the database knows which of these writes the row holds, or has overtaken. It also
    /// gives a value that serde cannot copy.
    async fn ask_database<M: Stored<DB>, T>(
        &self,
        field: &Field<M, T>,
        id: &M::Id,
        place: &Buffered<'_>,
        waiting: &Waiting,
    ) -> Result<Option<T>> {
        let (call, database) = (&self.client.call, self.client.database());
        if call.mode == Mode::CachedOnly {
            return Err(ErrorKind::NotCached.error(format!("`{}` is not cached", field.name)));
        }
        let plan = database.schema.plan(&database.pool, M::model()).await?;
        let ledger = self.ledger().await?;
        let load = async {
            let mut connection = database.connect().await?;
            if database.scope.is_some() {
                let keys = Keys::<DB>::of_id::<M>(id.clone());
                let rows =
                    rows_by_id::<_, DB>(&mut connection, &plan, &keys, to_model::<M, DB>).await;
                return Ok((connection.release(rows)?.pop().flatten(), Vec::new()));
            }
            let is_counter = field.is_counter();
            let found = unapplied::<M, DB>(
                &mut connection,
                (&plan, ledger),
                is_counter,
                id,
                place,
                waiting,
            );
            let found = found.await;
            connection.release(found)
        };
        let read = self.client.read();
        if plan.table.uncached_because().is_some() {
            read.keep_private();
        }
        let (row, writes) = read.load_uncached(field.name, load).await?;
        row.map(|row| Ok(merge(field, field.take(row)?, writes))).transpose()
    }
}

/// The row, and those of the waiting writes that it does not hold.
async fn unapplied<'w, M: Stored<DB>, DB: Dialect>(
    connection: &mut DB::Connection,
    (plan, ledger): (&Plan, &Ledger),
    is_counter: bool,
    id: &M::Id,
    place: &Buffered<'_>,
    waiting: &'w Waiting,
) -> Result<(Option<M>, Vec<&'w Write>)> {
    let sets: &[&[u8]] = if is_counter { &[] } else { &[place.id] };
    let direct = ledger.direct_writes::<DB>(connection, place.buffer, sets).await?;
    let mut writes: Vec<_> = waiting.writes.iter().collect();
    writes.retain(
        |(_, write)| !matches!(write, Write::Set { at, .. } if direct.supersede(place.id, *at)),
    );
    // Each round but the last sees one more of the writes applied.
    loop {
        let keys = Keys::<DB>::of_id::<M>(id.clone());
        let row = rows_by_id(connection, plan, &keys, to_model::<M, DB>).await?.pop().flatten();
        let applied = ledger.read::<DB>(connection, place.buffer, "").await?;
        let count = writes.len();
        writes.retain(|(batch, _)| !applied.covers(*batch, place.id));
        if writes.len() == count {
            return Ok((row, writes.into_iter().map(|(_, write)| write).collect()));
        }
    }
}

/// Passes over a write that a flush would reject for its type.
fn merge<'a, M, T>(
    field: &Field<M, T>,
    stored: T,
    writes: impl IntoIterator<Item = &'a Write>,
) -> T {
    writes.into_iter().fold(stored, |value, write| field.after(&value, write).unwrap_or(value))
}
