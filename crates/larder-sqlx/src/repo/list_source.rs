//! How the read path loads what an index lists: ids, pages and counts.

use std::marker::PhantomData;
use std::sync::Arc;

use larder_core::codec::{LoadedValue, encode};
use larder_core::guard::Guards;
use larder_core::model::{
    Index, Listed, Listing, encode_listed, index_digest, list_keyspace, rows_keyspace,
};
use larder_core::read::{LoadContext, MergedLookups, Source};
use larder_core::{KeyText, Keyspace, Result};

use super::paging::{MOST_ROWS, Page, Paging};
use super::select::{MOST_ALTERNATIVES, select};
use super::select_page::PageSelect;
use super::sources::{Loading, ModelTable};
use super::{Keys, Stored, StoredLookup};
use crate::dialect::{Dialect, Pooled, Sql};
use crate::schema::{Access, Plan};

/// What a read asks about the lists under some values of one index.
pub(super) struct Lists<M, DB: Dialect> {
    /// Its position in the model.
    index: usize,
    pub keys: Keys<'static, DB>,
    listing: Listing,
    /// Of the only list, with the key of that page.
    page: Option<(Paging, KeyText)>,
    model: PhantomData<fn() -> M>,
}

impl<M: Stored<DB>, DB: Dialect> Lists<M, DB> {
    pub fn of<L: StoredLookup<DB, Model = M>>(keys: Vec<L::Key>, listing: Listing) -> Self {
        Self {
            index: L::INDEX,
            keys: Keys::of_lookups::<L>(keys),
            listing,
            page: None,
            model: PhantomData,
        }
    }

    pub fn of_whole_table(listing: Listing) -> Self {
        let (index, keys) = (M::model().whole_table(), Keys::of_whole_table());
        Self { index, keys, listing, page: None, model: PhantomData }
    }

    pub fn paged(mut self, paging: Paging) -> Result<Self> {
        paging.check()?;
        self.page =
            self.keys.texts.first().map(|list| paging.key_in(list)).map(|key| (paging, key));
        Ok(self)
    }

    pub fn only(&self, positions: Vec<usize>) -> Self {
        Self { keys: self.keys.only(positions), page: self.page.clone(), ..*self }
    }

    pub fn index(&self) -> &'static Index {
        &M::model().indexes[self.index]
    }

    pub fn keyspace(&self) -> &'static Keyspace {
        list_keyspace::<M>(self.index(), self.listing)
    }

    /// The key of each entry.
    pub fn texts(&self) -> &[KeyText] {
        self.page.as_ref().map_or(&self.keys.texts, |(_, key)| std::slice::from_ref(key))
    }
}

impl<M, DB: Dialect> Clone for Lists<M, DB> {
    fn clone(&self) -> Self {
        Self { keys: self.keys.clone(), page: self.page.clone(), ..*self }
    }
}

/// Gives a count, a [`Listed`], or where that is not cached a [`Page`] of the rows themselves.
pub(super) struct ListSource<M, DB: Dialect> {
    table: ModelTable<DB>,
    lists: Lists<M, DB>,
    guards: Guards,
    /// The keyspace, if it is to give rows.
    of_rows: Option<Keyspace>,
}

impl<M: Stored<DB>, DB: Dialect> ListSource<M, DB> {
    pub fn new(table: ModelTable<DB>, lists: Lists<M, DB>) -> Result<Self> {
        let access = &table.plan.indexes[lists.index];
        let mut guards = table.guards_in_scope(access).unwrap_or_else(|| access.guards.clone());
        if let Some((paging, _)) = &lists.page {
            // Before Redis hears of it.
            paging.start(&table.plan, access)?;
            // A page's key is longer than that of its list, which names the guard.
            let own = guards
                .by_key
                .take()
                .zip(lists.keys.texts.first())
                .map(|(by_key, list)| by_key.guard(list));
            guards.common = guards.common.iter().cloned().chain(own).collect();
        }
        Ok(Self { table, lists, guards, of_rows: None })
    }

    pub fn giving_rows(self) -> Self {
        Self { of_rows: Some(rows_keyspace::<M>(self.lists.keyspace())), ..self }
    }

