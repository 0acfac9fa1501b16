//! Expiry, early refresh and serving expired values. Time moves by `advance_clock`, in steps that
//! dwarf the real time that a test takes.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use larder::testing::advance_clock;
use larder::{Cx, Db, EarlyRefresh, Error, Origin, Policy, observe};
use larder_tests::world::{Product, World};
use larder_tests::{Gate, eventually};
use sqlx::Sqlite;

larder::cache_key! {
    Plain(id: i64) -> i64 = "plain:{id}";
    Hourly -> i64 = "hourly", ttl = "1h", jitter = 0.0;
    Maybe -> Option<i64> = "maybe", ttl = "1h", missing_ttl = "10m";
    Lenient -> i64 = "lenient", ttl = "1h", jitter = 0.0, stale_while_reloading = "1h";
    Sturdy -> i64 = "sturdy", ttl = "1h", jitter = 0.0, stale_if_error = "1h";
}

fn minutes(minutes: u64) -> Duration {
    Duration::from_secs(60 * minutes)
}

fn exactly(ttl: Duration) -> Policy {
    Policy::new().ttl(ttl).jitter(0.0)
}

async fn read<K: larder::CacheKey<Value = i64>>(db: &Db<Sqlite>, key: K, loaded: i64) -> i64 {
    *db.fetch(key, move |_| async move { Ok(loaded) }).await.unwrap()
}

#[tokio::test]
async fn the_ttl_comes_from_the_call_then_the_key_then_the_cache() {
    let world = World::<Sqlite>::new().await;
    let db = world.node_with(world.cache().policy(exactly(minutes(30)))).await;
    let brief = db.with_policy(exactly(minutes(10)));
    let all = async |loaded| {
        [
            read(&brief, Plain(1), loaded).await,
            read(&db, Plain(2), loaded).await,
            read(&db, Hourly, loaded).await,
        ]
    };
    assert_eq!(all(0).await, [0, 0, 0]);
    advance_clock(&db, minutes(11));
    assert_eq!(all(1).await, [1, 0, 0]);
    advance_clock(&db, minutes(20));
    assert_eq!(all(2).await, [2, 2, 0]);
    advance_clock(&db, minutes(30));
    assert_eq!(all(3).await[2], 3);
}

#[tokio::test]
async fn jitter_spreads_expiry_and_never_lengthens_it() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await.with_policy(Policy::new().ttl(minutes(100)).jitter(0.5));
    for id in 0..200 {
        read(&db, Plain(id), 0).await;
    }
    let mut alive = Vec::new();
    for step in [45, 30, 25] {
        advance_clock(&db, minutes(step));
        let mut count = 0;
        for id in 0..200 {
            count +=
                usize::from(db.cached_only().fetch(Plain(id), |_| async { Ok(0) }).await.is_ok());
        }
        alive.push(count);
    }
    assert!(matches!(alive[..], [200, 40..=160, 0]), "{alive:?}");
}

#[tokio::test]
async fn expiry_can_be_a_point_in_time_or_the_loaders_choice() {
    let world = World::<Sqlite>::new().await;
    let db = world.node().await;
    let in_an_hour = SystemTime::now() + minutes(60);
    let all = async |loaded: i64| {
        let chosen = |id, choose: fn(&Cx<Sqlite>, SystemTime)| {
            db.fetch(Plain(id), move |cx| async move {
                choose(&cx, in_an_hour);
                Ok(loaded)
            })
        };
        [
            read(&db.with_policy(Policy::new().expire_at(in_an_hour)), Plain(1), loaded).await,
            *chosen(2, |cx, time| cx.expire_at(time)).await.unwrap(),
            *chosen(3, |cx, _| cx.expire_after(minutes(90))).await.unwrap(),
        ]
    };
    assert_eq!(all(0).await, [0, 0, 0]);
    advance_clock(&db, minutes(55));
    assert_eq!(all(1).await, [0, 0, 0]);
    advance_clock(&db, minutes(5));
    assert_eq!(all(2).await, [2, 2, 0]);
    advance_clock(&db, minutes(30));
    assert_eq!(all(3).await, [3, 3, 3]);
}

#[tokio::test]
async fn a_key_that_holds_none_has_the_shorter_ttl() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    let maybe = async |loaded| *db.fetch(Maybe, move |_| async move { Ok(loaded) }).await.unwrap();
    assert_eq!([maybe(None).await, maybe(Some(1)).await], [None, None]);
    advance_clock(&db, minutes(11));
    assert_eq!(maybe(Some(2)).await, Some(2));
    advance_clock(&db, minutes(11));
    assert_eq!(maybe(Some(3)).await, Some(2));
}

#[tokio::test]
async fn copying_an_entry_to_the_local_tier_does_not_lengthen_its_life() {
    let world = World::<Sqlite>::new().await;
    let (first, second) = (world.node().await, world.node().await);
    read(&first, Hourly, 0).await;
    advance_clock(&second, minutes(50));
    assert_eq!([read(&second, Hourly, 1).await, read(&second, Hourly, 1).await], [0, 0]);
    assert_eq!((second.stats().redis_hits, second.stats().local_hits), (1, 1));
    advance_clock(&second, minutes(11));
    assert_eq!(read(&second, Hourly, 2).await, 2);
}

