//! Every load is bounded, shared and counted, and none waits long for one that will not come.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::poll;
use larder::testing::advance_clock;
use larder::{Cache, CacheBuilder, Cx, Db, Error, Result};
use larder_tests::world::{Product, World};
use larder_tests::{Gate, eventually, in_time};
use sqlx::Sqlite;

use crate::shortcuts::{price, without_outbox};
use crate::stampedes::patient;

larder::cache_key! {
    Outer(id: i64) -> i64 = "limits:outer:{id}";
    Inner(id: i64) -> i64 = "limits:inner:{id}";
    Lenient -> i64 = "limits:lenient", ttl = "1h", stale_while_reloading = "9h";
}

/// A load that waits at the gate and then gives `outcome`.
async fn held(db: Db<Sqlite>, id: i64, gate: Gate, outcome: Option<i64>) -> Result<i64> {
    let loader = move |_| async move {
        gate.pass().await;
        outcome.ok_or_else(|| Error::other("down"))
    };
    Ok(*db.fetch(Inner(id), loader).await?)
}

fn open_gate() -> Gate {
    let gate = Gate::new();
    gate.open();
    gate
}

fn in_process() -> CacheBuilder {
    patient(Cache::builder("test"))
}

#[tokio::test]
async fn loaders_that_hold_every_turn_can_wait_for_tasks_that_read() {
    let world = World::<Sqlite>::new().await;
    let db = world.node_with(in_process()).await;
    let all_hold_turns = Gate::new();
    let read = |id: i64| {
        let (captured, gate) = (db.clone(), all_hold_turns.clone());
        db.fetch(Outer(id), move |_| async move {
            gate.pass().await;
            let task = async move {
                captured.repo::<Product>().get(id).await?;
                held(captured, id, open_gate(), Some(id)).await
            };
            tokio::spawn(task).await.unwrap()
        })
    };
    let (values, ()) = tokio::join!(in_time("all load", join_all((0..300).map(read))), async {
        all_hold_turns.reached_by(128).await;
        assert_eq!(all_hold_turns.arrivals(), 128);
        all_hold_turns.open();
    });
    assert!(values.into_iter().map(|value| *value.unwrap()).eq(0..300));
}

#[tokio::test]
async fn the_loads_inside_a_loader_count_towards_the_cap() {
    let world = World::<Sqlite>::new().await;
    let db = world.node_with(in_process().max_loads(4)).await;
    let gate = Gate::new();
    let inner_gate = gate.clone();
    let mut outer = pin!(db.fetch(Outer(1), |cx: Cx<Sqlite>| async move {
        let inner = (0..20).map(|id| held((*cx).clone(), id, inner_gate.clone(), Some(1)));
        join_all(inner).await.into_iter().sum()
    }));
    assert!(poll!(&mut outer).is_pending());
    assert_eq!(gate.arrivals(), 4);
    gate.open();
    assert_eq!(*in_time("all load", outer).await.unwrap(), 20);
}

#[tokio::test]
async fn readers_of_a_list_whose_row_has_moved_share_counted_loads() {
    let world = World::<Sqlite>::new().await;
    let db = without_outbox(world.database.pool(1).await, in_process()).await;
    let products = db.repo::<Product>();
    products.by_category_id(1).await.unwrap();
    // As between a COMMIT and its invalidation.
    world.database.execute("UPDATE products SET category_id = 2 WHERE id = 1").await;
    price(&db.refresh(), 1).await;

    let (before, only_connection) = (db.stats(), db.pool().acquire().await.unwrap());
    let mut reads = pin!(join_all((0..20).map(|_| products.by_category_id(1))));
    assert!(poll!(&mut reads).is_pending());
    drop(only_connection);
    assert!(in_time("all are answered", reads).await.into_iter().all(|it| it.unwrap().len() == 1));
    let after = db.stats();
    // The first load began before the other readers did.
    assert_eq!((after.loads - before.loads, after.shared_loads - before.shared_loads), (2, 18));
    assert_eq!(after.invalidated - before.invalidated, 2);
}

