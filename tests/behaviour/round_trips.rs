//! The ways in which reads and writes save round trips, and that none of them changes an answer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::join_all;
use larder::{Db, Origin};
use larder_tests::world::{Product, World};
use larder_tests::{Proxy, eventually, in_time};
use sqlx::{Postgres, Sqlite};

use crate::faults::scene::more_products;
use crate::gated_store::gated_node;
use crate::shortcuts::{price, set_price, traced, without_outbox};

const PROBE: &str = "larder:test:p:";

/// A checked node that has product 1 cached, and its proxy with nothing recorded yet.
async fn warm_behind_proxy(world: &World<Sqlite>) -> (Db<Sqlite>, Proxy) {
    let proxy = world.redis.proxy().await;
    let cache = World::<Sqlite>::cache_at(&proxy.redis_url());
    let db = without_outbox(world.database.pool(2).await, cache).await;
    price(&db, 1).await;
    proxy.clear_recording();
    (db, proxy)
}

#[tokio::test]
async fn a_reader_that_is_too_late_for_a_probe_does_not_wait_for_its_answer() {
    let world = World::<Sqlite>::new().await;
    let (db, proxy) = warm_behind_proxy(&world).await;
    let answer = proxy.hold_reply(":0\r\n");
    let mut reads = Vec::new();
    for probes in 1..=3 {
        let db = db.clone();
        reads.push(tokio::spawn(async move { traced(price(&db, 1)).await }));
        eventually("its probe is sent", async || proxy.requests(PROBE) == probes).await;
    }
    assert!(reads.iter().all(|read| !read.is_finished()));
    answer.release();
    for read in reads {
        assert_eq!(read.await.unwrap(), (100, Origin::Local));
    }
}

#[tokio::test]
async fn with_no_local_tier_a_batch_takes_what_is_valid_and_loads_the_rest() {
    let world = World::<Sqlite>::new().await;
    let db = without_outbox(world.database.pool(2).await, world.cache().local_capacity(0)).await;
    let prices = async || -> Vec<Option<i64>> {
        let rows = db.repo::<Product>().get_many([3, 9, 1, 2, 1]).await.unwrap();
        rows.iter().map(|row| Some(row.as_ref()?.price)).collect()
    };
    prices().await;
    set_price(&db, 2, 201).await;
    let before = db.stats();
    assert_eq!(prices().await, [Some(300), None, Some(100), Some(201), Some(100)]);
    let after = db.stats();
    assert_eq!((after.redis_hits - before.redis_hits, after.invalidated), (4, 1));
    assert_eq!(traced(prices()).await.1, Origin::Redis);
}

#[tokio::test]
async fn with_no_local_tier_a_batch_that_travels_in_halves_keeps_its_order() {
    let world = World::<Sqlite>::new().await;
    world.database.execute(&more_products(5..101)).await;
    let db = without_outbox(world.database.pool(2).await, world.cache().local_capacity(0)).await;
    let ids = async || {
        let rows = db.repo::<Product>().get_many((1..=101).rev()).await.unwrap();
        Vec::from_iter(rows.iter().map(|row| Some(row.as_ref()?.id)))
    };
    let expected = ids().await;
    assert_eq!(traced(ids()).await, (expected.clone(), Origin::Redis));
    set_price(&db, 7, 2).await;
    assert_eq!((ids().await, db.stats().invalidated), (expected, 1));
}

#[tokio::test]
async fn a_crowd_of_readers_outlives_the_one_that_probed_alone() {
    let world = World::<Sqlite>::new().await;
    let (db, proxy) = warm_behind_proxy(&world).await;
    let answer = proxy.hold_reply(":0\r\n");
    let mut alone = Box::pin(price(&db, 1));
    assert!((&mut alone).now_or_never().is_none());
    answer.held().await;
    let crowd = join_all((0..100).map(|_| traced(price(&db, 1))));
    let (prices, ()) = tokio::join!(in_time("the crowd is answered", crowd), async {
        eventually("the crowd has its probe", async || proxy.requests(PROBE) > 1).await;
        drop(alone);
        answer.release();
    });
    assert_eq!(prices, [(100, Origin::Local); 100]);
    assert!(proxy.requests(PROBE) <= 10, "{} probes", proxy.requests(PROBE));
}

#[tokio::test]
async fn with_no_local_tier_reads_share_a_trip_but_never_one_that_has_left() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let cache = World::<Sqlite>::cache_at(&proxy.redis_url()).local_capacity(0);
    let db = without_outbox(world.database.pool(2).await, cache).await;
    let writer = without_outbox(world.database.pool(2).await, world.cache()).await;
    let products = db.repo::<Product>();
    products.get_many([1, 2]).await.unwrap();

    let asked = proxy.requests("products:id:1");
    let answer = proxy.hold_reply(":0\r\n");
    let early = join_all([2, 1, 1].map(|id| products.get(id)));
    let late = async {
        answer.held().await;
        eventually("both trips have left", async || proxy.requests("products:id:1") > asked).await;
        set_price(&writer, 1, 101).await;
        let mut read = pin!(price(&db, 1));
        assert!(read.as_mut().now_or_never().is_none());
        answer.release();
        read.await
    };
    let (early, late) = tokio::join!(early, late);
    let early: Vec<_> = early.into_iter().map(|row| row.unwrap().unwrap()).collect();
    assert!(Arc::ptr_eq(&early[1], &early[2]));
    assert_eq!((early[0].price, early[1].id, late), (200, 1, 101));
}

