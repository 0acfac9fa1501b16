//! A query fitted to the catalogue: the tables that it uses, through views and functions at any depth,
//! what could bound those uses, and why it cannot be cached if so.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use larder_core::guard::Guard;
use larder_core::{ErrorKind, Result};
use larder_sql::analysis::{
    Analysis, Condition, Equals, Relations, STACK_SIZE, Uncertainty, Use, UsedColumn, Writes,
};
use larder_sql::{Mentions, Name};
use sqlx::Pool;
use tokio::sync::oneshot;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::functions::Overloads;
use super::reads::{Reads, policies_of};
use super::{Schema, Table};
use crate::catalog::TableName;
use crate::dialect::Dialect;

/// With more uses, each gets its table's guard.
const MOST_BOUNDED_USES: usize = 64;

/// The parser backtracks, and some nestings could take it very long.
const LONGEST_ANALYSIS: Duration = Duration::from_secs(5);

const RETRY_AFTER: Duration = Duration::from_secs(60);

const DECLARE: &str =
    "say what it depends on, as by `depends_on_table`, or accept old results by `ttl_only`";

#[derive(Default)]
pub(crate) struct Statement {
    /// For each use, the table whose writes concern it.
    pub uses: Vec<Arc<Table>>,
    pub conditions: Vec<Condition>,
    /// The views and partitions on the way to those.
    indirect: Vec<Arc<Table>>,
    functions: Vec<Arc<Overloads>>,
    pub reads: Reads,
    /// The cause and the cure, if its result may change with no write to `uses`.
    pub uncertain_because: Option<String>,
    writes: Writes,
    is_used: AtomicBool,
    /// When to analyse it again, if a busy machine may be what made it too complex.
    retry_at: Option<Instant>,
    pub arguments: usize,
    pub time_arguments: Vec<usize>,
    /// How much following its joins has been, or would have been, worth lately.
    pub gain: AtomicI32,
    is_rewritten: OnceLock<Option<String>>,
}

impl Statement {
    pub fn is_outdated(&self) -> bool {
        let mut tables = self.uses.iter().chain(&self.indirect).chain(&self.reads.tables);
        tables.any(|it| it.is_outdated()) || self.functions.iter().any(|it| it.is_outdated())
    }

    /// The guards of the views and functions that it goes through.
    pub fn definitions(&self) -> impl Iterator<Item = Guard> {
        let views = self.indirect.iter().map(|table| table.guards.definition());
        views.chain(self.functions.iter().map(|it| it.guard.clone()))
    }

    /// The tables that it may read. Those of an uncertain one are judged by its words too.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let mentioned = self.reads.tables.iter().filter(|_| self.uncertain_because.is_some());
        self.uses.iter().chain(mentioned.filter(|table| table.catalog.holds_rows()))
    }

    /// SQL for whether a table that it uses has been rewritten since the snapshot, where that matters.
    pub fn is_rewritten<DB: Dialect>(&self) -> Option<&str> {
        let tables = self.uses.iter().flat_map(|table| {
            let parts = table.catalog.children.iter().map(|(part, _)| part.clone());
            parts.chain([table.catalog.table_name()])
        });
        self.is_rewritten.get_or_init(|| DB::is_rewritten(tables)).as_deref()
    }

    /// True once.
    pub fn is_first_use(&self) -> bool {
        !self.is_used.load(Relaxed) && !self.is_used.swap(true, Relaxed)
    }

    /// Whether it may read a table that stays out of Redis.
    pub fn is_local_only(&self) -> bool {
        self.tables().chain(&self.reads.tables).any(|table| table.is_local_only)
    }

    pub fn refuse_write(&self) -> Result<()> {
        let refusal = "a cached read cannot write; run this statement in a `Tx`, from `Db::begin`";
        if self.writes == Writes::Yes { Err(ErrorKind::Setup.error(refusal)) } else { Ok(()) }
    }

    /// The cause and the cure, if it has to run each time whatever is declared.
    pub fn may_write_because(&self) -> Option<&str> {
        let cause = "a statement is not cached, since it or a function that it calls may write; run it in a `Tx`";
        (self.writes == Writes::Maybe || self.reads.calls_writer).then_some(cause)
    }

    /// The cause and the cure, if it cannot be cached with nothing declared.
    pub fn uncached_because(&self) -> Option<&str> {
        let own = self.reads.uncached_because.as_deref().or(self.may_write_because());
        own.or(self.uncertain_because.as_deref())
            .or_else(|| self.tables().find_map(|it| it.uncached_because()))
    }

    fn doubt(&mut self, text: &Text, why: &str, cure: &str) {
        let subject =
            text.owner.as_ref().map_or("it".to_owned(), |owner| format!("{owner}, which it uses,"));
        if text.is_of_policy {
            let cause = || format!("a read in a scope is not cached, since {subject} {why}");
            self.reads.uncached_because.get_or_insert_with(cause);
        }
        let cause = || format!("a query is not cached, since {subject} {why}; {cure}{DECLARE}");
        self.uncertain_because.get_or_insert_with(cause);
    }
}

