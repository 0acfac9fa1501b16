//! Larder and the other ways to read a row through Redis.

use std::sync::Arc;

use anyhow::{Context, Result};
use cached::{AsyncRedisCache, ConcurrentCachedAsync, SerializeCachedAsync};
use larder::Db;
use multi_tier_cache::{
    CacheError, CacheManager, CacheStrategy, InvalidationConfig, L1Cache, L2Cache, MokaCacheConfig,
};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use sqlx::{PgPool, Postgres};

use crate::product::{Product, ProductRepo, TTL};
use crate::rig::{ROWS, Rig};

/// Each task works on a clone of its own. Both methods give the row's revision.
pub trait Contender: Clone + Send + 'static {
    fn read(&mut self, id: i64) -> impl Future<Output = Result<i64>> + Send;

    /// Raises the revision under the row's lock, commits, and invalidates.
    fn revise(&mut self, id: i64) -> impl Future<Output = Result<i64>> + Send;
}

fn key(id: i64) -> String {
    format!("product:{id}")
}

#[derive(Clone)]
pub struct Larder {
    pub db: Db<Postgres>,
    pub products: ProductRepo<Postgres>,
}

impl Larder {
    pub fn new(db: Db<Postgres>) -> Self {
        Self { products: db.repo::<Product>(), db }
    }

    pub async fn update(&mut self, id: i64) -> Result<i64> {
        Ok(self.products.update(&Product::edited(id)).await?.revision)
    }
}

impl Contender for Larder {
    #[inline]
    async fn read(&mut self, id: i64) -> Result<i64> {
        Ok(self.products.get(id).await?.context("a row is missing")?.revision)
    }

    async fn revise(&mut self, id: i64) -> Result<i64> {
        Ok(self.products.modify(id, |product| product.revision += 1).await?.revision)
    }
}

/// GET and serde_json on one shared connection, with DEL after the commit.
#[derive(Clone)]
pub struct HandWritten {
    pub pool: PgPool,
    pub redis: MultiplexedConnection,
}

impl HandWritten {
    pub async fn update(&mut self, id: i64) -> Result<i64> {
        let mut tx = self.pool.begin().await?;
        let stored = Product::edited(id).update(&mut *tx).await?;
        tx.commit().await?;
        let () = self.redis.del(key(id)).await?;
        Ok(stored.revision)
    }

    /// Rows that are all cached.
    pub async fn read_many(&mut self, ids: &[i64]) -> Result<Vec<Product>> {
        let keys: Vec<String> = ids.iter().copied().map(key).collect();
        let found: Vec<Vec<u8>> = self.redis.mget(keys).await?;
        found.iter().map(|json| Ok(serde_json::from_slice(json)?)).collect()
    }

    pub async fn fill(&mut self, ids: &[i64]) -> Result<()> {
        let select = sqlx::query_as("SELECT * FROM products WHERE id = ANY($1)").bind(ids);
        let rows: Vec<Product> = select.fetch_all(&self.pool).await?;
        let mut sets = redis::pipe();
        for row in rows {
            sets.set_ex(key(row.id), serde_json::to_vec(&row)?, TTL.as_secs());
        }
        Ok(sets.exec_async(&mut self.redis).await?)
    }
}

async fn cache_aside(redis: &mut impl AsyncCommands, pool: &PgPool, id: i64) -> Result<i64> {
    let key = key(id);
    if let Some(json) = redis.get::<_, Option<Vec<u8>>>(&key).await? {
        return Ok(serde_json::from_slice::<Product>(&json)?.revision);
    }
    let row = Product::select(pool, id).await?;
    let () = redis.set_ex(key, serde_json::to_vec(&row)?, TTL.as_secs()).await?;
    Ok(row.revision)
}

impl Contender for HandWritten {
    async fn read(&mut self, id: i64) -> Result<i64> {
        cache_aside(&mut self.redis, &self.pool, id).await
    }

    async fn revise(&mut self, id: i64) -> Result<i64> {
        let revision = Product::revise(&self.pool, id).await?;
        let () = self.redis.del(key(id)).await?;
        Ok(revision)
    }
}

#[derive(Clone)]
pub struct PlainSqlx(pub PgPool);

impl Contender for PlainSqlx {
    async fn read(&mut self, id: i64) -> Result<i64> {
        Ok(Product::select(&self.0, id).await?.revision)
    }

    async fn revise(&mut self, id: i64) -> Result<i64> {
        Ok(Product::revise(&self.0, id).await?)
    }
}

/// Like [`HandWritten`], with a checkout for each call.
#[derive(Clone)]
pub struct Deadpool(PgPool, deadpool_redis::Pool);

impl Deadpool {
    /// With a connection for each task, so that none waits for one.
    pub fn new(rig: &Rig, tasks: usize) -> Result<Self> {
        let redis = deadpool_redis::Config::from_url(&rig.redis_url).builder()?.max_size(tasks);
        Ok(Self(rig.pool.clone(), redis.build()?))
    }
}

impl Contender for Deadpool {
    async fn read(&mut self, id: i64) -> Result<i64> {
        cache_aside(&mut self.1.get().await?, &self.0, id).await
    }

    async fn revise(&mut self, id: i64) -> Result<i64> {
        let revision = Product::revise(&self.0, id).await?;
        let () = self.1.get().await?.del(key(id)).await?;
        Ok(revision)
    }
}

#[derive(Clone)]
pub struct CachedCrate(PgPool, AsyncRedisCache<i64, Product>);

impl CachedCrate {
    pub async fn new(rig: &Rig) -> Result<Self> {
        let cache = AsyncRedisCache::builder("product").ttl(TTL).connection_string(&rig.redis_url);
        Ok(Self(rig.pool.clone(), cache.build().await?))
    }
}

impl Contender for CachedCrate {
    async fn read(&mut self, id: i64) -> Result<i64> {
        if let Some(row) = self.1.async_cache_get(&id).await? {
            return Ok(row.revision);
        }
        let row = Product::select(&self.0, id).await?;
        self.1.async_cache_set_ref(&id, &row).await?;
        Ok(row.revision)
    }

    async fn revise(&mut self, id: i64) -> Result<i64> {
        let revision = Product::revise(&self.0, id).await?;
        self.1.async_cache_delete(&id).await?;
        Ok(revision)
    }
}

#[derive(Clone)]
pub struct MultiTier(PgPool, Arc<CacheManager>);

impl MultiTier {
    /// With invalidation across processes, and room in memory for every row.
    pub async fn new(rig: &Rig) -> Result<Self> {
        let memory = MokaCacheConfig { max_capacity: 2 * ROWS as u64, ..Default::default() };
        let manager = CacheManager::new_with_invalidation(
            Arc::new(L1Cache::new(memory)?),
            Arc::new(L2Cache::with_url(&rig.redis_url).await?),
            &rig.redis_url,
            InvalidationConfig::default(),
        );
        Ok(Self(rig.pool.clone(), Arc::new(manager.await?)))
    }
}

impl Contender for MultiTier {
    async fn read(&mut self, id: i64) -> Result<i64> {
        let failed = |error: sqlx::Error| CacheError::BackendError(error.to_string());
        let load = || async { Product::select(&self.0, id).await.map_err(failed) };
        Ok(self.1.get_or_compute_typed(&key(id), CacheStrategy::Custom(TTL), load).await?.revision)
    }

    async fn revise(&mut self, id: i64) -> Result<i64> {
        let revision = Product::revise(&self.0, id).await?;
        self.1.invalidate(&key(id)).await?;
        Ok(revision)
    }
}
