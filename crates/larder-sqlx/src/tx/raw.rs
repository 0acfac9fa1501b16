//! The application's own SQL in a transaction, and what it may have written.
//!
//! SQL that is run on `&mut tx` is seen, and known by its tables. Once the connection itself has been
//! lent out, anything may have run, and the commit has to find out.

use std::collections::{HashMap, HashSet};

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{TryFutureExt, TryStreamExt};
use larder_core::Result;
use larder_sql::{Effects, Name};
use sqlx::{Describe, Either, Execute, Executor, SqlStr};

use super::Tx;
use crate::catalog::TableName;
use crate::dialect::{Dialect, QueryParts};
use crate::node::Invalidations;
use crate::schema::Schema;

/// Past this many tables and functions, what a transaction wrote counts as unknown.
const MOST_NAMES: usize = 1_000;

#[derive(Default)]
pub(super) struct RawSql {
    /// Whether SQL has run that was not seen, or not understood.
    pub is_unknown: bool,
    /// Each table that it writes, and whether by TRUNCATE.
    written: HashMap<TableName, bool>,
    calls: HashSet<Name>,
}

impl RawSql {
    pub fn may_have_written(&self) -> bool {
        self.is_unknown || !self.written.is_empty() || !self.calls.is_empty()
    }

    /// Takes over that of a savepoint.
    pub fn merge(&mut self, inner: Self) {
        self.is_unknown |= inner.is_unknown;
        self.add(inner.written, inner.calls);
    }

    fn note<DB: Dialect>(&mut self, sql: &str) {
        let Effects { writes, calls, procedures, is_understood } =
            Effects::of_statements(DB::SQL, sql);
        self.is_unknown |= !is_understood || !procedures.is_empty();
        self.add(writes.into_iter().map(|write| (write.table.into(), write.truncates)), calls);
    }

    fn add(
        &mut self,
        written: impl IntoIterator<Item = (TableName, bool)>,
        calls: impl IntoIterator<Item = Name>,
    ) {
        for (table, truncates) in written {
            *self.written.entry(table).or_default() |= truncates;
        }
        self.calls.extend(calls);
        if self.written.len() + self.calls.len() > MOST_NAMES {
            *self = Self { is_unknown: true, ..Self::default() };
        }
    }

    /// Adds the tables that it is known to have written. False if it may have written others.
    pub async fn name_guards<DB: Dialect>(
        &self,
        schema: &Schema,
        connection: &mut DB::Connection,
        Invalidations { changes, declared, .. }: &mut Invalidations,
    ) -> Result<bool> {
        let calls = self.calls.iter().cloned().collect();
        let mut is_complete =
            !self.is_unknown && schema.routines::<DB>(connection, calls).await?.is_empty();
        for (name, &truncates) in self.written.iter().filter(|(name, _)| !name.is_bookkeeping()) {
            let roots = schema.roots::<DB>(connection, name.clone()).await?;
            is_complete &= !roots.is_empty() && !roots.iter().any(|table| table.catalog.is_view);
            for table in roots.iter().filter(|table| !table.catalog.is_view) {
                if (truncates || !table.is_captured) && !declared.contains(&table.whole) {
                    schema.advise_capture(table);
                    changes.add(table.wide_guards());
                } else {
                    // A trigger or a rule can run though no row changes, and capture reports none.
                    changes.add(table.guards_of_triggers().iter().cloned());
                }
            }
        }
        Ok(is_complete)
    }
}

impl<DB: Dialect> Tx<'_, DB> {
    fn note<'q>(&mut self, query: impl Execute<'q, DB>) -> QueryParts<DB> {
        let parts = QueryParts::of(query);
        self.state.raw.note::<DB>(parts.sql.as_str());
        self.state.is_untouched = false;
        self.state.conflicts.note_sql::<DB>();
        parts.with_comment(self.database.schema.comment::<DB>())
    }
}

/// Runs raw SQL so that Larder sees it: a read costs the cache nothing, and a write its own table at most.
impl<'c, DB: Dialect> Executor<'c> for &'c mut Tx<'_, DB> {
    type Database = DB;

    fn fetch_many<'e, 'q: 'e, E: 'q + Execute<'q, DB>>(
        self,
        query: E,
    ) -> BoxStream<'e, sqlx::Result<Either<DB::QueryResult, DB::Row>>>
    where
        'c: 'e,
    {
        let (parts, conflicts) = (self.note(query), self.state.conflicts.clone());
        Box::pin(
            DB::run_many(self.connection(), parts).inspect_err(move |it| conflicts.note_raw(it)),
        )
    }

    fn fetch_optional<'e, 'q: 'e, E: 'q + Execute<'q, DB>>(
        self,
        query: E,
    ) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
    where
        'c: 'e,
    {
        let (parts, conflicts) = (self.note(query), self.state.conflicts.clone());
        Box::pin(
            DB::run_optional(self.connection(), parts)
                .inspect_err(move |it| conflicts.note_raw(it)),
        )
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [DB::TypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<DB::Statement>>
    where
        'c: 'e,
    {
        DB::prepare(self.connection(), sql, parameters)
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>>
    where
        'c: 'e,
    {
        DB::describe_statement(self.connection(), sql)
    }
}