#[tokio::test]
async fn after_a_failed_load_the_other_nodes_load_at_once_and_not_in_turn() {
    let world = World::<Sqlite>::new().await;
    let (first, others) = (Gate::new(), Gate::new());
    let holder = world.node_with(patient(world.cache())).await;
    let failing = tokio::spawn(held(holder, 1, first.clone(), None));
    first.reached().await;

    let mut waiters = Vec::new();
    for _ in 0..4 {
        let link = world.redis.proxy().await;
        let node = world.node_with(patient(World::<Sqlite>::cache_at(&link.redis_url()))).await;
        let read = || tokio::spawn(held(node.clone(), 1, others.clone(), None));
        let leader = read();
        eventually("the node waits", async || link.requests(":l:") > 1).await;
        let (joiner, polls) = (read(), link.requests(":l:"));
        eventually("the node waits on", async || link.requests(":l:") > polls + 2).await;
        waiters.push(([leader, joiner], link));
    }
    first.open();
    others.reached_by(4).await;
    others.open();
    assert!(failing.await.unwrap().is_err());
    for (reads, _link) in waiters {
        assert!(join_all(reads).await.into_iter().all(|read| read.unwrap().is_err()));
    }
    assert_eq!(others.arrivals(), 4, "a reader that joined during the wait loaded again");
}

#[tokio::test]
async fn the_lock_of_a_paused_holder_lapses_within_a_second() {
    let world = World::<Sqlite>::new().await;
    let cache = || patient(Cache::builder("test").redis(world.redis.url()));
    let (holder, waiter) = (world.node_with(cache()).await, world.node_with(cache()).await);
    let gate = Gate::new();
    let mut paused = pin!(held(holder, 1, gate.clone(), Some(1)));
    tokio::select! {
        _ = &mut paused => panic!("the load was not held"),
        () = gate.reached() => {}
    }
    for lock in world.redis.keys("*:l:*").await {
        assert!(world.redis.query::<i64>(("PTTL", lock)).await <= 750);
    }
    assert_eq!(in_time("it loads", held(waiter, 1, open_gate(), Some(2))).await.unwrap(), 2);
}

#[tokio::test]
async fn a_slow_load_keeps_its_lock_for_longer_than_one_lease() {
    let world = World::<Sqlite>::new().await;
    let link = world.redis.proxy().await;
    let cache = patient(World::<Sqlite>::cache_at(&link.redis_url()));
    let holder = world.node_with(cache.redis_timeout(Duration::from_secs(2))).await;
    let waiter = world.node_with(patient(world.cache())).await;
    let gate = Gate::new();
    let slow = tokio::spawn(held(holder, 1, gate.clone(), Some(1)));
    gate.reached().await;
    let waiting = tokio::spawn(held(waiter, 1, open_gate(), Some(2)));
    // Four renewals make a lease.
    eventually("it is renewed", async || link.requests(":l:") > 5).await;
    gate.open();
    assert_eq!((slow.await.unwrap().unwrap(), waiting.await.unwrap().unwrap()), (1, 1));
}

#[tokio::test]
async fn a_background_load_that_fails_is_tried_again_after_a_growing_pause() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    let read = async |outcome: Option<i64>| {
        let loader = move |_| async move { outcome.ok_or_else(|| Error::other("down")) };
        let value = *db.fetch(Lenient, loader).await.unwrap();
        tokio::task::yield_now().await;
        value
    };
    read(Some(1)).await;
    advance_clock(&db, Duration::from_secs(7200));
    for failures in 1..=6 {
        advance_clock(&db, Duration::from_secs(31));
        read(None).await;
        eventually("it fails", async || db.stats().failed_loads == failures).await;
    }
    advance_clock(&db, Duration::from_secs(2));
    for _ in 0..20 {
        assert_eq!(read(None).await, 1);
    }
    assert_eq!(db.stats().background_loads, 6);
    advance_clock(&db, Duration::from_secs(31));
    eventually("it is renewed", async || read(Some(2)).await == 2).await;
}
