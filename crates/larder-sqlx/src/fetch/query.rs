use std::any::type_name;
use std::fmt;
use std::future::{Pending, pending};
use std::marker::PhantomData;
use std::slice;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use larder_core::codec::{Fetched, Raw, RawRows, encode_query};
use larder_core::{KeyPart, KeyText, Policy, Result, Space};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{Arguments, Encode, FromRow, Row, SqlSafeStr, Type};

use super::dependencies::{self, Dependency, declarations};
use super::loader::{Loader, LoaderSource};
use crate::connection::Pooled;
use crate::db::Db;
use crate::dialect::Dialect;
use crate::repo::downcast;
use crate::sql::Sql;

impl<DB: Dialect> Db<DB> {
    /// A query whose result is cached under its SQL and arguments.
    ///
    /// Before it can be fetched it must say what it depends on, or that it relies on its TTL alone.
    /// Its rows travel through Redis by their own `Serialize` and `Deserialize`, and stay in
    /// this process if those might alter them.
    ///
    /// ```
    /// # #[derive(sqlx::FromRow, larder::Cached)]
    /// # #[cache(table = "products")]
    /// # struct Product { #[cache(id)] id: i64, name: String, price_cents: i64 }
    /// # async fn example(db: larder::Db<sqlx::Postgres>) -> larder::Result<()> {
    /// let cheap = db
    ///     .query_as::<(i64, String)>("SELECT id, name FROM products WHERE price_cents < $1")
    ///     .bind(500_i64)
    ///     .depends_on::<Product>()
    ///     .fetch_all()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn query_as<T>(&self, sql: impl SqlSafeStr) -> Query<'_, T, DB> {
        let sql = sql.into_sql_str();
        let key = KeyText::spelled(|out| out.text(sql.as_str()));
        Query {
            db: self,
            sql: Ok(Sql::new(sql.as_str())),
            key,
            dependencies: Vec::new(),
            state: PhantomData,
        }
    }
}

/// A cached query. See [`Db::query_as`].
#[must_use]
pub struct Query<'db, T, DB: Dialect, State = Undeclared> {
    db: &'db Db<DB>,
    sql: Result<Sql<DB>>,
    key: KeyText,
    dependencies: Vec<Dependency>,
    state: PhantomData<fn() -> (T, State)>,
}

/// The state of a [`Query`] that has not said what invalidates it.
#[derive(Debug)]
pub enum Undeclared {}

/// The state of a [`Query`] that can be fetched.
#[derive(Debug)]
pub enum Declared {}

#[diagnostic::on_unimplemented(
    message = "this query does not say what invalidates it",
    note = "add `.depends_on::<Model>()`, another `depends_on_*` or `.tag(..)`; or `.ttl_only()` to accept stale results"
)]
pub trait IsDeclared {}

/// These cannot be called. An `async fn` with such a bound would report it three times.
#[doc(hidden)]
impl<T, DB: Dialect> Query<'_, T, DB, Undeclared> {
    pub fn fetch_all(self) -> Pending<Result<Arc<Vec<T>>>>
    where
        Self: IsDeclared,
    {
        pending()
    }

    pub fn fetch_optional(self) -> Pending<Result<Option<Arc<T>>>>
    where
        Self: IsDeclared,
    {
        pending()
    }

    pub fn fetch_one(self) -> Pending<Result<Arc<T>>>
    where
        Self: IsDeclared,
    {
        pending()
    }
}

/// Reads a query's rows into one value.
type Collect<DB> = for<'c> fn(
    &'c mut <DB as sqlx::Database>::Connection,
    Sql<DB>,
) -> BoxFuture<'c, Result<Option<Fetched>>>;

struct Rows<DB: Dialect>(Vec<DB::Row>);

impl<DB: Dialect> RawRows for Rows<DB> {
    fn width(&self, row: usize) -> usize {
        self.0[row].len()
    }

