//! Cached reads by index, in two steps: the ids under a value, then their rows.
//!
//! Each step is fresh by itself, but a commit may come between them. So every row is checked to still
//! hold the value that it was listed under.

use std::sync::Arc;

use larder_core::model::{Member, index_digest, index_keyspace, index_rows_keyspace};
use larder_core::read::{Mode, Read};
use larder_core::{AsKey, KeyText, Result};

use super::sources::{IndexRowsSource, IndexSource};
use super::{Repo, downcast};
use super::{Stored, StoredLookup};
use crate::dialect::Dialect;

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    #[doc(hidden)]
    pub async fn __find_by<L: StoredLookup<DB, Model = M>>(
        &self,
        key: L::Key,
    ) -> Result<L::Found<Arc<M>>> {
        let mut found = self.find::<L>(vec![key]).await?;
        Ok(L::found(found.pop().unwrap_or_default()))
    }

    #[doc(hidden)]
    pub fn __find_many_by<L: StoredLookup<DB, Model = M>>(
        &self,
        keys: impl IntoIterator<Item: AsKey<L::Key>>,
    ) -> impl Future<Output = Result<Vec<L::Found<Arc<M>>>>> + Send {
        let keys: Vec<L::Key> = keys.into_iter().map(AsKey::into_key).collect();
        async move { Ok(self.find::<L>(keys).await?.into_iter().map(L::found).collect()) }
    }

    /// An index entry holds ids. The rows come from their own entries, which have their own stamps.
    async fn find<L: StoredLookup<DB, Model = M>>(
        &self,
        keys: Vec<L::Key>,
    ) -> Result<Vec<Vec<Arc<M>>>> {
        let read = self.client.read();
        let index = &M::model().indexes[L::INDEX];
        let mut found: Vec<Option<Vec<Arc<M>>>> = vec![None; keys.len()];
        if read.mode() != Mode::Bypass {
            let lists = self.members::<L>(&read, &keys).await?;
            let ids = lists.iter().flat_map(|list| list.iter().map(|(id, _)| id.clone())).collect();
            let mut rows = self.rows(&read, ids).await?.into_iter();
            for (list, found) in lists.iter().zip(&mut found) {
                let still_listed = |((_, digest), row): (&Member<M>, Option<Arc<M>>)| {
                    row.filter(|row| index_digest(&**row, index) == *digest)
                };
                let listed: Vec<_> = list.iter().zip(&mut rows).filter_map(still_listed).collect();
                *found = (listed.len() == list.len()).then_some(listed);
            }
        }
        if found.iter().any(Option::is_none) {
            Box::pin(self.find_directly::<L>(&read, keys, &mut found)).await?;
        }
        read.done();
        Ok(found.into_iter().map(Option::unwrap_or_default).collect())
    }

    async fn members<L: StoredLookup<DB, Model = M>>(
        &self,
        read: &Read<'_>,
        keys: &[L::Key],
    ) -> Result<Vec<Arc<Vec<Member<M>>>>> {
        if self.client.audit_is_due() {
            self.audit_index::<L>(fastrand::choice(keys));
        }
        let texts = Vec::from_iter(keys.iter().map(KeyText::of));
        let keyspace = index_keyspace::<M>(&M::model().indexes[L::INDEX]);
        let lists = read.get(keyspace, &texts, || self.index_source::<L>(keys.to_vec())).await?;
        Ok(lists.into_iter().map(|list| downcast(list).unwrap_or_default()).collect())
    }

    /// A row has left its list since that was read, so a commit is under way. Dropping the row
    /// could give a list that never existed; one query cannot.
    async fn find_directly<L: StoredLookup<DB, Model = M>>(
        &self,
        read: &Read<'_>,
        keys: Vec<L::Key>,
        found: &mut [Option<Vec<Arc<M>>>],
    ) -> Result<()> {
        let open = found.iter_mut().zip(keys).filter(|(found, _)| found.is_none());
        let (open, keys): (Vec<_>, Vec<L::Key>) = open.unzip();
        let texts = Vec::from_iter(keys.iter().map(KeyText::of));
        let keyspace = index_rows_keyspace::<M>(&M::model().indexes[L::INDEX]);
        let source =
            || async { Ok(IndexRowsSource(self.index_source::<L>(keys).await?, keyspace.clone())) };
        for (found, rows) in open.into_iter().zip(read.get(&keyspace, &texts, source).await?) {
            *found = downcast::<Vec<Arc<M>>>(rows).map(Arc::unwrap_or_clone);
        }
        Ok(())
    }

    pub(super) async fn index_source<L: StoredLookup<DB, Model = M>>(
        &self,
        keys: Vec<L::Key>,
    ) -> Result<IndexSource<L, DB>> {
        Ok(IndexSource { table: self.table().await?, keys })
    }
}
