//! Everything that differs between databases.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use async_trait::async_trait;
use larder_core::Result;
use sqlx::error::BoxDynError;
use sqlx::{Database, Pool};

use crate::outbox::Record;
use crate::schema::{Catalog, CatalogColumn, Table, TableName};
use crate::sql::Sql;
use crate::tx::Isolation;

/// A database that Larder supports: `sqlx::Postgres`, `sqlx::MySql` or `sqlx::Sqlite`.
#[diagnostic::on_unimplemented(
    message = "Larder has no dialect for `{Self}`",
    note = "turn on the larder feature `postgres`, `mysql` or `sqlite`; `sqlx::Any` is not supported"
)]
pub trait Dialect: Syntax {}

impl<DB: Syntax> Dialect for DB {}

/// Calls into sqlx whose bounds generic code would otherwise have to repeat.
#[async_trait]
pub trait Driver: Database {
    async fn fetch(connection: &mut Self::Connection, sql: Sql<Self>) -> Result<Vec<Self::Row>>;

    async fn fetch_first(
        connection: &mut Self::Connection,
        sql: Sql<Self>,
    ) -> Result<Option<Self::Row>>;

    async fn execute(connection: &mut Self::Connection, sql: Sql<Self>) -> Result<Executed>;

    /// Runs statements that have no arguments.
    async fn script(connection: &mut Self::Connection, sql: String) -> Result<()>;

    fn text(row: &Self::Row, column: usize) -> Result<Option<String>>;

    fn integer(row: &Self::Row, column: usize) -> Result<i64>;

    fn add_text(arguments: &mut Self::Arguments, text: &str) -> Result<(), BoxDynError>;

    fn add_integer(arguments: &mut Self::Arguments, integer: i64) -> Result<(), BoxDynError>;
}

#[derive(Debug)]
pub struct Executed {
    pub rows: u64,
    /// The id that an INSERT generated, where the database reports it.
    pub inserted_id: Option<i64>,
}

/// What a transaction leaves in the outbox.
#[derive(Debug, Default)]
pub struct Sealed {
    /// Its rows, to remove once they are invalidated.
    pub ids: Vec<i64>,
    /// What triggers wrote among them.
    pub captured: Vec<Record>,
}

/// The SQL of one database.
#[async_trait]
pub trait Syntax: Driver {
    /// Creates Larder's tables.
    const MIGRATION: &'static str;

    /// Makes transactions that install tables or triggers take turns.
    const LOCK_SETUP: Option<&'static str> = None;

    /// Runs on the relay's connection when it opens.
    const RELAY_SETUP: Option<&'static str> = None;

    /// Whether one transaction writes at a time, so that outbox rows commit in the order of their ids.
    const ONE_WRITER: bool = false;

    /// The schema of the outbox, if a trigger cannot write to any but its own.
    const CAPTURES_ONLY_IN: Option<&'static str> = None;

    /// Ends a SELECT whose rows are about to be written.
    const FOR_UPDATE: &'static str;

    /// Follows the table in an INSERT that gives no column.
    const NO_VALUES: &'static str = " DEFAULT VALUES";

    /// Whether INSERT and UPDATE take RETURNING.
    const RETURNING: bool = true;

    /// Whether an UPDATE can join the row as it was under its lock, and return from that.
    const RETURNS_OLD_ROW: bool = false;

    /// Whether the rows that a foreign key changes fire their triggers.
    const CASCADES_FIRE_TRIGGERS: bool = true;

    /// Whether names of columns that differ in case alone are the same.
    const FOLDS_CASE: bool;

    /// The function that builds a JSON object from names and values.
    const JSON_OBJECT: &'static str;

