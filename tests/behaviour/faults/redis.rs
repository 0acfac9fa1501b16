//! Redis refuses, stalls, is slow, full or flushed: reads and writes go on, and caching resumes.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use larder::{Db, Freshness};
use larder_tests::world::{CategoryTotal, World};
use larder_tests::{Gate, RedisServer, eventually, in_time};
use sqlx::Sqlite;

use super::scene::*;

const DEADLINE: Duration = Duration::from_millis(300);

/// A checked node, a leased one and one with no local tier. All wait out the lease.
async fn nodes(world: &World<Sqlite>, url: &str) -> [Db<Sqlite>; 3] {
    let cache = || cache_at(url).redis_timeout(DEADLINE);
    [
        world.node_with(cache()).await,
        world.node_with(cache().freshness(Freshness::leased())).await,
        world.node_with(cache().freshness(Freshness::leased()).local_capacity(0)).await,
    ]
}

async fn warm_nodes(world: &World<Sqlite>, url: &str) -> [Db<Sqlite>; 3] {
    let nodes = nodes(world, url).await;
    assert_resumed(&nodes).await;
    nodes
}

/// Each node writes and reads while Redis is out of reach.
async fn assert_deferring(nodes: &[Db<Sqlite>]) {
    for (node, price) in nodes.iter().zip(1..) {
        let committed = in_time("a write", node.set_price(1, price)).await.unwrap();
        assert!(committed.is_deferred());
        in_time("a read", Shop.assert_fresh(node)).await;
        assert!(!node.health().caching && node.health().breaker_open);
    }
}

async fn assert_resumed(nodes: &[Db<Sqlite>]) {
    for node in nodes {
        Shop.stays_fresh_until_cached(node).await;
    }
}

#[tokio::test]
async fn outage_redis_refuses_connections() {
    let world = World::new().await;
    let proxy = world.redis.proxy().await;
    let nodes = warm_nodes(&world, &proxy.redis_url()).await;
    proxy.refuse();
    assert_deferring(&nodes).await;
    proxy.accept();
    assert_resumed(&nodes).await;
}

#[tokio::test]
async fn outage_redis_stalls() {
    let world = World::new().await;
    let nodes = warm_nodes(&world, &world.redis.url()).await;
    world.redis.pause();
    in_time("a read meets the deadline", Shop.assert_fresh(&nodes[0])).await;
    assert_deferring(&nodes).await;
    world.redis.resume();
    assert_resumed(&nodes).await;
}

#[tokio::test]
async fn a_stall_opens_the_breaker_although_each_reader_gives_up_before_the_deadline() {
    let world = World::<Sqlite>::new().await;
    for local_capacity in [0, 1 << 24] {
        let proxy = world.redis.proxy().await;
        let cache = cache_at(&proxy.redis_url()).redis_timeout(DEADLINE);
        // A flush would meet the deadline too.
        let cache = cache.flush_interval(Duration::from_secs(3600));
        let cache = cache.local_capacity(local_capacity).build().await.unwrap();
        let node = Db::builder(world.database.pool(2).await, cache).outbox(false);
        let node = node.build().await.unwrap();
        Shop.warm(&node).await;
        proxy.freeze();
        assert!(node.price(1).now_or_never().is_none());
        eventually("the breaker opens", async || node.health().breaker_open).await;
    }
}

#[tokio::test]
async fn outage_redis_is_slower_than_the_deadline() {
    let world = World::new().await;
    let proxy = world.redis.proxy().await;
    let nodes = warm_nodes(&world, &proxy.redis_url()).await;
    proxy.delay(DEADLINE * 10);
    assert_deferring(&nodes).await;
    proxy.delay(Duration::ZERO);
    assert_resumed(&nodes).await;
}

#[tokio::test]
async fn outage_redis_is_absent_at_the_start() {
    let mut world = World::new().await;
    world.redis.kill();
    let nodes = nodes(&world, &world.redis.url()).await;
    assert_deferring(&nodes).await;
    world.redis.restart().await;
    assert_resumed(&nodes).await;
}

#[tokio::test]
async fn outage_redis_is_stalled_at_the_start() {
    let world = World::<Sqlite>::new().await;
    world.redis.pause();
    let nodes = [world.node_with(world.cache().redis_timeout(DEADLINE)).await];
    assert_deferring(&nodes).await;
    world.redis.resume();
    assert_resumed(&nodes).await;
}

#[tokio::test]
async fn outage_redis_restarts_from_a_snapshot_that_holds_deleted_guards() {
    let mut world = World::<Sqlite>::new().await;
    let nodes = [world.node().await, world.redis_only_node().await];
    assert_resumed(&nodes).await;
    world.redis.run("SAVE").await;
    assert!(!nodes[0].set_price(1, 1).await.unwrap().is_deferred());
    outbox_empties(&nodes[0]).await;
    world.redis.restart().await;
    assert!(!world.redis.keys("*products:id:1").await.is_empty());
    assert_resumed(&nodes).await;
}

