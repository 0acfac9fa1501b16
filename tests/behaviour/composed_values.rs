//! Values built from cached reads are invalidated with their parts.

use std::time::Duration;

use futures_util::future::BoxFuture;
use larder::testing::advance_clock;
use larder::{Cx, Db, Origin, Policy, Result, observe};
use larder_tests::world::{Product, World};
use larder_tests::{Gate, in_time};
use sqlx::Sqlite;

use crate::gated_store::gated_node;
use crate::shortcuts::{set_price, traced, without_outbox};

larder::cache_key! {
    Page(id: i64) -> i64 = "page:{id}";
    Layer(depth: u32) -> i64 = "layer:{depth}";
    Other(id: i64) -> i64 = "other:{id}";
}

async fn price(db: &Db<Sqlite>, id: i64) -> Result<i64> {
    Ok(db.repo::<Product>().get(id).await?.map_or(0, |product| product.price))
}

async fn page(db: &Db<Sqlite>, id: i64) -> i64 {
    *db.fetch(Page(id), move |cx| async move { price(&cx, id).await }).await.unwrap()
}

fn layer(db: Db<Sqlite>, depth: u32) -> BoxFuture<'static, Result<i64>> {
    let inner = move |cx: Cx<Sqlite>| async move {
        if depth == 0 { price(&cx, 1).await } else { layer((*cx).clone(), depth - 1).await }
    };
    Box::pin(async move { Ok(*db.fetch(Layer(depth), inner).await?) })
}

#[tokio::test]
async fn a_value_follows_its_parts_at_any_depth_from_either_tier() {
    let world = World::<Sqlite>::new().await;
    let node = async |cache| without_outbox(world.database.pool(2).await, cache).await;
    let writer = node(world.cache()).await;
    let redis_only = node(world.cache().local_capacity(0)).await;
    let readers = [node(world.cache()).await, node(world.cache()).await, redis_only];
    for price in [100, 1, 2] {
        set_price(&writer, 1, price).await;
        let mut origins = Vec::new();
        for reader in readers.iter().chain(&readers[..2]) {
            let (value, observed) = observe(layer(reader.clone(), 40)).await;
            assert_eq!(value.unwrap(), price);
            origins.extend(observed.origin());
            set_price(&writer, 2, origins.len() as i64).await;
        }
        assert_eq!(
            origins,
            [Origin::Load, Origin::Redis, Origin::Redis, Origin::Local, Origin::Local]
        );
    }
}

#[tokio::test]
async fn parts_that_were_hits_absent_rows_lists_and_queries_all_count() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    let sum = async || {
        let loader = |cx: Cx<Sqlite>| async move {
            let listed = cx.repo::<Product>().by_category_id(7).await?.len() as i64;
            let query = cx.query_as::<(i64,)>("SELECT price FROM products WHERE id = 2");
            let queried = query.depends_on_row::<Product>(2).fetch_one().await?.0;
            Ok(price(&cx, 1).await? + price(&cx, 5).await? + listed + queried)
        };
        *db.fetch(Page(0), loader).await.unwrap()
    };
    price(&db, 1).await.unwrap();
    assert_eq!(sum().await, 300);
    set_price(&db, 1, 1000).await;
    assert_eq!(sum().await, 1200);
    db.repo::<Product>().insert(&Product::new("e", 1, 10)).await.unwrap();
    assert_eq!(sum().await, 1210);
    db.repo::<Product>().modify(3, |product| product.category_id = 7).await.unwrap();
    assert_eq!(sum().await, 1211);
    set_price(&db, 2, 0).await;
    assert_eq!(sum().await, 1011);
}

#[tokio::test]
async fn reads_through_a_captured_handle_or_in_a_spawned_task_count() {
    let world = World::<Sqlite>::new().await;
    let db = world.node().await;
    let sum = async || {
        let captured = db.clone();
        let loader = |cx: Cx<Sqlite>| async move {
            let spawned = tokio::spawn(async move { price(&cx, 2).await });
            Ok(price(&captured, 1).await? + spawned.await.unwrap()?)
        };
        let (sum, observed) = observe(db.fetch(Page(0), loader)).await;
        (*sum.unwrap(), observed.origin().unwrap())
    };
    assert_eq!([sum().await, sum().await], [(300, Origin::Load), (300, Origin::Local)]);
    set_price(&db, 1, 1).await;
    assert_eq!(sum().await.0, 201);
    set_price(&db, 2, 2).await;
    assert_eq!(sum().await.0, 3);
}

#[tokio::test]
async fn a_part_with_no_stamp_keeps_the_value_out_of_the_cache() {
    let (world, elsewhere) = (World::<Sqlite>::new().await, World::<Sqlite>::new().await);
    let (db, other_cache) = (world.node().await, elsewhere.in_process_node().await);
    for way in 0..8 {
        for _ in 0..2 {
            let other_cache = other_cache.clone();
            let loader = move |cx: Cx<Sqlite>| async move {
                let never = |_| std::future::pending();
                match way {
                    0 => drop(price(&cx.bypass(), 1).await?),
                    1 => drop(price(&other_cache, 1).await?),
                    2 => drop(cx.begin().await?.get::<Product>(1).await?),
                    3 => drop(
                        cx.fetch(Other(3), |_| async { Err(larder::Error::other("down")) }).await,
                    ),
                    4 => drop(
                        tokio::time::timeout(Duration::from_millis(5), cx.fetch(Other(4), never))
                            .await,
                    ),
                    5 => drop(
                        cx.fetch(Other(5), |cx| async move {
                            cx.do_not_cache();
                            Ok(0)
                        })
                        .await?,
                    ),
                    6 => {
                        let read = async move { cx.begin().await?.get::<Product>(1).await };
                        drop(tokio::spawn(read).await.unwrap()?);
                    }
                    _ => cx.do_not_cache(),
                }
                Ok(0)
            };
            let (value, observed) = observe(db.fetch(Page(way), loader)).await;
            assert_eq!((*value.unwrap(), observed.origin()), (0, Some(Origin::Load)), "way {way}");
        }
    }
}

