//! How the read path loads rows.
//!
//! Loads run on a pooled connection and never in a transaction, whose snapshot could be older than
//! the stamp and whose writes may yet be rolled back.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use larder_core::codec::LoadedValue;
use larder_core::guard::Guards;
use larder_core::model::row_keyspace;
use larder_core::read::{LoadContext, MergedLookups, Source};
use larder_core::{Cached, Keyspace, Result};
use smallvec::SmallVec;

use super::select::rows_by_id;
use super::{Stored, batch};
use crate::dialect::Dialect;
use crate::dialect::Pooled;
use crate::node::Database;
use crate::schema::Plan;

pub(super) type Loading<'a> = BoxFuture<'a, Result<Vec<Option<LoadedValue>>>>;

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

    fn is_local_only(&self) -> bool {
        self.table.plan.table.is_local_only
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
