//! Cached reads of lists and pages, in two steps: the ids under a value, then their rows.
//!
//! Each step is fresh by itself, but a commit may come between them. So every row is checked to still
//! hold the value that it was listed under.

use std::sync::Arc;

use larder_core::codec::Value;
use larder_core::model::{Listed, Listing, index_digest, rows_keyspace};
use larder_core::read::{Mode, Read, Values};
use larder_core::{AsKey, Cached, Result};

use super::list_source::{ListSource, Lists};
use super::paging::{Page, Paging};
use super::select_page::AnyPage;
use super::{Repo, Stored, StoredLookup};
use crate::dialect::Dialect;

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    /// What the index's finder gives, for code that is generic over lookups.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// assert_eq!(db.repo::<Product>().find(ProductByCategoryId(7)).await?.len(), 2);
    /// # Ok(()) });
    /// ```
    pub async fn find<L: StoredLookup<DB, Model = M>>(
        &self,
        lookup: L,
    ) -> Result<L::Found<Arc<M>>> {
        self.__find_by::<L>(lookup.into_key()).await
    }

    /// One answer for each lookup, in the same order. The misses are loaded together.
    pub fn find_many<L: StoredLookup<DB, Model = M>>(
        &self,
        lookups: impl IntoIterator<Item = L>,
    ) -> impl Future<Output = Result<Vec<L::Found<Arc<M>>>>> + Send {
        self.find_keys::<L>(lookups.into_iter().map(L::into_key).collect())
    }

    /// One page of the rows under a value, in the index's order.
    ///
    /// Fails with `is_invalid_input` if the cursor is damaged or the limit out of range.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// use larder::Paging;
    ///
    /// let products = db.repo::<Product>();
    /// let first = products.page(ProductByCategoryId(7), Paging::limit(1)).await?;
    /// let second = products.page(ProductByCategoryId(7), Paging::limit(1).after(first.next.as_deref())).await?;
    /// assert_eq!((second.rows[0].id, second.next), (2, None));
    /// # Ok(()) });
    /// ```
    pub async fn page<L: StoredLookup<DB, Model = M>>(
        &self,
        lookup: L,
        paging: Paging,
    ) -> Result<Page<M>> {
        self.one_list(Lists::of::<L>(vec![lookup.into_key()], Listing::Page).paged(paging)?).await
    }

    /// One [page](Self::page) of the whole table, sorted by the model's `order_by(..)` and then by id.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let page = db.repo::<Product>().page_all(larder::Paging::limit(20).offset(1)).await?;
    /// assert_eq!(page.rows[0].sku, "TEA-2");
    /// # Ok(()) });
    /// ```
    pub async fn page_all(&self, paging: Paging) -> Result<Page<M>> {
        self.one_list(Lists::of_whole_table::<M>(Listing::Page).paged(paging)?).await
    }

    #[doc(hidden)]
    pub async fn __find_by<L: StoredLookup<DB, Model = M>>(
        &self,
        key: L::Key,
    ) -> Result<L::Found<Arc<M>>> {
        Ok(L::found(self.one_list(Lists::of::<L>(vec![key], Listing::Ids)).await?.rows))
    }

    #[doc(hidden)]
    pub fn __find_many_by<L: StoredLookup<DB, Model = M>>(
        &self,
        keys: impl IntoIterator<Item: AsKey<L::Key>>,
    ) -> impl Future<Output = Result<Vec<L::Found<Arc<M>>>>> + Send {
        self.find_keys::<L>(keys.into_iter().map(AsKey::into_key).collect())
    }

    async fn find_keys<L: StoredLookup<DB, Model = M>>(
        &self,
        keys: Vec<L::Key>,
    ) -> Result<Vec<L::Found<Arc<M>>>> {
        let lists = self.lists(Lists::of::<L>(keys, Listing::Ids)).await?;
        Ok(lists.into_iter().map(|list| L::found(list.rows)).collect())
    }

    async fn one_list(&self, lists: Lists<DB>) -> Result<Page<M>> {
        Ok(self.lists(lists).await?.pop().unwrap_or(Page::last(Vec::new())))
    }

    /// An entry holds ids. The rows come from their own entries, which have their own stamps.
    pub(super) async fn lists(&self, lists: Lists<DB>) -> Result<Vec<Page<M>>> {
        let read = self.client.read();
        let mut found: Vec<Option<Page<M>>> = vec![None; lists.texts().len()];
        if read.mode() != Mode::Bypass {
            let entries = self.entries(&read, &lists).await?;
            let listed = entries.iter().flatten().filter_map(|it| it.downcast_ref::<Listed<M>>());
            let ids =
                listed.flat_map(|(members, _)| members.iter().map(|(id, _)| id.clone())).collect();
            let mut rows = self.rows(&read, ids).await?.into_iter();
            for (entry, found) in entries.into_iter().zip(&mut found) {
                *found = assemble(entry, &mut rows, &lists);
            }
        }
        if found.iter().any(Option::is_none) {
            Box::pin(self.find_directly(&read, &lists, &mut found)).await?;
        }
        read.done();
        Ok(found.into_iter().map(|it| it.unwrap_or(Page::last(Vec::new()))).collect())
    }

    pub(super) async fn entries(&self, read: &Read<'_>, lists: &Lists<DB>) -> Result<Values> {
        if self.client.audit_is_due() {
            self.audit_list(lists);
        }
        read.get(lists.keyspace(), lists.texts(), || ListSource::new(&self.client, lists.clone()))
            .await
    }

    /// A row has left its list since that was read, so a commit is under way. Dropping the row
    /// could give a list that never existed; one query cannot.
    async fn find_directly(
        &self,
        read: &Read<'_>,
        lists: &Lists<DB>,
        found: &mut [Option<Page<M>>],
    ) -> Result<()> {
        let open = lists.only((0..found.len()).filter(|&at| found[at].is_none()).collect());
        let keyspace = &rows_keyspace::<M>(lists.keyspace());
        let source = || async {
            Ok(ListSource::new(&self.client, open.clone()).await?.giving_rows(keyspace))
        };
        let pages = read.get(keyspace, open.texts(), source).await?;
        for (found, page) in found.iter_mut().filter(|it| it.is_none()).zip(pages) {
            *found = page.and_then(typed);
        }
        Ok(())
    }
}

/// Takes an entry's rows from those of all entries. `None` if one has left the list.
fn assemble<M: Stored<DB>, DB: Dialect>(
    entry: Option<Value>,
    rows: &mut impl Iterator<Item = Option<Arc<M>>>,
    lists: &Lists<DB>,
) -> Option<Page<M>> {
    let Some(entry) = entry else { return Some(Page::last(Vec::new())) };
    let Some((members, next)) = entry.downcast_ref::<Listed<M>>() else {
        // Too long to be cached, so its load gave the rows.
        return typed(entry);
    };
    let still_listed = |((_, digest), row): (&(M::Id, u32), Option<Arc<M>>)| {
        row.filter(|row| index_digest(&**row, lists.index()) == *digest)
    };
    let rows = Vec::from_iter(members.iter().zip(rows).filter_map(still_listed));
    (rows.len() == members.len()).then(|| Page { rows, next: next.clone() })
}

/// The rows of a load that gave them in place of their ids.
fn typed<M: Cached>(page: Value) -> Option<Page<M>> {
    let (rows, next) = page.downcast_ref::<AnyPage>()?;
    let rows = rows.iter().map(|row| row.clone().downcast().ok()).collect::<Option<_>>()?;
    Some(Page { rows, next: next.clone() })
}
