//! Everything that differs between databases: SQL text, catalogue queries and error codes.
//!
//! Code above this module is generic over [`Dialect`] and names no database. Every name in SQL is
//! quoted and every value is bound.

mod argument;
mod connection;
mod driver;
mod errors;
mod image;
mod inspect;
#[cfg(feature = "mysql")]
pub(crate) mod mysql;
pub(crate) mod outbox;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod sessions;
mod sorting;
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod triggers;

use async_trait::async_trait;
use larder_core::Result;
use larder_core::codec::Raw;
use larder_sql::analysis::Scalar;
use sqlx::error::{BoxDynError, DatabaseError};
use sqlx::{Database, Encode, Pool};

pub use self::argument::Argument;
pub(crate) use self::argument::Reading;
pub(crate) use self::connection::{OpenTransaction, Pooled, in_time, outside_pool};
use self::driver::driver;
pub use self::driver::{Driver, Executed};
use self::errors::is_of_bad_data_class;
pub(crate) use self::errors::{is_bad_data, is_retryable, is_unknown_column, without_values};
pub use self::image::{Change, Image, Watched};
pub use self::inspect::{Inspect, ProcessLocks, Session, WrittenTable};
use self::outbox::OutboxEnd;
pub use self::sessions::{Position, Sessions};
pub use self::sorting::Sorting;
pub use self::sql::{BindKeyPart, Binder, QueryParts, Sql};
pub use self::triggers::{Saved, TriggerStatus, Triggers};
use crate::catalog::{Catalog, CatalogColumn, TableName};

/// A database that Larder supports: `sqlx::Postgres`, `sqlx::MySql` or `sqlx::Sqlite`.
///
/// It is sealed, and only the items of [`sqlx::Database`] are promised to stay.
#[diagnostic::on_unimplemented(
    message = "Larder has no dialect for `{Self}`",
    note = "turn on the larder feature `postgres`, `mysql` or `sqlite`; `sqlx::Any` is not supported"
)]
pub trait Dialect: Database + Syntax + Sorting + Triggers + Inspect + Sessions {}

/// An isolation level. SQLite is serializable at each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Each statement sees what had been committed when it began.
    ReadCommitted,
    /// Every statement sees one snapshot.
    RepeatableRead,
    /// As if transactions ran one at a time.
    Serializable,
}

/// Bytes that differ exactly if the database would receive another value.
pub type Sent = Result<Vec<u8>, BoxDynError>;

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

    /// Ends a SELECT whose rows are about to be written.
    const FOR_UPDATE: &'static str;

    /// Follows the table in an INSERT that gives no column.
    const NO_VALUES: &'static str = " DEFAULT VALUES";

    /// Whether INSERT and UPDATE take RETURNING.
    const RETURNING: bool = true;

    /// How many bytes of values an INSERT of several rows may have, where the protocol has a limit.
    const MOST_BYTES: Option<usize> = None;

    /// Whether an UPDATE can join the row as it was under its lock, and return from that.
    const RETURNS_OLD_ROW: bool = false;

    /// Whether the rows that a foreign key changes fire their triggers.
    const CASCADES_FIRE_TRIGGERS: bool = true;

    /// Whether a trigger looks for a name where the session does, and not beside its table.
    const TRIGGERS_USE_SESSION_PATH: bool = false;

    /// Whether a view looks for a name beside itself, and the catalogue leaves it unqualified.
    const VIEWS_USE_OWN_SCHEMA: bool = false;

    /// Begins a transaction whose statements all see what had been committed at the first.
    const BEGIN_SNAPSHOT: &'static str;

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

    /// What has been encoded so far, where sqlx shows it.
    fn bytes_in(buffer: &Self::ArgumentBuffer) -> Option<&[u8]>;

    /// The value of an argument of the type with this name, from what was [`buffered`](Self::buffered).
    fn argument(type_name: &str, sent: &[u8]) -> Option<Argument>;

    /// Reads an argument whose value says all that sqlx would send, so that only a miss has to bind it.
    /// Also gives a number for its type.
    fn read_plain<'q>(_value: &impl Encode<'q, Self>, _type_name: &str) -> Option<(Argument, u8)> {
        None
    }

    /// Binds what [`read_plain`](Self::read_plain) gave.
    fn add_plain(
        _arguments: &mut Self::Arguments,
        _value: &Argument,
        _type: u8,
    ) -> Result<(), BoxDynError> {
        Ok(())
    }

    /// Like [`argument`](Self::argument), for a variant of an enum, whose type has a name of its own if it is text.
    fn variant(type_name: &str, sent: &[u8]) -> Option<Argument> {
        Self::argument(type_name, sent)
    }

    /// Binds a value of the column's kind, to be compared with it.
    fn add_scalar(
        arguments: &mut Self::Arguments,
        value: &Scalar,
        column: &CatalogColumn,
    ) -> Result<(), BoxDynError>;

    /// SQL for whether a value of a column is of another kind than the column.
    fn is_of_other_kind(_value: &str, _column: &CatalogColumn) -> String {
        "1 = 0".into()
    }

    /// A column of a row, as the database sent it.
    fn raw(row: &Self::Row, column: usize) -> Raw;

    /// Ends an INSERT that is to do nothing if a row has its id, given as quoted columns.
    fn unless_taken(id: &[&str]) -> String {
        format!(" ON CONFLICT ({}) DO NOTHING", id.join(", "))
    }

    /// The same if a row has any of its unique values.
    fn unless_duplicate(_id: &[&str]) -> String {
        " ON CONFLICT DO NOTHING".into()
    }

    /// Runs an INSERT that ends in one of those, and counts its row only if it was added.
    async fn insert_unless_taken(
        connection: &mut Self::Connection,
        sql: Sql<Self>,
    ) -> Result<Executed> {
        Self::execute(connection, sql).await
    }

    /// How far apart the ids are that one INSERT generates, from its [`inserted_id`](Executed::inserted_id) on.
    async fn id_step(_connection: &mut Self::Connection) -> Result<i64> {
        Ok(1)
    }

    /// Deletes these rows of the outbox, and waits for no other.
    fn delete_by_id(outbox: &str, ids: &[i64]) -> Result<Sql<Self>> {
        outbox::with_ids(format!("DELETE FROM {outbox}"), ids)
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

    /// Whether this error says that an earlier statement has ended the transaction.
    fn follows_failure(_error: &sqlx::Error) -> bool {
        false
    }

    /// Whether this error from COMMIT proves that nothing was committed.
    fn refused_commit(error: &sqlx::Error) -> bool;

    /// Whether an error of no [`kind`](DatabaseError::kind) is the fault of the values written.
    fn blames_data(error: &dyn DatabaseError) -> bool {
        is_of_bad_data_class(error)
    }
}

impl TableName {
    pub fn quoted<DB: Syntax>(&self) -> String {
        self.schema
            .iter()
            .chain([&self.name])
            .map(|name| DB::quote(name))
            .collect::<Vec<_>>()
            .join(".")
    }
}