    async fn select(
        &self,
        connection: &mut DB::Connection,
        keys: &Keys<'_, DB>,
        context: &LoadContext,
    ) -> Result<Vec<Option<LoadedValue>>> {
        let schema = &self.table.database.schema;
        let plan = &*schema.current::<DB>(connection, self.table.plan.clone()).await?;
        let access = &plan.indexes[self.lists.index];
        let pages: Vec<Page<M>> = match (&self.lists.page, self.lists.listing) {
            (Some((paging, _)), _) => {
                vec![PageSelect { plan, access, keys, paging }.run(connection).await?]
            }
            (None, Listing::Count | Listing::Exists) => {
                return self.count(connection, plan, access, keys).await;
            }
            (None, _) => {
                let lists = select::<M, DB>(connection, plan, access, keys).await?.into_iter();
                lists
                    .map(|rows| {
                        Page::last(rows.into_iter().map(|row| Arc::new(row.model)).collect())
                    })
                    .collect()
            }
        };
        let is_long = pages.iter().any(|page| page.rows.len() > MOST_ROWS);
        if is_long {
            context.do_not_cache();
            let finder = self.lists.index().name;
            if schema.report.is_first("long list", finder) {
                tracing::warn!(
                    finder,
                    "a value has more than {MOST_ROWS} rows, so each read of it goes to the database; use `page`"
                );
            }
        }
        let value = |page: Page<M>| match is_long || self.of_rows.is_some() {
            true => Some(LoadedValue::uncached(page)),
            false => self.ids_of(page),
        };
        Ok(pages.into_iter().map(value).collect())
    }

    /// The rows themselves were not stamped before their query, so only their ids are kept.
    fn ids_of(&self, Page { rows, next }: Page<M>) -> Option<LoadedValue> {
        let members = rows.iter().map(|row| (row.id(), index_digest(&**row, self.lists.index())));
        let listed: Listed<M> = (members.collect(), next);
        (!rows.is_empty()).then(|| LoadedValue::new(listed, encode_listed::<M>))
    }

    /// A column for each key, so that the database says which rows equal it. No rows is "not found".
    async fn count(
        &self,
        connection: &mut DB::Connection,
        plan: &Plan,
        access: &Access,
        keys: &Keys<'_, DB>,
    ) -> Result<Vec<Option<LoadedValue>>> {
        let (before, after) = match self.lists.listing {
            Listing::Exists => ("CASE WHEN EXISTS (SELECT 1", ") THEN 1 ELSE 0 END"),
            _ => ("(SELECT count(*)", ")"),
        };
        let mut counts = Vec::new();
        for chunk in Vec::from_iter(0..keys.texts.len()).chunks(MOST_ALTERNATIVES) {
            let mut sql = Sql::new("SELECT ");
            for (column, &key) in chunk.iter().enumerate() {
                keys.push_from(sql.separate(column, ", ").push(before), plan, access, key)?;
                sql.push(after).push(&format!(" AS larder_{column}"));
            }
            let row = DB::fetch(connection, sql).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
            for column in 0..chunk.len() {
                let count = DB::integer(&row, column)?.cast_unsigned();
                let encoded = |count: &u64| encode(count).ok_or_else(String::new);
                counts.push((count > 0).then(|| LoadedValue::new(count, encoded)));
            }
        }
        Ok(counts)
    }
}

impl<M: Stored<DB>, DB: Dialect> Source for ListSource<M, DB> {
    fn keyspace(&self) -> &Keyspace {
        self.of_rows.as_ref().unwrap_or(self.lists.keyspace())
    }

    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn uncached_because(&self) -> Option<&str> {
        self.table.uncached_because()
    }

    fn is_local_only(&self) -> bool {
        self.table.is_local_only()
    }

    fn is_outdated(&self) -> bool {
        self.table.is_outdated()
    }

    /// They serve one keyspace.
    fn merged_lookups(&self) -> Option<&MergedLookups> {
        (self.lists.listing == Listing::Ids)
            .then(|| &self.table.plan.indexes[self.lists.index].lookups)
    }

    fn load(&self, wanted: Vec<usize>, context: Arc<LoadContext>) -> Loading<'_> {
        Box::pin(async move {
            let (keys, context) = (&self.lists.keys.only(wanted), &context);
            let select = |mut connection: Pooled<DB>| async move {
                let values = self.select(&mut connection, keys, context).await;
                connection.release(values)
            };
            self.table.database.load(self.table.needs(), select).await
        })
    }
}
