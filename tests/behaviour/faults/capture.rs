//! SQL that bypasses the models, in a `Tx` and from outside.

use larder::{Capture, Db, Isolation, Result};
use larder_tests::world::{Product, World};
use larder_tests::{Backend, each_database};
use sqlx::{Postgres, Sqlite};

use super::scene::*;

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "captured_parts")]
struct Part {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    maker_id: i64,
    #[cache(index)]
    backup_id: Option<i64>,
}

const PARTS: &str = "
CREATE TABLE regions (id BIGINT PRIMARY KEY);
CREATE TABLE makers (id BIGINT PRIMARY KEY, region_id BIGINT,
    FOREIGN KEY (region_id) REFERENCES regions (id) ON DELETE CASCADE);
CREATE TABLE captured_parts (id BIGINT PRIMARY KEY, maker_id BIGINT NOT NULL, backup_id BIGINT,
    FOREIGN KEY (maker_id) REFERENCES makers (id) ON DELETE CASCADE ON UPDATE CASCADE,
    FOREIGN KEY (backup_id) REFERENCES makers (id) ON DELETE SET NULL);
INSERT INTO regions VALUES (1), (2);
INSERT INTO makers VALUES (1, 1), (2, 1), (3, 1), (4, 2);
INSERT INTO captured_parts VALUES (1, 1, NULL), (2, 2, 3), (3, 4, NULL);";

struct Parts;

/// A query that joins a link table.
struct Tagged;

