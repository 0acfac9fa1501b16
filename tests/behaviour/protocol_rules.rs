//! One test for each rule of the protocol, forcing the schedule that is stale without it.
//! The rule `incarnation` has a file of its own.

use std::pin::pin;
use std::time::Duration;

use futures_util::poll;
use larder::{CacheBuilder, Db, Error, Freshness, Origin, Policy};
use larder_core::EngineSettings;
use larder_tests::world::{CategoryTotal, Product, World};
use larder_tests::{Gate, Proxy, eventually, in_time};
use memchr::memmem;
use sqlx::{Postgres, Sqlite};

use crate::gated_store::{gated_node, gated_node_with};
use crate::shortcuts::{held_total, price, set_price, total, traced, without_outbox};

/// In the name of the guard of product 1, and so in the message that invalidates it.
const ROW_GUARD: &str = "products:id:1";
const PROBE: &str = "larder:test:p:";

/// Long enough that a commit which did not settle would return within it.
const LEASE: Freshness = Freshness::Leased(Duration::from_secs(1));

async fn node(world: &World<Sqlite>, cache: CacheBuilder) -> Db<Sqlite> {
    without_outbox(world.database.pool(2).await, cache).await
}

fn behind(proxy: &Proxy) -> CacheBuilder {
    World::<Sqlite>::cache_at(&proxy.redis_url())
}

/// Leaves product 1 in the local tier, and the node with fresh trust.
async fn warm(node: &Db<Sqlite>) {
    price(node, 1).await;
    assert_eq!(traced(price(node, 1)).await, (100, Origin::Local));
}

#[tokio::test]
async fn commit_first_a_read_just_before_the_commit_leaves_nothing_behind() {
    let world = World::<Postgres>::new().await;
    let proxy = world.database.proxy().await;
    let writer = without_outbox(world.database.pool_through(&proxy, 1).await, world.cache()).await;
    let reader = without_outbox(world.database.pool(1).await, world.cache()).await;

    let commit = proxy.hold_request("COMMIT");
    tokio::join!(set_price(&writer, 1, 101), async {
        commit.held().await;
        assert_eq!(price(&reader, 1).await, 100);
        commit.release();
    });
    assert_eq!(price(&reader, 1).await, 101);
}

#[tokio::test]
async fn stamp_first_a_fill_that_lands_after_a_commit_is_dead() {
    let world = World::<Sqlite>::new().await;
    let (slow, other) = (node(&world, world.cache()).await, node(&world, world.cache()).await);
    let gate = Gate::new();
    let load = tokio::spawn(held_total(slow.clone(), gate.clone()));
    gate.reached().await;
    set_price(&other, 1, 101).await;
    gate.open();

    assert_eq!(load.await.unwrap(), 300);
    assert_eq!(total(&other).await, 301);
    assert_eq!(total(&slow).await, 301);
}

#[tokio::test]
async fn fresh_tokens_a_guard_that_is_minted_again_does_not_revive_its_entry() {
    let world = World::<Sqlite>::new().await;
    let node = node(&world, world.cache().local_capacity(0)).await;
    assert_eq!(total(&node).await, 300);
    set_price(&node, 1, 101).await;

    // A load that fails mints the guard and leaves the old entry where it is.
    let failed = node.fetch(CategoryTotal(1), |_| async { Err(Error::other("no")) }).await;
    assert_eq!(failed.unwrap_err().to_string(), "no");
    assert_eq!(world.redis.keys("larder:test:g1:k:*").await.len(), 1);
    assert_eq!(world.redis.keys("larder:test:e:*").await.len(), 1);
    assert_eq!(total(&node).await, 301);
}

#[tokio::test]
async fn delete_then_publish_no_node_hears_of_a_guard_that_still_stands() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let (writer, reader) = (node(&world, behind(&proxy)).await, node(&world, world.cache()).await);
    warm(&reader).await;

    proxy.clear_recording();
    let delete = proxy.hold_request("larder:test:g1:r:");
    tokio::join!(set_price(&writer, 1, 101), async {
        delete.held().await;
        // Had it heard already, it would now take the old entry from Redis for good.
        assert_eq!(price(&reader, 1).await, 100);
        delete.release();
    });
    assert_eq!(price(&reader, 1).await, 101);

    // Nothing can be forced between two commands of one pipeline, so their order is read off the wire.
    let sent = proxy.recorded_requests();
    let sent = sent.iter().find(|sent| memmem::find(sent, b"PUBLISH").is_some()).unwrap();
    assert!(
        memmem::rfind(sent, b"larder:test:g1:").unwrap() < memmem::find(sent, b"PUBLISH").unwrap()
    );
}

