//! How the read path loads a query.
//!
//! One-snapshot: the witnesses that vouch for a result are read in the snapshot that gave it. In a later
//! one, a commit that has not invalidated yet could have led the query to a row that nothing guards, and
//! another could have led the witnesses back.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;
use futures_util::future::BoxFuture;
use larder_core::codec::{LoadedValue, Raw};
use larder_core::guard::Guards;
use larder_core::read::{LoadContext, Source};
use larder_core::{KeyText, Keyspace, Result, ScopeId};
use sqlx::Row;

use super::arguments::Bound;
use super::bounds::{Bounds, Values};
use super::dependencies::Resolved;
use super::witnesses;
use crate::dialect::{Dialect, Pooled, without_values};
use crate::node::{Client, Database, Needs, Queries};
use crate::schema::Statement;

/// Joins are followed from this gain on: after two reloads that found nothing changed.
const WORTH_FOLLOWING: i32 = 2;

/// Bounds the gain, so that a statement's past does not outweigh its present.
const MOST_GAIN: i32 = 32;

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
    database: Arc<Database<DB>>,
    scope: ScopeId,
    queries: Arc<Queries>,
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

    pub fn follows_joins(&self) -> bool {
        self.statement.gain.load(Relaxed) >= WORTH_FOLLOWING
    }

    fn add_gain(&self, gain: i32) {
        let added = |so_far: i32| Some((so_far + gain).clamp(-MOST_GAIN, MOST_GAIN));
        let _ = self.statement.gain.fetch_update(Relaxed, Relaxed, added);
    }

    pub fn key(&self) -> &KeyText {
        &self.call.bound.key
    }

    async fn load_one(&self, context: &LoadContext) -> Result<Option<LoadedValue>> {
        let mut guessed = Values::new();
        if !self.bounds.witnesses.is_empty() && context.is_cacheable() {
            if self.follows_joins() {
                guessed = self.guess().await?;
            }
            context.stamp(self.bounds.joined_guards(&guessed)).await;
        }
        let snapshot = guessed.iter().any(Option::is_some) && context.is_cacheable();
        let mut guessed = snapshot.then_some(&guessed);
        let rows = loop {
            let needs = Needs { snapshot: guessed.is_some(), ..self.needs() };
            let select = move |connection| self.select(connection, guessed, context);
            match self.database.load(needs, select).await.transpose() {
                Some(rows) => break rows,
                None => guessed = None,
            }
        };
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

    async fn guess(&self) -> Result<Values> {
        let read = |mut connection: Pooled<DB>| async move {
            let guessed = witnesses::read::<DB>(&mut connection, &self.bounds).await;
            Ok(connection.release(guessed))
        };
        let guessed = self.database.load(self.needs(), read).await?.unwrap_or_else(|error| {
            // The role may have a view, and no right to the tables behind it.
            tracing::debug!(error = without_values(&error), "a join cannot be followed");
            self.add_gain(-2 * MOST_GAIN);
            Values::new()
        });
        self.add_gain(if guessed.iter().any(Option::is_some) { 1 } else { -2 });
        Ok(guessed)
    }

    /// What Larder is not sure of may lock rows, write, or read what a replica does not have.
    fn needs(&self) -> Needs {
        Needs {
            primary: self.uncached_because.is_some() || self.statement.uncertain_because.is_some(),
            snapshot: false,
        }
    }

    /// `None` if its snapshot would not do, which a statement by itself does not need.
    async fn select(
        &self,
        mut connection: Pooled<DB>,
        guessed: Option<&Values>,
        context: &LoadContext,
    ) -> Result<Option<Vec<DB::Row>>> {
        let mut sql = self.call.bound.to_sql();
        sql.iter_mut().for_each(|sql| sql.text.extend(self.database.schema.comment::<DB>()));
        let rows = match sql {
            Ok(sql) if self.call.is_first_row => {
                DB::fetch_first(&mut connection, sql).await.map(Vec::from_iter)
            }
            Ok(sql) => DB::fetch(&mut connection, sql).await,
            Err(error) => Err(error),
        };
        if let Some(guessed) = guessed.filter(|_| rows.is_ok()) {
            if DB::is_rewritten(&mut connection, &self.stored_tables()).await.unwrap_or(true) {
                context.do_not_cache();
                return connection.release(Ok(None));
            }
            let found = witnesses::read::<DB>(&mut connection, &self.bounds).await;
            if !found.is_ok_and(|found| witnesses::are_among(&found, guessed)) {
                context.do_not_cache();
            }
        } else if self.needs().primary {
            return connection.commit(rows).await.map(Some);
        }
        connection.release(rows).map(Some)
    }

    /// The quoted names of the tables that it reads, and of their parts.
    fn stored_tables(&self) -> Vec<String> {
        let names = self.statement.uses.iter().flat_map(|table| {
            let parts = table.catalog.children.iter().map(|(part, _)| part.quoted::<DB>());
            parts.chain([table.catalog.table_name().quoted::<DB>()])
        });
        names.collect()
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
