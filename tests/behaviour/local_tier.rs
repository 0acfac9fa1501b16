//! The local tier: what each freshness setting costs and allows, its size, and its settings.

use std::pin::pin;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, poll};
use larder::{Cache, Db, EarlyRefresh, Freshness, Origin, Policy};
use larder_tests::world::World;
use larder_tests::{Proxy, eventually, in_time};
use sqlx::Sqlite;

use crate::shortcuts::{price, set_price, traced, without_outbox};

larder::cache_key! {
    Filler(number: u32) -> String = "filler:{number}";
}

const PROBE: &str = "larder:test:p:";
const HOUR: Duration = Duration::from_secs(3600);

/// A node behind a proxy, which has just served product 1 from memory.
async fn warm_node(world: &World<Sqlite>, freshness: Freshness) -> (Db<Sqlite>, Proxy) {
    let proxy = world.redis.proxy().await;
    let cache = World::<Sqlite>::cache_at(&proxy.redis_url()).freshness(freshness);
    let db = without_outbox(world.database.pool(2).await, cache).await;
    price(&db, 1).await;
    assert_eq!(traced(price(&db, 1)).await, (100, Origin::Local));
    proxy.clear_recording();
    (db, proxy)
}

#[tokio::test]
async fn a_checked_hit_costs_one_probe_which_concurrent_hits_share() {
    let world = World::<Sqlite>::new().await;
    let (db, proxy) = warm_node(&world, Freshness::Checked).await;
    for probes in 1..=3 {
        price(&db, 1).await;
        assert_eq!(proxy.requests(PROBE), probes);
    }
    // Not `join_all`, which polls them all when one is woken, and so has them queue again.
    let hits = FuturesUnordered::from_iter((0..20).map(|_| price(&db, 1)));
    assert_eq!(hits.collect::<Vec<_>>().await, [100; 20]);
    // The first cannot know that others will follow, and goes ahead alone.
    assert_eq!((proxy.requests(PROBE), proxy.requests("GET")), (5, 0));
}

#[tokio::test]
async fn a_leased_or_bounded_hit_sends_nothing_to_redis() {
    let world = World::<Sqlite>::new().await;
    for freshness in [Freshness::Leased(HOUR), Freshness::Bounded(HOUR)] {
        let (db, proxy) = warm_node(&world, freshness).await;
        for _ in 0..100 {
            assert!(poll!(pin!(price(&db, 1))).is_ready());
            tokio::task::yield_now().await;
        }
        assert_eq!(proxy.recorded_requests().concat(), b"");
    }
}

#[tokio::test]
async fn an_idle_node_sends_no_probes() {
    let world = World::<Sqlite>::new().await;
    // A leased hit may have asked for a renewal as it returned.
    for (freshness, under_way) in [(Freshness::Checked, 0), (Freshness::leased(), 1)] {
        let (_db, proxy) = warm_node(&world, freshness).await;
        tokio::time::sleep(Duration::from_millis(250)).await;
        assert!(proxy.requests(PROBE) <= under_way, "{freshness:?}");
    }
}

#[tokio::test]
async fn bounded_commits_do_not_wait_and_other_nodes_lag_until_they_hear() {
    let world = World::<Sqlite>::new().await;
    let (writer, _proxy) = warm_node(&world, Freshness::Bounded(HOUR)).await;
    let (reader, proxy) = warm_node(&world, Freshness::Bounded(HOUR)).await;
    let message = proxy.hold_reply("products:id:1");
    in_time("the commit returns", set_price(&writer, 1, 101)).await;
    assert_eq!((price(&writer, 1).await, price(&reader, 1).await), (101, 100));
    message.release();
    eventually("the reader hears", async || price(&reader, 1).await == 101).await;
}