#[tokio::test]
async fn mark_first_an_entry_that_was_on_its_way_from_redis_is_not_kept() {
    let world = World::<Sqlite>::new().await;
    let writer = node(&world, world.cache()).await;
    let (reader, stops) = gated_node(world.database.pool(2).await, world.redis.url()).await;
    price(&writer, 1).await;
    price(&reader, 2).await;

    let answer = stops.after_read.arm();
    let (early, ()) = tokio::join!(traced(price(&reader, 1)), async {
        answer.reached().await;
        set_price(&writer, 1, 101).await;
        // The probe of this hit proves that the reader has applied the invalidation.
        assert_eq!(traced(price(&reader, 2)).await, (200, Origin::Local));
        answer.open();
    });
    assert_eq!(early, (100, Origin::Redis));
    assert_eq!(price(&reader, 1).await, 101);
}

#[tokio::test]
async fn trust_then_check_a_message_that_arrives_with_the_probe_counts() {
    // A call with a policy of its own leaves the fast path.
    for policy in [None, Some(Policy::new())] {
        let world = World::<Sqlite>::new().await;
        let proxy = world.redis.proxy().await;
        let writer = node(&world, world.cache()).await;
        let reader = node(&world, behind(&proxy)).await;
        let reader = policy.map_or(reader.clone(), |policy| reader.with_policy(policy));
        warm(&reader).await;

        let message = proxy.hold_reply(ROW_GUARD);
        set_price(&writer, 1, 101).await;
        message.held().await;
        let mut read = pin!(price(&reader, 1));
        assert!(poll!(&mut read).is_pending());
        message.release();
        assert_eq!(read.await, 101);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn apply_then_trust_a_probe_is_not_answered_while_a_message_waits() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let writer = node(&world, world.cache()).await;
    let (reader, stops) = gated_node(world.database.pool(2).await, proxy.redis_url()).await;
    warm(&reader).await;

    let message = proxy.hold_reply(ROW_GUARD);
    set_price(&writer, 1, 101).await;
    message.held().await;
    proxy.clear_recording();
    let mut read = tokio::spawn(async move { price(&reader, 1).await });
    eventually("the probe is sent", async || proxy.requests(PROBE) > 0).await;

    let applying = stops.before_message.arm();
    message.release();
    applying.reached().await;
    // Nothing marks the moment at which a wrong answer would come, so this leaves time for one.
    let early = tokio::time::timeout(Duration::from_millis(200), &mut read).await;
    applying.open();
    assert!(early.is_err(), "answered with {early:?}");
    assert_eq!(read.await.unwrap(), 101);
}

#[tokio::test]
async fn settle_a_commit_outlasts_the_lease_of_a_node_that_has_not_heard() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let writer = node(&world, world.cache().freshness(LEASE)).await;
    let reader = node(&world, behind(&proxy).freshness(LEASE)).await;
    warm(&reader).await;

    let message = proxy.hold_reply(ROW_GUARD);
    set_price(&writer, 1, 101).await;
    let mut read = pin!(price(&reader, 1));
    assert!(poll!(&mut read).is_pending());
    message.release();
    assert_eq!(read.await, 101);
}

#[tokio::test]
async fn settle_also_when_the_publish_reached_nobody() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let writer = node(&world, world.cache().freshness(LEASE).local_capacity(0)).await;
    let reader = node(&world, behind(&proxy).freshness(LEASE)).await;
    warm(&reader).await;

    proxy.freeze();
    assert_eq!(world.redis.query::<i64>(("CLIENT", "KILL", "TYPE", "pubsub")).await, 1);
    set_price(&writer, 1, 101).await;
    let mut read = pin!(price(&reader, 1));
    assert!(poll!(&mut read).is_pending());
    proxy.thaw();
    assert_eq!(read.await, 101);
}

#[tokio::test]
async fn settle_holds_no_connection() {
    let world = World::<Sqlite>::new().await;
    let cache = world.cache().freshness(Freshness::Leased(Duration::from_secs(3600)));
    let writer = without_outbox(world.database.pool(1).await, cache).await;
    let direct = writer.bypass();
    let reads = async {
        eventually("the write has landed", async || price(&direct, 1).await == 101).await;
        in_time("the pool stays free", price(&direct, 1)).await;
    };
    tokio::select! {
        () = set_price(&writer, 1, 101) => panic!("the commit did not settle"),
        () = reads => {}
    }
}

#[tokio::test]
async fn reset_on_subscribe_what_was_published_between_subscriptions_is_not_missed() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let (writer, reader) = (node(&world, world.cache()).await, node(&world, behind(&proxy)).await);
    warm(&reader).await;

    proxy.refuse();
    eventually("the cut is noticed", async || reader.health().breaker_open).await;
    set_price(&writer, 1, 101).await;
    proxy.accept();
    eventually("the node has subscribed again", async || reader.health().caching).await;
    assert_eq!(price(&reader, 1).await, 101);
}

