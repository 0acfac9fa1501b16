//! Cached values other than rows: queries, and what they share with named keys.
//!
//! An entry's guards are named before its load, since a guard that is read afterwards could have
//! been deleted in between. They are part of its name, so callers that declare different things
//! share no entry.

pub(crate) mod dependencies;
mod source;

use std::any::type_name;
use std::future::{Pending, pending};
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, slice};

use futures_util::future::BoxFuture;
use larder_core::codec::{LoadedValue, Raw, RawRows, encode_query};
use larder_core::{KeyPart, KeyText, Keyspace, Policy, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{Arguments, Encode, FromRow, Row, Type};

use self::dependencies::{Dependency, declarations};
pub(crate) use self::source::ValueSource;
use crate::dialect::{Dialect, Pooled, Sql};
use crate::node::Client;
use crate::repo::downcast;

/// A cached query. See [`Db::query_as`](crate::Db::query_as).
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// let price = db.query_as::<(i64,)>("SELECT price_cents FROM products WHERE id = $1").bind(2_i64);
/// assert_eq!(*price.depends_on_row::<Product>(2).fetch_one().await?, (800,));
/// # Ok(()) });
/// ```
#[must_use]
pub struct Query<'db, T, DB: Dialect, State = Undeclared> {
    client: &'db Client<DB>,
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
) -> BoxFuture<'c, Result<Option<LoadedValue>>>;

struct Rows<DB: Dialect>(Vec<DB::Row>);

impl<DB: Dialect> RawRows for Rows<DB> {
    fn width(&self, row: usize) -> usize {
        self.0[row].len()
    }

    fn column(&self, row: usize, column: usize) -> Raw {
        DB::raw(&self.0[row], column)
    }
}

impl<'db, T, DB: Dialect> Query<'db, T, DB> {
    pub(crate) fn new(client: &'db Client<DB>, sql: &str) -> Self {
        let key = KeyText::spelled(|out| out.text(sql));
        Self { client, sql: Ok(Sql::new(sql)), key, dependencies: Vec::new(), state: PhantomData }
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
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let now = db.query_as::<(String,)>("SELECT datetime()").ttl_only().fetch_one().await?;
    /// # Ok(()) });
    /// ```
    pub fn ttl_only(self) -> Query<'db, T, DB, Declared> {
        Query {
            client: self.client,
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
                Ok(Some(LoadedValue::new(rows, move |rows| encode_query(rows, rows, &raw))))
            })
        };
        Ok(self.fetch::<Vec<T>>("all", all).await?.unwrap_or_default())
    }

    /// The first row, if there is one.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let free = db.query_as::<(i64,)>("SELECT id FROM products WHERE price_cents = 0");
    /// assert!(free.depends_on::<Product>().fetch_optional().await?.is_none());
    /// # Ok(()) });
    /// ```
    pub async fn fetch_optional(self) -> Result<Option<Arc<T>>> {
        let first: Collect<DB> = |connection, sql| {
            Box::pin(async move {
                let Some(raw) = DB::fetch_first(connection, sql).await? else { return Ok(None) };
                let (row, raw) = (T::from_row(&raw)?, Rows::<DB>(vec![raw]));
                Ok(Some(LoadedValue::new(row, move |row| {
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
        let read = self.client.read();
        let sql = self.sql?;
        let mut declared = dependencies::resolve(self.client, &self.dependencies).await?;
        dependencies::spell(&declared.guards, &mut self.key);
        let key = KeyText::spelled(|out| out.text(self.key.as_str()));
        let keyspace = Keyspace::of_values::<V>("query", shape, Policy::new());
        let source = || async {
            let database = self.client.node.database.clone();
            let reads = database.schema.reads(&database.pool, &sql.text).await?;
            declared.guards.extend(reads.tables.iter().map(|it| it.catalog.guards().definition()));
            declared.tables.extend_from_slice(&reads.tables);
            declared.uncached_because =
                declared.uncached_because.or(reads.uncached_because.clone());
            Ok(ValueSource::of_statement(keyspace.clone(), declared, move |_| async move {
                let (mut connection, text) =
                    (Pooled::acquire(&database.pool).await?, sql.text.clone());
                let loaded = collect(&mut connection, sql).await;
                if loaded.is_err() {
                    database.schema.forget_reads(&text);
                }
                connection.release(loaded)
            }))
        };
        let value = read.get_one(&keyspace, &key, source).await?;
        read.done();
        Ok(downcast(value))
    }
}

impl<T, DB: Dialect, State> fmt::Debug for Query<'_, T, DB, State> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("sql", &self.sql).finish_non_exhaustive()
    }
}
