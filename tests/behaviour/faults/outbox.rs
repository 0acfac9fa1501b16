//! The outbox and the relay: writers that die or cannot reach Redis.

use std::sync::Arc;

use larder::{Capture, Db};
use larder_tests::world::{Bestsellers, CategoryTotal, Product, World};
use larder_tests::{Backend, each_database, eventually};
use sqlx::{Postgres, Sqlite};

use super::scene::*;
use crate::gated_store::gated_node;

each_database!(
    #[tokio::test]
    async fn a_writer_that_dies_after_commit_is_relayed() {
        let world = Arc::new(World::<DB>::new().await);
        let (reader, proxy) = (world.node().await, world.redis.proxy().await);
        let before = Shop.warm(&reader).await;
        let delete = proxy.hold_request("products:id:1");
        let process = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
        let (its_world, cache) = (world.clone(), cache_at(&proxy.redis_url()));
        process.spawn(async move { its_world.node_with(cache).await.set_price(1, 1).await });
        delete.held().await;
        proxy.refuse();
        process.shutdown_background();

        assert_ne!(Shop.truth(&reader).await, before);
        Shop.becomes_fresh(&reader).await;
        outbox_empties(&reader).await;
    }

    #[tokio::test]
    async fn a_deferred_commit_is_seen_at_once_by_its_node_and_soon_by_others() {
        let world = World::<DB>::new().await;
        let ((writer, proxy), reader) = (proxied(&world).await, world.node().await);
        Shop.warm(&writer).await;
        Shop.warm(&reader).await;
        proxy.refuse();
        let committed = writer.set_price(1, 1).await.unwrap();
        assert!(committed.is_deferred());
        assert_eq!(writer.health().pending_guards, committed.guards().len());
        Shop.assert_fresh(&writer).await;
        Shop.becomes_fresh(&reader).await;

        proxy.accept();
        Shop.stays_fresh_until_cached(&writer).await;
        assert_eq!(writer.health().pending_guards, 0);
    }

    #[tokio::test]
    async fn a_deferred_invalidation_outside_a_transaction_is_relayed() {
        let world = World::<DB>::new().await;
        let ((writer, proxy), reader) = (proxied(&world).await, world.node().await);
        let best = async |id| reader.fetch(Bestsellers, move |_| async move { Ok(vec![id]) }).await;
        best(1).await.unwrap();
        proxy.refuse();
        assert!(writer.invalidate(Bestsellers).await.unwrap().is_deferred());
        eventually("the key is loaded again", async || *best(2).await.unwrap() == [2]).await;
    }

    #[tokio::test]
    async fn lost_invalidation_a_node_drains_the_outbox_before_it_uses_redis_again() {
        let world = World::<DB>::new().await;
        let ((writer, its_link), (reader, link)) = (proxied(&world).await, proxied(&world).await);
        Shop.warm(&reader).await;
        its_link.refuse();
        link.refuse();
        assert!(writer.set_price(1, 1).await.unwrap().is_deferred());
        drop(writer);
        Shop.assert_fresh(&reader).await;
        link.accept();
        Shop.stays_fresh_until_cached(&reader).await;
    }

    #[tokio::test]
    async fn lost_invalidation_a_node_drains_the_outbox_as_it_starts() {
        let world = World::<DB>::new().await;
        let (writer, proxy) = proxied(&world).await;
        Shop.warm(&writer).await;
        proxy.refuse();
        assert!(writer.set_price(1, 1).await.unwrap().is_deferred());
        Shop.assert_fresh(&world.node().await).await;
    }

    #[tokio::test]
    async fn a_long_outage_leaves_a_bounded_outbox_that_still_invalidates() {
        let world = World::<DB>::new().await;
        let (writer, proxy) = proxied(&world).await;
        Shop.warm(&writer).await;
        proxy.refuse();
        assert!(writer.set_price(1, 1).await.unwrap().is_deferred());
        let rows = vec!["(1, 'k:unused')"; 21_000].join(", ");
        let commits = format!("INSERT INTO larder_outbox (format, payload) VALUES {rows}");
        world.database.execute(&commits).await;
        eventually("the backlog collapses", async || outbox_rows(&writer).await < 10_000).await;

        let reader = world.node().await;
        Shop.assert_fresh(&reader).await;
        outbox_empties(&reader).await;
    }

    #[tokio::test]
    async fn the_relay_needs_no_connection_of_the_pool() {
        let world = World::<DB>::new().await;
        let node = World::node_on(world.database.pool(1).await, world.cache()).await;
        node.price(1).await;
        let _busy = node.pool().acquire().await.unwrap();
        world.database.execute("INSERT INTO larder_outbox (format, payload) VALUES (1, 'N')").await;
        let cached = node.cached_only().repo::<Product>();
        eventually("the row is relayed", async || cached.get(1).await.is_err()).await;
    }

    #[tokio::test]
    async fn missing_tables_are_named_at_the_start_and_can_be_done_without() {
        let world = World::<DB>::new().await;
        world.database.execute("DROP TABLE larder_outbox").await;
        let pool = world.database.pool(2).await;
        let builder = async || Db::builder(pool.clone(), world.cache().build().await.unwrap());
        let error = builder().await.build().await.unwrap_err();
        assert!(error.is_setup() && error.to_string().contains("larder::migrate"), "{error}");
        let capture = Capture::new().model::<Product>();
        assert!(capture.install(&pool).await.unwrap_err().is_setup());
        let error = builder().await.outbox(false).capture(capture).build().await.unwrap_err();
        assert!(error.to_string().contains("capture needs the outbox"), "{error}");

        let url = world.redis.url();
        let (writer, reader) =
            (without_outbox(&world, &url).await, without_outbox(&world, &url).await);
        Shop.warm(&reader).await;
        assert!(!writer.set_price(1, 1).await.unwrap().is_deferred());
        Shop.assert_fresh(&reader).await;

        let (first, second) = tokio::join!(larder::migrate(&pool), larder::migrate(&pool));
        first.and(second).unwrap();
        builder().await.build().await.unwrap();
    }

    #[tokio::test]
    async fn without_the_outbox_a_deferred_commit_is_delivered_when_redis_is_back() {
        let world = World::<DB>::new().await;
        let (writer, proxy, reader) = cut_off_without_outbox(&world).await;
        assert!(writer.set_price(1, 1).await.unwrap().is_deferred());
        assert_eq!(outbox_rows(&writer).await, 0);
        assert_eq!((writer.price(1).await, reader.price(1).await), (1, 100));
        proxy.accept();
        Shop.stays_fresh_until_cached(&writer).await;
        Shop.assert_fresh(&reader).await;
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod with_concurrent_writers {
        #[tokio::test]
        async fn an_open_transaction_neither_blocks_the_relay_nor_is_passed_over() {
            let Captured { writer, reader, world } = Captured::<DB>::products().await;
            outbox_empties(&reader).await;
            Shop.warm(&reader).await;
            let mut slow = writer.pool().begin().await.unwrap();
            DB::run_script(&mut slow, "UPDATE products SET price = 1 WHERE id = 1").await.unwrap();

            world.database.execute("UPDATE products SET price = 3 WHERE id = 3").await;
            Shop.becomes_fresh(&reader).await;
            writer.set_price(4, 4).await.unwrap();
            outbox_empties(&reader).await;

            Shop.warm(&reader).await;
            slow.commit().await.unwrap();
            Shop.becomes_fresh(&reader).await;
            assert_eq!(reader.price(1).await, 1);
        }
    }
);

#[tokio::test]
async fn lost_invalidation_a_node_that_is_back_on_redis_waits_for_its_drain() {
    let world = World::<Postgres>::new().await;
    let (writer, its_link) = proxied(&world).await;
    let (link, database) = (world.redis.proxy().await, world.database.proxy().await);
    let pool = world.database.pool_through(&database, 1).await;
    let reader = World::node_on(pool, cache_at(&link.redis_url())).await;
    Shop.warm(&reader).await;
    its_link.refuse();
    link.refuse();
    assert!(writer.set_price(1, 1).await.unwrap().is_deferred());
    // Its delivery is the last step before the drain.
    assert!(reader.invalidate(CategoryTotal(9)).await.unwrap().is_deferred());

    let poll = database.hold_request("");
    poll.held().await;
    link.accept();
    eventually("Redis is back", async || reader.health().pending_guards == 0).await;
    assert!(reader.cached_only().repo::<Product>().get(1).await.is_err());
    poll.release();
    Shop.stays_fresh_until_cached(&reader).await;
}

#[tokio::test]
async fn a_drain_finds_the_row_that_replaced_those_it_was_about_to_read() {
    let world = World::<Postgres>::new().await;
    let (writer, link) = proxied(&world).await;
    Shop.warm(&writer).await;
    link.refuse();
    assert!(writer.set_price(1, 1).await.unwrap().is_deferred());

    let proxy = world.database.proxy().await;
    let read = proxy.hold_request("WHERE id IN");
    let start = World::node_on(world.database.pool_through(&proxy, 2).await, world.cache());
    let (reader, ()) = tokio::join!(start, async {
        read.held().await;
        let collapse = "DELETE FROM larder_outbox; \
            INSERT INTO larder_outbox (format, payload) VALUES (1, 'N')";
        world.database.execute(collapse).await;
        read.release();
    });
    assert_eq!(reader.price(1).await, 1);
}

#[tokio::test]
async fn a_row_whose_table_cannot_be_described_does_not_stop_the_relay() {
    let world = World::<Sqlite>::new().await;
    let node = world.node().await;
    let script = "CREATE VIEW legacy AS SELECT * FROM gone; \
        INSERT INTO larder_outbox (format, table_schema, table_name) VALUES (1, 'main', 'legacy')";
    world.database.execute(script).await;
    outbox_empties(&node).await;
}

#[tokio::test]
async fn slow_removals_do_not_put_off_the_polls() {
    let world = World::<Postgres>::new().await;
    let slow = "
        CREATE TABLE removals (orphans BIGINT);
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO removals SELECT count(*) FROM larder_outbox WHERE payload = 'k:orphan';
            PERFORM pg_sleep(0.25);
            RETURN NULL;
        END $$;
        CREATE TRIGGER slow BEFORE DELETE ON larder_outbox EXECUTE FUNCTION slow()";
    world.database.execute(slow).await;
    let node = world.node().await;
    let orphan = "INSERT INTO larder_outbox (format, payload) VALUES (1, 'k:orphan')";
    world.database.execute(orphan).await;
    let count = async |query| Postgres::integers(node.pool(), query).await.unwrap()[0];
    eventually("the row is relayed", async || {
        // So that there is always something to remove.
        node.repo::<Product>().modify(1, |product| product.price += 1).await.unwrap();
        count("SELECT count(*) FROM larder_outbox WHERE payload = 'k:orphan'").await == 0
    })
    .await;
    // One before each of the two polls, and the one that takes the row.
    let removals = count("SELECT count(*) FROM removals WHERE orphans > 0").await;
    assert!((1..=3).contains(&removals), "{removals}");
}

#[tokio::test]
async fn pending_guards_past_their_limit_are_covered_by_the_namespace() {
    let world = World::<Sqlite>::new().await;
    let (writer, proxy, reader) = cut_off_without_outbox(&world).await;
    for first in (1_000..12_000).step_by(1_000) {
        let mut tx = writer.begin().await.unwrap();
        (first..first + 1_000).for_each(|category| tx.invalidate(CategoryTotal(category)));
        assert!(tx.commit().await.unwrap().is_deferred());
    }
    assert!(writer.set_price(1, 1).await.unwrap().is_deferred());
    assert_eq!(writer.health().pending_guards, 10_001);
    proxy.accept();
    Shop.stays_fresh_until_cached(&writer).await;
    Shop.assert_fresh(&reader).await;
}

#[tokio::test]
async fn a_commit_that_is_deferred_after_its_node_has_recovered_is_pending_in_both_tiers() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let (node, stops) = gated_node(world.database.pool(2).await, proxy.redis_url()).await;
    Shop.warm(&node).await;
    let first_try = stops.before_invalidate.arm();
    let (committed, second_try) =
        tokio::join!(async { node.set_price(1, 1).await.unwrap() }, async {
            first_try.reached().await;
            let connections = proxy.connections();
            proxy.cut();
            eventually("the node connects again", async || proxy.connections() > connections).await;
            Shop.warm(&node).await;
            assert_eq!(node.price(1).await, 100);
            let second_try = stops.before_invalidate.arm();
            first_try.open();
            second_try
        });
    second_try.reached().await;
    assert!(committed.is_deferred() && node.health().caching);
    Shop.assert_fresh(&node).await;
    assert_eq!(node.cached_only().price(3).await, 300);
    second_try.open();
    Shop.stays_fresh_until_cached(&node).await;
}

#[tokio::test]
async fn the_relay_does_not_wait_for_a_slow_redis() {
    let world = World::<Postgres>::new().await;
    let (node, proxy) = proxied(&world).await;
    let delete = proxy.hold_request("PUBLISH");
    for id in [1, 2] {
        node.price(id).await;
        let write = format!(
            "UPDATE products SET price = 7 WHERE id = {id};
            INSERT INTO larder_outbox (format, payload) VALUES (1, 'r:public.products:id:{id}')"
        );
        world.database.execute(&write).await;
        eventually("the node sees the write", async || node.price(id).await == 7).await;
        assert!(delete.is_held() && !node.health().breaker_open);
    }
    assert_eq!(outbox_rows(&node).await, 2);
    delete.release();
    Shop.stays_fresh_until_cached(&node).await;
    outbox_empties(&node).await;
}
