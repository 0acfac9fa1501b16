//! A repository's writes. Each is a transaction of its own.

use std::sync::Arc;

use async_trait::async_trait;
use larder_core::{AsKey, CachedRepository, Error, Result};

use super::Tx;
use crate::dialect::Dialect;
use crate::node::{Committed, Invalidations};
use crate::repo::{Insertable, Repo, Stored};

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    /// Inserts a row. See [`Tx::insert`].
    pub async fn insert(&self, row: &M) -> Result<M> {
        let mut tx = Tx::begin(&self.client, None).await?;
        let stored = tx.insert(row).await;
        tx.end_with(stored).await
    }

    /// Inserts a row that has no `generated` fields. See [`Tx::insert_new`].
    pub async fn insert_new(&self, row: &impl Insertable<M, DB>) -> Result<M> {
        let mut tx = Tx::begin(&self.client, None).await?;
        let outcome = tx.insert_new(row).await;
        tx.end_with(outcome).await
    }

    /// Inserts a row unless it is a duplicate. See [`Tx::insert_or_ignore`].
    pub async fn insert_or_ignore(&self, row: &impl Insertable<M, DB>) -> Result<Option<M>> {
        let mut tx = Tx::begin(&self.client, None).await?;
        let outcome = tx.insert_or_ignore(row).await;
        tx.end_with(outcome).await
    }

    /// Inserts all of the rows, or none. See [`Tx::insert_many`].
    pub async fn insert_many(&self, rows: &[impl Insertable<M, DB>]) -> Result<Vec<M>> {
        let mut tx = Tx::begin(&self.client, None).await?;
        let outcome = tx.insert_many(rows).await;
        tx.end_with(outcome).await
    }

    /// Overwrites a row. See [`Tx::update`].
    pub async fn update(&self, row: &M) -> Result<M> {
        let mut tx = Tx::begin(&self.client, None).await?;
        let stored = tx.update(row).await;
        tx.end_with(stored).await
    }

    /// Changes a row under its lock. See [`Tx::modify`].
    pub async fn modify(
        &self,
        id: impl AsKey<M::Id>,
        change: impl FnOnce(&mut M) + Send,
    ) -> Result<M> {
        let mut tx = Tx::begin(&self.client, None).await?;
        let stored = tx.modify(id, change).await;
        tx.end_with(stored).await
    }

    /// Changes a row under its lock, unless `change` refuses. See [`Tx::try_modify`].
    pub async fn try_modify<E: From<Error>>(
        &self,
        id: impl AsKey<M::Id>,
        change: impl FnOnce(&mut M) -> Result<(), E> + Send,
    ) -> Result<M, E> {
        let mut tx = Tx::begin(&self.client, None).await?;
        let stored = tx.try_modify(id, change).await?;
        tx.commit().await?;
        Ok(stored)
    }

    /// Overwrites or inserts a row. See [`Tx::upsert`].
    pub async fn upsert(&self, row: &M) -> Result<M> {
        let mut tx = Tx::begin(&self.client, None).await?;
        let stored = tx.upsert(row).await;
        tx.end_with(stored).await
    }

    /// Deletes a row, and says whether there was one.
    pub async fn delete(&self, id: impl AsKey<M::Id>) -> Result<bool> {
        let mut tx = Tx::begin(&self.client, None).await?;
        let deleted = tx.delete::<M>(id).await;
        tx.end_with(deleted).await
    }

    /// Deletes rows, and says how many there were. See [`Tx::delete_many`].
    pub fn delete_many(
        &self,
        ids: impl IntoIterator<Item: AsKey<M::Id>>,
    ) -> impl Future<Output = Result<u64>> + Send {
        let ids: Vec<M::Id> = ids.into_iter().map(AsKey::into_key).collect();
        async move {
            let mut tx = Tx::begin(&self.client, None).await?;
            let deleted = tx.delete_many::<M>(&ids).await;
            tx.end_with(deleted).await
        }
    }

    /// Undoes a soft delete. See [`Tx::restore`].
    pub async fn restore(&self, id: impl AsKey<M::Id>) -> Result<bool> {
        let mut tx = Tx::begin(&self.client, None).await?;
        let outcome = tx.restore::<M>(id).await;
        tx.end_with(outcome).await
    }

    /// Invalidates a row that was changed by other means. See
    /// [`Tx::invalidate_row`].
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// db.repo::<Product>().invalidate(1).await?;
    /// # Ok(()) });
    /// ```
    pub async fn invalidate(&self, id: impl AsKey<M::Id>) -> Result<Committed> {
        self.client.invalidate_now(Invalidations::of(|it| it.add_row::<M>(id))).await
    }
}

#[async_trait]
impl<M: Stored<DB>, DB: Dialect> CachedRepository<M> for Repo<M, DB> {
    async fn get(&self, id: M::Id) -> Result<Option<Arc<M>>> {
        Self::get(self, &id).await
    }

    async fn get_many(&self, ids: Vec<M::Id>) -> Result<Vec<Option<Arc<M>>>> {
        Self::get_many(self, &ids).await
    }

    async fn insert(&self, row: &M) -> Result<M> {
        Self::insert(self, row).await
    }

    async fn update(&self, row: &M) -> Result<M> {
        Self::update(self, row).await
    }

    async fn delete(&self, id: M::Id) -> Result<bool> {
        Self::delete(self, &id).await
    }

    async fn invalidate(&self, id: M::Id) -> Result<()> {
        Self::invalidate(self, &id).await.map(drop)
    }
}
