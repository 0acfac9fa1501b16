//! Concurrent loads of a model's rows share one query.
//!
//! A load that is alone asks by itself. Others gather only until there is a connection for them, so none
//! is delayed, and a cold cache costs the database far fewer statements. Each load has its stamp before
//! it joins, and the query is sent after the last has joined, which keeps stamp-first.

use std::borrow::Cow;
use std::sync::{Arc, Weak};
use std::time::Duration;

use larder_core::codec::LoadedValue;
use larder_core::task::batcher::{BatchHandler, Batcher, HEAVY};
use larder_core::{Error, Result};
use sqlx::Pool;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::Keys;
use super::select::{Decode, rows_by_id};
use crate::dialect::Dialect;
use crate::node::Database;
use crate::schema::Plan;

type Rows = Vec<Option<LoadedValue>>;

/// The row of each id. `None` if the caller, who holds a clone of the plan's `row_loads`, should ask by itself.
pub(super) async fn load<DB: Dialect>(
    Database { pool, scope, replicas, .. }: &Database<DB>,
    plan: &Arc<Plan>,
    ids: &Keys<DB>,
    decode: Decode<LoadedValue, DB>,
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
    let count = ids.texts.len();
    if !is_busy || has_replica || is_private || !is_listable || lacks_columns || count > HEAVY {
        return None;
    }
    let batcher = plan.row_batcher.get_or_init(|| {
        let (pool, plan) = (pool.clone(), Arc::downgrade(plan));
        Batcher::new(RowLoader { pool, plan, decode })
    });
    let batcher: Arc<Batcher<RowLoader<DB>>> = batcher.clone().downcast().ok()?;
    match batcher.enqueue(ids.clone(), count).await {
        Ok(rows) => Some(Ok(rows)),
        Err(error) => error.map(Err),
    }
}

struct RowLoader<DB: Dialect> {
    pool: Pool<DB>,
    /// The plan holds this.
    plan: Weak<Plan>,
    decode: Decode<LoadedValue, DB>,
}

impl<DB: Dialect> BatchHandler for RowLoader<DB> {
    type Call = Keys<DB>;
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
        close: impl FnOnce() -> Vec<Keys<DB>> + Send,
        _: Instant,
    ) -> Result<Vec<Rows>, Option<Error>> {
        let mut connection = Box::pin(self.pool.acquire()).await.map_err(Error::from)?;
        let (loads, plan) = (close(), self.plan.upgrade().ok_or(None)?);
        let rows =
            rows_by_id::<_, DB>(&mut connection, &plan, &Keys::concat(&loads), self.decode).await;
        let mut rows = rows.or(Err(None))?.into_iter();
        Ok(loads.iter().map(|ids| rows.by_ref().take(ids.texts.len()).collect()).collect())
    }
}
