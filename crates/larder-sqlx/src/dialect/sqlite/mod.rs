//! SQLite.

mod catalog;
mod inspect;

use async_trait::async_trait;
use larder_core::codec::Raw;
use larder_core::{KeyKind, Result};
use larder_sql::analysis::Scalar;
use sqlx::error::{BoxDynError, DatabaseError};
use sqlx::sqlite::{SqliteArguments, SqliteArgumentsBuffer, SqliteRow};
use sqlx::{Arguments, Row, Sqlite, SqliteConnection, TypeInfo, ValueRef};

use super::{Argument, Isolation, Sql, Syntax, driver};
use crate::catalog::{Catalog, CatalogColumn, TableName};

driver!(Sqlite, inserted_id: |done| Some(done.last_insert_rowid()));

#[async_trait]
impl Syntax for Sqlite {
    const MIGRATION: &'static str = include_str!("../../../migrations/sqlite/0001_larder.sql");
    // Removing rows can wait for the next round. Polling must not wait behind it.
    const RELAY_SETUP: Option<&'static str> = Some("PRAGMA busy_timeout = 100");
    const ONE_WRITER: bool = true;
    const FOR_UPDATE: &'static str = "";
    const VIEWS_USE_OWN_SCHEMA: bool = true;
    const BEGIN_SNAPSHOT: &'static str = "BEGIN";
    const FOLDS_CASE: bool = true;
    const JSON_OBJECT: &'static str = "json_object";

    /// Takes the write lock at once, which makes every level serializable. A transaction that
    /// took it only after reading could fail without waiting.
    fn begin(_: Option<Isolation>) -> &'static str {
        "BEGIN IMMEDIATE"
    }

    /// Any column can hold any type.
    fn spell(value: &str, _: &CatalogColumn) -> String {
        format!(
            "CASE typeof({value}) WHEN 'blob' THEN lower(hex({value})) WHEN 'real' THEN quote({value}) \
             ELSE {value} || '' END"
        )
    }

    fn holds(quoted: &str, _: &CatalogColumn) -> [String; 2] {
        [format!("{quoted} IS "), " COLLATE BINARY".into()]
    }

    /// sqlx shows the content in no other way.
    fn buffered(buffer: SqliteArgumentsBuffer) -> Vec<u8> {
        format!("{buffer:?}").into_bytes()
    }

    fn bytes_in(_: &SqliteArgumentsBuffer) -> Option<&[u8]> {
        None
    }

    /// Text that is shown with escapes is left unread.
    fn argument(_: &str, sent: &[u8]) -> Option<Argument> {
        let shown = str::from_utf8(sent).ok()?.strip_prefix("SqliteArgumentsBuffer([")?;
        Some(Argument::One(match shown.strip_suffix(")])")?.split_once('(')? {
            ("Int" | "Int64", digits) => Scalar::Integer(digits.parse().ok()?),
            ("Text" | "TextSlice", quoted) if !quoted.contains('\\') => {
                Scalar::Text(serde_json::from_str(quoted).ok()?)
            }
            ("Blob", list) => Scalar::Bytes(serde_json::from_str(list).ok()?),
            _ => return None,
        }))
    }

    fn add_scalar(
        arguments: &mut SqliteArguments,
        value: &Scalar,
        _: &CatalogColumn,
    ) -> Result<(), BoxDynError> {
        match value {
            Scalar::Integer(number) => arguments.add(number),
            Scalar::Text(text) => arguments.add(text),
            Scalar::Bytes(bytes) => arguments.add(bytes),
        }
    }

    fn is_of_other_kind(value: &str, column: &CatalogColumn) -> String {
        let kind = match column.kind {
            KeyKind::Integer => "integer",
            KeyKind::Text => "text",
            KeyKind::Bytes | KeyKind::Opaque => "blob",
        };
        format!("typeof({value}) NOT IN ('null', '{kind}')")
    }

    fn raw(row: &SqliteRow, column: usize) -> Raw {
        let Ok(value) = row.try_get_raw(column) else { return Raw::Unknown };
        let number = |number: &dyn ToString| Raw::Number(number.to_string());
        let raw = match value.type_info().name() {
            _ if value.is_null() => Ok(Raw::Null),
            "INTEGER" => row.try_get_unchecked(column).map(|it: i64| number(&it)),
            "REAL" => row.try_get_unchecked(column).map(|it: f64| number(&it)),
            "BLOB" => row.try_get_unchecked(column).map(Raw::Bytes),
            _ => row.try_get_unchecked(column).map(Raw::Text),
        };
        raw.unwrap_or(Raw::Unknown)
    }

    async fn describe(
        connection: &mut SqliteConnection,
        table: &TableName,
    ) -> Result<Option<Catalog>> {
        catalog::describe(connection, table).await
    }

    async fn column_names(
        connection: &mut SqliteConnection,
        catalog: &Catalog,
    ) -> Result<Vec<String>> {
        catalog::column_names(connection, catalog).await
    }

    /// `OR ROLLBACK`, `RAISE(ROLLBACK)` and a full disk do that. sqlx does not tell, but BEGIN
    /// fails exactly inside a transaction.
    async fn has_rolled_back(connection: &mut SqliteConnection) -> Result<bool> {
        match sqlx::raw_sql("BEGIN; ROLLBACK").execute(connection).await {
            Ok(_) => Ok(true),
            Err(sqlx::Error::Database(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn refused_commit(error: &sqlx::Error) -> bool {
        error.as_database_error().is_some()
    }

    fn blames_data(error: &dyn DatabaseError) -> bool {
        const TOOBIG_CONSTRAINT_MISMATCH: [u32; 3] = [18, 19, 20];
        let code = error.code().and_then(|code| code.parse::<u32>().ok());
        code.is_some_and(|code| TOOBIG_CONSTRAINT_MISMATCH.contains(&(code & 0xff)))
    }
}

impl super::Sessions for Sqlite {}
