//! Reads in a transaction: on its connection, joining no load and filling nothing.

use larder_core::{AsKey, Cached, Result};

use super::Tx;
use crate::dialect::Dialect;
use crate::repo::{Keys, Stored, StoredLookup, rows_by_id, select, to_model};
use crate::schema::Plan;

impl<DB: Dialect> Tx<'_, DB> {
    /// The row with this id, as the transaction sees it.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mut tx = db.begin().await?;
    /// tx.delete::<Product>(1).await?;
    /// assert!(tx.get::<Product>(1).await?.is_none());
    /// # Ok(()) });
    /// ```
    pub async fn get<M: Stored<DB>>(&mut self, id: impl AsKey<M::Id>) -> Result<Option<M>> {
        Ok(self.get_many::<M>([id]).await?.pop().flatten())
    }

    /// One answer for each id, in the same order.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let teas = db.begin().await?.get_many::<Product>([1, 2]).await?;
    /// # Ok(()) });
    /// ```
    pub fn get_many<M: Stored<DB>>(
        &mut self,
        ids: impl IntoIterator<Item: AsKey<M::Id>>,
    ) -> impl Future<Output = Result<Vec<Option<M>>>> + Send {
        let ids: Vec<M::Id> = ids.into_iter().map(AsKey::into_key).collect();
        async move {
            // A loader gets no stamp from this read.
            self.client.do_not_cache_loader();
            let plan = self.plan(M::model()).await?;
            self.keep_secured_rows_private(&plan);
            let ids = Keys::<DB>::new(ids, M::bind_id);
            let found = rows_by_id(self.connection(), &plan, &ids, to_model::<M, DB>).await;
            self.state.conflicts.note(found)
        }
    }

    /// The rows under a value of an index, as in `tx.find(ProductBySku(sku))`.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let tea = db.begin().await?.find(ProductBySku("TEA-1".into())).await?;
    /// # Ok(()) });
    /// ```
    pub async fn find<L: StoredLookup<DB>>(&mut self, lookup: L) -> Result<L::Found<L::Model>> {
        self.client.do_not_cache_loader();
        let (plan, key) = (self.plan(L::Model::model()).await?, lookup.into_key());
        self.keep_secured_rows_private(&plan);
        let (index, keys) = (&plan.indexes[L::INDEX], Keys::<DB>::new(vec![key], L::bind_key));
        let found = select(self.connection(), &plan, index, &keys, to_model::<L::Model, DB>).await;
        Ok(L::found(self.state.conflicts.note(found)?.pop().unwrap_or_default()))
    }

    /// The transaction may have set a role or a tenant of its own.
    fn keep_secured_rows_private(&self, plan: &Plan) {
        if plan.table.catalog.has_row_security {
            self.client.read().keep_private();
        }
    }
}
