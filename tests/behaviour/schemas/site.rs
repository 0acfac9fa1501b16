//! A schema of the test's own, with nodes that read it from each tier.

use std::fmt::Debug;
use std::sync::Arc;

use larder::{Cache, Cached, Capture, Committed, Db, Dialect, Result};
use larder_tests::world::World;
use larder_tests::{Backend, RedisServer, TestDatabase, eventually};

pub struct Site<DB: Backend + Dialect> {
    pub writer: Db<DB>,
    pub local: Db<DB>,
    /// Has no local tier, so its hits have been through Redis.
    pub remote: Db<DB>,
    pub redis: RedisServer,
    pub database: TestDatabase<DB>,
}

impl<DB: Backend + Dialect> Site<DB> {
    pub async fn new(schema: &str) -> Self {
        Self::capturing(schema, &[]).await
    }

    pub async fn capturing(schema: &str, tables: &[&str]) -> Self {
        let (database, redis) = (TestDatabase::<DB>::new().await, RedisServer::start().await);
        database.execute(schema).await;
        let pool = database.pool(4).await;
        larder::migrate(&pool).await.unwrap();
        let capture = tables.iter().fold(Capture::new(), |capture, table| capture.table(table));
        capture.install(&pool).await.unwrap();
        let cache = || World::<DB>::cache_at(&redis.url());
        let writer = World::node_on(pool.clone(), cache()).await;
        let local = World::node_on(pool.clone(), cache()).await;
        let remote = World::node_on(pool, cache().local_capacity(0)).await;
        Self { writer, local, remote, redis, database }
    }

    /// What a read gives. The database and every node must agree on it, and it must get cached.
    pub async fn read<T: PartialEq + Debug>(&self, read: impl AsyncFn(&Db<DB>) -> Result<T>) -> T {
        let direct = read(&self.writer.bypass()).await.unwrap();
        for node in [&self.local, &self.remote, &self.writer] {
            assert_eq!(read(node).await.unwrap(), direct);
            // On a slow machine the relay may repeat an invalidation in between.
            eventually("the answer is cached", async || {
                assert_eq!(read(node).await.unwrap(), direct);
                read(&node.cached_only()).await.is_ok_and(|cached| cached == direct)
            })
            .await;
        }
        direct
    }
}

/// A node with no Redis, for what the tiers play no part in.
pub async fn lone_node<DB: Dialect>(pool: sqlx::Pool<DB>) -> Result<Db<DB>> {
    Db::new(pool, Cache::builder("test").build().await?).await
}

pub fn by_dialect<'a, DB: Backend>(postgres: &'a str, mysql: &'a str, sqlite: &'a str) -> &'a str {
    match DB::DIALECT {
        "postgres" => postgres,
        "mysql" => mysql,
        _ => sqlite,
    }
}

pub fn ids<M: Cached>(rows: &[Arc<M>]) -> Vec<M::Id> {
    rows.iter().map(|row| row.id()).collect()
}

/// Whether the commit invalidated all rows of this table.
pub fn swept(committed: &Committed, table: &str) -> bool {
    committed.guards().any(|name| name.starts_with("T:") && name.ends_with(&format!(".{table}")))
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, reason: &str) {
    let error = result.unwrap_err();
    assert!(error.is_setup() && error.to_string().contains(reason), "{error:?}");
}
