//! How the read path loads a query.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use futures_util::future::BoxFuture;
use larder_core::codec::{LoadedValue, Raw};
use larder_core::guard::Guards;
use larder_core::read::{LoadContext, Source};
use larder_core::{KeyText, Keyspace, Result, ScopeId};
use sqlx::Row;

use super::arguments::Bound;
use super::bounds::Bounds;
use super::dependencies::Resolved;
use crate::dialect::{Dialect, Pooled};
use crate::node::{Client, Database, Needs, Queries, Witnessed};
use crate::schema::Statement;

type Loading<'a> = BoxFuture<'a, Result<Option<LoadedValue>>>;

/// Makes one value of the rows, given also as the database sent them.
pub(super) type Collect<DB> =
    Box<dyn Fn(Vec<<DB as sqlx::Database>::Row>, Vec<Vec<Raw>>) -> Loading<'static> + Send + Sync>;

/// One call of a query.
pub(super) struct Call<DB: Dialect> {
    pub keyspace: Keyspace,
    pub bound: Bound<DB>,
    /// `None` if it declares nothing. Without guards, it relies on its TTL alone.
    pub declared: Option<Resolved>,
    pub is_first_row: bool,
    pub collect: Collect<DB>,
}

pub(super) struct SelectSource<DB: Dialect> {
    /// Not the node, which a background refresh would then keep running.
    pub database: Arc<Database<DB>>,
    pub scope: ScopeId,
    pub queries: Arc<Queries>,
    pub call: Call<DB>,
    pub statement: Arc<Statement>,
    pub bounds: Bounds,
    guards: Guards,
    uncached_because: Option<String>,
}

impl<DB: Dialect> SelectSource<DB> {
    pub async fn new(client: &Client<DB>, mut call: Call<DB>) -> Result<Self> {
        let database = client.database();
        let Database { pool, schema, .. } = &*database;
        let statement = schema.statement(pool, call.bound.sql.as_str()).await?;
        statement.refuse_write()?;
        let mut bounds = Bounds { uses: Vec::new(), witnesses: Vec::new() };
        if !call.declared.as_ref().is_some_and(|declared| declared.guards.is_empty()) {
            for condition in &statement.conditions {
                schema.rely_on_columns(pool, &statement.uses[condition.column.of]).await;
            }
            bounds = Bounds::new(&statement, &call.bound.values);
        }
        let mut guards = Vec::from_iter(
            bounds.known_guards().chain(statement.definitions()).chain(schema.guard()),
        );
        if let Some(declared) = &mut call.declared {
            declared.complete(&database).await?;
            guards.extend(statement.reads.tables.iter().map(|table| table.guards.definition()));
            guards.extend_from_slice(&declared.guards);
        }
        guards.sort_by(|a, b| a.name().cmp(b.name()));
        guards.dedup();
        let mut source = Self {
            database,
            scope: client.call.scope,
            queries: client.node.queries.clone(),
            guards: Guards { common: guards.into(), by_key: None },
            uncached_because: None,
            call,
            statement,
            bounds,
        };
        source.uncached_because = source.find_cause();
        Ok(source)
    }

    /// Warns of one that no table has already.
    fn find_cause(&self) -> Option<String> {
        let Self { call, statement, bounds, .. } = self;
        let report = &self.database.schema.report;
        let reads_clock = statement.time_arguments.iter().any(|&at| call.bound.names_the_clock(at));
        let of_argument = "a query is not cached while an argument that it makes a time of is text such as 'now'; bind a time";
        let uncertain =
            statement.uncertain_because.as_deref().or(reads_clock.then_some(of_argument));
        let own = statement.may_write_because().or(uncertain.filter(|_| call.declared.is_none()));
        if own.is_some() || statement.is_first_use() {
            let (name, location) = (call.keyspace.label(), call.bound.location);
            report.note_location(name, location);
            report.note_query(name, own.map(|cause| format!("{cause} (`{name}`, at {location})")));
        }
        let mut tables = bounds.uses.iter().map(|it| &it.table);
        if own.is_none() {
            tables.clone().for_each(|table| report.note_use(table));
        }
        let of_tables = tables.find_map(|table| table.uncached_because());
        let of_declared = call.declared.as_ref().and_then(Resolved::uncached_because);
        statement
            .reads
            .uncached_because
            .as_deref()
            .or(own)
            .or(of_tables)
            .or(of_declared)
            .map(str::to_owned)
    }

