//! How the read path loads rows and index entries.
//!
//! Loads run on a pooled connection and never in a transaction, whose snapshot could be older than
//! the stamp and whose writes may yet be rolled back.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use larder_core::codec::LoadedValue;
use larder_core::guard::Guards;
use larder_core::model::{
    Index, Member, encode_members, index_digest, index_keyspace, row_keyspace,
};
use larder_core::read::{LoadContext, MergedLookups, Source};
use larder_core::{Cached, Keyspace, Result};
use smallvec::SmallVec;

use super::batch;
use super::select::{Keys, rows_by_id, select};
use super::{Stored, StoredLookup};
use crate::dialect::Dialect;
use crate::dialect::Pooled;
use crate::node::Database;
use crate::schema::Plan;

type Loading<'a> = BoxFuture<'a, Result<Vec<Option<LoadedValue>>>>;

/// Where the rows of a model come from.
pub(super) struct ModelTable<DB: Dialect> {
    /// Not the node, which a background refresh would then keep running.
    pub database: Arc<Database<DB>>,
    pub plan: Arc<Plan>,
}

pub(super) struct RowSource<M: Cached, DB: Dialect> {
    pub table: ModelTable<DB>,
    pub ids: SmallVec<[M::Id; 1]>,
}

impl<M: Stored<DB>, DB: Dialect> RowSource<M, DB> {
    async fn select(&self, ids: &[&M::Id]) -> Result<Vec<Option<LoadedValue>>> {
        let (Database { pool, schema }, plan) = (&*self.table.database, &self.table.plan);
        let mut connection = Pooled::acquire(pool).await?;
        let rows = match schema.current::<DB>(&mut connection, plan.clone()).await {
            Ok(plan) => rows_by_id::<M, DB>(&mut connection, &plan, ids).await,
            Err(error) => Err(error),
        };
        connection.release(rows)
    }
}

impl<M: Stored<DB>, DB: Dialect> Source for RowSource<M, DB> {
    fn keyspace(&self) -> &Keyspace {
        row_keyspace::<M>()
    }

    fn guards(&self) -> &Guards {
        &self.table.plan.by_id.guards
    }

    fn uncached_because(&self) -> Option<&str> {
        self.table.plan.table.keys_uncached_because()
    }

    fn is_outdated(&self) -> bool {
        !self.table.plan.table.has_reliable_keys()
    }

    fn merged_lookups(&self) -> Option<&MergedLookups> {
        Some(&self.table.plan.by_id.lookups)
    }

    fn load(&self, wanted: Vec<usize>, _: Arc<LoadContext>) -> Loading<'_> {
        Box::pin(async move {
            let ids: Vec<&M::Id> = wanted.iter().map(|&at| &self.ids[at]).collect();
            match batch::load::<M, DB>(&self.table.database.pool, &self.table.plan, &ids).await {
                Some(rows) => rows,
                None => Box::pin(self.select(&ids)).await,
            }
        })
    }
}

/// Gives the ids under each value of an index.
pub(super) struct IndexSource<L: StoredLookup<DB>, DB: Dialect> {
    pub table: ModelTable<DB>,
    pub keys: Vec<L::Key>,
}

impl<L: StoredLookup<DB>, DB: Dialect> IndexSource<L, DB> {
    fn index() -> &'static Index {
        &L::Model::model().indexes[L::INDEX]
    }

    async fn select(&self, wanted: &[usize]) -> Result<Vec<Vec<L::Model>>> {
        let (Database { pool, schema }, plan) = (&*self.table.database, &self.table.plan);
        let keys = Keys::new(wanted.iter().map(|&at| &self.keys[at]), L::bind_key);
        let mut connection = Pooled::acquire(pool).await?;
        let lists = match schema.current::<DB>(&mut connection, plan.clone()).await {
            Ok(plan) => select(&mut *connection, &plan, &plan.indexes[L::INDEX], &keys).await,
            Err(error) => Err(error),
        };
        let lists = connection.release(lists)?.into_iter();
        Ok(lists.map(|rows| rows.into_iter().map(|row| row.model).collect()).collect())
    }
}

impl<L: StoredLookup<DB>, DB: Dialect> Source for IndexSource<L, DB> {
    fn keyspace(&self) -> &Keyspace {
        index_keyspace::<L::Model>(Self::index())
    }

    fn guards(&self) -> &Guards {
        &self.table.plan.indexes[L::INDEX].guards
    }

    fn uncached_because(&self) -> Option<&str> {
        self.table.plan.table.keys_uncached_because()
    }

    fn is_outdated(&self) -> bool {
        !self.table.plan.table.has_reliable_keys()
    }

    fn merged_lookups(&self) -> Option<&MergedLookups> {
        Some(&self.table.plan.indexes[L::INDEX].lookups)
    }

    /// The rows themselves were not stamped before this query, so only their ids are kept.
    fn load(&self, wanted: Vec<usize>, _: Arc<LoadContext>) -> Loading<'_> {
        let members = |rows: Vec<L::Model>| {
            let members: Vec<Member<L::Model>> =
                rows.iter().map(|row| (row.id(), index_digest(row, Self::index()))).collect();
            (!members.is_empty()).then(|| LoadedValue::new(members, encode_members::<L::Model>))
        };
        Box::pin(async move { Ok(self.select(&wanted).await?.into_iter().map(members).collect()) })
    }
}

/// Gives the rows under each value of an index, from one query. They are not cached.
pub(super) struct IndexRowsSource<L: StoredLookup<DB>, DB: Dialect>(
    pub IndexSource<L, DB>,
    pub Keyspace,
);

impl<L: StoredLookup<DB>, DB: Dialect> Source for IndexRowsSource<L, DB> {
    fn keyspace(&self) -> &Keyspace {
        &self.1
    }

    fn guards(&self) -> &Guards {
        self.0.guards()
    }

    fn uncached_because(&self) -> Option<&str> {
        self.0.uncached_because()
    }

    fn load(&self, wanted: Vec<usize>, _: Arc<LoadContext>) -> Loading<'_> {
        let shared = |rows: Vec<L::Model>| {
            Some(LoadedValue::uncached(Vec::from_iter(rows.into_iter().map(Arc::new))))
        };
        Box::pin(async move { Ok(self.0.select(&wanted).await?.into_iter().map(shared).collect()) })
    }
}
