//! Explaining and auditing a model's entries.

use std::sync::Arc;

use larder_core::model::Listing;
use larder_core::read::Source;
use larder_core::{AsKey, Explanation, KeyText, Result};

use super::list_source::{ListSource, Lists};
use super::{Repo, Stored, StoredLookup};
use crate::dialect::Dialect;
use crate::node::Invalidations;

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    /// What is cached for a row, where, and whether it counts. It loads and changes nothing.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// println!("{}", db.repo::<Product>().explain(1).await?);
    /// # Ok(()) });
    /// ```
    pub async fn explain(&self, id: impl AsKey<M::Id>) -> Result<Explanation> {
        let id = id.into_key();
        let text = KeyText::of(&id);
        self.client.read().explain(Arc::new(self.row_source(vec![id]).await?), &text).await
    }

    /// Like [`explain`](Self::explain), for the ids under a value of an index.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// println!("{}", db.repo::<Product>().explain_lookup(ProductByCategoryId(7)).await?);
    /// # Ok(()) });
    /// ```
    pub async fn explain_lookup<L: StoredLookup<DB, Model = M>>(
        &self,
        lookup: L,
    ) -> Result<Explanation> {
        let key = lookup.into_key();
        let text = KeyText::of(&key);
        let source = ListSource::new(&self.client, Lists::of::<L>(vec![key], Listing::Ids)).await?;
        self.client.read().explain(Arc::new(source), &text).await
    }

    pub(super) async fn get_audited(&self, id: M::Id) -> Result<Option<Arc<M>>> {
        self.audit_row(Some(&id));
        Ok(self.get_many([&id]).await?.pop().flatten())
    }

    pub(super) fn audit_row(&self, id: Option<&M::Id>) {
        let Some(id) = id.cloned() else { return };
        let repo = self.clone();
        self.client.audit(
            M::model().name,
            KeyText::of(&id),
            Box::pin(
                async move { Ok(Arc::new(repo.row_source(vec![id]).await?) as Arc<dyn Source>) },
            ),
            Invalidations::of(Invalidations::add_model::<M>),
        );
    }

    pub(super) fn audit_list(&self, lists: &Lists<DB>) {
        let Some((at, key)) = fastrand::choice(lists.texts().iter().enumerate()) else { return };
        let (client, sample) = (self.client.clone(), lists.only(vec![at]));
        self.client.audit(
            lists.keyspace().label(),
            key.clone(),
            Box::pin(async move {
                Ok(Arc::new(ListSource::new(&client, sample).await?) as Arc<dyn Source>)
            }),
            Invalidations::of(Invalidations::add_model::<M>),
        );
    }
}
