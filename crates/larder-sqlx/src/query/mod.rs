//! Cached queries, and what they share with named keys.
//!
//! A query's guards are inferred from its SQL and arguments (`bounds`), and from the values that its joins
//! lead to (`witnesses`). Those that it declares are part of its name, so callers that declare different
//! things share no entry.

mod arguments;
mod bounds;
mod decode;
pub(crate) mod dependencies;
mod explain;
mod joins;
mod select;
mod source;
mod witnesses;

use std::any::{TypeId, type_name};
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, slice};

use larder_core::codec::{LoadedValue, Value, encode_query};
use larder_core::read::Source;
use larder_core::{Explanation, KeyText, Keyspace, Policy, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{Encode, Type};

pub(crate) use self::arguments::Bound;
use self::decode::Decoder;
pub use self::decode::{Checked, Decoded, Fetched, Rows, Scalars};
use self::dependencies::{Dependency, Resolved, declarations};
use self::select::{Call, SelectSource};
pub(crate) use self::source::ValueSource;
use crate::dialect::Dialect;
use crate::node::{Client, Invalidations, Shape};
use crate::repo::downcast;

/// A cached query. See [`Db::query_as`](crate::Db::query_as).
///
/// It needs no declaration. One that has a `depends_on*` or a [`tag`](Self::tag) is cached even if Larder
/// cannot tell what else may change its result, and is invalidated by that as well as by its tables.
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// let pick = db.query_scalar::<String>("SELECT sku FROM products ORDER BY random()");
/// let of_the_day = pick.depends_on::<Product>().fetch_one().await?;
/// # Ok(()) });
/// ```
#[must_use]
pub struct Query<'db, T, DB: Dialect, State = Undeclared, D = Rows> {
    client: &'db Client<DB>,
    bound: Bound<DB>,
    /// `None` until it declares something, if only `ttl_only`.
    dependencies: Option<Vec<Dependency>>,
    decoder: D,
    state: PhantomData<fn() -> (T, State)>,
}

/// The state of a [`Query`] that leaves it to Larder what invalidates it.
#[derive(Debug)]
pub enum Undeclared {}

/// The state of a [`Query`] that has said what invalidates it.
#[derive(Debug)]
pub enum Declared {}

impl<'db, T, DB: Dialect, D> Query<'db, T, DB, Undeclared, D> {
    #[inline]
    pub(crate) fn new(client: &'db Client<DB>, bound: Bound<DB>, decoder: D) -> Self {
        Self { client, bound, dependencies: None, decoder, state: PhantomData }
    }
}

impl<'db, T, DB: Dialect, State, D> Query<'db, T, DB, State, D> {
    /// Binds the next argument.
    #[inline]
    pub fn bind<'q, A: Encode<'q, DB> + Type<DB>>(mut self, argument: A) -> Self {
        self.bound.bind(argument);
        self
    }

    declarations!(Query<'db, T, DB, Declared, D>);

    /// No write invalidates it, so its result can be as old as its TTL.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let now = db.query_scalar::<String>("SELECT datetime()").ttl_only().fetch_one().await?;
    /// # Ok(()) });
    /// ```
    pub fn ttl_only(self) -> Query<'db, T, DB, Declared, D> {
        let Self { client, bound, dependencies, decoder, .. } = self;
        let dependencies = dependencies.or(Some(Vec::new()));
        Query { client, bound, dependencies, decoder, state: PhantomData }
    }

    fn depend(mut self, dependency: Dependency) -> Query<'db, T, DB, Declared, D> {
        self.dependencies.get_or_insert_default().push(dependency);
        self.ttl_only()
    }
}

