//! An outbox whose removed rows linger, or whose rows cannot be removed.

use std::time::{Duration, Instant};

use larder::{Capture, Db, Dialect};
use larder_tests::world::{Product, World};
use larder_tests::{Backend, Log, Proxy, each_database, eventually};

use super::scene::*;
use crate::schemas::site::by_dialect;

/// Each poll that moves the cursor sends this once.
const MOVE: &str = "ROLLBACK";

const RAISE: &str = "UPDATE products SET price = price + 1 WHERE id = 1";

async fn captured<DB: Backend + Dialect>() -> World<DB> {
    let world = World::<DB>::new().await;
    Capture::new().model::<Product>().install(&world.database.pool(1).await).await.unwrap();
    world
}

fn next_id<DB: Backend>(id: i64) -> String {
    let postgres = format!("SELECT setval(pg_get_serial_sequence('larder_outbox', 'id'), {id})");
    let mysql = format!(
        "INSERT INTO larder_outbox (id, format, payload) VALUES ({id}, 1, '');
         DELETE FROM larder_outbox WHERE id = {id}"
    );
    by_dialect::<DB>(&postgres, &mysql, "").to_owned()
}

/// A node whose polls were slow for a moment, as behind many removed rows.
async fn node_with_cursor<DB: Backend + Dialect>(world: &World<DB>) -> (Db<DB>, Proxy) {
    world.database.execute(&next_id::<DB>(100_000)).await;
    let proxy = world.database.proxy().await;
    let pool = world.database.pool_through(&proxy, 2).await;
    let node = World::node_on(pool, cache_at(&world.redis.url())).await;
    proxy.delay(Duration::from_millis(300));
    eventually("polls skip the old ids", async || {
        proxy.requests("larder_outbox` WHERE id > ?") + proxy.requests("WHERE id > $1") > 0
    })
    .await;
    proxy.delay(Duration::ZERO);
    (node, proxy)
}

async fn polls(proxy: &Proxy, count: usize) {
    let before = proxy.requests(MOVE);
    eventually("the relay polls", async || proxy.requests(MOVE) >= before + count).await;
}

each_database!(
    #[on(postgres, mysql)]
    mod lingering {
        #[tokio::test]
        async fn the_cursor_does_not_pass_a_row_that_commits_late() {
            let world = captured::<DB>().await;
            let (node, proxy) = node_with_cursor(&world).await;
            outbox_empties(&node).await;
            Shop.warm(&node).await;
            let mut late = world.database.pool(1).await.begin().await.unwrap();
            DB::run_script(&mut late, RAISE).await.unwrap();
            world.database.execute(&next_id::<DB>(200_000)).await;
            polls(&proxy, 4).await;
            late.commit().await.unwrap();
            polls(&proxy, 4).await;
            Shop.assert_fresh(&node).await;
        }

        #[tokio::test]
        async fn the_cursor_goes_back_when_the_ids_start_again() {
            let world = captured::<DB>().await;
            let (node, proxy) = node_with_cursor(&world).await;
            outbox_empties(&node).await;
            Shop.warm(&node).await;
            let restart = by_dialect::<DB>("RESTART IDENTITY", "", "");
            world.database.execute(&format!("TRUNCATE larder_outbox {restart}; {RAISE}")).await;
            let moves = proxy.requests(MOVE);
            Shop.becomes_fresh(&node).await;
            assert!(proxy.requests(MOVE) <= moves + 2, "only the scan of skipped ids found it");
        }

        #[tokio::test]
        #[ignore = "a measurement for the guide to faults"]
        async fn measured_healing_behind_three_million_removed_rows() {
            let world = captured::<DB>().await;
            let (node, pool) = (world.node().await, world.database.pool(3).await);
            let mut snapshot = pool.acquire().await.unwrap();
            let begin = by_dialect::<DB>("BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN", "");
            let hold = format!("{begin}; SELECT count(*) FROM products");
            DB::run_script(&mut snapshot, &hold).await.unwrap();
            let numbers = by_dialect::<DB>("generate_series(1, 3000000)", "seq_1_to_3000000", "");
            let litter = format!(
                "BEGIN; INSERT INTO larder_outbox (format, payload) SELECT 1, 'none' FROM {numbers};
                 DELETE FROM larder_outbox WHERE payload = 'none'; COMMIT"
            );
            world.database.execute(&litter).await;
            let mut times = Vec::new();
            for _ in 0..10 {
                let before = Shop.warm(&node).await;
                DB::run_script(&mut pool.acquire().await.unwrap(), RAISE).await.unwrap();
                let committed = Instant::now();
                eventually("it heals", async || Shop.read(&node).await.unwrap() != before).await;
                times.push(committed.elapsed().as_millis());
            }
            println!("{}: {times:?} ms", DB::DIALECT);
        }
    }
);

each_database!(
    #[tokio::test]
    async fn rows_that_cannot_be_removed_are_warned_about_once_and_show_in_the_health() {
        let (log, world) = (Log::warnings(), World::<DB>::new().await);
        let forbid = by_dialect::<DB>(
            "CREATE FUNCTION forbid() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'forbidden'; END $$;
             CREATE TRIGGER forbid BEFORE DELETE ON larder_outbox FOR EACH ROW EXECUTE FUNCTION forbid()",
            "CREATE TRIGGER forbid BEFORE DELETE ON larder_outbox FOR EACH ROW
             SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'forbidden'",
            "CREATE TRIGGER forbid BEFORE DELETE ON larder_outbox BEGIN SELECT RAISE(ABORT, 'forbidden'); END",
        );
        world.database.execute(forbid).await;
        let node = world.node().await;
        for price in 1..=3 {
            node.set_price(1, price).await.unwrap();
        }
        let rows = outbox_rows(&node).await as usize;
        eventually("the backlog shows", async || {
            let health = node.health();
            health.outbox_rows == rows && health.outbox_age > Duration::from_secs(1)
        })
        .await;
        assert_eq!((log.count("cannot be removed"), log.count("forbidden")), (1, 1));

        let allow = by_dialect::<DB>(
            "DROP TRIGGER forbid ON larder_outbox",
            "DROP TRIGGER forbid",
            "DROP TRIGGER forbid",
        );
        world.database.execute(allow).await;
        eventually("the backlog is gone", async || node.health().outbox_rows == 0).await;
    }
);
