//! Explaining and auditing a model's entries.

use std::sync::Arc;

use larder_core::read::Source;
use larder_core::{AsKey, Explanation, KeyText, Result};

use super::Repo;
use super::{Stored, StoredLookup};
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
        self.client.read().explain(Arc::new(self.index_source::<L>(vec![key]).await?), &text).await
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
            Invalidations::add_model::<M>,
        );
    }

    pub(super) fn audit_index<L: StoredLookup<DB, Model = M>>(&self, key: Option<&L::Key>) {
        let Some(key) = key.cloned() else { return };
        let repo = self.clone();
        self.client.audit(
            M::model().indexes[L::INDEX].name,
            KeyText::of(&key),
            Box::pin(async move {
                Ok(Arc::new(repo.index_source::<L>(vec![key]).await?) as Arc<dyn Source>)
            }),
            Invalidations::add_model::<M>,
        );
    }
}