    /// Whether only a write can change its result, and every such write invalidates it.
    pub fn is_inferred(&self) -> bool {
        let is_ttl_only = self.call.declared.as_ref().is_some_and(|it| it.guards.is_empty());
        !is_ttl_only
            && self.statement.uncertain_because.is_none()
            && self.statement.time_arguments.is_empty()
    }

    pub fn key(&self) -> &KeyText {
        &self.call.bound.key
    }

    async fn load_one(&self, context: &LoadContext) -> Result<Option<LoadedValue>> {
        let rows = self.rows(context).await;
        let rows = rows
            .inspect_err(|_| self.database.schema.forget_statement(self.call.bound.sql.as_str()))?;
        let mut raw = Vec::new();
        if context.is_cacheable() {
            raw.extend(
                rows.iter().map(|row| Vec::from_iter((0..row.len()).map(|at| DB::raw(row, at)))),
            );
            let (hasher, call) = (FixedState::default(), &self.call);
            let entry = hasher.hash_one((
                call.bound.sql.as_str(),
                call.is_first_row,
                self.key(),
                self.scope,
            ));
            if self.queries.is_unchanged(entry, hasher.hash_one(&raw)) {
                context.note_unchanged();
            }
        }
        (self.call.collect)(rows, raw).await
    }

    async fn rows(&self, context: &LoadContext) -> Result<Vec<DB::Row>> {
        if !self.bounds.witnesses.is_empty() && context.is_cacheable() {
            match self.follows_joins() {
                true => {
                    if let Some(rows) = Box::pin(self.follow_joins(context)).await? {
                        return Ok(rows);
                    }
                }
                false => context.stamp(self.bounds.joined_guards(&Witnessed::new())).await,
            }
        }
        let select = |mut connection: Pooled<DB>| async move {
            let rows = self.select(&mut connection).await;
            match self.needs().primary {
                true => connection.commit(rows).await,
                false => connection.release(rows),
            }
        };
        self.database.load(self.needs(), select).await
    }

    /// What Larder is not sure of may lock rows, write, or read what a replica does not have.
    pub fn needs(&self) -> Needs {
        Needs {
            primary: self.uncached_because.is_some() || self.statement.uncertain_because.is_some(),
            snapshot: false,
        }
    }

    pub async fn select(&self, connection: &mut DB::Connection) -> Result<Vec<DB::Row>> {
        let mut sql = self.call.bound.to_sql()?;
        sql.text.extend(self.database.schema.comment::<DB>());
        match self.call.is_first_row {
            true => DB::fetch_first(connection, sql).await.map(Vec::from_iter),
            false => DB::fetch(connection, sql).await,
        }
    }
}

impl<DB: Dialect> Source for SelectSource<DB> {
    fn keyspace(&self) -> &Keyspace {
        &self.call.keyspace
    }

    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn uncached_because(&self) -> Option<&str> {
        self.uncached_because.as_deref()
    }

    fn is_local_only(&self) -> bool {
        self.statement.is_local_only()
            || self.call.declared.as_ref().is_some_and(Resolved::is_local_only)
    }

    fn is_outdated(&self) -> bool {
        self.statement.is_outdated()
            || self.call.declared.as_ref().is_some_and(Resolved::is_outdated)
    }

    fn is_query(&self) -> bool {
        true
    }

    fn note_unchanged_reload(&self) {
        self.add_gain(1);
    }

    fn load(
        &self,
        _: Vec<usize>,
        context: Arc<LoadContext>,
    ) -> BoxFuture<'_, Result<Vec<Option<LoadedValue>>>> {
        Box::pin(async move { Ok(vec![self.load_one(&context).await?]) })
    }
}
