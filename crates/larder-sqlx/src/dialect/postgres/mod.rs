//! Postgres.

mod argument;
mod catalog;
mod functions;
mod inspect;
mod pooler;
mod raw;
mod sessions;

use async_trait::async_trait;
use larder_core::codec::Raw;
use larder_core::{KeyKind, Result};
use larder_sql::analysis::Scalar;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgRow};
use sqlx::{Arguments, AssertSqlSafe, Encode, PgConnection, PgPool, Postgres};

pub(crate) use self::catalog::trigger_on;
use super::outbox::{FORMAT, OutboxEnd, Uncommitted};
use super::{Argument, Driver, Isolation, Sql, Syntax, driver};
use crate::catalog::{Catalog, CatalogColumn, TableName};

/// Unless `extra_float_digits` is above zero, two floats can have one text. This makes each differ.
const UNLESS_ROUNDED: &str =
    " || CASE WHEN current_setting('extra_float_digits')::int > 0 THEN '' ELSE random()::text END";

/// A writer takes this lock before it gets an id, and keeps it to its end. Once prepared, it has
/// no process and another name.
const OUTBOX_WRITERS: &str = "
SELECT CASE WHEN pid IS NULL THEN '' ELSE virtualtransaction END FROM pg_locks
WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock'
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

driver!(Postgres, inserted_id: |_| None);

#[async_trait]
impl Syntax for Postgres {
    const MIGRATION: &'static str = include_str!("../../../migrations/postgres/0001_larder.sql");
    // The number is "larder" in ASCII.
    const LOCK_SETUP: Option<&'static str> = Some("SELECT pg_advisory_xact_lock(119165786285426)");
    // Unlike FOR UPDATE, this lets others insert rows that refer to the locked one.
    const FOR_UPDATE: &'static str = " FOR NO KEY UPDATE";
    const MOST_BYTES: Option<usize> = Some(64 << 20);
    const RETURNS_OLD_ROW: bool = true;
    const TRIGGERS_USE_SESSION_PATH: bool = true;
    const BEGIN_SNAPSHOT: &'static str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
    const FOLDS_CASE: bool = false;
    const JSON_OBJECT: &'static str = "json_build_object";

    fn begin(isolation: Option<Isolation>) -> &'static str {
        match isolation {
            None => "BEGIN",
            Some(Isolation::ReadCommitted) => "BEGIN ISOLATION LEVEL READ COMMITTED",
            Some(Isolation::RepeatableRead) => "BEGIN ISOLATION LEVEL REPEATABLE READ",
            Some(Isolation::Serializable) => "BEGIN ISOLATION LEVEL SERIALIZABLE",
        }
    }

    fn spell(value: &str, column: &CatalogColumn) -> String {
        match (column.kind, column.type_name.as_str()) {
            (KeyKind::Integer, "bool") => format!("{value}::bool::int::text"),
            (KeyKind::Bytes, "uuid") => format!("replace({value}::text, '-', '')"),
            (KeyKind::Bytes, _) => format!("encode({value}, 'hex')"),
            _ => format!("{value}::text"),
        }
    }

    /// A trigger sees NULL in a virtual column, so it names the column again, with its expression.
    /// A child may have another expression; an image with a boolean stands for the whole table.
    fn spell_more(row: &str, column: &CatalogColumn, catalog: &Catalog) -> String {
        let unless_rounded = if column.may_round { UNLESS_ROUNDED } else { "" };
        let Some(expression) = column.virtual_expression.as_ref().filter(|_| !row.is_empty())
        else {
            return unless_rounded.to_owned();
        };
        let name = Self::literal(&column.name);
        if !catalog.children.is_empty() {
            return format!(", {name}, true");
        }
        let value = format!(
            "(SELECT CAST({expression} AS {}) FROM (SELECT {row}*, TG_RELID AS tableoid) AS stored)",
            column.declared_type
        );
        format!(", {name}, {}{unless_rounded}", Self::spell(&value, column))
    }

    /// As text, since not every type has an equality, and some call different values equal.
    fn holds(quoted: &str, column: &CatalogColumn) -> [String; 2] {
        let before = format!("{quoted}::text COLLATE \"C\" IS NOT DISTINCT FROM CAST(");
        [before, format!(" AS {})::text", column.declared_type)]
    }

    fn buffered(mut buffer: PgArgumentBuffer) -> Vec<u8> {
        std::mem::take(&mut *buffer)
    }

    fn bytes_in(buffer: &PgArgumentBuffer) -> Option<&[u8]> {
        Some(buffer)
    }

    fn argument(type_name: &str, sent: &[u8]) -> Option<Argument> {
        argument::read(type_name, sent)
    }

    #[inline]
    fn read_plain<'q>(value: &impl Encode<'q, Self>, type_name: &str) -> Option<(Argument, u8)> {
        argument::read_plain(value, type_name)
    }

    fn add_plain(
        arguments: &mut PgArguments,
        value: &Argument,
        plain_type: u8,
    ) -> Result<(), BoxDynError> {
        argument::add_plain(arguments, value, plain_type)
    }

    /// Any other type is refused by a column of text or of an enum.
    fn variant(type_name: &str, sent: &[u8]) -> Option<Argument> {
        argument::read(type_name, sent).or_else(|| argument::read("TEXT", sent))
    }

    fn add_scalar(
        arguments: &mut PgArguments,
        value: &Scalar,
        column: &CatalogColumn,
    ) -> Result<(), BoxDynError> {
        argument::add(arguments, value, column)
    }

    fn raw(row: &PgRow, column: usize) -> Raw {
        raw::column(row, column).unwrap_or(Raw::Unknown)
    }

    fn delete_by_id(outbox: &str, ids: &[i64]) -> Result<Sql<Self>> {
        let mut sql = Sql::<Self>::new(format!("DELETE FROM {outbox} WHERE id = ANY("));
        sql.bind(|arguments| arguments.add(ids))?.push(")");
        Ok(sql)
    }

    async fn check_pool(pool: &PgPool) -> Result<()> {
        pooler::check(pool).await
    }

    async fn describe(connection: &mut PgConnection, table: &TableName) -> Result<Option<Catalog>> {
        catalog::describe(connection, table).await
    }

    async fn column_names(connection: &mut PgConnection, catalog: &Catalog) -> Result<Vec<String>> {
        catalog::column_names(connection, catalog).await
    }

    async fn outbox_end(
        connection: &mut PgConnection,
        outbox: &str,
        _after: i64,
    ) -> Result<Option<OutboxEnd>> {
        let use_id = format!(
            "BEGIN; INSERT INTO {outbox} (format) VALUES ({FORMAT}) RETURNING id; ROLLBACK"
        );
        let rows = sqlx::raw_sql(AssertSqlSafe(use_id)).fetch_all(&mut *connection).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let writers = sqlx::query_scalar(OUTBOX_WRITERS).bind(outbox).fetch_all(connection).await?;
        Ok(Some(OutboxEnd {
            id: Self::integer(row, 0)?,
            uncommitted: Uncommitted::Writers(writers),
        }))
    }

    fn follows_failure(error: &sqlx::Error) -> bool {
        code(error).is_some_and(|code| code == "25P02")
    }

    fn refused_commit(error: &sqlx::Error) -> bool {
        // A lost connection, a shutdown, a system error or "statement completion unknown".
        let undecided = ["08", "57", "58", "XX", "40003"];
        code(error).is_some_and(|code| !undecided.iter().any(|class| code.starts_with(class)))
    }
}

pub(crate) fn code(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}
