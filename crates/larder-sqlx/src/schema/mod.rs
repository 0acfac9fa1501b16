//! From the catalogue and the models to guards: which ones a read carries, and a write deletes.
//!
//! Every guard that a `Plan` gives to a read must be deleted by its `Table` for every write that
//! could change that read's answer. A table is described at its first use, and kept until it changes.

mod access;
mod cascade;
mod changes;
mod exact;
mod functions;
mod keys;
mod plan;
mod reads;
mod record;
mod refresh;
mod rely;
mod report;
mod scoped;
mod statement;
mod table;
mod triggers;
mod unknown;
mod versions;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, PoisonError};

use crossbeam_utils::sync::ShardedLock;
use larder_core::guard::Guard;
use larder_core::model::Model;
use larder_core::{Engine, ErrorKind, Result};
use larder_sql::Name;
use parking_lot::{Mutex, RwLock};
use quick_cache::sync::Cache;
use sqlx::Pool;
use tokio::time::Instant;

pub(crate) use self::access::Access;
pub(crate) use self::changes::{Changes, MOST_ROWS};
use self::functions::Overloads;
pub(crate) use self::plan::Plan;
use self::reads::Reads;
pub(crate) use self::record::{KeyRecord, insert_rows};
use self::refresh::History;
use self::report::Report;
use self::scoped::{ByScope, Scoped};
pub(crate) use self::statement::Statement;
pub(crate) use self::table::Table;
use self::versions::Versions;
use crate::catalog::{Catalog, TableName, Version};
use crate::dialect::Dialect;

/// Past this many, the statements that are used least are analysed again.
const MOST_STATEMENTS: usize = 10_000;

/// Bounded by the tables and functions in the database, and the models and keys in the program.
///
/// A node has one for the pool's own connections, and one for each kind of scope. They share what is in an `Arc`.
pub(crate) struct Schema {
    scoped: Option<Scoped>,
    by_scope: ByScope,
    /// `None` for one that only describes tables, and serves no cache.
    versions: Option<Arc<Versions>>,
    pub record: Arc<KeyRecord>,
    /// When to try again to add to the record. Its lock makes readers take turns.
    next_announcement: Arc<tokio::sync::Mutex<Option<Instant>>>,
    /// Whether what triggers report reaches this cache.
    follows_capture: bool,
    is_single_tenant: bool,
    pub report: Arc<Report>,
    /// Where the application's connections look for a name.
    schemas: RwLock<Vec<String>>,
    history: Arc<RwLock<History>>,
    /// By the hash of their SQL.
    statements: Arc<Cache<u128, Arc<Statement>>>,
    families: RwLock<HashMap<Guard, Arc<Reads>>>,
    functions: Arc<Mutex<HashMap<String, Arc<Overloads>>>>,
    /// Names that were no routine of the application's at the last look.
    built_in: Arc<Mutex<HashSet<Name>>>,
    tables: RwLock<HashMap<TableName, Arc<Table>>>,
    /// Forgotten for the record's sake, and still to be compared with the catalogue.
    retired: Mutex<HashMap<TableName, Arc<Table>>>,
    /// By the address of the model's description.
    plans: ShardedLock<HashMap<usize, Arc<Plan>, foldhash::fast::RandomState>>,
    /// Keeps a cold start from describing one table many times. Whoever already holds a
    /// connection does not queue here, since the first in line may be waiting for it.
    describing: tokio::sync::Mutex<()>,
}

impl Schema {
    pub fn new(
        engine: &Arc<Engine>,
        record: KeyRecord,
        follows_capture: bool,
        is_single_tenant: bool,
    ) -> Self {
        let versions = Some(Arc::new(Versions::new(engine.clone())));
        Self { versions, follows_capture, is_single_tenant, ..Self::without_cache(record) }
    }

    pub fn without_cache(record: KeyRecord) -> Self {
        Self {
            versions: None,
            record: record.into(),
            scoped: None,
            by_scope: ByScope::default(),
            next_announcement: Arc::default(),
            families: RwLock::default(),
            functions: Arc::default(),
            follows_capture: false,
            is_single_tenant: false,
            report: Arc::default(),
            schemas: RwLock::default(),
            history: Arc::default(),
            statements: Cache::new(MOST_STATEMENTS).into(),
            built_in: Arc::default(),
            tables: RwLock::default(),
            retired: Mutex::default(),
            plans: ShardedLock::default(),
            describing: tokio::sync::Mutex::default(),
        }
    }

    pub fn set_schemas(&self, schemas: Vec<String>) {
        *self.schemas.write() = schemas;
    }

    pub async fn plan<DB: Dialect>(
        &self,
        pool: &Pool<DB>,
        model: &'static Model,
    ) -> Result<Arc<Plan>> {
        match self.known_plan(model) {
            Some(plan) => Ok(plan),
            // Boxed, since this happens once and every caller's future would carry it.
            None => self
                .make_plan::<DB>(Box::pin(self.table(pool, &TableName::of(model))).await?, model),
        }
    }

