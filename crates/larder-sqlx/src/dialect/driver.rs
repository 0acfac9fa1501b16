//! The calls into sqlx, which read the same for every database.

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use larder_core::Result;
use sqlx::error::BoxDynError;
use sqlx::{Database, Describe, Either, SqlStr};

use super::{QueryParts, Sql};

pub type Later<'e, T> = BoxFuture<'e, sqlx::Result<T>>;

pub type Steps<'e, DB> =
    BoxStream<'e, sqlx::Result<Either<<DB as Database>::QueryResult, <DB as Database>::Row>>>;

/// Calls into sqlx whose bounds generic code would otherwise have to repeat.
#[async_trait]
pub trait Driver: Database<Arguments: Clone + Sync> {
    async fn fetch(connection: &mut Self::Connection, sql: Sql<Self>) -> Result<Vec<Self::Row>>;

    async fn fetch_first(
        connection: &mut Self::Connection,
        sql: Sql<Self>,
    ) -> Result<Option<Self::Row>>;

    async fn execute(connection: &mut Self::Connection, sql: Sql<Self>) -> Result<Executed>;

    /// Runs statements that have no arguments.
    async fn script(connection: &mut Self::Connection, sql: String) -> Result<()>;

    /// This and the next three are the methods of sqlx's `Executor`.
    fn run_many(connection: &mut Self::Connection, query: QueryParts<Self>) -> Steps<'_, Self>;

    fn run_optional(
        connection: &mut Self::Connection,
        query: QueryParts<Self>,
    ) -> Later<'_, Option<Self::Row>>;

    fn prepare<'e>(
        connection: &'e mut Self::Connection,
        sql: SqlStr,
        parameters: &'e [Self::TypeInfo],
    ) -> Later<'e, Self::Statement>;

    fn describe_statement(
        connection: &mut Self::Connection,
        sql: SqlStr,
    ) -> Later<'_, Describe<Self>>;

    fn new_buffer() -> Self::ArgumentBuffer;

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

/// Implements `Dialect` and [`Driver`], which read the same for every database.
macro_rules! driver {
    ($database:ty, inserted_id: $inserted_id:expr) => {
        impl $crate::dialect::Dialect for $database {}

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

            fn run_many(
                connection: &mut Self::Connection,
                query: $crate::dialect::QueryParts<Self>,
            ) -> $crate::dialect::driver::Steps<'_, Self> {
                sqlx::Executor::fetch_many(connection, query)
            }

            fn run_optional(
                connection: &mut Self::Connection,
                query: $crate::dialect::QueryParts<Self>,
            ) -> $crate::dialect::driver::Later<'_, Option<Self::Row>> {
                sqlx::Executor::fetch_optional(connection, query)
            }

            fn prepare<'e>(
                connection: &'e mut Self::Connection,
                sql: sqlx::SqlStr,
                parameters: &'e [Self::TypeInfo],
            ) -> $crate::dialect::driver::Later<'e, Self::Statement> {
                sqlx::Executor::prepare_with(connection, sql, parameters)
            }

            fn describe_statement(
                connection: &mut Self::Connection,
                sql: sqlx::SqlStr,
            ) -> $crate::dialect::driver::Later<'_, sqlx::Describe<Self>> {
                sqlx::Executor::describe(connection, sql)
            }

            fn new_buffer() -> Self::ArgumentBuffer {
                Default::default()
            }

            fn text(row: &Self::Row, column: usize) -> Result<Option<String>> {
                // As bytes: one outbox row that is not UTF-8 must not stop the relay.
                let bytes: Option<Vec<u8>> = sqlx::Row::try_get_unchecked(row, column)?;
                let lossy = |error: std::string::FromUtf8Error| {
                    String::from_utf8_lossy(error.as_bytes()).into_owned()
                };
                Ok(bytes.map(|bytes| String::from_utf8(bytes).unwrap_or_else(lossy)))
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

pub(super) use driver;
