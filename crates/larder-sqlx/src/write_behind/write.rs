//! Takes a write: into the buffer or, if that is out of reach, straight to the database.

use std::any::type_name;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use larder_core::read::LoadContext;
use larder_core::store::Fault;
use larder_core::write_behind::{Field, Write};
use larder_core::{AsKey, Disabled, ErrorKind, Key, KeyText, Result, codec};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Buffer, WriteBehind};
use crate::dialect::Dialect;
use crate::dialect::Isolation;
use crate::repo::Repo;
use crate::repo::Stored;
use crate::tx::Tx;

/// Above what the databases index.
const MOST_ID_BYTES: usize = 4 << 10;

/// With this, a batch is at most 16 MiB.
const MOST_VALUE_BYTES: usize = 64 << 10;

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    #[doc(hidden)]
    pub async fn __add_behind<T>(
        &self,
        field: &'static Field<M, T>,
        id: impl AsKey<M::Id>,
        amount: i64,
    ) -> Result<()> {
        LoadContext::note_write();
        let (id, write) = (id.into_key(), Write::Add(amount));
        let write_behind = WriteBehind::of(&self.client)?;
        let buffer = write_behind.buffer(field)?;
        let add = |row: &mut M| field.after((field.get)(row), &write);
        if self.client.session_scope().is_some() {
            return Box::pin(self.write_in_scope(field, &id, add)).await;
        } else if let Some(encoded) = encode_id(field.name, &id)? {
            return write_behind.write(buffer, &encoded, write).await;
        }
        Box::pin(self.write_unbuffered(field, &id, None, add)).await
    }

    #[doc(hidden)]
    pub async fn __set_behind<T: Send>(
        &self,
        field: &'static Field<M, T>,
        id: impl AsKey<M::Id>,
        value: T,
    ) -> Result<()> {
        LoadContext::note_write();
        let write_behind = WriteBehind::of(&self.client)?;
        let (id, at) = (id.into_key(), write_behind.next_time());
        let buffer = write_behind.buffer(field)?;
        if self.client.session_scope().is_some() {
            return Box::pin(self.write_in_scope(field, &id, |_| Ok(value))).await;
        }
        let encoded_id = encode_id(field.name, &id)?;
        if let (Some(id), Some(value)) = (&encoded_id, field.encode(&value)) {
            check_size("a value", field.name, &value, MOST_VALUE_BYTES)?;
            return write_behind.write(buffer, id, Write::Set { at, value }).await;
        }
        let overtakes = encoded_id.as_deref().map(|id| (id, at));
        Box::pin(self.write_unbuffered(field, &id, overtakes, |_| Ok(value))).await
    }

    /// A flush runs outside any scope, so it would pass the policies, or write another schema's table.
    async fn write_in_scope<T>(
        &self,
        field: &'static Field<M, T>,
        id: &M::Id,
        value: impl FnOnce(&mut M) -> Result<T> + Send,
    ) -> Result<()> {
        let set = |row: &mut M| value(row).map(|value| *(field.get_mut)(row) = value);
        self.try_modify(id, set).await.map(drop)
    }

    /// For an id or a value that would not come back from a buffer as it is. `overtakes` is the
    /// row's encoded id and the time of the write, if an older value may wait for that row.
    async fn write_unbuffered<T>(
        &self,
        field: &'static Field<M, T>,
        id: &M::Id,
        overtakes: Option<(&[u8], i64)>,
        value: impl FnOnce(&mut M) -> Result<T> + Send,
    ) -> Result<()> {
        let (write_behind, cache) = (WriteBehind::of(&self.client)?, field.name);
        let (buffer, ledger) = (write_behind.buffer(field)?, write_behind.ledger().await?);
        buffer.bypassed.call_once(|| {
            let (id, value) = (type_name::<M::Id>(), type_name::<T>());
            tracing::warn!(cache, "a write is not buffered, since serde might alter its `{id}` or its `{value}`; a value's `PartialEq` can show that it does not");
        });
        write_behind.count_writes(buffer, "direct", 1);
        let mut tx = Tx::begin(&self.client, Some(Isolation::ReadCommitted)).await?;
        let set = |row: &mut M| value(row).map(|value| *(field.get_mut)(row) = value);
        tx.try_modify::<M, _>(id, set).await?;
        if let Some((id, at)) = overtakes {
            ledger.note_direct_write::<DB>(tx.connection(), &buffer.name, id, at).await?;
        }
        tx.commit().await.map(drop)
    }
}

