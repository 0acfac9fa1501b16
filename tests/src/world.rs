//! A database with a few products, a Redis, and nodes that use them.

use std::time::Duration;

use larder::{Cache, CacheBuilder, Db, Dialect, Freshness};
use sqlx::Pool;

use crate::{Backend, RedisServer, TestDatabase};

larder::cache_key! {
    pub Bestsellers -> Vec<i64> = "products:bestsellers";
    pub CategoryTotal(category_id: i64) -> i64 = "category:{category_id}:total";
}

/// Every model of a table shapes what its writes invalidate, so tests that need other columns,
/// indexes or keys use tables of other names.
#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "products", invalidates(Bestsellers, CategoryTotal(category_id)))]
pub struct Product {
    #[cache(id, generated)]
    pub id: i64,
    #[cache(unique)]
    pub sku: String,
    #[cache(index)]
    pub category_id: i64,
    pub price: i64,
}

impl Product {
    pub fn new(sku: &str, category_id: i64, price: i64) -> Self {
        Self { id: 0, sku: sku.to_owned(), category_id, price }
    }
}

const PRODUCTS: &str = "
CREATE TABLE products (id {id}, sku {text} NOT NULL UNIQUE, category_id BIGINT NOT NULL, price BIGINT NOT NULL);
INSERT INTO products (sku, category_id, price) VALUES ('a', 1, 100), ('b', 1, 200), ('c', 2, 300), ('d', 2, 400);";

/// Products 1 to 4 exist: skus `a` to `d`, in categories 1, 1, 2, 2, at prices 100 to 400.
pub struct World<DB: Backend> {
    pub database: TestDatabase<DB>,
    pub redis: RedisServer,
}

impl<DB: Backend + Dialect> World<DB> {
    pub async fn new() -> Self {
        Self::with(TestDatabase::new().await, RedisServer::start().await).await
    }

    pub async fn with(database: TestDatabase<DB>, redis: RedisServer) -> Self {
        database.execute(PRODUCTS).await;
        let pool = database.pool(1).await;
        larder::migrate(&pool).await.unwrap();
        pool.close().await;
        Self { database, redis }
    }

    /// A cache on the Redis at this URL, with a deadline that a loaded machine does not reach.
    pub fn cache_at(url: &str) -> CacheBuilder {
        Cache::builder("test").redis(url).redis_timeout(Duration::from_secs(20))
    }

    pub fn cache(&self) -> CacheBuilder {
        Self::cache_at(&self.redis.url())
    }

    /// A node with the default settings.
    pub async fn node(&self) -> Db<DB> {
        self.node_with(self.cache()).await
    }

    pub async fn leased_node(&self) -> Db<DB> {
        self.node_with(self.cache().freshness(Freshness::leased())).await
    }

    /// A node with no local tier.
    pub async fn redis_only_node(&self) -> Db<DB> {
        self.node_with(self.cache().local_capacity(0)).await
    }

    /// A node with no Redis. It cannot follow a node that has one on the same database.
    pub async fn in_process_node(&self) -> Db<DB> {
        self.node_with(Cache::builder("test")).await
    }

    pub async fn node_with(&self, cache: CacheBuilder) -> Db<DB> {
        Self::node_on(self.database.pool(4).await, cache).await
    }

    pub async fn node_on(pool: Pool<DB>, cache: CacheBuilder) -> Db<DB> {
        Db::new(pool, cache.build().await.unwrap()).await.unwrap()
    }
}