impl<T, DB: Dialect, State, D: Decoder<T, DB>> Query<'_, T, DB, State, D>
where
    T: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    /// All the rows.
    #[inline]
    pub async fn fetch_all(mut self) -> Result<Arc<Vec<T>>> {
        Ok(downcast(self.fetch(false).await?).unwrap_or_default())
    }

    /// The first row, if there is one.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let free = db.query_as::<(i64,)>("SELECT id FROM products WHERE price_cents = 0");
    /// assert!(free.fetch_optional().await?.is_none());
    /// # Ok(()) });
    /// ```
    #[inline]
    pub async fn fetch_optional(mut self) -> Result<Option<Arc<T>>> {
        Ok(downcast(self.fetch(true).await?))
    }

    /// The first row, or an error for which `is_not_found` is true.
    #[inline]
    pub async fn fetch_one(mut self) -> Result<Arc<T>> {
        downcast(self.fetch(true).await?).ok_or_else(|| sqlx::Error::RowNotFound.into())
    }

    /// What invalidates its result for each table, or why it is not cached, and what is cached now.
    /// It does not run the query.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let priced = db.query_scalar::<String>("SELECT sku FROM products WHERE price_cents = $1");
    /// let explanation = priced.bind(800).explain().await?;
    /// assert_eq!(explanation.tables[0].invalidated_by, "any write");
    /// assert_eq!(explanation.tables[0].advice.as_deref(), Some("index `products.price_cents`"));
    /// # Ok(()) });
    /// ```
    pub async fn explain(mut self) -> Result<Explanation> {
        self.bound.check()?;
        let declared = self.declare().await?;
        let of_all = self.explain_as(false, declared.clone()).await?;
        let has_copy = |it: &Explanation| it.local.is_some() || it.redis.is_some();
        let of_first = self.explain_as(true, declared).await?;
        Ok(if has_copy(&of_first) && !has_copy(&of_all) { of_first } else { of_all })
    }

    #[inline]
    async fn fetch(&mut self, is_first_row: bool) -> Result<Option<Value>> {
        let read = self.client.read();
        self.bound.check()?;
        let declared = match self.dependencies {
            Some(_) => Box::pin(self.declare()).await?.map(Box::new),
            None => None,
        };
        if self.client.audit_is_due() {
            Box::pin(self.audit(is_first_row, declared.as_deref().cloned())).await;
        }
        let keyspace = self.keyspace(is_first_row);
        let source =
            || SelectSource::new(self.client, self.call(is_first_row, declared.map(|it| *it)));
        let value = read.get_one(&keyspace, &self.bound.key, source).await?;
        read.done();
        Ok(value)
    }

    /// Adds the declared guards to the entry's name.
    async fn declare(&mut self) -> Result<Option<Resolved>> {
        let Some(dependencies) = &self.dependencies else { return Ok(None) };
        let declared = dependencies::resolve(self.client, dependencies).await?;
        dependencies::spell(&declared.guards, &mut self.bound.key);
        Ok(Some(declared))
    }

    #[inline]
    fn keyspace(&self, is_first_row: bool) -> Keyspace {
        let is_declared = self.dependencies.is_some();
        let shape = Shape { types: TypeId::of::<(T, D)>(), is_first_row, is_declared };
        self.client.node.queries.keyspace(shape, self.bound.sql.as_str(), |name, sql| {
            let shape = format!("{} {is_first_row} {is_declared} {sql}", type_name::<D>());
            let of_values =
                if is_first_row { Keyspace::of_values::<T> } else { Keyspace::of_values::<Vec<T>> };
            of_values(name, &shape, const { &Policy::new() })
        })
    }

    fn call(&self, is_first_row: bool, declared: Option<Resolved>) -> Call<DB> {
        let decoder = self.decoder;
        Call {
            keyspace: self.keyspace(is_first_row),
            bound: self.bound.clone(),
            declared,
            is_first_row,
            collect: Box::new(move |rows, raw| {
                Box::pin(async move {
                    let mut rows = decoder.decode(rows).await?;
                    if !is_first_row {
                        return Ok(Some(LoadedValue::new(rows, move |all| {
                            encode_query(all, all, &raw)
                        })));
                    }
                    let encode = move |row: &T| encode_query(row, slice::from_ref(row), &raw);
                    Ok(rows.pop().map(|row| LoadedValue::new(row, encode)))
                })
            }),
        }
    }

    async fn explain_as(
        &self,
        is_first_row: bool,
        declared: Option<Resolved>,
    ) -> Result<Explanation> {
        let source = SelectSource::new(self.client, self.call(is_first_row, declared)).await?;
        let tables = source.explain_tables(&self.client.node.database.schema);
        let mut explanation = self.client.read().explain(Arc::new(source), &self.bound.key).await?;
        explanation.tables = tables;
        Ok(explanation)
    }

    async fn audit(&self, is_first_row: bool, declared: Option<Resolved>) {
        let source = SelectSource::new(self.client, self.call(is_first_row, declared)).await;
        let Some(source) = source.ok().filter(SelectSource::is_inferred) else { return };
        let tables =
            Vec::from_iter(source.statement.tables().flat_map(|table| table.wide_guards()));
        let (name, key) = (source.keyspace().label(), source.key().clone());
        let source = Box::pin(async { Ok(Arc::new(source) as Arc<dyn Source>) });
        self.client.audit(name, key, source, Invalidations::of(|it| it.changes.add(tables)));
    }
}

impl<T, DB: Dialect, State, D> fmt::Debug for Query<'_, T, DB, State, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("sql", &self.bound.sql.as_str()).finish_non_exhaustive()
    }
}
