//! Values under named keys, which a loader of the application's computes.

use std::sync::Arc;

use larder_core::codec::LoadedValue;
use larder_core::model::family::{guard_of, keyspace_of};
use larder_core::{CacheKey, ErrorKind, Explanation, KeyText, Result};

use super::{Cx, Db};
use crate::dialect::Dialect;
use crate::query::ValueSource;
use crate::query::dependencies::{self, Dependency, Resolved, declarations};
use crate::repo::downcast;

impl<DB: Dialect> Db<DB> {
    /// The value under a key. On a miss `loader` computes it, once for all who are waiting.
    ///
    /// The value is invalidated with the key, with every cached read that the loader makes, and with
    /// the tables of the SQL that it runs on `&cx`. For SQL on `cx.pool()`, name the key in a model's
    /// `invalidates(..)`, or declare what it reads through [`entry`](Self::entry). An error is not cached.
    ///
    /// The loader owns what it captures, since early refresh may run it after this call returns.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// larder::cache_key! { Heading(id: i64) -> Option<String> = "product:{id}:heading"; }
    ///
    /// // A write to the product invalidates the heading.
    /// let heading = db.fetch(Heading(1), |cx| async move {
    ///     let product = cx.repo::<Product>().get(1).await?;
    ///     Ok(product.map(|product| product.sku.to_lowercase()))
    /// }).await?;
    /// assert_eq!(heading.as_deref(), Some("tea-1"));
    /// # Ok(()) });
    /// ```
    pub async fn fetch<K, F, Fut>(&self, key: K, loader: F) -> Result<Arc<K::Value>>
    where
        K: CacheKey,
        F: FnOnce(Cx<DB>) -> Fut + Send + 'static,
        Fut: Future<Output = Result<K::Value>> + Send + 'static,
    {
        self.entry(key).fetch(loader).await
    }

    /// Like [`fetch`](Self::fetch), with tags or dependencies.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// larder::cache_key! { Count -> i64 = "products:count"; }
    ///
    /// let count = db.entry(Count).depends_on::<Product>().fetch(|cx| async move {
    ///     Ok(sqlx::query_scalar("SELECT count(*) FROM products").fetch_one(cx.pool()).await?)
    /// }).await?;
    /// assert_eq!(*count, 2);
    /// assert!(db.entry(Count).depends_on::<Product>().explain().await?.local.is_some());
    /// # Ok(()) });
    /// ```
    pub fn entry<K: CacheKey>(&self, key: K) -> Entry<'_, K, DB> {
        Entry { db: self, key, dependencies: Vec::new() }
    }
}

/// A key, and what else invalidates its value. See [`Db::entry`].
#[derive(Debug)]
#[must_use]
pub struct Entry<'db, K, DB: Dialect> {
    db: &'db Db<DB>,
    key: K,
    dependencies: Vec<Dependency>,
}

impl<K: CacheKey, DB: Dialect> Entry<'_, K, DB> {
    declarations!(Self);

    /// The cached value, or what `loader` computes. See [`Db::fetch`].
    pub async fn fetch<F, Fut>(self, loader: F) -> Result<Arc<K::Value>>
    where
        F: FnOnce(Cx<DB>) -> Fut + Send + 'static,
        Fut: Future<Output = Result<K::Value>> + Send + 'static,
    {
        let read = self.db.client.read();
        let (text, declared) = self.name().await?;
        let source = || async {
            let client = self.db.client.plain();
            let load = move |context| async move {
                let value = loader(Cx::new(client, context)).await?;
                Ok(Some(LoadedValue::new(value, |value| K::COMPARER.encode(value))))
            };
            let keyspace = keyspace_of::<K>().clone();
            Ok(ValueSource::new(keyspace, self.complete(declared).await?, load))
        };
        let value = read.get_one(keyspace_of::<K>(), &text, source).await?;
        read.done();
        downcast(value).ok_or_else(|| {
            ErrorKind::Other
                .error(format!("the entry of a `{}` key holds no value", K::family().name))
        })
    }

    /// What is cached for the key with these dependencies, where, and whether it counts.
    pub async fn explain(self) -> Result<Explanation> {
        let (text, declared) = self.name().await?;
        let (keyspace, guards) = (keyspace_of::<K>().clone(), self.complete(declared).await?);
        let source = ValueSource::new(keyspace, guards, |_| async { Ok(None) });
        self.db.client.read().explain(Arc::new(source), &text).await
    }

    /// The entry's key, and the guards of its dependencies.
    async fn name(&self) -> Result<(KeyText, Resolved)> {
        let mut text = KeyText::spelled(|out| self.key.spell_arguments(out));
        let mut declared = Resolved::default();
        if !self.dependencies.is_empty() {
            declared = Box::pin(dependencies::resolve(&self.db.client, &self.dependencies)).await?;
            dependencies::spell(&declared.guards, &mut text);
        }
        Ok((text, declared))
    }

    /// Adds the key's own guards, and the tables of the models that declare it.
    async fn complete(&self, mut declared: Resolved) -> Result<Resolved> {
        declared.families.push(K::family().guard());
        let database = self.db.client.database();
        database.schema.check_models_in_scope(&database.pool).await?;
        if database.scope.as_ref().is_some_and(|scope| scope.path().is_some()) {
            declared.refuse_tables(K::family().name, &database.schema);
        }
        declared.complete(&database).await?;
        declared.refuse_policies(K::family().name, &database.schema);
        declared.guards.extend(database.schema.guard().filter(|_| declared.names_tables()));
        declared.guards.extend([K::family().guard(), guard_of(&self.key)]);
        Ok(declared)
    }

    fn depend(mut self, dependency: Dependency) -> Self {
        self.dependencies.push(dependency);
        self
    }
}