    /// Like [`plan`](Self::plan), for a read that may be cached.
    pub async fn plan_to_read<DB: Dialect>(
        &self,
        pool: &Pool<DB>,
        model: &'static Model,
    ) -> Result<Arc<Plan>> {
        let plan = self.plan(pool, model).await?;
        self.rely_on_models(pool, &plan.table).await;
        Ok(plan)
    }

    pub async fn plan_on<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        model: &'static Model,
    ) -> Result<Arc<Plan>> {
        match self.known_plan(model) {
            Some(plan) => Ok(plan),
            None => self.make_plan::<DB>(
                Box::pin(self.table_on::<DB>(connection, &TableName::of(model))).await?,
                model,
            ),
        }
    }

    /// The plan, or a new one if a migration has since added a column that it does without. Reads
    /// would not show that column, and writes would drop it.
    pub async fn current<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        plan: Arc<Plan>,
    ) -> Result<Arc<Plan>> {
        if plan.lacking_columns().next().is_none() {
            return Ok(plan);
        }
        let (model, names) = (plan.model, DB::column_names(connection, &plan.table.catalog).await?);
        let has_come = |column: usize| {
            names
                .iter()
                .any(|name| plan.table.catalog.is_same_column(name, model.columns[column].name))
        };
        if !plan.lacking_columns().any(has_come) {
            return Ok(plan);
        }
        self.forget(&TableName::of(model));
        self.plan_on::<DB>(connection, model).await
    }

    pub async fn table<DB: Dialect>(
        &self,
        pool: &Pool<DB>,
        name: &TableName,
    ) -> Result<Arc<Table>> {
        self.require_table(name, self.relation(pool, name).await?)
    }

    /// A table, a view, or whatever else has that name.
    pub async fn relation<DB: Dialect>(
        &self,
        pool: &Pool<DB>,
        name: &TableName,
    ) -> Result<Option<Arc<Table>>> {
        if let Some(table) = self.known_table(name) {
            return Ok(Some(table));
        }
        // Taken with a connection in hand, so that a database which is down fails all at once.
        let mut connection = self.connect(pool).await?;
        let _first = self.describing.lock().await;
        let table = self.find_table::<DB>(&mut connection, name).await;
        connection.release(table)
    }

    pub async fn table_on<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        name: &TableName,
    ) -> Result<Arc<Table>> {
        self.require_table(name, self.find_table::<DB>(connection, name).await?)
    }

    /// Refuses what no write would invalidate.
    pub fn require_table(&self, name: &TableName, found: Option<Arc<Table>>) -> Result<Arc<Table>> {
        let refuse = |why: &str| {
            // A migration may yet mend it.
            self.forget(name);
            Err(ErrorKind::Setup.error(format!("{name} {why}")))
        };
        match found {
            None => refuse(
                "does not exist as a table; check the name and its case, and that migrations have run",
            ),
            Some(table) if table.catalog.is_view => refuse(
                "is not a table, so no write would invalidate it; read it by `Db::query_as`, which finds the tables behind a view",
            ),
            Some(table) if !table.catalog.parents.is_empty() => refuse(
                "is part of another table, whose writes would not invalidate it; name that table",
            ),
            Some(table) => match &table.catalog.engine_without_transactions {
                Some(engine) => refuse(&format!(
                    "uses the engine {engine}, which has no transactions; convert it to InnoDB"
                )),
                None => Ok(table),
            },
        }
    }

    pub async fn find_table<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        name: &TableName,
    ) -> Result<Option<Arc<Table>>> {
        if let Some(table) = self.known_table(name) {
            return Ok(Some(table));
        }
        let Some(table) = self.describe::<DB>(connection, name).await?.map(Arc::new) else {
            return Ok(None);
        };
        let version = table.sources.get(&table.catalog.table_name()).and_then(Option::as_ref);
        self.note_versions(version.as_slice()).await;
        if !table.catalog.capture_source.is_empty()
            && let Some(fault) = &table.triggers.fault
        {
            tracing::warn!(table = %name, "{fault}; generate them again with `Capture`");
        } else if table.triggers.is_imprecise {
            tracing::warn!(table = %name, "the capture triggers can miss a change of a key, so each write invalidates the table; generate them again with `Capture`");
        }
        let mut tables = self.tables.write();
        // All spellings of its name share one description.
        let table = tables.values().find(|it| it.whole == table.whole).cloned().unwrap_or(table);
        Ok(Some(tables.entry(name.clone()).or_insert(table).clone()))
    }

    async fn describe<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        name: &TableName,
    ) -> Result<Option<Table>> {
        let (mut sources, revision) = (HashMap::new(), self.revision());
        let Some(catalog) =
            Box::pin(cascade::describe::<DB>(connection, name, &mut sources)).await?
        else {
            return Ok(None);
        };
        let side_effects =
            Box::pin(cascade::of::<DB>(connection, &catalog, self.follows_capture, &mut sources))
                .await?;
        let follows_record = self.record.is_followed();
        let recorded = self.record.keys(&catalog.guards());
        let mut table = Table::new::<DB>(catalog, side_effects, sources, recorded, follows_record);
        table.revision = revision;
        table.is_captured = self.follows_capture && table.triggers.sees_every_write;
        table.is_scoped = self.scoped.is_some();
        table.cause = self.uncached_because(&table);
        Ok(Some(table))
    }

    fn uncached_because(&self, Table { catalog, triggers, .. }: &Table) -> Option<String> {
        let has_lost_capture =
            self.follows_capture && self.report.has_lost_capture(catalog, triggers);
        let of_capture = has_lost_capture.then(|| {
            format!(
                "{} is not cached, since its capture triggers are gone, disabled or incomplete; run `Capture::install`",
                catalog.table_name()
            )
        });
        (self.scoped.is_none() && self.report.row_security_applies(catalog))
            .then(|| self.row_security_cause(catalog))
            .flatten()
            .or(of_capture)
    }

    fn row_security_cause(&self, catalog: &Catalog) -> Option<String> {
        let cure = match (self.is_single_tenant, catalog.policies_read_tables) {
            (true, false) => return None,
            (_, true) => {
                "read it through `Db::scoped`, which follows the tables and functions of its policies"
            }
            (false, false) => {
                "read it through `Db::scoped`, or if all who share this cache see the same rows, set `Db::builder(..).single_tenant(true)`"
            }
        };
        Some(format!(
            "{} is not cached, since it has row-level security; {cure}",
            catalog.table_name()
        ))
    }

    async fn note_versions(&self, found: &[&Version]) {
        if let Some(versions) = &self.versions {
            Box::pin(versions.note(found, &self.record)).await;
        }
    }

    /// In a task, since what was forgotten for it would not be found again if the caller is dropped.
    async fn invalidate_to_end(&self, guards: Vec<Guard>) {
        if let Some(engine) = self.versions.as_ref().map(|it| it.engine.clone()) {
            let _ = tokio::spawn(async move { engine.invalidate(&guards).await }).await;
        }
    }

    /// For when names may have come to mean other tables.
    pub fn outdate_all(&self) {
        let tables = Vec::from_iter(self.tables.read().values().cloned());
        tables.iter().for_each(|table| self.forget_table(table));
        self.by_scope.all().iter().for_each(|schema| schema.outdate_all());
    }

    pub fn known_table(&self, name: &TableName) -> Option<Arc<Table>> {
        self.tables.read().get(name).cloned()
    }

    pub fn known_plan(&self, model: &'static Model) -> Option<Arc<Plan>> {
        let plans = self.plans.read().unwrap_or_else(PoisonError::into_inner);
        plans.get(&std::ptr::from_ref(model).addr()).cloned()
    }

    fn make_plan<DB: Dialect>(
        &self,
        table: Arc<Table>,
        model: &'static Model,
    ) -> Result<Arc<Plan>> {
        // A model that does not fit may do so after a migration.
        let name = TableName::of(model);
        let plan = Arc::new(Plan::new::<DB>(model, table).inspect_err(|_| self.forget(&name))?);
        self.report.note_use(&plan.table);
        let mut plans = self.plans.write().unwrap_or_else(PoisonError::into_inner);
        if self.known_table(&name).is_some_and(|known| Arc::ptr_eq(&known, &plan.table)) {
            plans.insert(std::ptr::from_ref(model).addr(), plan.clone());
        }
        Ok(plan)
    }

    /// Has it described again. A migration that it has missed is still healed at the next look.
    pub fn retire(&self, table: &Table) {
        let tables = self.tables.read().clone();
        for (name, known) in tables.into_iter().filter(|(_, it)| it.whole == table.whole) {
            self.retired.lock().entry(name).or_insert(known);
        }
        self.forget_table(table);
    }

    fn forget(&self, name: &TableName) {
        self.known_table(name).inspect(|table| self.forget_table(table));
    }

    /// Under every name, and with the plans of all its models. Their writes would not invalidate an
    /// index on a column that it has since gained.
    fn forget_table(&self, forgotten: &Table) {
        let mut plans = self.plans.write().unwrap_or_else(PoisonError::into_inner);
        let mut tables = self.tables.write();
        tables
            .extract_if(|_, table| table.whole == forgotten.whole)
            .for_each(|(_, it)| it.outdate());
        plans.retain(|_, plan| plan.table.whole != forgotten.whole);
    }
}