#[tokio::test]
async fn reset_on_subscribe_a_load_keeps_no_token_that_was_seen_before_it() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let writer = node(&world, world.cache().local_capacity(0)).await;
    let reader = without_outbox(world.database.pool(1).await, behind(&proxy).max_loads(1)).await;
    price(&reader, 3).await;
    price(&writer, 1).await;
    world.redis.run(("DEL", world.redis.keys("*:e:*").await)).await;

    // One load has the only turn, so the other waits with the tokens that its lookup saw.
    let only_connection = reader.pool().acquire().await.unwrap();
    let read = |id| {
        let reader = reader.clone();
        tokio::spawn(async move { price(&reader, id).await })
    };
    let first = read(2);
    eventually("it has its turn", async || reader.stats().loads == 2).await;
    let stalled = read(1);
    eventually("its lookup is sent", async || proxy.requests(ROW_GUARD) > 0).await;
    // This follows it on the same connection.
    assert!(reader.cached_only().repo::<Product>().get(4).await.unwrap_err().is_not_cached());
    assert_eq!(traced(price(&writer, 1)).await, (100, Origin::Load));

    proxy.refuse();
    eventually("the cut is noticed", async || reader.health().breaker_open).await;
    set_price(&writer, 1, 101).await;
    proxy.accept();
    eventually("the node has subscribed again", async || reader.health().caching).await;
    drop(only_connection);
    tokio::try_join!(first, stalled).unwrap();
    assert_eq!(price(&reader, 1).await, 101);
}

#[tokio::test]
async fn recheck_joined_a_reader_does_not_take_a_load_from_before_the_commit() {
    let world = World::<Sqlite>::new().await;
    let writer = node(&world, world.cache()).await;
    let (reader, stops) = gated_node(world.database.pool(2).await, world.redis.url()).await;
    let loaded = Gate::new();
    let first = tokio::spawn(held_total(reader.clone(), loaded.clone()));
    loaded.reached().await;
    set_price(&writer, 1, 101).await;

    let missed = stops.after_read.arm();
    let mut second = pin!(total(&reader));
    tokio::select! {
        early = &mut second => panic!("answered with {early}"),
        () = missed.reached() => missed.open(),
    }
    // Nothing is awaited between the miss and joining the load.
    assert!(poll!(&mut second).is_pending());
    loaded.open();
    assert_eq!(first.await.unwrap(), 300);
    assert_eq!(second.await, 301);
}

#[tokio::test]
async fn recheck_joined_nor_an_entry_that_was_judged_by_tokens_from_before_the_commit() {
    let world = World::<Sqlite>::new().await;
    let other = node(&world, world.cache()).await;
    // With no bus, nothing tells it that the tokens have gone.
    let mut settings = EngineSettings::new("test".into());
    settings.local_capacity = 0;
    let pool = world.database.pool(2).await;
    let (reader, stops) = gated_node_with(pool, world.redis.url(), settings).await;
    let loaded = Gate::new();
    let load = tokio::spawn(held_total(other.clone(), loaded.clone()));
    loaded.reached().await;

    let (mut first, mut second) = (pin!(total(&reader)), pin!(total(&reader)));
    let saw_tokens = stops.after_read.arm();
    tokio::select! {
        early = &mut first => panic!("answered with {early}"),
        () = saw_tokens.reached() => loaded.open(),
    }
    load.await.unwrap();
    set_price(&other, 1, 101).await;
    let missed = stops.after_read.arm();
    tokio::select! {
        early = &mut second => panic!("answered with {early}"),
        () = missed.reached() => [&saw_tokens, &missed].into_iter().for_each(Gate::open),
    }
    // The first leads and asks for the lock, and the second joins it.
    assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
    assert_eq!((first.await, second.await), (300, 301));
}

#[tokio::test]
async fn recheck_joined_nor_the_error_of_such_a_load() {
    let world = World::<Sqlite>::new().await;
    let (db, gate) = (world.in_process_node().await, Gate::new());
    let first_price = || {
        let gate = gate.clone();
        db.fetch(CategoryTotal(9), |cx| async move {
            let select = sqlx::query_scalar("SELECT price FROM products WHERE category_id = 9");
            let found = select.fetch_one(cx.pool()).await;
            gate.pass().await;
            Ok(found?)
        })
    };
    let (early, late) = tokio::join!(first_price(), async {
        gate.reached().await;
        db.repo::<Product>().insert(&Product::new("e", 9, 500)).await.unwrap();
        let mut late = pin!(first_price());
        assert!(poll!(&mut late).is_pending());
        gate.open();
        late.await
    });
    assert!(early.unwrap_err().is_not_found());
    assert_eq!(*late.unwrap(), 500);
}
