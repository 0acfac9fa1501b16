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

#[tokio::test]
async fn an_add_that_shares_its_trip_with_a_command_that_goes_astray_is_not_doubled() {
    let (world, cluster) = (world::<Sqlite>().await, RedisCluster::start().await);
    let db = world.node_with(cache().redis_cluster(cluster.urls())).await;
    let posts = db.repo::<Post>();
    posts.set_state(1, state("first")).await.unwrap();
    db.flush().await.unwrap();
    let mut buffer = Vec::new();
    for node in &cluster.nodes {
        buffer.extend(node.keys("*:w1:*").await.concat());
    }

    // Two nodes send each other the commands of the buffer of `state`.
    let slot = cluster.slot_of(&buffer).await;
    cluster.nodes[cluster.owner_of(slot).await].run(("DEL", &buffer)).await;
    let migration = cluster.begin_migration(slot).await;
    migration.target.run(("CLUSTER", "SETSLOT", slot, "STABLE")).await;
    // The first goes alone, and the others together.
    let (_, shared, set) = tokio::join!(
        biased;
        posts.add_views(2, 1),
        posts.add_views(1, 10),
        posts.set_state(1, state("second"))
    );
    migration.source.run(("CLUSTER", "SETSLOT", slot, "STABLE")).await;

    eventually("a flush succeeds", async || db.flush().await.is_ok()).await;
    let post = stored(&db, 1).await;
    assert_eq!((post.views, &post.state), (10, &state("second")));
    assert!(set.is_ok() && shared.unwrap_err().is_unknown_commit());
}