#[tokio::test]
async fn a_miss_sends_its_lock_with_its_mint_and_asks_for_no_token_twice() {
    let world = World::<Sqlite>::new().await;
    let (db, proxy) = warm_behind_proxy(&world).await;
    // Redis's "nothing", first for the lookup and then for the mint.
    let missed = proxy.hold_reply("_\r\n");
    let lookup = async {
        missed.held().await;
        proxy.clear_recording();
        let answer = proxy.hold_reply("_\r\n");
        missed.release();
        answer.held().await;
        eventually("the lock has left too", async || proxy.requests(":l:") == 1).await;
    };
    assert_eq!(tokio::join!(price(&db, 2), lookup).0, 200);
    assert_eq!([":g1:", "MGET", "PEXPIRE"].map(|sent| proxy.requests(sent)), [1, 0, 0]);
    let other = without_outbox(world.database.pool(2).await, world.cache()).await;
    assert_eq!(traced(price(&other, 2)).await, (200, Origin::Redis));
}

#[tokio::test]
async fn a_node_that_loses_the_mint_waits_for_the_winner_and_leaves_no_lock() {
    let world = World::<Sqlite>::new().await;
    let (loser, stops) = gated_node(world.database.pool(2).await, world.redis.url()).await;
    let winner = without_outbox(world.database.pool(2).await, world.cache()).await;
    price(&loser, 2).await;
    let missed = stops.after_read.arm();
    let (late, ()) = tokio::join!(traced(price(&loser, 1)), async {
        missed.reached().await;
        price(&winner, 1).await;
        missed.open();
    });
    assert_eq!(late, (100, Origin::Redis));
    eventually("the locks are released", async || world.redis.keys("*:l:*").await.is_empty()).await;
    set_price(&winner, 1, 101).await;
    assert_eq!(price(&loser, 1).await, 101);
}

#[tokio::test]
async fn probes_leave_a_millisecond_apart_while_redis_is_busy() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let (db, stops) = gated_node(world.database.pool(2).await, proxy.redis_url()).await;
    let writer = without_outbox(world.database.pool(2).await, world.cache()).await;
    *stops.cpu_share.lock() = 1.0;
    for _ in 0..2 {
        price(&db, 1).await;
    }
    proxy.clear_recording();
    let started = Instant::now();
    for _ in 0..100 {
        let crowd = join_all((0..2).map(|_| traced(price(&db, 1))));
        assert_eq!(crowd.await, [(100, Origin::Local); 2]);
    }
    let (probes, most) = (proxy.requests(PROBE), started.elapsed().as_millis() as usize + 3);
    assert!((100..=most).contains(&probes), "{probes} probes, and at most {most}");
    set_price(&writer, 1, 101).await;
    assert_eq!(price(&db, 1).await, 101);
}

#[tokio::test]
async fn an_update_that_waited_for_the_row_invalidates_what_the_row_held_by_then() {
    let world = World::<Postgres>::new().await;
    let db = world.node().await;
    let first_product = |sku| Product { id: 1, ..Product::new(sku, 1, 100) };
    let mut first = db.begin().await.unwrap();
    first.update(&first_product("x")).await.unwrap();
    let mut second = db.begin().await.unwrap();
    let y = first_product("y");
    let (updated, _) = tokio::join!(second.update(&y), async {
        let waiting = "SELECT count(*) FROM pg_stat_activity \
            WHERE datname = current_database() AND wait_event_type = 'Lock'";
        let waiting = async || sqlx::query_scalar::<_, i64>(waiting).fetch_one(db.pool()).await;
        eventually("the second update waits", async || waiting().await.unwrap() == 1).await;
        first.commit().await.unwrap()
    });
    assert_eq!(updated.unwrap(), y);
    let committed = in_time("the commit returns", second.commit()).await.unwrap();
    let mut skus: Vec<_> =
        committed.guards().filter_map(|name| name.strip_prefix("i:public.products:sku:")).collect();
    skus.sort();
    assert_eq!(skus, ["x", "y"]);
}

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "doubles")]
struct Double {
    #[cache(id, generated)]
    id: i64,
    half: i64,
}

#[tokio::test]
async fn an_update_takes_one_statement_and_notices_an_id_that_the_database_changed() {
    let world = World::<Postgres>::new().await;
    let table = "CREATE TABLE doubles (half BIGINT NOT NULL,
            id BIGINT GENERATED ALWAYS AS (half * 2) STORED PRIMARY KEY);
        INSERT INTO doubles VALUES (1);";
    world.database.execute(table).await;
    let proxy = world.database.proxy().await;
    let db = without_outbox(world.database.pool_through(&proxy, 1).await, world.cache()).await;
    let doubles = db.repo::<Double>();
    assert!(doubles.get(2).await.unwrap().is_some() && doubles.get(6).await.unwrap().is_none());

    assert_eq!(doubles.update(&Double { id: 2, half: 3 }).await.unwrap().id, 6);
    assert_eq!((proxy.replies("UPDATE 1"), proxy.requests("FOR NO KEY UPDATE")), (1, 0));
    assert!(doubles.get(2).await.unwrap().is_none() && doubles.get(6).await.unwrap().is_some());
}