#[tokio::test]
async fn bounded_is_stale_for_at_most_its_bound() {
    let bound = Duration::from_millis(200);
    let world = World::<Sqlite>::new().await;
    let (writer, _proxy) = warm_node(&world, Freshness::Bounded(bound)).await;
    let (reader, proxy) = warm_node(&world, Freshness::Bounded(bound)).await;
    let message = proxy.hold_reply("products:id:1");
    set_price(&writer, 1, 101).await;
    tokio::time::sleep(bound).await;

    let mut read = pin!(price(&reader, 1));
    assert!(poll!(&mut read).is_pending());
    message.release();
    assert_eq!(read.await, 101);
}

#[tokio::test]
async fn the_local_tier_stays_within_its_bytes() {
    const CAPACITY: usize = 1 << 20;
    const VALUE: usize = 10_000;
    let world = World::<Sqlite>::new().await;
    let db = world.node_with(Cache::builder("test").local_capacity(CAPACITY)).await;
    let fill = |_| async { Ok("x".repeat(VALUE)) };
    for number in 0..500 {
        db.fetch(Filler(number), fill).await.unwrap();
        assert!(db.health().local_bytes <= CAPACITY as u64);
    }
    let mut kept = 0;
    for number in 0..500 {
        kept += usize::from(db.cached_only().fetch(Filler(number), fill).await.is_ok());
    }
    assert!((CAPACITY / 2..=CAPACITY).contains(&(kept * VALUE)), "{kept} values are kept");
}

#[tokio::test]
async fn a_value_past_the_size_limit_is_returned_uncached_and_counted() {
    let world = World::<Sqlite>::new().await;
    let db = world.node_with(world.cache().max_value_size(1_000)).await;
    for count in 1..=2 {
        let value = db.fetch(Filler(0), |_| async { Ok("x".repeat(2_000)) }).await.unwrap();
        assert_eq!((value.len(), db.stats().loads, db.stats().uncacheable), (2_000, count, count));
    }
    assert!(world.redis.keys("larder:test:e:*").await.is_empty());
}

#[tokio::test]
async fn without_the_local_tier_a_node_keeps_nothing_and_does_not_subscribe() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let db = world.node_with(World::<Sqlite>::cache_at(&proxy.redis_url()).local_capacity(0)).await;
    for origin in [Origin::Load, Origin::Redis, Origin::Redis] {
        assert_eq!(traced(price(&db, 1)).await, (100, origin));
    }
    assert_eq!((db.health().local_bytes, proxy.requests("SUBSCRIBE")), (0, 0));
}

#[tokio::test]
async fn without_redis_a_commit_never_settles() {
    let world = World::<Sqlite>::new().await;
    let db = world.node_with(Cache::builder("test").freshness(Freshness::Leased(HOUR))).await;
    price(&db, 1).await;
    in_time("the commit returns", set_price(&db, 1, 101)).await;
    assert_eq!(price(&db, 1).await, 101);
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    let cache = || Cache::builder("test");
    let policy = |policy| cache().policy(policy);
    let refused = [
        ("namespace", Cache::builder("")),
        ("namespace", Cache::builder("a:b")),
        ("namespace", Cache::builder("x".repeat(65))),
        ("local_capacity", cache().local_capacity(0)),
        ("max_value_size", cache().max_value_size(0)),
        ("max_loads", cache().max_loads(0)),
        ("max_loads", cache().max_loads(usize::MAX)),
        ("lock_time", cache().lock_time(Duration::ZERO)),
        ("load_wait", cache().load_wait(Duration::MAX)),
        ("redis_timeout", cache().redis_timeout(Duration::ZERO)),
        ("freshness", cache().freshness(Freshness::Leased(2 * HOUR))),
        ("freshness", cache().freshness(Freshness::Bounded(Duration::MAX))),
        ("`ttl`", policy(Policy::new().ttl(Duration::MAX))),
        ("missing_ttl", policy(Policy::new().missing_ttl(Duration::MAX))),
        ("jitter", policy(Policy::new().jitter(f64::NAN))),
        ("early_refresh", policy(Policy::new().early_refresh(EarlyRefresh::Probabilistic(0.0)))),
    ];
    for (name, cache) in refused {
        let error = cache.build().await.unwrap_err();
        assert!(error.is_setup() && error.to_string().contains(name), "{name}: {error:?}");
    }
}
