//! Everything that differs between databases.

mod driver;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use async_trait::async_trait;
use larder_core::Result;
use sqlx::error::{BoxDynError, DatabaseError};
use sqlx::{Database, Pool};

use self::driver::driver;
pub use self::driver::{Driver, Executed};
use crate::outbox::Record;
use crate::schema::{Catalog, CatalogColumn, Table, TableName};
use crate::sql::Sql;
use crate::tx::Isolation;

/// A database that Larder supports: `sqlx::Postgres`, `sqlx::MySql` or `sqlx::Sqlite`.
///
/// It is sealed, and only the items of [`sqlx::Database`] are promised to stay.
#[diagnostic::on_unimplemented(
    message = "Larder has no dialect for `{Self}`",
    note = "turn on the larder feature `postgres`, `mysql` or `sqlite`; `sqlx::Any` is not supported"
)]
pub trait Dialect: Database + Syntax {}

/// What a transaction leaves in the outbox.
#[derive(Debug, Default)]
pub struct Saved {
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

    /// Whether a statement can also insert a row elsewhere, in a WITH whose placeholders come later.
    const INSERTS_IN_WITH: bool = false;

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
    fn capture_signs(catalog: &Catalog) -> Vec<String>;

    /// Whether the triggers' text holds `member`, the part of an image that reports this column.
    fn captures(catalog: &Catalog, _column: &str, member: &str) -> bool {
        catalog.capture_has(member)
    }

    /// Removes and returns what triggers wrote to the outbox in this transaction, unless
    /// [`save_to_outbox`](Self::save_to_outbox) reports that.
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
    async fn save_to_outbox(
        connection: &mut Self::Connection,
        outbox: Option<&str>,
        guards: Option<&str>,
    ) -> Result<Saved>;

    /// Whether this error from COMMIT proves that nothing was committed.
    fn refused_commit(error: &sqlx::Error) -> bool;

    /// Whether an error of no [`kind`](DatabaseError::kind) is the fault of the values written.
    fn blames_data(error: &dyn DatabaseError) -> bool {
        is_of_bad_data_class(error)
    }
}

fn is_of_bad_data_class(error: &dyn DatabaseError) -> bool {
    // SQLSTATEs of truncation, a trigger (09, 27, 45 and P0), a bad value, a constraint, a view's
    // check and a value too large to index.
    let classes = ["01", "09", "27", "45", "P0", "22", "23", "44", "54"];
    error.code().is_some_and(|code| classes.iter().any(|class| code.starts_with(class)))
}
