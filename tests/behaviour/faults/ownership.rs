//! A database serves one cache.

use larder::{Cache, CacheBuilder, Db, Dialect, Result};
use larder_tests::world::World;
use larder_tests::{Backend, PATIENCE, each_database, eventually};
use sqlx::{Pool, Postgres};

use super::scene::*;

fn other_cache<DB: Backend>(world: &World<DB>) -> CacheBuilder {
    Cache::builder("other").redis(world.redis.url()).redis_timeout(PATIENCE)
}

async fn take_over<DB: Dialect>(pool: Pool<DB>, cache: CacheBuilder) -> Result<Db<DB>> {
    Db::builder(pool, cache.build().await?).take_over(true).build().await
}

each_database!(
    #[tokio::test]
    async fn another_namespace_or_a_process_without_redis_is_refused() {
        let world = World::<DB>::new().await;
        let node = world.node().await;
        for cache in [other_cache(&world), Cache::builder("test")] {
            let error =
                Db::new(node.pool().clone(), cache.build().await.unwrap()).await.unwrap_err();
            assert!(error.is_setup() && error.to_string().contains("`redis:test`"), "{error}");
        }
        Shop.warm(&node).await;
    }

    #[tokio::test]
    async fn a_takeover_retires_the_old_nodes_and_a_return_starts_cold() {
        let world = World::<DB>::new().await;
        let old = world.node().await;
        Shop.warm(&old).await;
        let new = take_over(world.database.pool(2).await, other_cache(&world)).await.unwrap();
        eventually("the old node stops caching", async || !old.health().caching).await;
        new.set_price(1, 1).await.unwrap();
        Shop.assert_fresh(&old).await;

        // A retired node leaves its rows to the new cache's relay.
        outbox_empties(&new).await;
        Shop.warm(&new).await;
        old.set_price(2, 2).await.unwrap();
        Shop.becomes_fresh(&new).await;
        outbox_empties(&new).await;
        new.shutdown().await.unwrap();

        let back = take_over(world.database.pool(2).await, world.cache()).await.unwrap();
        Shop.assert_fresh(&back).await;
    }
);

#[tokio::test]
async fn a_takeover_that_is_cut_short_claims_nothing() {
    let world = World::<Postgres>::new().await;
    let first = world.node().await;
    Shop.warm(&first).await;
    first.shutdown().await.unwrap();
    let other = take_over(world.database.pool(2).await, other_cache(&world)).await.unwrap();
    other.set_price(1, 1).await.unwrap();
    other.shutdown().await.unwrap();

    let proxy = world.database.proxy().await;
    let flush = proxy.hold_request("INSERT INTO");
    let start = take_over(world.database.pool_through(&proxy, 1).await, world.cache());
    let (cut_short, ()) = tokio::join!(start, async {
        flush.held().await;
        flush.cut();
    });
    cut_short.unwrap_err();
    let back = take_over(world.database.pool(2).await, world.cache()).await.unwrap();
    Shop.assert_fresh(&back).await;
}
