//! Statements that write many rows.

use larder::{Capture, Db, Result};
use larder_tests::world::{Product, World};
use larder_tests::{Backend, each_database};
use sqlx::{Postgres, Sqlite};

use super::scene::*;

/// Every product up to this id, and the lists that the tests move them between.
struct Everything(i64);

each_database!(
    impl View<DB> for Everything {
        type Answer = (Vec<Option<i64>>, [usize; 2]);

        async fn read(&self, db: &Db<DB>) -> Result<Self::Answer> {
            let products = db.repo::<Product>();
            let rows = products.get_many(1..self.0).await?;
            let lists = [products.by_category_id(3).await?, products.by_category_id(4).await?];
            let categories = rows.iter().map(|row| Some(row.as_ref()?.category_id));
            Ok((categories.collect(), lists.map(|list| list.len())))
        }
    }

    /// Moves the products from 10 on to another list and back.
    async fn move_products(end: i64) -> (Captured<DB>, larder::Committed) {
        let scene = Captured::new(&more_products(10..end), Capture::new().model::<Product>()).await;
        let to = |category| format!("UPDATE products SET category_id = {category} WHERE id >= 10");
        let committed = scene.check(&Everything(end), Via::Tx, &to(4)).await.unwrap();
        scene.check(&Everything(end), Via::Outside, &to(3)).await;
        (scene, committed)
    }

    #[tokio::test]
    async fn bulk_update_of_thousands_of_rows_spares_the_others() {
        let (scene, committed) = move_products(4_500).await;
        assert!(!has_wide_guard(&committed));
        assert_eq!(scene.reader.cached_only().price(1).await, 100);
    }

    #[tokio::test]
    async fn bulk_update_past_the_limit_collapses_into_the_tables_guard() {
        let (_scene, committed) = move_products(7_000).await;
        assert!(committed.guards().any(|name| name.starts_with("T:")));
        assert!(committed.guards().all(|name| name != "N"));
        assert!(committed.guards().len() < 10_100, "{}", committed.guards().len());
    }

    #[tokio::test]
    async fn the_last_row_of_a_large_statement_invalidates_its_declared_keys() {
        let scene = Captured::<DB>::products().await;
        for (via, first, id) in [(Via::Tx, 10_000, 5), (Via::Outside, 20_000, 6)] {
            let insert = format!("{}, ({id}, 'n{id}', 1, 1)", more_products(first..first + 6_000));
            scene.check(&Shop, via, &insert).await;
        }
    }
);

#[tokio::test]
async fn a_long_log_on_postgres_follows_savepoints_and_ends_with_its_transaction() {
    let scene =
        Captured::<Postgres>::new(&more_products(10..2_000), Capture::new().model::<Product>())
            .await;
    let writer = World::node_on(scene.world.database.pool(1).await, scene.world.cache()).await;
    let moving = |ids: &str| {
        format!("UPDATE products SET category_id = 7 - category_id WHERE id BETWEEN {ids};")
    };
    let [first, undone, last] = ["10 AND 999", "1000 AND 1499", "1500 AND 1999"].map(moving);
    let scripts = [
        (format!("{first} SAVEPOINT s; {undone} ROLLBACK TO s; {last}"), 1_490),
        (format!("SAVEPOINT s; {first} {undone} ROLLBACK TO s; {last}"), 500),
        (moving("10 AND 11"), 2),
    ];
    for (script, rows) in scripts {
        outbox_empties(&scene.reader).await;
        Everything(2_000).warm(&scene.reader).await;
        let mut tx = writer.begin().await.unwrap();
        Postgres::run_script(&mut tx, &script).await.unwrap();
        let committed = tx.commit().await.unwrap();
        Everything(2_000).assert_fresh(&scene.reader).await;
        assert!(!has_wide_guard(&committed));
        assert_eq!(committed.guards().filter(|name| name.contains(":id:")).count(), rows);
    }
}

/// Release 0.1 reads only the first setting, and takes a line with no images for the whole table.
#[tokio::test]
async fn a_long_log_on_postgres_tells_the_last_release_of_the_table() {
    let scene = Captured::<Postgres>::products().await;
    let mut tx = scene.writer.begin().await.unwrap();
    Postgres::run_script(&mut tx, &more_products(10..2_000)).await.unwrap();
    let log = sqlx::query_scalar::<_, String>("SELECT current_setting('larder.captured')");
    let log = log.fetch_one(&mut *tx).await.unwrap();
    assert_eq!(log.lines().last(), Some(r#"[0, 1, "public", "products", null]"#));
}

#[tokio::test]
async fn a_backlog_on_sqlite_costs_one_flush_however_long_it_is() {
    let world = World::<Sqlite>::new().await;
    Capture::new().model::<Product>().install(&world.database.pool(1).await).await.unwrap();
    let (node, proxy) = proxied(&world).await;
    outbox_empties(&node).await;
    Shop.warm(&node).await;
    proxy.clear_recording();
    let last = "UPDATE products SET price = 1 WHERE id = 1";
    world.database.execute(&format!("BEGIN; {}; {last}; COMMIT", more_products(10..40_010))).await;
    outbox_empties(&node).await;
    assert_eq!(proxy.requests("g1:N"), 1);
    Shop.assert_fresh(&node).await;

    world.database.execute("UPDATE products SET price = 2 WHERE id = 1").await;
    Shop.becomes_fresh(&node).await;
}

fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim().to_owned()
}

each_database!(
    #[on(postgres, sqlite)]
    mod measured {
        #[tokio::test]
        #[ignore = "a measurement for the guide to capture; run each database by itself"]
        async fn a_million_rows() {
            let rows = "WITH RECURSIVE ids (id) AS (SELECT 10 UNION ALL SELECT id + 1 FROM ids WHERE id < 1000005)
                INSERT INTO products SELECT id, 'p' || id, 3, 1 FROM ids";
            let scene = Captured::<DB>::new(rows, Capture::new().model::<Product>()).await;
            let (reader, reprice) = (&scene.reader, "UPDATE products SET price = price + 1");
            scene.check(&Shop, Via::Tx, &format!("{reprice} WHERE id = 1")).await;
            outbox_empties(reader).await;
            Shop.warm(reader).await;
            println!("before: peak {}", peak_memory());

            let mut tx = scene.writer.begin().await.unwrap();
            DB::run_script(&mut tx, reprice).await.unwrap();
            let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM larder_outbox");
            let written = count.fetch_one(&mut *tx).await.unwrap();
            let guards = tx.commit().await.unwrap().guards().len();
            let left = outbox_rows(reader).await;
            Shop.assert_fresh(reader).await;
            outbox_empties(reader).await;
            println!(
                "in a Tx: {written} rows, {left} left, {guards} guards, peak {}",
                peak_memory()
            );

            Shop.warm(reader).await;
            scene.world.database.execute(reprice).await;
            let left = outbox_rows(reader).await;
            Shop.becomes_fresh(reader).await;
            outbox_empties(reader).await;
            println!("from outside: {left} left, peak {}", peak_memory());
        }
    }
);