#[tokio::test]
async fn outage_redis_is_full_also_at_the_start() {
    let world = World::<Sqlite>::new().await;
    let mut nodes = vec![world.node().await, world.redis_only_node().await];
    assert_resumed(&nodes).await;
    world.redis.run(("CONFIG", "SET", "maxmemory", 1)).await;
    assert!(!nodes[0].set_price(1, 1).await.unwrap().is_deferred());
    nodes.push(world.node().await);
    for node in &nodes {
        Shop.assert_fresh(node).await;
    }
    assert_eq!(nodes[1].cached_only().price(3).await, 300);
    world.redis.run(("CONFIG", "SET", "maxmemory", 0)).await;
    assert_resumed(&nodes).await;
}

#[tokio::test]
async fn outage_redis_is_flushed_under_warm_local_tiers() {
    let world = World::<Sqlite>::new().await;
    let nodes = [world.leased_node().await, world.node().await, world.redis_only_node().await];
    assert_resumed(&nodes).await;
    world.redis.run("FLUSHALL").await;
    assert!(!nodes[0].set_price(1, 1).await.unwrap().is_deferred());
    assert_resumed(&nodes).await;
}

#[tokio::test]
async fn failover_a_node_that_was_late_to_leave_the_old_primary_makes_up_for_its_deletes() {
    let (world, old) = (World::<Sqlite>::new().await, RedisServer::start().await);
    let sentinel = RedisServer::options().sentinel().start().await;
    sentinel.run(("SENTINEL", "MONITOR", "main", "127.0.0.1", old.port(), 1)).await;
    // No outbox, whose row a relay might chance upon before the writer has removed it.
    let cache = world.cache().redis_sentinel([sentinel.url()], "main").build().await.unwrap();
    let late =
        Db::builder(world.database.pool(2).await, cache).outbox(false).build().await.unwrap();
    let moved = without_outbox(&world, &world.redis.url()).await;
    Shop.warm(&late).await;
    Shop.warm(&moved).await;
    assert!(!late.set_price(1, 1).await.unwrap().is_deferred());
    assert_eq!(moved.price(1).await, 100);

    sentinel.run(("SENTINEL", "REMOVE", "main")).await;
    sentinel.run(("SENTINEL", "MONITOR", "main", "127.0.0.1", world.redis.port(), 1)).await;
    Shop.becomes_fresh(&moved).await;
    Shop.stays_fresh_until_cached(&late).await;
}

#[tokio::test]
async fn no_deadline_is_paid_while_the_breaker_is_open() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let patient = cache_at(&proxy.redis_url()).redis_timeout(Duration::from_secs(3600));
    let nodes = [world.node_with(patient).await];
    assert_resumed(&nodes).await;
    proxy.freeze();
    let connections = proxy.connections();
    proxy.cut();
    eventually("the node tries to connect", async || proxy.connections() > connections).await;
    assert_deferring(&nodes).await;
    proxy.thaw();
    assert_resumed(&nodes).await;
}

#[tokio::test]
async fn crossed_replies_a_late_answer_reaches_no_other_read() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let cache = cache_at(&proxy.redis_url()).redis_timeout(DEADLINE).local_capacity(0);
    let node = world.node_with(cache).await;
    Shop.warm(&node).await;
    let answer = proxy.hold_reply("");
    eventually("a read of the first row times out", async || {
        assert_eq!(node.price(1).await, 100);
        answer.is_held()
    })
    .await;
    let (second, ()) = tokio::join!(node.price(2), async { answer.release() });
    assert_eq!(second, 200);
    Shop.stays_fresh_until_cached(&node).await;
}

#[tokio::test]
async fn loads_stay_shared_and_capped_in_an_outage() {
    let mut world = World::<Sqlite>::new().await;
    world.redis.kill();
    let (node, gate) = (world.node_with(world.cache().max_loads(2)).await, Gate::new());
    // Describes the key's table, which the reads below would otherwise wait for.
    node.entry(CategoryTotal(1)).explain().await.unwrap();
    let read = async |key: i64| {
        let gate = gate.clone();
        let load = move |_| async move {
            gate.pass().await;
            Ok(key)
        };
        assert_eq!(*node.fetch(CategoryTotal(key), load).await.unwrap(), key);
    };
    // One task polls every read before it looks at the gate.
    tokio::join!(biased; join_all([1; 20].map(read)), async {
        gate.reached().await;
        gate.admit_one();
        gate.reached_by(2).await;
        gate.open();
    });
    // Those who came during the first load share a second.
    assert_eq!(gate.arrivals(), 2);

    gate.close();
    tokio::join!(biased; join_all([2, 3, 4].map(read)), async {
        gate.reached_by(4).await;
        assert_eq!(gate.arrivals(), 4);
        gate.open();
    });
    assert_eq!(gate.arrivals(), 5);
}
