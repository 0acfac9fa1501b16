//! How the engine loads rows and index entries: on a pooled connection, outside any transaction.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use larder_core::codec::Value;
use larder_core::guard::Guards;
use larder_core::model::{Index, Member, index_digest, index_space, row_space};
use larder_core::read::{Scope, Source};
use larder_core::{Cached, Result, Space};
use sqlx::Pool;

use super::convoy;
use super::select::{Keys, rows_by_id, select};
use crate::dialect::Dialect;
use crate::schema::Plan;
use crate::stored::{Stored, StoredLookup};

pub(super) struct RowSource<M: Cached, DB: Dialect> {
    pub pool: Pool<DB>,
    pub plan: Arc<Plan>,
    pub ids: Vec<M::Id>,
}

impl<M: Stored<DB>, DB: Dialect> Source for RowSource<M, DB> {
    fn space(&self) -> &Space {
        row_space::<M>()
    }

    fn guards(&self) -> &Guards {
        &self.plan.by_id.guards
    }

    fn load(&self, wanted: Vec<usize>, _: Arc<Scope>) -> BoxFuture<'_, Result<Vec<Option<Value>>>> {
        Box::pin(async move {
            let ids: Vec<&M::Id> = wanted.iter().map(|&at| &self.ids[at]).collect();
            let rows = match convoy::load::<M, DB>(&self.pool, &self.plan, &ids).await {
                Some(rows) => rows?,
                None => {
                    Box::pin(async {
                        rows_by_id(&mut *self.pool.acquire().await?, &self.plan, &ids).await
                    })
                    .await?
                }
            };
            Ok(rows.into_iter().map(|row| row.map(|row| Arc::new(row) as Value)).collect())
        })
    }
}

pub(super) struct IndexSource<L: StoredLookup<DB>, DB: Dialect> {
    pub pool: Pool<DB>,
    pub plan: Arc<Plan>,
    pub keys: Vec<L::Key>,
}

impl<L: StoredLookup<DB>, DB: Dialect> IndexSource<L, DB> {
    fn index() -> &'static Index {
        &L::Model::model().indexes[L::INDEX]
    }

    pub async fn select(&self, wanted: &[usize]) -> Result<Vec<Vec<L::Model>>> {
        let keys = Keys::new(wanted.iter().map(|&at| &self.keys[at]), L::bind_key);
        select::<L::Model, DB>(
            &mut *self.pool.acquire().await?,
            &self.plan,
            &self.plan.indexes[L::INDEX],
            &keys,
        )
        .await
    }
}

impl<L: StoredLookup<DB>, DB: Dialect> Source for IndexSource<L, DB> {
    fn space(&self) -> &Space {
        index_space::<L::Model>(Self::index())
    }

    fn guards(&self) -> &Guards {
        &self.plan.indexes[L::INDEX].guards
    }

    /// The rows themselves were not stamped before this query, so only their ids are kept.
    fn load(&self, wanted: Vec<usize>, _: Arc<Scope>) -> BoxFuture<'_, Result<Vec<Option<Value>>>> {
        let members = |rows: Vec<L::Model>| {
            let members: Vec<Member<L::Model>> =
                rows.iter().map(|row| (row.id(), index_digest(row, Self::index()))).collect();
            (!members.is_empty()).then(|| Arc::new(members) as Value)
        };
        Box::pin(async move { Ok(self.select(&wanted).await?.into_iter().map(members).collect()) })
    }
}
