//! MySQL's triggers keep their state in session variables, which no rollback restores.

use larder::{Capture, Isolation};
use larder_tests::world::{Product, World};
use larder_tests::{Backend, in_time};
use sqlx::MySql;

use super::scene::*;

const REPRICE: &str = "UPDATE products SET price = price + 1 WHERE id = 1";

#[tokio::test]
async fn a_large_statement_leaves_a_bounded_number_of_rows() {
    let scene = Captured::<MySql>::products().await;
    outbox_empties(&scene.reader).await;
    let mut tx = scene.writer.begin().await.unwrap();
    MySql::run_script(&mut tx, &more_products(10..7_000)).await.unwrap();
    let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM larder_outbox");
    assert_eq!(count.fetch_one(&mut *tx).await.unwrap(), 5_001);
}

#[tokio::test]
async fn a_large_statement_that_is_undone_hides_no_later_write() {
    let scene = Captured::<MySql>::products().await;
    let large = more_products(10..5_200);
    for clock in ["DEFAULT", "1700000000"] {
        let script = format!("SET timestamp = {clock}; BEGIN; {large}; ROLLBACK; {REPRICE}");
        scene.check(&Shop, Via::Outside, &script).await;
    }

    Shop.warm(&scene.reader).await;
    let mut tx = scene.writer.begin().await.unwrap();
    MySql::run_script(&mut tx, &format!("{large}, (1, 'taken', 1, 1)")).await.unwrap_err();
    MySql::run_script(&mut tx, REPRICE).await.unwrap();
    assert!(!has_wide_guard(&tx.commit().await.unwrap()));
    Shop.assert_fresh(&scene.reader).await;
}

#[tokio::test]
async fn the_statements_of_a_procedure_are_counted_apart() {
    let scene = Captured::<MySql>::products().await;
    let large = more_products(10..5_200);
    let procedure = format!(
        "CREATE PROCEDURE retry() BEGIN START TRANSACTION; {large}; ROLLBACK; {REPRICE}; END"
    );
    scene.world.database.execute(&procedure).await;
    scene.check(&Shop, Via::Outside, "CALL retry()").await;
}

#[tokio::test]
async fn a_table_that_is_first_written_after_the_list_is_full_is_seen_and_waits_for_nobody() {
    let setup = "CREATE TABLE filler (id BIGINT); ALTER TABLE larder_outbox AUTO_INCREMENT = 100000000000000000";
    let capture = Capture::new().model::<Product>().table("filler");
    let scene = Captured::<MySql>::new(setup, capture).await;
    let fill = format!("INSERT INTO filler VALUES {};", vec!["(1)"; 1_800].join(", "));
    for isolation in [Isolation::RepeatableRead, Isolation::Serializable] {
        outbox_empties(&scene.reader).await;
        Shop.warm(&scene.reader).await;
        let mut tx = scene.writer.begin_with(isolation).await.unwrap();
        MySql::run_script(&mut tx, &format!("{fill} {fill} {REPRICE}")).await.unwrap();
        let mut open = scene.writer.begin().await.unwrap();
        MySql::run_script(&mut open, "INSERT INTO filler VALUES (2)").await.unwrap();
        let committed = in_time("the commit", tx.commit()).await.unwrap();
        assert!(
            committed.guards().any(|name| name.starts_with("T:") && name.ends_with("products"))
        );
        Shop.assert_fresh(&scene.reader).await;
    }
}

#[tokio::test]
async fn writes_between_transactions_on_one_connection_are_relayed() {
    let Captured { reader, world, .. } = Captured::<MySql>::products().await;
    let writer = World::node_on(world.database.pool(1).await, world.cache()).await;
    writer.set_price(3, 3).await.unwrap();
    Shop.warm(&reader).await;
    sqlx::query(REPRICE).execute(writer.pool()).await.unwrap();
    let later = writer.set_price(4, 4).await.unwrap();
    assert!(!later.guards().any(|name| name.ends_with(":id:1")));
    Shop.becomes_fresh(&reader).await;
}

#[tokio::test]
async fn a_deadlock_victim_that_goes_on_fails_its_commit_and_is_still_seen() {
    let scene = Captured::<MySql>::products().await;
    let mut victim = scene.writer.begin().await.unwrap();
    let mut winner = scene.writer.begin().await.unwrap();
    let touch = |id| format!("UPDATE products SET price = price + 1 WHERE id = {id}");
    let (third, fourth) = (touch(3), touch(4));
    MySql::run_script(&mut victim, &third).await.unwrap();
    // InnoDB rolls back the transaction that has done less.
    MySql::run_script(&mut winner, &format!("{}; {fourth}", more_products(10..60))).await.unwrap();
    let (lost, won) = tokio::join!(
        MySql::run_script(&mut victim, &fourth),
        MySql::run_script(&mut winner, &third)
    );
    won.unwrap();
    assert!(lost.unwrap_err().to_string().contains("Deadlock"));
    winner.commit().await.unwrap();

    Shop.warm(&scene.reader).await;
    MySql::run_script(&mut victim, REPRICE).await.unwrap();
    assert!(victim.commit().await.unwrap_err().is_aborted());
    Shop.becomes_fresh(&scene.reader).await;
    assert_eq!(scene.reader.price(1).await, 101);
}

#[tokio::test]
async fn replace_upserts_and_joined_writes_are_seen() {
    let scene = Captured::<MySql>::products().await;
    for statement in [
        "REPLACE INTO products VALUES (2, 'a', 2, 2)",
        "INSERT INTO products VALUES (8, 'c', 1, 8) ON DUPLICATE KEY UPDATE category_id = 1",
        "INSERT IGNORE INTO products VALUES (3, 'x', 1, 1), (5, 'z', 1, 5)",
        "DELETE p FROM products p JOIN (SELECT 4 AS id) gone USING (id)",
    ] {
        scene.check(&Shop, Via::Tx, statement).await;
    }
}

#[tokio::test]
async fn truncate_fires_no_trigger_and_must_be_declared() {
    let scene = Captured::<MySql>::products().await;
    outbox_empties(&scene.reader).await;
    Shop.warm(&scene.reader).await;
    scene.world.database.execute("TRUNCATE products").await;
    assert_eq!(outbox_rows(&scene.reader).await, 0);
    scene.writer.invalidate_model::<Product>().await.unwrap();
    Shop.assert_fresh(&scene.reader).await;
}

#[tokio::test]
async fn triggers_that_left_with_a_renamed_table_are_an_error() {
    let scene = Captured::<MySql>::products().await;
    let swap = "CREATE TABLE next LIKE products; RENAME TABLE products TO former, next TO products";
    scene.world.database.execute(swap).await;
    let error = Capture::new().model::<Product>().install(scene.writer.pool()).await.unwrap_err();
    assert!(error.is_setup() && error.to_string().contains("had this name before"), "{error}");
}
