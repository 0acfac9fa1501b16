//! How the read path loads a query.
//!
//! One-snapshot: the witnesses that vouch for a result are read in the snapshot that gave it. In a later
//! one, a commit that has not invalidated yet could have led the query to a row that nothing guards, and
//! another could have led the witnesses back.

use std::hash::{BuildHasher, Hash, Hasher};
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
use super::bounds::Bounds;
use super::dependencies::Resolved;
use super::witnesses;
use crate::dialect::{Dialect, Pooled, without_values};
use crate::node::{Client, Database, Needs, Queries, Witnessed};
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

    /// Stamps a guess at the witnesses, and runs the query in one snapshot with them. `None` if the query
    /// has yet to run, by itself.
    async fn follow_joins(&self, context: &LoadContext) -> Result<Option<Vec<DB::Row>>> {
        let mut name = FixedState::default().build_hasher();
        (self.call.bound.sql.as_str(), self.scope).hash(&mut name);
        witnesses::hash(&self.bounds, &mut name);
        let name = name.finish();
        let (mut guessed, mut is_fresh) = match self.queries.last_witnesses(name) {
            Some(last) => (last, false),
            None => (Arc::new(self.guess().await?), true),
        };
        let is_followed = |witnessed: &Witnessed| witnessed.iter().any(Option::is_some);
        self.add_gain(if is_followed(&guessed) && !context.never_hits() { 1 } else { -2 });
        loop {
            context.stamp(self.bounds.joined_guards(&guessed)).await;
            if !is_followed(&guessed) || !context.is_cacheable() {
                return Ok(None);
            }
            let needs = Needs { snapshot: true, ..self.needs() };
            let select = |connection| self.select_with_witnesses(connection);
            let Some((rows, mut found)) = self.database.load(needs, select).await? else {
                self.queries.note_witnesses(name, &Arc::default());
                context.do_not_cache();
                return Ok(None);
            };
            let all_found = Arc::new(found.clone());
            self.queries.note_witnesses(name, &all_found);
            if witnesses::are_among(&found, &guessed) {
                // A witness that was not guessed has been stamped with its table's guard.
                found
                    .iter_mut()
                    .zip(&*guessed)
                    .for_each(|(it, guess)| _ = it.take_if(|_| guess.is_none()));
                if found != *guessed {
                    context.keep_only(&self.bounds.joined_guards(&found));
                }
                return Ok(Some(rows));
            } else if is_fresh {
                context.do_not_cache();
                return Ok(Some(rows));
            }
            context.keep_only(&[]);
            (guessed, is_fresh) = (all_found, true);
        }
    }

    async fn guess(&self) -> Result<Witnessed> {
        let read = |mut connection: Pooled<DB>| async move {
            let guessed = witnesses::read::<DB>(&mut connection, &self.bounds, None).await;
            Ok(connection.release(guessed))
        };
        let guessed = self.database.load(self.needs(), read).await?.unwrap_or_else(|error| {
            // The role may have a view, and no right to the tables behind it.
            tracing::debug!(error = without_values(&error), "a join cannot be followed");
            self.add_gain(-2 * MOST_GAIN);
            None
        });
        Ok(guessed.unwrap_or_default())
    }

    /// What Larder is not sure of may lock rows, write, or read what a replica does not have.
    fn needs(&self) -> Needs {
        Needs {
            primary: self.uncached_because.is_some() || self.statement.uncertain_because.is_some(),
            snapshot: false,
        }
    }

    async fn select(&self, connection: &mut DB::Connection) -> Result<Vec<DB::Row>> {
        let mut sql = self.call.bound.to_sql()?;
        sql.text.extend(self.database.schema.comment::<DB>());
        match self.call.is_first_row {
            true => DB::fetch_first(connection, sql).await.map(Vec::from_iter),
            false => DB::fetch(connection, sql).await,
        }
    }

    /// `None` if its snapshot would not do, which a statement by itself does not need.
    async fn select_with_witnesses(
        &self,
        mut connection: Pooled<DB>,
    ) -> Result<Option<(Vec<DB::Row>, Witnessed)>> {
        let rows = match self.select(&mut connection).await {
            Ok(rows) => rows,
            Err(error) => return connection.release(Err(error)),
        };
        // After the query, whose locks keep its tables from being rewritten any more.
        let is_rewritten = DB::is_rewritten(self.statement.uses.iter().flat_map(|table| {
            let parts = table.catalog.children.iter().map(|(part, _)| part.clone());
            parts.chain([table.catalog.table_name()])
        }));
        let found = witnesses::read::<DB>(&mut connection, &self.bounds, is_rewritten.as_deref());
        let found = found.await.ok().flatten();
        connection.release(Ok(found.map(|found| (rows, found))))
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
