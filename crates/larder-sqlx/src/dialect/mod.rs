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
use larder_core::codec::Raw;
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

/// Bytes that differ exactly if the database would receive another value.
pub type Sent = Result<Vec<u8>, BoxDynError>;

/// Where the outbox's ids have got to, and which lower ones may still appear.
#[derive(Debug)]
pub struct OutboxEnd {
    /// Above every id that had been given out.
    pub id: i64,
    pub uncommitted: Uncommitted,
}

/// What a database tells about outbox rows that have not been committed.
#[derive(Debug)]
pub enum Uncommitted {
    /// The transactions that may have some. An empty name stands for any of them.
    Writers(Vec<String>),
    /// The lowest id of any row, committed or not.
    From(Option<i64>),
}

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

    /// Whether sqlx loses its place in the protocol when a statement is dropped midway.
    const DROP_BREAKS_CONNECTION: bool = false;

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

    /// What follows a column's name and its [`spell`](Self::spell) in an image, where those alone
    /// could hide a change. `row` is empty, or in a trigger a name and a dot.
    fn spell_more(_row: &str, _column: &CatalogColumn, _catalog: &Catalog) -> String {
        String::new()
    }

    /// The SQL before and after a placeholder, for whether a column holds what storing it would.
    fn holds(quoted: &str, column: &CatalogColumn) -> [String; 2];

    /// The content of a buffer that one value was encoded to.
    fn buffered(buffer: Self::ArgumentBuffer) -> Vec<u8>;

    /// A column of a row, as the database sent it.
    fn raw(row: &Self::Row, column: usize) -> Raw;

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

    /// The names of the table's columns as they are now.
    async fn column_names(
        connection: &mut Self::Connection,
        catalog: &Catalog,
    ) -> Result<Vec<String>>;

    /// Creates or replaces the triggers that capture the table.
    fn capture(table: &Table, outbox: &str) -> String;

    /// Whether this error from creating a trigger says that another table has one of its name.
    fn is_trigger_taken(_error: &sqlx::Error) -> bool {
        false
    }

    /// Text that [`Catalog::capture_source`] holds if no write escapes the triggers.
    fn capture_signs(catalog: &Catalog) -> Vec<String>;

    /// More text that the triggers hold if they report every row that a write pushes out.
    fn reports_replaced_rows(_catalog: &Catalog) -> Option<String> {
        None
    }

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

    /// Uses up an id of the outbox, to learn where they have got to. Rows up to `after` are known to
    /// be gone. `None` for a database in which removed rows slow no scan.
    async fn outbox_end(
        _connection: &mut Self::Connection,
        _outbox: &str,
        _after: i64,
    ) -> Result<Option<OutboxEnd>> {
        Ok(None)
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
