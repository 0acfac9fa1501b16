//! How the read path loads what an index lists: ids, pages and counts.

use std::sync::Arc;

use larder_core::codec::{LoadedValue, Value, encode};
use larder_core::guard::Guards;
use larder_core::model::{
    Index, Listed, Listing, Model, encode_listed, index_digest, list_keyspace,
};
use larder_core::read::{LoadContext, MergedLookups, Source};
use larder_core::{Cached, KeyText, Keyspace, Result};

use super::paging::{MOST_ROWS, Paging};
use super::select::{Decode, MOST_ALTERNATIVES, select, to_value};
use super::select_page::{AnyPage, PageSelect};
use super::sources::{Loading, ModelTable};
use super::{Keys, Stored, StoredLookup};
use crate::dialect::{Dialect, Pooled, Sql};
use crate::node::Client;
use crate::schema::{Access, Plan};

/// What a read asks about the lists under some values of one index.
pub(super) struct Lists<DB: Dialect> {
    model: &'static Model,
    keyspace: &'static Keyspace,
    /// Its position in the model.
    index: usize,
    pub keys: Keys<DB>,
    listing: Listing,
    /// Of the only list, with the key of that page.
    page: Option<(Paging, KeyText)>,
    decode: Decode<Value, DB>,
    ids_of: fn(&Index, AnyPage) -> LoadedValue,
}

impl<DB: Dialect> Lists<DB> {
    pub fn of<L: StoredLookup<DB>>(keys: Vec<L::Key>, listing: Listing) -> Self {
        Self::new::<L::Model>(L::INDEX, Keys::new(keys, L::bind_key), listing)
    }

    pub fn of_whole_table<M: Stored<DB>>(listing: Listing) -> Self {
        Self::new::<M>(M::model().whole_table(), Keys::of_whole_table(), listing)
    }

    fn new<M: Stored<DB>>(index: usize, keys: Keys<DB>, listing: Listing) -> Self {
        let (model, decode, ids_of) = (M::model(), to_value::<M, DB>, ids_of::<M>);
        let keyspace = list_keyspace::<M>(&model.indexes[index], listing);
        Self { model, keyspace, index, keys, listing, page: None, decode, ids_of }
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
        &self.model.indexes[self.index]
    }

    pub fn keyspace(&self) -> &'static Keyspace {
        self.keyspace
    }

    /// The key of each entry.
    pub fn texts(&self) -> &[KeyText] {
        self.page.as_ref().map_or(&self.keys.texts, |(_, key)| std::slice::from_ref(key))
    }
}

impl<DB: Dialect> Clone for Lists<DB> {
    fn clone(&self) -> Self {
        Self { keys: self.keys.clone(), page: self.page.clone(), ..*self }
    }
}

/// Gives a count, a [`Listed`], or where that is not cached an [`AnyPage`] of the rows themselves.
pub(super) struct ListSource<DB: Dialect> {
    table: ModelTable<DB>,
    lists: Lists<DB>,
    guards: Guards,
    /// The keyspace, if it is to give rows.
    of_rows: Option<Keyspace>,
}

impl<DB: Dialect> ListSource<DB> {
    pub async fn new(client: &Client<DB>, lists: Lists<DB>) -> Result<Self> {
        let table = ModelTable::new(client, lists.model).await?;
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

    pub fn giving_rows(self, keyspace: &Keyspace) -> Self {
        Self { of_rows: Some(keyspace.clone()), ..self }
    }

    async fn select(
        &self,
        connection: &mut DB::Connection,
        keys: &Keys<DB>,
        context: &LoadContext,
    ) -> Result<Vec<Option<LoadedValue>>> {
        let schema = &self.table.database.schema;
        let plan = &*schema.current::<DB>(connection, self.table.plan.clone()).await?;
        let access = &plan.indexes[self.lists.index];
        let decode = self.lists.decode;
        let pages: Vec<AnyPage> = match (&self.lists.page, self.lists.listing) {
            (Some((paging, _)), _) => {
                vec![PageSelect { plan, access, keys, paging }.run(connection, decode).await?]
            }
            (None, Listing::Count | Listing::Exists) => {
                return self.count(connection, plan, access, keys).await;
            }
            (None, _) => {
                let lists = select(connection, plan, access, keys, decode).await?;
                lists.into_iter().map(|rows| (rows, None)).collect()
            }
        };
        let is_long = pages.iter().any(|(rows, _)| rows.len() > MOST_ROWS);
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
        let value = |page: AnyPage| match is_long || self.of_rows.is_some() {
            true => Some(LoadedValue::uncached(page)),
            false if page.0.is_empty() => None,
            false => Some((self.lists.ids_of)(self.lists.index(), page)),
        };
        Ok(pages.into_iter().map(value).collect())
    }

    /// A column for each key, so that the database says which rows equal it. No rows is "not found".
    async fn count(
        &self,
        connection: &mut DB::Connection,
        plan: &Plan,
        access: &Access,
        keys: &Keys<DB>,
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

impl<DB: Dialect> Source for ListSource<DB> {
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

/// The rows themselves were not stamped before their query, so only their ids are kept.
fn ids_of<M: Cached>(index: &Index, (rows, next): AnyPage) -> LoadedValue {
    let rows = rows.iter().filter_map(|row| row.downcast_ref::<M>());
    let listed: Listed<M> = (rows.map(|row| (row.id(), index_digest(row, index))).collect(), next);
    LoadedValue::new(listed, encode_listed::<M>)
}