/// Reads a page on two nodes for over ten TTLs and returns how often it was built.
async fn keep_hot(early_refresh: EarlyRefresh) -> i64 {
    let world = World::<Sqlite>::new().await;
    let cache = || {
        world
            .cache()
            .policy(exactly(minutes(100)).early_refresh(early_refresh))
            .lock_time(minutes(10))
    };
    let nodes = [world.node_with(cache()).await, world.node_with(cache()).await];
    let builds = Arc::new(AtomicI64::new(0));
    let page = async |db: &Db<Sqlite>| {
        let builds = builds.clone();
        let build = |cx: Cx<Sqlite>| async move {
            cx.repo::<Product>().get(1).await?;
            Ok(builds.fetch_add(1, SeqCst))
        };
        let (page, observed) = observe(db.fetch(Plain(1), build)).await;
        assert!(!observed.is_stale());
        (*page.unwrap(), observed.origin().unwrap())
    };
    page(&nodes[0]).await;
    for _ in 0..11 {
        let current = builds.load(SeqCst) - 1;
        nodes.iter().for_each(|db| advance_clock(db, minutes(95)));
        eventually("both nodes have the renewed page", async || {
            let (first, second) = tokio::join!(page(&nodes[0]), page(&nodes[1]));
            assert!(first.1.max(second.1) <= Origin::Redis, "a reader missed");
            first.0.min(second.0) > current
        })
        .await;
    }
    builds.load(SeqCst)
}

#[tokio::test]
async fn a_hot_key_with_a_threshold_never_misses_and_is_renewed_once_for_the_fleet() {
    assert_eq!(keep_hot(EarlyRefresh::Before(minutes(10))).await, 12);
}

#[tokio::test]
async fn a_hot_key_with_probabilistic_refresh_never_misses() {
    // Scaled so that a load of 10 ms counts as one of 100 minutes.
    assert_eq!(keep_hot(EarlyRefresh::Probabilistic(600_000.0)).await, 12);
}

#[tokio::test]
async fn an_entry_is_not_renewed_before_it_is_due() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    let whens =
        [EarlyRefresh::Off, EarlyRefresh::Before(minutes(10)), EarlyRefresh::Probabilistic(1.0)];
    for (id, when) in (0..).zip(whens) {
        let db = db.with_policy(exactly(minutes(100)).early_refresh(when));
        read(&db, Plain(id), 0).await;
        advance_clock(&db, minutes(80));
        for _ in 0..50 {
            assert_eq!(read(&db, Plain(id), 1).await, 0);
            tokio::task::yield_now().await;
        }
    }
    assert_eq!(db.stats().background_loads, 0);
}

#[tokio::test]
async fn an_expired_value_is_served_while_it_reloads_up_to_its_age_and_flagged() {
    for local_capacity in [1 << 20, 0] {
        let world = World::<Sqlite>::new().await;
        let db = world.node_with(world.cache().local_capacity(local_capacity)).await;
        read(&db, Lenient, 0).await;
        advance_clock(&db, minutes(90));
        let gate = Gate::new();
        for _ in 0..5 {
            let gate = gate.clone();
            let reload = move |_| async move {
                gate.pass().await;
                Ok(1)
            };
            let (value, observed) = observe(db.fetch(Lenient, reload)).await;
            assert_eq!((*value.unwrap(), observed.is_stale()), (0, true));
        }
        gate.reached().await;
        gate.open();
        eventually("the reload lands", async || read(&db, Lenient, 2).await == 1).await;
        assert_eq!(gate.arrivals(), 1);

        advance_clock(&db, minutes(121));
        let (value, observed) = observe(read(&db, Lenient, 3)).await;
        assert_eq!((value, observed.is_stale()), (3, false));
    }
}

#[tokio::test]
async fn an_expired_value_is_served_while_loads_fail_up_to_its_age() {
    let world = World::<Sqlite>::new().await;
    let (db, other) = (world.node().await, world.node().await);
    let failing = async |db: &Db<Sqlite>| {
        let (value, observed) =
            observe(db.fetch(Sturdy, |_| async { Err(Error::other("down")) })).await;
        value.ok().map(|value| (*value, observed.is_stale()))
    };
    read(&db, Sturdy, 0).await;
    for node in [&db, &other] {
        advance_clock(node, minutes(90));
        assert_eq!(failing(node).await, Some((0, true)));
        advance_clock(node, minutes(31));
        assert_eq!(failing(node).await, None);
    }
}

#[tokio::test]
async fn an_invalidated_value_is_never_served_however_lenient_the_policy() {
    let world = World::<Sqlite>::new().await;
    let (writer, db) = (world.node().await, world.node().await);
    read(&db, Lenient, 0).await;
    read(&db, Sturdy, 0).await;
    advance_clock(&db, minutes(90));
    writer.invalidate(Lenient).await.unwrap();
    assert_eq!(read(&db, Lenient, 1).await, 1);

    let handle = db.clone();
    let invalidated_meanwhile = db.fetch(Sturdy, |_| async move {
        handle.invalidate(Sturdy).await?;
        Err(Error::other("down"))
    });
    invalidated_meanwhile.await.unwrap_err();
    db.fetch(Sturdy, |_| async { Err(Error::other("down")) }).await.unwrap_err();
}

#[tokio::test]
async fn a_value_built_from_an_expired_one_is_flagged_and_not_cached() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    read(&db, Sturdy, 0).await;
    advance_clock(&db, minutes(90));
    let page = db.fetch(Plain(1), |cx| async move {
        Ok(*cx.fetch(Sturdy, |_| async { Err(Error::other("down")) }).await?)
    });
    let (value, observed) = observe(page).await;
    assert_eq!((*value.unwrap(), observed.is_stale()), (0, true));
    assert_eq!(read(&db, Plain(1), 1).await, 1);
}