/// The SQL of a query, or of something that it uses.
struct Text {
    sql: String,
    /// What to call that something.
    owner: Option<String>,
    /// Where its names are, if not where the session looks.
    schema: Option<String>,
    /// The tables that it names, whichever table has since taken one of their names over.
    bound: Vec<TableName>,
    is_function: bool,
    /// Whether a policy has led to it. No declaration speaks for what that reads.
    is_of_policy: bool,
}

impl Text {
    fn of_query(sql: &str) -> Self {
        Self {
            sql: sql.to_owned(),
            owner: None,
            schema: None,
            bound: Vec::new(),
            is_function: false,
            is_of_policy: false,
        }
    }

    fn meaning(&self, name: &Name) -> TableName {
        let mut bound = self.bound.iter().filter(|it| it.name == name.name);
        let only = bound.next().filter(|_| bound.next().is_none());
        let schema = name.schema.as_deref().or(self.schema.as_deref());
        TableName::new(schema.or_else(|| only?.schema.as_deref()), &name.name)
    }
}

impl Schema {
    pub async fn statement<DB: Dialect>(
        &self,
        pool: &Pool<DB>,
        sql: &str,
    ) -> Result<Arc<Statement>> {
        let key = self.key_of(sql);
        match self.known_statement(key) {
            Some(statement) => Ok(statement),
            None => Box::pin(self.find_statement(pool, key, sql)).await,
        }
    }

    /// After the statement has failed, perhaps for want of a table that a migration will add.
    pub fn forget_statement(&self, sql: &str) {
        let key = self.key_of(sql);
        self.statements.remove_if(&key, |statement| statement.uncertain_because.is_some());
    }

    fn key_of(&self, sql: &str) -> u128 {
        xxh3_128_with_seed(sql.as_bytes(), self.scoped.as_ref().map_or(0, |scoped| scoped.seed))
    }

    fn known_statement(&self, key: u128) -> Option<Arc<Statement>> {
        let is_due =
            |statement: &Statement| statement.retry_at.is_some_and(|at| at < Instant::now());
        self.statements.get(&key).filter(|statement| !statement.is_outdated() && !is_due(statement))
    }

    async fn find_statement<DB: Dialect>(
        &self,
        pool: &Pool<DB>,
        key: u128,
        sql: &str,
    ) -> Result<Arc<Statement>> {
        let mut connection = self.connect(pool).await?;
        // No lock, since a program that builds its SQL brings many. Another reader may have been first.
        if let Some(statement) = self.known_statement(key) {
            return connection.release(Ok(statement));
        }
        let analysed = self.analyse::<DB>(&mut connection, sql).await.map(Arc::new);
        match connection.release(analysed) {
            Ok(statement) => {
                self.statements.insert(key, statement.clone());
                Ok(statement)
            }
            Err(error) => {
                tracing::debug!(%error, "the tables of a query cannot be described");
                let cause = "a query is not cached while the catalogue cannot be read".to_owned();
                let writes = analysis::<DB>(&Text::of_query(sql), Relations::new()).await.writes;
                let reads = Reads { uncached_because: Some(cause), ..Reads::default() };
                Ok(Arc::new(Statement { reads, writes, ..Statement::default() }))
            }
        }
    }