    fn quote(name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// For names in generated triggers, which cannot bind anything.
    fn literal(text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// Begins a transaction that may read and then write.
    fn begin(isolation: Option<Isolation>) -> &'static str;

    /// SQL for a column's value as text. It equals the Rust spelling for the column's
    /// [`kind`](CatalogColumn::kind), and for any kind it changes when the value does.
    fn spell(value: &str, column: &CatalogColumn) -> String;

    /// Makes a JSON value one that [`Driver::text`] can read.
    fn json_as_text(json: &str) -> String;

    /// Ends an INSERT that is to do nothing if a row has its id, given as quoted columns.
    fn unless_taken(id: &[&str]) -> String {
        format!(" ON CONFLICT ({}) DO NOTHING", id.join(", "))
    }

    /// Runs an INSERT that ends in [`unless_taken`](Self::unless_taken), and says whether it added
    /// its row.
    async fn insert_unless_taken(
        connection: &mut Self::Connection,
        sql: Sql<Self>,
    ) -> Result<bool> {
        Ok(Self::execute(connection, sql).await?.rows > 0)
    }

    /// Deletes these rows of the outbox, and waits for no other.
    fn delete_by_id(outbox: &str, ids: &[i64]) -> Result<Sql<Self>> {
        crate::outbox::with_ids(format!("DELETE FROM {outbox}"), ids)
    }

    /// Binds an [`inserted_id`](Executed::inserted_id).
    fn add_inserted_id(arguments: &mut Self::Arguments, id: i64) -> Result<(), BoxDynError> {
        Self::add_integer(arguments, id)
    }

    /// Refuses a pool through which a load could get a wrong answer.
    async fn check_pool(_pool: &Pool<Self>) -> Result<()> {
        Ok(())
    }

    /// `None` if there is no such table.
    async fn describe(
        connection: &mut Self::Connection,
        table: &TableName,
    ) -> Result<Option<Catalog>>;

    /// Creates or replaces the triggers that capture the table.
    fn capture(table: &Table, outbox: &str) -> String;

    /// Whether this error from creating a trigger says that another table has one of its name.
    fn is_trigger_taken(_error: &sqlx::Error) -> bool {
        false
    }

    /// Text that [`Catalog::capture_source`] holds if no write escapes the triggers.
    fn capture_marks(catalog: &Catalog) -> Vec<String>;

    /// Removes and returns what triggers wrote to the outbox in this transaction, unless
    /// [`seal`](Self::seal) reports that.
    async fn take_captured(
        _connection: &mut Self::Connection,
        _outbox: &str,
    ) -> Result<Vec<Record>> {
        Ok(Vec::new())
    }

    /// Whether the database has ended the transaction by itself, unknown to sqlx.
    async fn has_rolled_back(_connection: &mut Self::Connection) -> Result<bool> {
        Ok(false)
    }

    /// The last step before COMMIT. Writes `guards` to the outbox, and fails with
    /// `ErrorKind::Aborted` if COMMIT would report success for a transaction that has ended.
    async fn seal(
        connection: &mut Self::Connection,
        outbox: Option<&str>,
        guards: Option<&str>,
    ) -> Result<Sealed>;

    /// Whether this error from COMMIT proves that nothing was committed.
    fn refused_commit(error: &sqlx::Error) -> bool;
}

/// Implements [`Driver`], which reads the same for every database.
macro_rules! driver {
    ($database:ty, inserted_id: $inserted_id:expr) => {
        #[async_trait::async_trait]
        impl $crate::dialect::Driver for $database {
            async fn fetch(
                connection: &mut Self::Connection,
                sql: Sql<Self>,
            ) -> Result<Vec<Self::Row>> {
                Ok(sqlx::query_with(sqlx::AssertSqlSafe(sql.text), sql.arguments)
                    .fetch_all(connection)
                    .await?)
            }

            async fn fetch_first(
                connection: &mut Self::Connection,
                sql: Sql<Self>,
            ) -> Result<Option<Self::Row>> {
                Ok(sqlx::query_with(sqlx::AssertSqlSafe(sql.text), sql.arguments)
                    .fetch_optional(connection)
                    .await?)
            }

            async fn execute(
                connection: &mut Self::Connection,
                sql: Sql<Self>,
            ) -> Result<$crate::dialect::Executed> {
                let done = sqlx::query_with(sqlx::AssertSqlSafe(sql.text), sql.arguments)
                    .execute(connection)
                    .await?;
                let inserted_id: fn(&Self::QueryResult) -> Option<i64> = $inserted_id;
                Ok($crate::dialect::Executed {
                    rows: done.rows_affected(),
                    inserted_id: inserted_id(&done),
                })
            }

            async fn script(connection: &mut Self::Connection, sql: String) -> Result<()> {
                sqlx::Executor::execute(connection, sqlx::raw_sql(sqlx::AssertSqlSafe(sql)))
                    .await?;
                Ok(())
            }

            fn text(row: &Self::Row, column: usize) -> Result<Option<String>> {
                // As bytes: one outbox row that is not UTF-8 must not stop the relay.
                let bytes: Option<Vec<u8>> = sqlx::Row::try_get_unchecked(row, column)?;
                Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
            }

            fn integer(row: &Self::Row, column: usize) -> Result<i64> {
                Ok(sqlx::Row::try_get_unchecked(row, column)?)
            }

            fn add_text(
                arguments: &mut Self::Arguments,
                text: &str,
            ) -> Result<(), sqlx::error::BoxDynError> {
                sqlx::Arguments::add(arguments, text)
            }

            fn add_integer(
                arguments: &mut Self::Arguments,
                integer: i64,
            ) -> Result<(), sqlx::error::BoxDynError> {
                sqlx::Arguments::add(arguments, integer)
            }
        }
    };
}

use driver;
