//! Buffers under Sentinel and on a cluster.

use larder_tests::{PATIENCE, RedisCluster, SentinelGroup, eventually};
use sqlx::Sqlite;

use super::*;

fn cache() -> CacheBuilder {
    manual(Cache::builder("test").redis_timeout(PATIENCE))
}

#[tokio::test]
async fn a_buffer_survives_a_failover() {
    let (world, group) = (world::<Sqlite>().await, SentinelGroup::start().await);
    let cache = cache().redis_sentinel(group.urls(), SentinelGroup::SERVICE);
    group.ready_to_fail_over().await;
    let db = world.node_with(cache.clone()).await;
    db.repo::<Post>().add_views(1, 1).await.unwrap();
    assert_eq!(stored(&db, 1).await.views, 0);
    for server in &group.servers {
        eventually("replication", async || !server.keys("*:w1:*").await.is_empty()).await;
    }
    group.fail_over().await;

    let db = world.node_with(cache).await;
    db.repo::<Post>().add_views(1, 10).await.unwrap();
    eventually("a flush succeeds", async || db.flush().await.is_ok()).await;
    assert_eq!(stored(&db, 1).await.views, 11);
}

#[tokio::test]
async fn a_buffer_follows_its_slot() {
    let (world, cluster) = (world::<Sqlite>().await, RedisCluster::start().await);
    let db = world.node_with(cache().redis_cluster(cluster.urls())).await;
    let posts = db.repo::<Post>();
    posts.add_views(1, 1).await.unwrap();
    let mut keys = Vec::new();
    for node in &cluster.nodes {
        keys.extend(node.keys("*:w1:*").await);
    }
    assert_eq!(keys.len(), 1);

    let migration = cluster.begin_migration(cluster.slot_of(&keys[0]).await).await;
    posts.add_views(1, 10).await.unwrap();
    migration.move_keys(100).await;
    posts.add_views(1, 100).await.unwrap();
    migration.finish().await;
    posts.add_views(1, 1000).await.unwrap();
    assert_eq!(stored(&db, 1).await.views, 0);
    assert_eq!(posts.views_with_pending(1).await.unwrap(), Some(1111));
    eventually("a flush succeeds", async || db.flush().await.is_ok()).await;
    assert_eq!(stored(&db, 1).await.views, 1111);
}
