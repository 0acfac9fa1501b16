//! What a transaction owes once it commits: invalidations, write-through and hooks.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::BoxFuture;
use larder_core::read::{Call, Mode};
use larder_core::{Cached, ErrorKind, Result};
use sqlx::Connection;

use super::raw::RawSql;
use super::retry::Conflicts;
use crate::dialect::Dialect;
use crate::node::{Client, Invalidations};
use crate::repo::{Repo, Stored};

type Hook = BoxFuture<'static, ()>;

/// Of one level: the transaction itself, or a savepoint.
pub(super) struct TxState<DB: Dialect> {
    pub invalidations: Invalidations,
    pub raw: RawSql,
    pub conflicts: Conflicts,
    /// How many rows typed writes have changed themselves.
    pub typed_rows: i64,
    /// Whether a typed write has come to guards that another node might not find from the triggers' rows.
    pub has_uncaptured_write: bool,
    /// How many of the guards come from typed writes.
    pub typed_guards: usize,
    /// Whether no statement has run that could have ended the transaction.
    pub is_untouched: bool,
    pub write_through: HashMap<TypeId, Box<dyn WriteThrough<DB>>>,
    pub hooks: Vec<Hook>,
    /// Set while a savepoint begins or ends, and for good if that does not finish.
    pub interrupted: bool,
}

impl<DB: Dialect> TxState<DB> {
    pub fn new(invalidations: Invalidations, conflicts: Conflicts) -> Self {
        Self {
            invalidations,
            raw: RawSql::default(),
            conflicts,
            typed_rows: 0,
            has_uncaptured_write: false,
            typed_guards: 0,
            is_untouched: false,
            write_through: HashMap::new(),
            hooks: Vec::new(),
            interrupted: false,
        }
    }

    /// Has the commit read this row back into the cache.
    pub fn write_through<M: Stored<DB>>(&mut self, id: M::Id) {
        self.add_write_through(TypeId::of::<M>(), Box::new(Ids::<M>(vec![id])));
    }

    /// Takes over what a savepoint owes, and returns its hooks.
    pub fn merge(&mut self, inner: Self) -> Vec<Hook> {
        self.invalidations.merge(inner.invalidations);
        self.raw.merge(inner.raw);
        self.typed_rows += inner.typed_rows;
        self.has_uncaptured_write |= inner.has_uncaptured_write;
        self.typed_guards += inner.typed_guards;
        inner.write_through.into_iter().for_each(|(model, ids)| self.add_write_through(model, ids));
        inner.hooks
    }

    fn add_write_through(&mut self, model: TypeId, ids: Box<dyn WriteThrough<DB>>) {
        match self.write_through.get_mut(&model) {
            Some(earlier) => earlier.merge(ids),
            None => drop(self.write_through.insert(model, ids)),
        }
    }

    /// Once a transaction has ended, a write commits by itself, a savepoint begins a new
    /// transaction, and sqlx's `commit()` may succeed without doing anything.
    pub async fn check_open(
        &mut self,
        connection: &mut DB::Connection,
        timeout: Duration,
    ) -> Result<()> {
        self.check_intact()?;
        let has_ended = if !connection.is_in_transaction() {
            true
        } else if std::mem::take(&mut self.is_untouched) {
            false
        } else if DB::DROP_BREAKS_CONNECTION {
            tokio::time::timeout(timeout, DB::has_rolled_back(connection)).await.map_err(|_| {
                ErrorKind::Aborted.error(format!(
                    "the connection did not answer within {timeout:?}, as after a statement that was dropped; start the transaction again"
                ))
            })??
        } else {
            DB::has_rolled_back(connection).await?
        };
        if has_ended {
            return Err(ErrorKind::Aborted
                .error("an earlier failure rolled the transaction back; start it again"));
        }
        Ok(())
    }

    /// sqlx rolls back one level too many when a savepoint is dropped as it begins or ends.
    pub fn check_intact(&self) -> Result<()> {
        if self.interrupted {
            return Err(ErrorKind::Aborted.error("a savepoint failed or was cancelled as it began or ended; start the transaction again"));
        }
        Ok(())
    }
}

/// The rows of one model to write through.
pub(super) trait WriteThrough<DB: Dialect>: Any + Send + Sync {
    fn merge(&mut self, more: Box<dyn Any>);

    /// Loads them like any other read, so that they are stamped after the invalidation.
    fn run(self: Box<Self>, client: &Client<DB>) -> BoxFuture<'static, Result<()>>;
}

const MOST_WRITTEN_THROUGH: usize = 1_000;

struct Ids<M: Cached>(Vec<M::Id>);

impl<M: Stored<DB>, DB: Dialect> WriteThrough<DB> for Ids<M> {
    /// A bulk load is not worth caching, so only the first rows are.
    fn merge(&mut self, more: Box<dyn Any>) {
        if let Ok(more) = more.downcast::<Self>() {
            self.0.extend(more.0);
            self.0.truncate(MOST_WRITTEN_THROUGH);
        }
    }

    fn run(self: Box<Self>, client: &Client<DB>) -> BoxFuture<'static, Result<()>> {
        let client = client.with_call(Call { mode: Mode::Refresh, ..client.call.clone() });
        Box::pin(async move { Repo::<M, DB>::new(client).get_many(&self.0).await.map(drop) })
    }
}
