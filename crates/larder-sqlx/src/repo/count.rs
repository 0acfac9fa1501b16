//! Cached counts, and whether there is any row.

use larder_core::model::Listing;
use larder_core::{AsKey, Result};

use super::list_source::Lists;
use super::{Repo, Stored, StoredLookup, downcast};
use crate::dialect::Dialect;

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    /// How many rows are under a value.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// assert_eq!(db.repo::<Product>().count(ProductByCategoryId(7)).await?, 2);
    /// # Ok(()) });
    /// ```
    pub async fn count<L: StoredLookup<DB, Model = M>>(&self, lookup: L) -> Result<u64> {
        Ok(self.count_many([lookup]).await?.pop().unwrap_or(0))
    }

    /// One count for each lookup, in the same order. The misses share a query.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// assert_eq!(db.repo::<Product>().count_many([7, 8].map(ProductByCategoryId)).await?, [2, 0]);
    /// # Ok(()) });
    /// ```
    pub fn count_many<L: StoredLookup<DB, Model = M>>(
        &self,
        lookups: impl IntoIterator<Item = L>,
    ) -> impl Future<Output = Result<Vec<u64>>> + Send {
        self.counts(Lists::of::<L>(lookups.into_iter().map(L::into_key).collect(), Listing::Count))
    }

    /// How many rows the table has, but for those that a soft delete hides.
    pub async fn count_all(&self) -> Result<u64> {
        Ok(self.counts(Lists::of_whole_table::<M>(Listing::Count)).await?.pop().unwrap_or(0))
    }

    /// Whether any row is under a value. The database stops at the first.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// assert!(db.repo::<Product>().exists(ProductBySku("TEA-1".into())).await?);
    /// # Ok(()) });
    /// ```
    pub async fn exists<L: StoredLookup<DB, Model = M>>(&self, lookup: L) -> Result<bool> {
        Ok(self.exists_many([lookup]).await?.contains(&true))
    }

    /// One answer for each lookup, in the same order. The misses share a query.
    pub fn exists_many<L: StoredLookup<DB, Model = M>>(
        &self,
        lookups: impl IntoIterator<Item = L>,
    ) -> impl Future<Output = Result<Vec<bool>>> + Send {
        let lists = Lists::of::<L>(lookups.into_iter().map(L::into_key).collect(), Listing::Exists);
        async move { Ok(self.counts(lists).await?.into_iter().map(|count| count > 0).collect()) }
    }

    /// Whether there is a row with this id. It shares its entry with [`get`](Self::get).
    pub async fn contains(&self, id: impl AsKey<M::Id>) -> Result<bool> {
        Ok(self.get(id).await?.is_some())
    }

    /// One answer for each id, in the same order. The misses share a query.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// assert_eq!(db.repo::<Product>().contains_many([2, 9]).await?, [true, false]);
    /// # Ok(()) });
    /// ```
    pub fn contains_many(
        &self,
        ids: impl IntoIterator<Item: AsKey<M::Id>>,
    ) -> impl Future<Output = Result<Vec<bool>>> + Send {
        let rows = self.get_many(ids);
        async move { Ok(rows.await?.iter().map(Option::is_some).collect()) }
    }

    async fn counts(&self, lists: Lists<DB>) -> Result<Vec<u64>> {
        let read = self.client.read();
        let counts = self.entries(&read, &lists).await?;
        read.done();
        Ok(counts.into_iter().map(|count| downcast::<u64>(count).map_or(0, |it| *it)).collect())
    }
}