each_database!(
    impl View<DB> for Parts {
        type Answer = String;

        async fn read(&self, db: &Db<DB>) -> Result<String> {
            let parts = db.repo::<Part>();
            let (rows, moved) = (parts.get_many(1..=3).await?, parts.by_maker_id(9).await?);
            Ok(format!("{rows:?} {moved:?} {:?}", parts.by_backup_id(None::<i64>).await?))
        }
    }

    impl View<DB> for Tagged {
        type Answer = Vec<(i64,)>;

        async fn read(&self, db: &Db<DB>) -> Result<Self::Answer> {
            let join = "SELECT price FROM products JOIN product_tags ON product_id = id ORDER BY id";
            let query = db.query_as(join).depends_on::<Product>().depends_on_table("product_tags");
            Ok(query.fetch_all().await?.to_vec())
        }
    }

    #[tokio::test]
    async fn every_kind_of_write_invalidates_its_rows_lists_and_declared_keys() {
        for via in [Via::Tx, Via::Outside] {
            let scene = Captured::<DB>::products().await;
            for statement in [
                "UPDATE products SET price = 1 WHERE id = 1",
                "UPDATE products SET sku = 'z', category_id = 2 WHERE id = 1",
                "INSERT INTO products VALUES (5, 'a', 1, 500)",
                "UPDATE products SET id = 9 WHERE id = 2",
                "DELETE FROM products WHERE id = 5",
            ] {
                let committed = scene.check(&Shop, via, statement).await;
                assert!(!committed.is_some_and(|it| has_wide_guard(&it)), "{statement}");
                assert_eq!(scene.reader.cached_only().price(3).await, 300, "{statement}");
            }
            scene.check(&Shop, via, "DELETE FROM products").await;
        }
    }

    #[tokio::test]
    async fn capture_serves_an_in_process_cache() {
        let world = World::<DB>::new().await;
        Capture::new().model::<Product>().install(&world.database.pool(1).await).await.unwrap();
        let node = world.in_process_node().await;
        let scene = Captured { writer: node.clone(), reader: node, world };
        scene.check(&Shop, Via::Tx, "UPDATE products SET price = 1 WHERE id = 1").await;
        scene.check(&Shop, Via::Outside, "UPDATE products SET price = 2 WHERE id = 1").await;
    }

    #[tokio::test]
    async fn raw_sql_whose_commit_is_deferred_is_relayed() {
        let Captured { reader, world, .. } = Captured::<DB>::products().await;
        let (writer, proxy) = proxied(&world).await;
        let scene = Captured { writer, reader, world };
        Shop.warm(&scene.reader).await;
        proxy.refuse();
        assert!(scene.commit("UPDATE products SET price = 1 WHERE id = 1").await.is_deferred());
        Shop.becomes_fresh(&scene.reader).await;
    }

    #[tokio::test]
    async fn a_savepoint_counts_only_if_it_is_kept() {
        let scene = Captured::<DB>::products().await;
        Shop.warm(&scene.reader).await;
        let mut tx = scene.writer.begin().await.unwrap();
        // So many rows that the table's guard stands for them, until they are undone.
        let undone = format!("UPDATE products SET price = 3 WHERE id = 3; {}", more_products(10..1_200));
        let mut savepoint = tx.savepoint().await.unwrap();
        DB::run_script(&mut savepoint, &undone).await.unwrap();
        savepoint.rollback().await.unwrap();
        let mut savepoint = tx.savepoint().await.unwrap();
        DB::run_script(&mut savepoint, "UPDATE products SET price = 1 WHERE id = 1").await.unwrap();
        savepoint.commit().await.unwrap();
        assert!(!has_wide_guard(&tx.commit().await.unwrap()));
        assert_eq!(scene.reader.cached_only().price(3).await, 300);
        Shop.assert_fresh(&scene.reader).await;
    }

    #[tokio::test]
    async fn typed_writes_work_on_a_captured_table() {
        let scene = Captured::<DB>::products().await;
        Shop.warm(&scene.reader).await;
        let products = scene.writer.repo::<Product>();
        products.modify(1, |product| product.price = 1).await.unwrap();
        let new = products.insert(&Product::new("z", 1, 5)).await.unwrap();
        assert_eq!(new.id, 5);
        for id in [2, 6] {
            let row = Product { id, ..Product::new(&format!("s{id}"), 2, id) };
            assert_eq!(products.upsert(&row).await.unwrap(), row);
        }
        Shop.assert_fresh(&scene.reader).await;
        outbox_empties(&scene.reader).await;
    }

    #[tokio::test]
    async fn cascades_are_seen_from_any_depth() {
        for via in [Via::Tx, Via::Outside] {
            let scene = Captured::<DB>::new(PARTS, Capture::new().model::<Part>()).await;
            scene.check(&Parts, via, "UPDATE makers SET id = 9 WHERE id = 1").await;
            scene.check(&Parts, via, "DELETE FROM makers WHERE id = 3").await;
            scene.check(&Parts, via, "DELETE FROM regions WHERE id = 2").await;
            Parts.warm(&scene.reader).await;
            let harmless = scene.commit("INSERT INTO makers VALUES (5, 1)").await;
            assert!(!harmless.guards().any(|name| name.contains("captured_parts")));
        }
    }

    #[tokio::test]
    async fn join_table_a_query_refreshes_when_its_link_table_changes() {
        let table = "CREATE TABLE product_tags (product_id BIGINT NOT NULL, tag BIGINT NOT NULL)";
        let scene = Captured::<DB>::new(table, Capture::new().table("product_tags")).await;
        let committed = scene.check(&Tagged, Via::Tx, "INSERT INTO product_tags VALUES (1, 7)").await;
        scene.check(&Tagged, Via::Outside, "INSERT INTO product_tags VALUES (2, 7)").await;
        scene.check(&Tagged, Via::Outside, "DELETE FROM product_tags WHERE product_id = 1").await;

        // The record would name the keys of any other program's model of the table.
        assert!(!crate::schemas::site::swept(&committed.unwrap(), "product_tags"));
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod with_concurrent_writers {
        #[tokio::test]
        async fn serializable_writers_of_different_rows_do_not_conflict() {
            let scene = Captured::<DB>::products().await;
            let mut open = Vec::new();
            for id in 1..=3 {
                let mut tx = scene.writer.begin_with(Isolation::Serializable).await.unwrap();
                let rows = format!("({}, 'n{id}', 1, 1), ({}, 'm{id}', 2, 1)", id + 4, id + 10);
                let insert = format!("INSERT INTO products VALUES {rows}");
                DB::run_script(&mut tx, &insert).await.unwrap();
                tx.invalidate(larder_tests::world::Bestsellers);
                open.push(tx);
            }
            open.swap(0, 1);
            for tx in open {
                Shop.warm(&scene.reader).await;
                larder_tests::in_time("a commit", tx.commit()).await.unwrap();
                Shop.assert_fresh(&scene.reader).await;
            }
        }
    }
);

#[tokio::test]
async fn postgres_copy_and_truncate_are_seen() {
    let scene = Captured::<Postgres>::products().await;
    let copy = async |connection: &mut sqlx::PgConnection, row: &str| {
        let mut copy =
            connection.copy_in_raw("COPY products FROM STDIN (FORMAT csv)").await.unwrap();
        copy.send(row.as_bytes()).await.unwrap();
        assert_eq!(copy.finish().await.unwrap(), 1);
    };
    for (via, row) in [(Via::Tx, "5,z,1,500\n"), (Via::Outside, "6,a,2,600\n")] {
        outbox_empties(&scene.reader).await;
        Shop.warm(&scene.reader).await;
        if via == Via::Tx {
            let mut tx = scene.writer.begin().await.unwrap();
            copy(&mut tx, row).await;
            tx.commit().await.unwrap();
            Shop.assert_fresh(&scene.reader).await;
        } else {
            copy(&mut scene.writer.pool().acquire().await.unwrap(), row).await;
            Shop.becomes_fresh(&scene.reader).await;
        }
        scene.check(&Shop, via, "TRUNCATE products").await;
    }
}

#[tokio::test]
async fn postgres_partitions_are_seen_when_written_directly() {
    let tables = "
        CREATE TABLE captured_parts (id BIGINT PRIMARY KEY, maker_id BIGINT NOT NULL, backup_id BIGINT)
            PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF captured_parts FOR VALUES FROM (0) TO (3);
        CREATE TABLE high PARTITION OF captured_parts DEFAULT;";
    let scene = Captured::<Postgres>::new(tables, Capture::new().model::<Part>()).await;
    scene.check(&Parts, Via::Tx, "INSERT INTO low VALUES (1, 9, NULL)").await;
    scene.check(&Parts, Via::Tx, "UPDATE captured_parts SET id = 3").await;
    scene.check(&Parts, Via::Outside, "TRUNCATE high").await;
}

#[tokio::test]
async fn sqlite_replace_reports_the_rows_that_it_pushes_out() {
    let on_an_expression = "CREATE UNIQUE INDEX folded ON products (lower(sku))";
    for (setup, sku) in [("SELECT 1", "a"), (on_an_expression, "A")] {
        let scene = Captured::<Sqlite>::new(setup, Capture::new().model::<Product>()).await;
        scene
            .check(&Shop, Via::Tx, &format!("REPLACE INTO products VALUES (7, '{sku}', 2, 7)"))
            .await;
        scene.check(&Shop, Via::Tx, "REPLACE INTO products VALUES (2, 'z', 2, 2)").await;
        scene
            .check(&Shop, Via::Outside, "UPDATE OR REPLACE products SET sku = 'c' WHERE id = 4")
            .await;
    }
}
