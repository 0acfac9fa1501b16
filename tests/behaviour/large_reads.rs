//! Reads of many rows, and of large ones.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::poll;
use larder::Db;
use larder_tests::world::{Product, World};
use larder_tests::{RedisCluster, RedisServer, TestDatabase, in_time};
use sqlx::Sqlite;

use crate::faults::scene::more_products;
use crate::shortcuts::without_outbox;

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "large_files")]
struct File {
    #[cache(id)]
    id: i64,
    content: String,
}

const FILES: i64 = 80;

/// 20 MB that do not compress.
const FILL: &str = "
CREATE TABLE large_files (id INTEGER PRIMARY KEY, content TEXT);
WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 80)
INSERT INTO large_files SELECT id, hex(randomblob(125000)) FROM ids";

#[tokio::test]
async fn large_rows_travel_in_replies_of_bounded_size() {
    // Redis closes a connection for which it has to hold more, which opens the breaker.
    let redis = RedisServer::options().setting("client-output-buffer-limit normal 8mb 0 0");
    let world = World::<Sqlite>::with(TestDatabase::new().await, redis.start().await).await;
    world.database.execute(FILL).await;
    let node = async |capacity| {
        without_outbox(world.database.pool(2).await, world.cache().local_capacity(capacity)).await
    };
    let loaded = node(0).await.repo::<File>().get_many(1..=FILES).await.unwrap();

    for capacity in [0, 1 << 27] {
        let files = node(capacity).await.cached_only().repo::<File>();
        assert!(files.get_many(1..=FILES).await.unwrap() == loaded);
    }
    let files = node(0).await.cached_only().repo::<File>();
    let one_by_one = join_all((1..=FILES).map(|id| files.get(id))).await;
    assert!(one_by_one.into_iter().map(Result::unwrap).eq(loaded));
}

#[tokio::test]
async fn a_large_row_is_invalidated_and_survives_the_loss_of_either_key_on_a_cluster() {
    let (world, cluster) = (World::<Sqlite>::new().await, RedisCluster::start().await);
    world.database.execute(&FILL.replace("< 80", "< 1")).await;
    let cache = world.cache().redis_cluster(cluster.urls()).local_capacity(0);
    let db = without_outbox(world.database.pool(2).await, cache).await;
    let (files, cached) = (db.repo::<File>(), db.cached_only().repo::<File>());
    for (length, lost) in [(200_000, "*:b:*"), (100_000, "*:e:*")] {
        files.modify(1, |file| file.content.truncate(length)).await.unwrap();
        assert_eq!(files.get(1).await.unwrap().unwrap().content.len(), length);
        assert_eq!(cached.get(1).await.unwrap().unwrap().content.len(), length);
        for node in &cluster.nodes {
            for key in node.keys(lost).await {
                node.run(("DEL", key)).await;
            }
        }
        assert!(cached.get(1).await.unwrap_err().is_not_cached());
    }
}

#[tokio::test]
async fn twenty_readers_of_a_long_list_fetch_its_rows_from_redis_once() {
    const ROWS: usize = 5_000;
    let world = World::<Sqlite>::new().await;
    world.database.execute(&more_products(10..10 + ROWS as i64)).await;
    let list = async |db: &Db<Sqlite>| db.repo::<Product>().by_category_id(3).await.unwrap().len();
    list(&without_outbox(world.database.pool(2).await, world.cache()).await).await;

    for capacity in [1 << 27, 0] {
        let link = world.redis.proxy().await;
        let cache = World::<Sqlite>::cache_at(&link.redis_url()).local_capacity(capacity);
        let reader = without_outbox(world.database.pool(2).await, cache).await;
        assert_eq!(join_all((0..20).map(|_| list(&reader))).await, [ROWS; 20]);
        let fetched = link.requests(":e:");
        assert!(fetched < ROWS + 100, "{fetched} entries were fetched for {ROWS} rows");
        assert_eq!(reader.stats().loads, 0);
    }
}

#[tokio::test]
async fn reads_that_their_caller_has_paused_hold_up_no_other() {
    let world = World::<Sqlite>::new().await;
    world.database.execute(&more_products(10..5_010)).await;
    let node = || async { without_outbox(world.database.pool(2).await, world.cache()).await };
    node().await.repo::<Product>().get_many(1..5_010).await.unwrap();

    let products = node().await.repo::<Product>();
    products.get(1).await.unwrap();
    // As a buffered stream does while the body of its loop runs.
    let chunks = (0..10).map(|chunk| products.get_many(10 + 500 * chunk..510 + 500 * chunk));
    let mut paused = pin!(join_all(chunks));
    assert!(poll!(&mut paused).is_pending());
    assert!(in_time("another read is answered", products.get(2)).await.unwrap().is_some());
    assert!(paused.await.iter().all(Result::is_ok));
}