#[tokio::test]
async fn a_part_that_changes_during_the_load_kills_the_value() {
    for reads_it_again in [false, true] {
        let world = World::<Sqlite>::new().await;
        let (writer, db, gate) = (world.node().await, world.node().await, Gate::new());
        let held = gate.clone();
        let slow = db.fetch(Page(1), move |cx| async move {
            let before = price(&cx, 1).await?;
            held.pass().await;
            if reads_it_again {
                price(&cx, 1).await?;
            }
            Ok(before)
        });
        let (slow, ()) = tokio::join!(slow, async {
            gate.reached().await;
            set_price(&writer, 1, 1).await;
            gate.open();
        });
        assert_eq!(*slow.unwrap(), 100);
        assert_eq!((page(&writer, 1).await, page(&db, 1).await), (1, 1));
    }
}

#[tokio::test]
async fn a_part_that_changes_as_its_guard_comes_from_redis_kills_the_local_copy() {
    let world = World::<Sqlite>::new().await;
    let writer = without_outbox(world.database.pool(2).await, world.cache()).await;
    let (reader, stops) = gated_node(world.database.pool(2).await, world.redis.url()).await;
    page(&writer, 1).await;
    page(&reader, 2).await;

    let entry = stops.after_read.arm();
    let (early, ()) = tokio::join!(traced(page(&reader, 1)), async {
        entry.reached().await;
        let parts = stops.after_read.arm();
        entry.open();
        parts.reached().await;
        set_price(&writer, 1, 101).await;
        // The probe of this hit proves that the reader has applied the invalidation.
        assert_eq!(traced(page(&reader, 2)).await, (200, Origin::Local));
        parts.open();
    });
    assert_eq!(early, (100, Origin::Redis));
    assert_eq!(page(&reader, 1).await, 101);
}

#[tokio::test]
async fn values_are_cached_again_when_redis_has_lost_the_guards_of_local_parts() {
    // The old token meets the new one in the value's own stamp, or in that of another part.
    for ids in [&[1][..], &[1, 2]] {
        let world = World::<Sqlite>::new().await;
        let db = world.node().await;
        price(&db, 1).await.unwrap();
        world.redis.run(("FLUSHALL", "SYNC")).await;
        let sum = || {
            db.fetch(Page(0), move |cx| async move {
                let products = cx.repo::<Product>().get_many(ids.to_vec()).await?;
                Ok(products.iter().flatten().map(|product| product.price).sum())
            })
        };
        sum().await.unwrap();
        sum().await.unwrap();
        assert_eq!(traced(sum()).await.1, Origin::Local, "{ids:?}");
    }
}

#[tokio::test]
async fn a_value_expires_with_the_first_of_its_parts() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    price(&db.with_policy(Policy::new().ttl(Duration::from_secs(100))), 1).await.unwrap();
    assert_eq!(page(&db, 1).await, 100);
    world.database.execute("UPDATE products SET price = 1").await;
    assert_eq!(page(&db, 1).await, 100);
    advance_clock(&db, Duration::from_secs(101));
    assert_eq!(page(&db, 1).await, 1);
}

#[tokio::test]
async fn a_key_that_reads_itself_gets_an_error() {
    let world = World::<Sqlite>::new().await;
    let db = world.node().await;
    let indirectly = db.fetch(Page(1), |cx| async move {
        Ok(*cx
            .fetch(Other(1), |cx| async move { Ok(*cx.fetch(Page(1), |_| async { Ok(0) }).await?) })
            .await?)
    });
    let error = in_time("the cycle ends", indirectly).await.unwrap_err();
    assert!(error.is_cycle() && error.to_string().contains("Page"), "{error}");
    assert!(layer(db.clone(), 1000).await.unwrap_err().is_cycle());
    assert_eq!(page(&db, 1).await, 100);
}

#[tokio::test]
async fn two_keys_that_read_each_other_from_two_tasks_get_errors() {
    let world = World::<Sqlite>::new().await;
    let db =
        world.node_with(larder::Cache::builder("test").load_wait(Duration::from_millis(50))).await;
    fn ring(db: Db<Sqlite>, id: i64, gate: Gate) -> BoxFuture<'static, Result<i64>> {
        let next = move |cx: Cx<Sqlite>| async move {
            gate.pass().await;
            ring((*cx).clone(), 1 - id, gate).await
        };
        Box::pin(async move { Ok(*db.fetch(Page(id), next).await?) })
    }
    let gate = Gate::new();
    let tasks = [0, 1].map(|id| tokio::spawn(ring(db.clone(), id, gate.clone())));
    gate.reached_by(2).await;
    gate.open();
    for task in tasks {
        let error = in_time("the cycle ends", task).await.unwrap().unwrap_err();
        assert!(error.is_cycle() || error.is_overloaded(), "{error}");
    }
}