    async fn analyse<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        sql: &str,
    ) -> Result<Statement> {
        let reads = self.follow::<DB>(connection, Mentions::of(DB::SQL, sql)).await?;
        let (mut statement, mut seen) =
            (Statement { reads, ..Statement::default() }, HashSet::new());
        let mut next = vec![Text::of_query(sql)];
        // No bound passes into a view or a function, so one look at each stands for all its uses.
        while let Some(text) = next.pop() {
            if seen.insert((
                text.sql.clone(),
                text.schema.clone(),
                text.bound.clone(),
                text.is_function,
                text.is_of_policy,
            )) {
                next.extend(self.add_text::<DB>(connection, &text, &mut statement).await?);
            }
        }
        let is_secured = |table: &Arc<Table>| policies_of(table, true).is_some();
        if statement.reads.tables.iter().any(is_secured)
            && statement.reads.uncached_because.is_none()
        {
            // Its policies may not have been reached, whatever is declared.
            let cause = "a query that Larder cannot be sure of is not cached, since it uses row-level security";
            statement.reads.uncached_because =
                statement.uncertain_because.as_ref().map(|_| cause.into());
        }
        if statement.uncertain_because.is_some() || statement.uses.len() > MOST_BOUNDED_USES {
            statement.conditions.clear();
        }
        Ok(statement)
    }

    /// Gives the texts that this one leads to.
    async fn add_text<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        text: &Text,
        statement: &mut Statement,
    ) -> Result<Vec<Text>> {
        let mut tables = HashMap::new();
        let names = analysis::<DB>(text, Relations::new()).await.uses.into_iter();
        for name in HashSet::<Name>::from_iter(names.map(|it| it.name)) {
            let table = self.find_table::<DB>(connection, &text.meaning(&name)).await?;
            tables.extend(table.map(|table| (name, table)));
        }
        let relations = tables.iter().map(|(name, it)| (name.clone(), it.catalog.relation()));
        let analysis = analysis::<DB>(text, relations.collect()).await;
        self.add_doubts::<DB>(&analysis, text, statement);

        let (mut next, mut positions) = (Vec::new(), Vec::new());
        for Use { name, may_be_cte } in &analysis.uses {
            let first = statement.uses.len();
            match tables.get(name) {
                Some(table) => {
                    next.extend(self.add_use::<DB>(connection, table, text, statement).await?);
                    next.extend(policies_of(table, text.owner.is_some()).map(|sql| Text {
                        sql,
                        owner: Some(format!("a policy of {}", table.catalog.table_name())),
                        schema: None,
                        bound: table.catalog.bound_tables.clone(),
                        is_function: true,
                        is_of_policy: true,
                    }));
                }
                None if *may_be_cte => {}
                None => {
                    let name = TableName::from(name.clone());
                    statement.doubt(text, &format!("reads {name}, which is no table or view"), "");
                }
            }
            positions.push((statement.uses.len() == first + 1).then_some(first));
        }
        // A name in a function may be one of its arguments.
        let conditions = analysis.conditions.into_iter().filter(|_| !text.is_function);
        statement.conditions.extend(conditions.filter_map(|it| renumbered(it, &positions)));

        let calls = self.calls::<DB>(connection, &analysis.calls, &analysis.possible_calls).await?;
        if let Some(name) = calls.unknown {
            let why = format!("calls `{name}`, whose result may change though no known table does");
            statement.doubt(text, &why, "bind that result as an argument, ");
        }
        statement.functions.extend(calls.overloads);
        let owner = || Some("a function".to_owned());
        let bodies = calls.statements.into_iter();
        next.extend(bodies.map(|sql| Text {
            sql,
            owner: owner(),
            schema: None,
            bound: Vec::new(),
            is_function: true,
            is_of_policy: text.is_of_policy,
        }));
        Ok(next)
    }

    fn add_doubts<DB: Dialect>(&self, analysis: &Analysis, text: &Text, statement: &mut Statement) {
        let bind_time = "bind the time as an argument, ";
        let mut uncertainty = analysis.uncertainty.clone();
        if text.owner.is_none() {
            (statement.writes, statement.arguments) = (analysis.writes, analysis.arguments);
            statement.time_arguments.clone_from(&analysis.time_arguments);
        } else if !analysis.time_arguments.is_empty() {
            uncertainty.get_or_insert(Uncertainty::TimeFromText);
        }
        if analysis.reads_session && statement.reads.uncached_because.is_none() {
            let mentions = Mentions::of(DB::SQL, &text.sql);
            statement.reads.uncached_because = self.session_cause(true, &mentions, None);
        }
        match uncertainty {
            None => {}
            Some(Uncertainty::Syntax) => {
                statement.doubt(text, "has SQL that Larder cannot analyse", "")
            }
            Some(Uncertainty::TooComplex) => {
                statement.retry_at = Some(Instant::now() + RETRY_AFTER);
                statement.doubt(text, "is too long or too deep to analyse", "")
            }
            Some(Uncertainty::Locks) => statement.doubt(text, "locks rows", "run it in a `Tx`, "),
            Some(Uncertainty::Clock) => {
                statement.doubt(
                    text,
                    "reads the clock, or has text such as 'now'",
                    "bind the time or the text as an argument, ",
                );
            }
            Some(Uncertainty::TimeFromText) => {
                statement.doubt(text, "makes a time of what may be text such as 'now'", bind_time);
            }
            Some(Uncertainty::State(what)) => statement.doubt(text, &format!("reads {what}"), ""),
        }
    }

    /// Gives the definition of a view, or of the columns that are computed as they are read.
    async fn add_use<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        table: &Arc<Table>,
        text: &Text,
        statement: &mut Statement,
    ) -> Result<Option<Text>> {
        let (catalog, name) = (&table.catalog, table.catalog.table_name());
        if let Some(what) = catalog.unfollowed() {
            statement.doubt(
                text,
                &format!("reads {name}, {what}, whose writes Larder cannot follow"),
                "",
            );
            statement.indirect.push(table.clone());
            return Ok(None);
        }
        if let Some(definition) = &catalog.view_definition {
            statement.indirect.push(table.clone());
            let (sql, owner) = (definition.clone(), Some(format!("the view {name}")));
            let schema = DB::VIEWS_USE_OWN_SCHEMA.then(|| catalog.schema.clone());
            return Ok(Some(Text {
                sql,
                owner,
                schema,
                bound: catalog.bound_tables.clone(),
                is_function: false,
                is_of_policy: text.is_of_policy,
            }));
        }
        if catalog.parents.is_empty() {
            statement.uses.push(table.clone());
        } else {
            statement.indirect.push(table.clone());
            statement.uses.extend(self.roots::<DB>(connection, name.clone()).await?);
        }
        Ok((!catalog.computed_on_read.is_empty()).then(|| Text {
            sql: format!("SELECT {}", catalog.computed_on_read.join(", ")),
            owner: Some(format!("a virtual column of {name}")),
            schema: None,
            bound: Vec::new(),
            is_function: true,
            is_of_policy: text.is_of_policy,
        }))
    }
}

/// `None` if a use is of a view, or of a table that has several roots.
fn renumbered(mut condition: Condition, positions: &[Option<usize>]) -> Option<Condition> {
    let renumber = |column: &mut UsedColumn| positions[column.of].map(|of| column.of = of);
    renumber(&mut condition.column)?;
    if let Equals::Column(other) = &mut condition.equals {
        renumber(other)?;
    }
    Some(condition)
}

/// In a thread of its own, which has the stack for it and keeps a slow parse off the runtime.
async fn analysis<DB: Dialect>(text: &Text, relations: Relations) -> Analysis {
    let ((send, analysis), sql) = (oneshot::channel(), text.sql.clone());
    let analyse = if text.owner.is_some() { Analysis::of_definition } else { Analysis::of };
    let thread = thread::Builder::new().name("larder-sql".into()).stack_size(STACK_SIZE);
    // If there is no thread, the sender is dropped.
    let _ = thread.spawn(move || drop(send.send(analyse(DB::SQL, &sql, &relations))));
    match tokio::time::timeout(LONGEST_ANALYSIS, analysis).await {
        Ok(Ok(analysis)) => analysis,
        _ => Analysis { writes: Writes::Maybe, ..Analysis::uncertain(Uncertainty::TooComplex) },
    }
}
