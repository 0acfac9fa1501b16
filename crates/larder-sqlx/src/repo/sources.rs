//! How the read path loads rows.
//!
//! Loads run on a pooled connection and never in the application's transaction, whose snapshot could be older than
//! the stamp and whose writes may yet be rolled back.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use larder_core::codec::LoadedValue;
use larder_core::guard::Guards;
use larder_core::model::{Model, row_keyspace};
use larder_core::read::{LoadContext, MergedLookups, Mode, Source};
use larder_core::{Cached, Keyspace, Result};
use smallvec::SmallVec;

use super::select::{Decode, rows_by_id, to_loaded};
use super::{Keys, Stored, batch};
use crate::dialect::Dialect;
use crate::dialect::Pooled;
use crate::node::{Client, Database, Needs};
use crate::schema::{Access, Plan, Statement};

pub(super) type Loading<'a> = BoxFuture<'a, Result<Vec<Option<LoadedValue>>>>;

/// Where the rows of a model come from.
pub(super) struct ModelTable<DB: Dialect> {
    /// Not the node, which a background refresh would then keep running.
    pub database: Arc<Database<DB>>,
    pub plan: Arc<Plan>,
    /// What row-level security reads, if it applies to a scope.
    pub policies: Option<Arc<Statement>>,
    pub is_refresh: bool,
}

impl<DB: Dialect> ModelTable<DB> {
    pub async fn new(client: &Client<DB>, model: &'static Model) -> Result<Self> {
        let database = client.database();
        let plan = database.schema.plan_to_read(&database.pool, model).await?;
        let policies = match plan.table.is_scoped {
            true => Box::pin(database.schema.policies(&database.pool, &plan.table)).await?,
            false => None,
        };
        // Write-through would have a commit wait for a replica.
        Ok(Self { database, plan, policies, is_refresh: client.call.mode == Mode::Refresh })
    }

    /// `None` if the access's own will do.
    pub fn guards_in_scope(&self, access: &Access) -> Option<Guards> {
        let mut added = vec![self.database.schema.guard()?];
        let mut guards = &access.guards;
        if let Some(policies) = &self.policies {
            // Any column may decide whether a row is listed.
            guards = &access.content_guards;
            added.extend(policies.uses.iter().skip(1).map(|table| table.any_change.clone()));
            added.extend(policies.definitions());
        }
        added.sort_by(|a, b| a.name().cmp(b.name()));
        added.dedup();
        added.retain(|guard| !guards.common.contains(guard));
        let common = guards.common.iter().cloned().chain(added).collect();
        Some(Guards { common, by_key: guards.by_key.clone() })
    }

    pub fn uncached_because(&self) -> Option<&str> {
        self.plan
            .table
            .keys_uncached_because()
            .or_else(|| self.policies.as_ref()?.uncached_because())
    }

    pub fn is_local_only(&self) -> bool {
        self.plan.table.is_local_only || self.policies.as_ref().is_some_and(|it| it.is_local_only())
    }

    pub fn is_outdated(&self) -> bool {
        !self.plan.table.has_reliable_keys()
            || self.policies.as_ref().is_some_and(|it| it.is_outdated())
    }

    /// A table that lacks a column may be described again during the load.
    pub fn needs(&self) -> Needs {
        let lacks_columns = self.plan.lacking_columns().next().is_some();
        Needs {
            primary: self.is_refresh || lacks_columns || self.uncached_because().is_some(),
            snapshot: false,
        }
    }

    fn load_rows(&self, ids: Keys<DB>, decode: Decode<LoadedValue, DB>) -> Loading<'_> {
        Box::pin(async move {
            let (Self { database, plan, .. }, ids) = (self, &ids);
            let _counted = plan.row_loads.clone();
            if let Some(rows) = batch::load(database, plan, ids, decode).await {
                return rows;
            }
            let select = |mut connection: Pooled<DB>| async move {
                let rows = match database.schema.current::<DB>(&mut connection, plan.clone()).await
                {
                    Ok(plan) => rows_by_id::<_, DB>(&mut connection, &plan, ids, decode).await,
                    Err(error) => Err(error),
                };
                connection.release(rows)
            };
            database.load(self.needs(), select).await
        })
    }
}

pub(super) struct RowSource<M: Cached, DB: Dialect> {
    pub table: ModelTable<DB>,
    pub in_scope: Option<Guards>,
    pub ids: SmallVec<[M::Id; 1]>,
}

impl<M: Stored<DB>, DB: Dialect> Source for RowSource<M, DB> {
    fn keyspace(&self) -> &Keyspace {
        row_keyspace::<M>()
    }

    fn guards(&self) -> &Guards {
        self.in_scope.as_ref().unwrap_or(&self.table.plan.by_id.guards)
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

    fn merged_lookups(&self) -> Option<&MergedLookups> {
        Some(&self.table.plan.by_id.lookups)
    }

    fn load(&self, wanted: Vec<usize>, _: Arc<LoadContext>) -> Loading<'_> {
        let ids = wanted.iter().map(|&at| self.ids[at].clone()).collect();
        self.table.load_rows(Keys::new(ids, M::bind_id), to_loaded::<M, DB>)
    }
}
