//! Shutting down, and switching cached reads off.

use std::pin::pin;

use futures_util::FutureExt;
use larder_tests::world::World;
use larder_tests::{each_database, eventually};
use sqlx::Sqlite;

use super::scene::*;

each_database!(
    #[tokio::test]
    async fn shutdown_finishes_a_commit_whose_caller_is_gone() {
        let world = World::<DB>::new().await;
        let (writer, proxy) = proxied(&world).await;
        Shop.warm(&writer).await;
        let delete = proxy.hold_request("products:id:1");
        tokio::select! {
            outcome = writer.set_price(1, 1) => panic!("the delete is held: {outcome:?}"),
            () = delete.held() => {}
        }
        let mut shutdown = pin!(writer.shutdown());
        assert!(shutdown.as_mut().now_or_never().is_none());
        delete.release();
        shutdown.await.unwrap();

        assert_eq!(outbox_rows(&writer).await, 0);
        assert!(world.redis.keys("*products:id:1").await.is_empty());
        assert!(!writer.health().caching);
        world.database.execute("UPDATE products SET price = 3 WHERE id = 3").await;
        assert_eq!(writer.price(3).await, 3);
    }

    #[tokio::test]
    async fn shutdown_in_an_outage_leaves_deferred_commits_to_the_next_node() {
        let world = World::<DB>::new().await;
        let (writer, proxy) = proxied(&world).await;
        Shop.warm(&writer).await;
        proxy.refuse();
        assert!(writer.set_price(1, 1).await.unwrap().is_deferred());
        writer.shutdown().await.unwrap();
        Shop.assert_fresh(&world.node().await).await;
    }
);

#[tokio::test]
async fn without_the_outbox_shutdown_delivers_or_says_that_it_could_not() {
    let world = World::<Sqlite>::new().await;
    let (writer, proxy, reader) = cut_off_without_outbox(&world).await;
    assert!(writer.set_price(1, 1).await.unwrap().is_deferred());
    let error = writer.shutdown().await.unwrap_err();
    assert!(error.to_string().contains("until their TTL"), "{error}");

    proxy.accept();
    writer.shutdown().await.unwrap();
    Shop.assert_fresh(&reader).await;
}

#[tokio::test]
async fn shutdown_does_not_count_a_delivery_that_is_still_under_way() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let writer = without_outbox(&world, &proxy.redis_url()).await;
    proxy.refuse();
    assert!(writer.set_price(1, 1).await.unwrap().is_deferred());
    let delete = proxy.hold_request("products:id:1");
    proxy.accept();
    delete.held().await;
    let (outcome, ()) = tokio::join!(biased; writer.shutdown(), async { proxy.refuse() });
    outcome.unwrap_err();
}

#[tokio::test]
async fn a_node_whose_pool_is_closed_stops_caching() {
    let world = World::<Sqlite>::new().await;
    let node = world.node().await;
    Shop.warm(&node).await;
    node.pool().close().await;
    eventually("the node retires with its relay", async || !node.health().caching).await;
}

#[tokio::test]
async fn a_paused_node_reads_the_database_and_goes_on_invalidating() {
    let world = World::<Sqlite>::new().await;
    let (paused, other) = (world.node().await, world.node().await);
    Shop.warm(&paused).await;
    Shop.warm(&other).await;
    paused.pause();
    assert!(paused.health().paused && !paused.health().caching);

    let hits = paused.stats().hits();
    assert!(!paused.set_price(1, 1).await.unwrap().is_deferred());
    other.set_price(2, 2).await.unwrap();
    Shop.assert_fresh(&other).await;
    Shop.assert_fresh(&paused).await;
    assert_eq!(paused.stats().hits(), hits);

    paused.resume();
    assert_eq!(paused.cached_only().price(3).await, 300);
    Shop.stays_fresh_until_cached(&paused).await;
}
