//! Writes that are transactions of their own.

use larder_core::{AsKey, Result};

use super::Repo;
use crate::dialect::Dialect;
use crate::stored::Stored;
use crate::tx::{Committed, Tx};

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    /// Inserts a row. See [`Tx::insert`].
    pub async fn insert(&self, row: &M) -> Result<M> {
        let mut tx = Tx::for_one_write(&self.db).await?;
        let stored = tx.insert(row).await;
        tx.end_with(stored).await
    }

    /// Overwrites a row. See [`Tx::update`].
    pub async fn update(&self, row: &M) -> Result<M> {
        let mut tx = Tx::for_one_write(&self.db).await?;
        let stored = tx.update(row).await;
        tx.end_with(stored).await
    }

    /// Changes a row under its lock. See [`Tx::modify`].
    pub async fn modify(
        &self,
        id: impl AsKey<M::Id>,
        change: impl FnOnce(&mut M) + Send,
    ) -> Result<M> {
        let mut tx = Tx::for_one_write(&self.db).await?;
        let stored = tx.modify(id, change).await;
        tx.end_with(stored).await
    }

    /// Overwrites or inserts a row. See [`Tx::upsert`].
    pub async fn upsert(&self, row: &M) -> Result<M> {
        let mut tx = Tx::for_one_write(&self.db).await?;
        let stored = tx.upsert(row).await;
        tx.end_with(stored).await
    }

    /// Deletes a row, and says whether there was one.
    pub async fn delete(&self, id: impl AsKey<M::Id>) -> Result<bool> {
        let mut tx = Tx::for_one_write(&self.db).await?;
        let deleted = tx.delete::<M>(id).await;
        tx.end_with(deleted).await
    }

    /// Invalidates a row that was changed by other means. See
    /// [`Tx::invalidate_row`].
    pub async fn invalidate(&self, id: impl AsKey<M::Id>) -> Result<Committed> {
        self.db.invalidate_now(|work| work.invalidate_row::<M>(id)).await
    }
}
