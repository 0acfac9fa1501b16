//! Concurrent loads of a model's rows share one query.
//!
//! A load that is alone asks by itself. Others gather only until there is a connection for them, so none
//! is delayed, and a cold cache costs the database far fewer statements. Each load has its stamp before
//! it joins, and the query is sent after the last has joined, which keeps stamp-first.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};
use std::time::Duration;

use larder_core::codec::LoadedValue;
use larder_core::task::batcher::{BatchHandler, Batcher, HEAVY};
use larder_core::{Error, Result};
use sqlx::Pool;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::Stored;
use super::select::rows_by_id;
use crate::dialect::Dialect;
use crate::node::Database;
use crate::schema::Plan;

type Rows = Vec<Option<LoadedValue>>;

/// The row of each id. `None` if the caller, who holds a clone of the plan's `row_loads`, should ask by itself.
pub(super) async fn load<M: Stored<DB>, DB: Dialect>(
    Database { pool, scope, replicas, .. }: &Database<DB>,
    plan: &Arc<Plan>,
    ids: &[&M::Id],
) -> Option<Result<Rows>> {
    let is_busy = Arc::strong_count(&plan.row_loads) > 2
        || pool.num_idle() == 0 && pool.size() >= pool.options().get_max_connections();
    // Other keys would need a prepared statement for each size of batch.
    let is_listable = plan.by_id.exact && plan.by_id.columns.len() == 1;
    // Each load must first ask whether a migration has added a missing column.
    let lacks_columns = plan.lacking_columns().next().is_some();
    // Under row-level security or in a scope, each reader needs a connection that was handed to it.
    let is_private = plan.table.uncached_because().is_some() || scope.is_some();
    let has_replica = replicas.as_ref().is_some_and(|replicas| replicas.has_usable());
    if !is_busy || has_replica || is_private || !is_listable || lacks_columns || ids.len() > HEAVY {
        return None;
    }
    let batcher = plan.row_batcher.get_or_init(|| {
        let (pool, plan) = (pool.clone(), Arc::downgrade(plan));
        Batcher::new(RowLoader::<M, DB> { pool, plan, model: PhantomData })
    });
    let batcher: Arc<Batcher<RowLoader<M, DB>>> = batcher.clone().downcast().ok()?;
    match batcher.enqueue(ids.iter().copied().cloned().collect(), ids.len()).await {
        Ok(rows) => Some(Ok(rows)),
        Err(error) => error.map(Err),
    }
}

struct RowLoader<M, DB: Dialect> {
    pool: Pool<DB>,
    /// The plan holds this.
    plan: Weak<Plan>,
    model: PhantomData<fn() -> M>,
}

impl<M: Stored<DB>, DB: Dialect> BatchHandler for RowLoader<M, DB> {
    type Call = Vec<M::Id>;
    type Answer = Rows;
    /// `None` has each load ask by itself, so that one bad row fails only its own.
    type Error = Option<Error>;

    /// A connection that takes longer to come may be stuck, so later loads ask for another.
    const OPEN_FOR: Duration = Duration::from_millis(5);

    const SKIPS_CANCELLED: bool = true;

    fn runtime(&self) -> Cow<'_, Handle> {
        Cow::Owned(Handle::current())
    }

    fn dropped() -> Option<Error> {
        None
    }

    async fn run(
        &self,
        close: impl FnOnce() -> Vec<Vec<M::Id>> + Send,
        _: Instant,
    ) -> Result<Vec<Rows>, Option<Error>> {
        let mut connection = self.pool.acquire().await.map_err(Error::from)?;
        let (loads, plan) = (close(), self.plan.upgrade().ok_or(None)?);
        let ids: Vec<&M::Id> = loads.iter().flatten().collect();
        let rows = rows_by_id::<M, DB>(&mut connection, &plan, &ids).await;
        let mut rows = rows.or(Err(None))?.into_iter();
        Ok(loads.iter().map(|ids| rows.by_ref().take(ids.len()).collect()).collect())
    }
}
