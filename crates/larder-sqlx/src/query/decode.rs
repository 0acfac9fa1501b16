//! The ways in which a query's rows become values.

use std::fmt;

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{self, BoxStream};
use sqlx::{Database, Describe, Either, Execute, Executor, FromRow, SqlStr};

pub type Decoded<T> = BoxFuture<'static, sqlx::Result<Vec<T>>>;

/// Only Larder implements it.
pub trait Decoder<T, DB: Database>: Copy + Send + Sync + 'static {
    fn decode(self, rows: Vec<DB::Row>) -> Decoded<T>;
}

/// A [`Query`](super::Query) whose rows are decoded by `FromRow`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Rows;

/// A [`Query`](super::Query) that gives the first column of each row.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scalars;

/// A [`Query`](super::Query) whose rows are decoded as sqlx's macros have checked them.
pub struct Checked<T, DB: Database>(pub(crate) fn(Fetched<DB>) -> Decoded<T>);

impl<T: for<'r> FromRow<'r, DB::Row> + Send + 'static, DB: Database> Decoder<T, DB> for Rows {
    fn decode(self, rows: Vec<DB::Row>) -> Decoded<T> {
        Box::pin(ready(rows.iter().map(T::from_row).collect()))
    }
}

impl<T: Send + 'static, DB: Database> Decoder<T, DB> for Scalars
where
    (T,): for<'r> FromRow<'r, DB::Row>,
{
    fn decode(self, rows: Vec<DB::Row>) -> Decoded<T> {
        Box::pin(ready(rows.iter().map(|row| Ok(<(T,)>::from_row(row)?.0)).collect()))
    }
}

impl<T: 'static, DB: Database> Decoder<T, DB> for Checked<T, DB> {
    fn decode(self, rows: Vec<DB::Row>) -> Decoded<T> {
        self.0(Fetched(rows))
    }
}

impl<T, DB: Database> Clone for Checked<T, DB> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, DB: Database> Copy for Checked<T, DB> {}

impl<T, DB: Database> fmt::Debug for Checked<T, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Checked")
    }
}

/// Answers any query with rows that have been fetched already. sqlx's macros decode rows in no other way.
pub struct Fetched<DB: Database>(Vec<DB::Row>);

impl<DB: Database> fmt::Debug for Fetched<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Fetched")
    }
}

fn no_connection<'e, T>() -> BoxFuture<'e, sqlx::Result<T>> {
    Box::pin(async {
        Err(sqlx::Error::InvalidArgument("these are rows, and no connection".into()))
    })
}

impl<'c, DB: Database> Executor<'c> for Fetched<DB> {
    type Database = DB;

    fn fetch_many<'e, 'q: 'e, E: 'q + Execute<'q, DB>>(
        self,
        _: E,
    ) -> BoxStream<'e, sqlx::Result<Either<DB::QueryResult, DB::Row>>>
    where
        'c: 'e,
    {
        Box::pin(stream::iter(self.0.into_iter().map(|row| Ok(Either::Right(row)))))
    }

    fn fetch_optional<'e, 'q: 'e, E: 'q + Execute<'q, DB>>(
        self,
        _: E,
    ) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
    where
        'c: 'e,
    {
        Box::pin(ready(Ok(self.0.into_iter().next())))
    }

    fn prepare_with<'e>(
        self,
        _: SqlStr,
        _: &'e [DB::TypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<DB::Statement>>
    where
        'c: 'e,
    {
        no_connection()
    }

    fn describe<'e>(self, _: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>>
    where
        'c: 'e,
    {
        no_connection()
    }
}