/// `None` if it would come back as another id.
pub(super) fn encode_id<K>(field: &str, id: &K) -> Result<Option<Vec<u8>>>
where
    K: Key + Serialize + DeserializeOwned,
{
    let is_kept = |bytes: &Vec<u8>| {
        codec::decode::<K>(bytes).is_some_and(|copy| KeyText::of(&copy) == KeyText::of(id))
    };
    let Some(id) = codec::encode(id).filter(is_kept) else { return Ok(None) };
    check_size("an id", field, &id, MOST_ID_BYTES).map(|()| Some(id))
}

fn check_size(what: &str, field: &str, bytes: &[u8], most: usize) -> Result<()> {
    match bytes.len() {
        size if size > most => Err(ErrorKind::Other.error(format!(
            "{what} of `{field}` takes {size} bytes, and write-behind allows {most}; use `modify`"
        ))),
        _ => Ok(()),
    }
}

impl<DB: Dialect> WriteBehind<'_, DB> {
    async fn write(&self, buffer: &Buffer<DB>, id: &[u8], write: Write) -> Result<()> {
        // What could never be flushed is not accepted. Both are known after the first time.
        self.client
            .node
            .database
            .schema
            .plan(&self.client.node.database.pool, buffer.column.model())
            .await?;
        self.ledger().await?;

        let (name, limit) =
            (buffer.column.name(), self.client.node.engine.settings().max_buffered_rows);
        let (outcome, result) = match (self.push(buffer, id, &write, limit).await, &write) {
            (Ok(Some(_)), _) => ("buffered", Ok(())),
            (Ok(None), _) => {
                let message = format!(
                    "the buffer of `{name}` is full: {limit} rows wait (`max_buffered_rows`), or this row's sum would overflow"
                );
                ("overloaded", Err(ErrorKind::Overloaded.error(message)))
            }
            // Redis may have taken it. To set a value twice does no harm, but to add it would.
            (Err(Fault::Lost(cause) | Fault::Unusable(cause)), Write::Add(_)) => {
                let message = format!("it is unknown whether `{name}` was added to: {cause}");
                ("unknown", Err(ErrorKind::UnknownCommit.error(message)))
            }
            (Err(_), _) => ("direct", Box::pin(self.write_directly(buffer, id, &write)).await),
        };
        self.count_writes(buffer, outcome, 1);
        result
    }

    async fn push(
        &self,
        buffer: &Buffer<DB>,
        id: &[u8],
        write: &Write,
        limit: usize,
    ) -> Result<Option<usize>, Fault> {
        let state = &self.state;
        let is_closed = state.is_closed.read().await;
        if *is_closed || self.client.node.engine.status().has(Disabled::Stopped) {
            return Err(Fault::Refused("this node no longer flushes".into()));
        }
        let name = buffer.name.as_str();
        let pushed =
            state.store.call(|store| async move { store.push(name, id, write, limit).await }).await;
        if let Ok(Some(rows)) = pushed {
            buffer.rows.store(rows, Relaxed);
        }
        // Also after a refusal, since whoever filled the buffer may be gone.
        buffer.changes.fetch_add(1, SeqCst);
        pushed
    }

    async fn write_directly(&self, buffer: &Buffer<DB>, id: &[u8], write: &Write) -> Result<()> {
        let ledger = self.ledger().await?;
        let mut tx = Tx::begin(self.client, Some(Isolation::ReadCommitted)).await?;
        buffer.column.apply(&mut tx, id, write).await??;
        if let Write::Set { at, .. } = write {
            ledger.note_direct_write::<DB>(tx.connection(), &buffer.name, id, *at).await?;
        }
        tx.commit().await.map(drop)
    }

    /// Microseconds since 1970, which never repeat or go back on this node.
    fn next_time(&self) -> i64 {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let clock = &self.state.clock;
        clock.fetch_max(now.as_micros() as i64, SeqCst);
        clock.fetch_add(1, SeqCst)
    }
}
