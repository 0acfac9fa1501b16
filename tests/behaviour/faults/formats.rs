//! What format 1 has stored must go on opening. Add fixtures for a new format; never edit these.

use larder::{Capture, Db};
use larder_tests::world::{CategoryTotal, Product, World};
use larder_tests::{Backend, each_database};
use sqlx::Sqlite;

use super::scene::*;

/// Larder's tables, and the triggers of `products`.
fn released_sql(dialect: &str) -> &'static str {
    match dialect {
        "postgres" => include_str!("format_1/postgres.sql"),
        "mysql" => include_str!("format_1/mysql.sql"),
        _ => include_str!("format_1/sqlite.sql"),
    }
}

/// The columns `format, table_name, payload`.
const IMAGES: &str = r#"1, 'products', '{"old": {"category_id": "1", "id": "1", "sku": "a"},
    "new": {"category_id": "1", "id": "1", "sku": "a"}}'"#;

each_database!(
    /// Has the relay meet this row after an unseen write of the first product. True if the third
    /// is still cached.
    async fn relay(world: &World<DB>, node: &Db<DB>, row: &str) -> bool {
        outbox_empties(node).await;
        Shop.warm(node).await;
        let script = format!(
            "UPDATE products SET price = price + 1 WHERE id = 1;
             INSERT INTO larder_outbox (table_schema, format, table_name, payload) VALUES ('{}', {row})",
            schema(world)
        );
        world.database.execute(&script).await;
        outbox_empties(node).await;
        let spared = node.cached_only().repo::<Product>().get(3).await.is_ok();
        Shop.assert_fresh(node).await;
        spared
    }

    fn schema(world: &World<DB>) -> &str {
        match DB::DIALECT {
            "postgres" => "public",
            "mysql" => world.database.url().split(['/', '?']).nth(3).unwrap(),
            _ => "main",
        }
    }

    #[tokio::test]
    async fn released_outbox_rows_are_understood() {
        let world = World::<DB>::new().await;
        let node = world.node().await;
        let guards = format!(
            "1, NULL, 'r:{0}.products:id:1\nk:products%3Abestsellers\nk:category%3A%7B%7D%3Atotal:1'",
            schema(&world)
        );
        assert!(relay(&world, &node, &guards).await);
        assert!(relay(&world, &node, IMAGES).await);
        assert!(!relay(&world, &node, "1, 'products', NULL").await);
    }

    #[tokio::test]
    async fn rows_that_are_not_understood_invalidate_all_that_they_might_mean() {
        let world = World::<DB>::new().await;
        let node = world.node().await;
        for row in ["2, 'others', 'anything'", "1, NULL, NULL", "1, 'products', '{\"later\": 1}'"] {
            assert!(!relay(&world, &node, row).await, "{row}");
        }
    }

    #[tokio::test]
    async fn an_image_with_a_column_that_is_still_to_be_noticed_invalidates_the_table() {
        let world = World::<DB>::new().await;
        let row = IMAGES.replace(r#""sku""#, r#""added": "1", "sku""#);
        assert!(!relay(&world, &world.node().await, &row).await);
    }

    #[tokio::test]
    async fn released_tables_and_triggers_are_accepted() {
        let world = World::<DB>::new().await;
        world.database.execute("DROP TABLE larder_outbox; DROP TABLE larder_meta").await;
        world.database.execute(released_sql(DB::DIALECT)).await;
        world
            .database
            .execute("UPDATE larder_meta SET value = 'redis:test' WHERE name = 'cache'")
            .await;
        let pool = world.database.pool(2).await;
        larder::migrate(&pool).await.unwrap();
        let builder = Db::builder(pool, world.cache().build().await.unwrap());
        let node = builder.capture(Capture::new().model::<Product>()).build().await.unwrap();
        let scene = Captured { writer: node.clone(), reader: node, world };
        let committed =
            scene.check(&Shop, Via::Tx, "UPDATE products SET sku = 'z' WHERE id = 1").await;
        assert!(!has_wide_guard(&committed.unwrap()));
        scene.check(&Shop, Via::Outside, "DELETE FROM products WHERE id = 1").await;
    }
);

/// The value 42 under the tokens 1, 2 and 3. It lasts five minutes and ends in thousands of years.
const ENTRY: &[u8] = b"\x01\xf1\x9a\xdc\xde\xa4\x35\x2d\x99\xe2\xaf\x00\x00\x00\x00\
    \x00\x00\x04\x93\xe0\x00\x00\x00\x00\x00\x00\x00\x00\x2a";

const OWN_GUARD: &str = "k:category%3A%7B%7D%3Atotal:1";

async fn total(node: &Db<Sqlite>, category: i64) -> i64 {
    *node.fetch(CategoryTotal(category), |_| async { Ok(7) }).await.unwrap()
}

/// A node whose Redis holds [`ENTRY`] for category 1, in this format and under this fingerprint.
async fn with_entry(world: &World<Sqlite>, format: u8, fingerprint: &str) -> Db<Sqlite> {
    let (redis, node) = (&world.redis, world.node().await);
    outbox_empties(&node).await;
    total(&node, 2).await;
    let incarnation = redis.query::<Vec<u8>>(("GET", "larder:test:g1:N")).await[..8].to_vec();
    for (guard, token) in ["N", "F:category%3A%7B%7D%3Atotal", OWN_GUARD].into_iter().zip(1_u64..) {
        let value = [&incarnation[..], &token.to_be_bytes()].concat();
        redis.run(("SET", format!("larder:test:g1:{guard}"), value)).await;
    }
    redis.run(("SET", format!("larder:test:e:{fingerprint}:1"), [&[format], ENTRY].concat())).await;
    node
}

/// Its value may have been altered by serde.
#[tokio::test]
async fn an_entry_of_format_1_is_a_miss_and_is_left_to_its_release() {
    let world = World::<Sqlite>::new().await;
    assert_eq!(total(&with_entry(&world, 1, "97ecca3862cb19b1").await, 1).await, 7);
    let kept: Vec<u8> = world.redis.query(("GET", "larder:test:e:97ecca3862cb19b1:1")).await;
    assert_eq!(kept[1..], *ENTRY);
}

#[tokio::test]
async fn an_entry_of_format_2_is_a_hit_until_a_released_message_names_its_guard() {
    let world = World::<Sqlite>::new().await;
    let node = with_entry(&world, 2, "167cc3a6df69ce24").await;
    assert_eq!(total(&node, 1).await, 42);

    world.redis.run(("DEL", format!("larder:test:g1:{OWN_GUARD}"))).await;
    assert_eq!(total(&node, 1).await, 42);
    world.redis.run(("PUBLISH", "larder:test:bus1:0", format!("1\n{OWN_GUARD}"))).await;
    assert_eq!(total(&node, 1).await, 7);
}
