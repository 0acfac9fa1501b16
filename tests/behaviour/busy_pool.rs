//! Loads of a model's rows that overlap, or find every connection busy, share a query.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::poll;
use larder::Cache;
use larder_tests::world::{Product, World};
use larder_tests::{eventually, in_time};
use sqlx::{Postgres, Sqlite};

use crate::shortcuts::{price, set_price, without_outbox};

#[tokio::test]
async fn each_load_gets_its_own_rows_from_fewer_queries() {
    let world = World::<Postgres>::new().await;
    let proxy = world.database.proxy().await;
    let pool = world.database.pool_through(&proxy, 1).await;
    let db = without_outbox(pool, Cache::builder("test")).await;
    let products = db.repo::<Product>();
    products.get(0).await.unwrap();

    let only_connection = db.pool().acquire().await.unwrap();
    proxy.clear_recording();
    let mut dropped = Box::pin(products.get(1));
    assert!(poll!(&mut dropped).is_pending());
    let mut reads = pin!(join_all((2..30).map(|id| products.get_many([-id, id]))));
    assert!(poll!(&mut reads).is_pending());
    drop((dropped, only_connection));

    for (id, rows) in (2..).zip(in_time("all are answered", reads).await) {
        let ids: Vec<_> = rows.unwrap().iter().map(|row| row.as_ref().map(|row| row.id)).collect();
        assert_eq!(ids, [None, (id <= 4).then_some(id)]);
    }
    let queries = proxy.replies("SELECT ");
    assert!((1..28).contains(&queries), "{queries} queries for 28 loads");
}

#[tokio::test]
async fn loads_that_overlap_share_a_query_though_connections_are_free() {
    let world = World::<Postgres>::new().await;
    let proxy = world.database.proxy().await;
    let db =
        without_outbox(world.database.pool_through(&proxy, 8).await, Cache::builder("test")).await;
    db.repo::<Product>().get(0).await.unwrap();
    proxy.clear_recording();
    assert_eq!(join_all((1..=4).map(|id| price(&db, id))).await, [100, 200, 300, 400]);
    assert_eq!(proxy.replies("SELECT 3"), 1);
}

#[tokio::test]
async fn a_load_does_not_share_a_query_that_was_sent_before_it_began() {
    let world = World::<Postgres>::new().await;
    world.database.execute("UPDATE products SET sku = 'held-back' WHERE id = 1").await;
    let proxy = world.database.proxy().await;
    let db = without_outbox(world.database.pool_through(&proxy, 1).await, world.cache()).await;
    let writer = without_outbox(world.database.pool(1).await, world.cache()).await;
    price(&db, 2).await;

    let (only_connection, row) = (db.pool().acquire().await, proxy.hold_reply("held-back"));
    let answers = tokio::join!(price(&db, 1), async {
        eventually("the first load waits", async || db.stats().loads == 2).await;
        drop(only_connection);
        row.held().await;
        set_price(&writer, 1, 101).await;
        // It joins no load of the same key, so only the query could be shared.
        let refresh = db.refresh();
        let (second, ()) = tokio::join!(price(&refresh, 1), async {
            eventually("the second load waits", async || db.stats().loads == 3).await;
            row.release();
        });
        second
    });
    assert_eq!(answers, (100, 101));
    assert_eq!(price(&db, 1).await, 101);
}

#[tokio::test]
async fn a_row_that_does_not_decode_fails_its_own_load_alone() {
    let world = World::<Sqlite>::new().await;
    world.database.execute("UPDATE products SET price = 'free' WHERE id = 2").await;
    let db = without_outbox(world.database.pool(1).await, Cache::builder("test")).await;
    let products = db.repo::<Product>();
    products.get(0).await.unwrap();

    let only_connection = db.pool().acquire().await.unwrap();
    let mut reads = pin!(join_all((1..=4).map(|id| products.get(id))));
    assert!(poll!(&mut reads).is_pending());
    drop(only_connection);
    let prices =
        in_time("all are answered", reads).await.into_iter().map(|row| Some(row.ok()??.price));
    assert_eq!(Vec::from_iter(prices), [Some(100), None, Some(300), Some(400)]);
}

#[tokio::test]
async fn invalidating_what_is_known_takes_no_connection() {
    let world = World::<Sqlite>::new().await;
    let db = World::node_on(world.database.pool(1).await, world.cache()).await;
    price(&db, 1).await;
    let _only_connection = db.pool().acquire().await.unwrap();
    let (products, cached) = (db.repo::<Product>(), db.cached_only().repo::<Product>());
    products.invalidate(1).await.unwrap();
    assert!(cached.get(1).await.unwrap_err().is_not_cached());
    assert!(
        db.invalidate_model::<Product>().await.unwrap().guards().any(|it| it.starts_with("T:"))
    );
}