    fn column(&self, row: usize, column: usize) -> Raw {
        DB::raw(&self.0[row], column)
    }
}

impl<'db, T, DB: Dialect, State> Query<'db, T, DB, State> {
    /// Binds the next argument.
    pub fn bind<'q, A: Encode<'q, DB> + Type<DB> + KeyPart>(mut self, argument: A) -> Self {
        // `1` and `"1"` are spelled alike.
        self.key.text(type_name::<A>());
        argument.spell(&mut self.key);
        if let Ok(sql) = &mut self.sql
            && let Err(error) = sql.arguments.add(argument)
        {
            self.sql = Err(sqlx::Error::Encode(error).into());
        }
        self
    }

    declarations!(Query<'db, T, DB, Declared>);

    /// No write invalidates it, so its result can be as old as its TTL.
    pub fn ttl_only(self) -> Query<'db, T, DB, Declared> {
        Query {
            db: self.db,
            sql: self.sql,
            key: self.key,
            dependencies: self.dependencies,
            state: PhantomData,
        }
    }

    fn depend(mut self, dependency: Dependency) -> Query<'db, T, DB, Declared> {
        self.dependencies.push(dependency);
        self.ttl_only()
    }
}

impl<T, DB: Dialect> Query<'_, T, DB, Declared>
where
    T: for<'r> FromRow<'r, DB::Row> + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    /// All the rows.
    pub async fn fetch_all(self) -> Result<Arc<Vec<T>>> {
        let all: Collect<DB> = |connection, sql| {
            Box::pin(async move {
                let raw = Rows::<DB>(DB::fetch(connection, sql).await?);
                let rows = raw.0.iter().map(T::from_row).collect::<Result<Vec<T>, _>>()?;
                Ok(Some(Fetched::new(rows, move |rows| encode_query(rows, rows, &raw))))
            })
        };
        Ok(self.fetch::<Vec<T>>("all", all).await?.unwrap_or_default())
    }

    /// The first row, if there is one.
    pub async fn fetch_optional(self) -> Result<Option<Arc<T>>> {
        let first: Collect<DB> = |connection, sql| {
            Box::pin(async move {
                let Some(raw) = DB::fetch_first(connection, sql).await? else { return Ok(None) };
                let (row, raw) = (T::from_row(&raw)?, Rows::<DB>(vec![raw]));
                Ok(Some(Fetched::new(row, move |row| {
                    encode_query(row, slice::from_ref(row), &raw)
                })))
            })
        };
        self.fetch::<T>("first", first).await
    }

    /// The first row, or an error for which `is_not_found` is true.
    pub async fn fetch_one(self) -> Result<Arc<T>> {
        Ok(self.fetch_optional().await?.ok_or(sqlx::Error::RowNotFound)?)
    }

    async fn fetch<V>(mut self, shape: &str, collect: Collect<DB>) -> Result<Option<Arc<V>>>
    where
        V: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let read = self.db.read();
        let sql = self.sql?;
        let guards = dependencies::resolve(self.db, &self.dependencies).await?;
        dependencies::spell(&guards, &mut self.key);
        let key = KeyText::spelled(|out| out.text(self.key.as_str()));
        let space = Space::of_values::<V>("query", shape, Policy::new());
        let value = match read.local_hit(&space, &key).await {
            Some(value) => value,
            None => {
                let loader: Loader<DB> = Box::new(move |cx| {
                    Box::pin(async move {
                        let mut connection = Pooled::acquire(cx.pool()).await?;
                        let fetched = collect(&mut connection, sql).await;
                        connection.release(fetched)
                    })
                });
                let source = LoaderSource::new(self.db, space, guards, loader).of_statement();
                Box::pin(source.read(&read, key)).await?
            }
        };
        read.done();
        Ok(downcast(value))
    }
}

impl<T, DB: Dialect, State> fmt::Debug for Query<'_, T, DB, State> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("sql", &self.sql).finish_non_exhaustive()
    }
}
