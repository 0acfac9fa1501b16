//! Installing, checking and replacing triggers.

use larder::{Capture, Db, Dialect, Result};
use larder_tests::world::{CategoryTotal, Product, World};
use larder_tests::{Backend, each_database};
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{Postgres, Sqlite};

use super::scene::*;

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "it's \"Odd\" \\ `é` $larder$ --; and much longer than a prefix")]
struct Odd {
    #[cache(id)]
    #[sqlx(rename = "the 'id' \\ \"`")]
    id: i64,
    #[cache(index)]
    #[sqlx(rename = "größe")]
    size: i64,
}

const ODD: &str = "it's \"Odd\" \\ `é` $larder$ --; and much longer than a prefix";

struct Odds;

/// A key that another program's model of `wares` declares.
struct WaresTotal;

fn products() -> Capture {
    Capture::new().model::<Product>()
}

async fn start<DB: Backend + Dialect>(world: &World<DB>, capture: Capture) -> Result<Db<DB>> {
    let cache = world.cache().build().await?;
    Db::builder(world.database.pool(2).await, cache).capture(capture).build().await
}

async fn assert_refused<DB: Backend + Dialect>(world: &World<DB>, capture: Capture, cause: &str) {
    let error = start(world, capture).await.unwrap_err();
    assert!(error.is_setup() && error.to_string().contains(cause), "{error}");
}

each_database!(
    impl View<DB> for Odds {
        type Answer = String;

        async fn read(&self, db: &Db<DB>) -> Result<String> {
            let odds = db.repo::<Odd>();
            Ok(format!("{:?} {:?}", odds.get(1).await?, odds.by_size(2).await?))
        }
    }

    impl View<DB> for WaresTotal {
        type Answer = i64;

        async fn read(&self, db: &Db<DB>) -> Result<i64> {
            let sum = |cx: larder::Cx<DB>| async move {
                Ok(DB::integers(cx.pool(), "SELECT price FROM wares").await?.iter().sum())
            };
            Ok(*db.fetch(CategoryTotal(1), sum).await?)
        }
    }

    #[tokio::test]
    async fn a_node_without_the_model_invalidates_the_keys_that_the_triggers_name() {
        let world = World::<DB>::new().await;
        let theirs = products().sql(&world.database.pool(1).await).await.unwrap();
        world.database.execute("ALTER TABLE products RENAME TO wares").await;
        world.database.execute(&theirs.replace("products", "wares")).await;
        let scene = Captured { writer: world.node().await, reader: world.node().await, world };
        let reprice = "UPDATE wares SET price = price + 1 WHERE id = 1";
        scene.check(&WaresTotal, Via::Outside, reprice).await;
        let committed = scene.check(&WaresTotal, Via::Tx, reprice).await.unwrap();
        assert!(committed.guards().all(|name| name != "N"));
        let bulk = more_products(10..1_200).replace("products", "wares");
        scene.check(&WaresTotal, Via::Tx, &bulk).await;
    }

    #[tokio::test]
    async fn triggers_that_lack_a_declared_key_are_noticed_and_replaced() {
        let world = World::<DB>::new().await;
        let pool = world.database.pool(1).await;
        let older = products().sql(&pool).await.unwrap().replace(" F:products%3Abestsellers", "");
        // MySQL's triggers are named after their text.
        let rename = if DB::DIALECT == "mysql" { "EXISTS larder_0" } else { "EXISTS larder_" };
        world.database.execute(&older.replace("EXISTS larder_", rename)).await;
        assert_refused(&world, products(), "lack a declared key").await;
        products().install(&pool).await.unwrap();
        start(&world, products()).await.unwrap();
    }

    #[tokio::test]
    async fn missing_triggers_fail_the_start_until_their_sql_has_run() {
        let world = World::<DB>::new().await;
        assert_refused(&world, products(), "triggers are missing").await;
        assert_refused(&world, Capture::new().table("nowhere"), "does not exist").await;
        let sql = products().sql(&world.database.pool(1).await).await.unwrap();
        for _ in 0..2 {
            world.database.execute(&sql).await;
            start(&world, products()).await.unwrap();
        }
    }

    #[tokio::test]
    async fn nodes_can_install_at_the_same_time() {
        let world = World::<DB>::new().await;
        let (pool, capture) = (world.database.pool(3).await, products());
        let install = || capture.install(&pool);
        tokio::try_join!(install(), install(), install()).unwrap();
        start(&world, capture).await.unwrap();
    }

    #[tokio::test]
    async fn triggers_that_lack_a_column_are_noticed_invalidate_more_and_are_replaced() {
        let world = World::<DB>::new().await;
        let pool = world.database.pool(1).await;
        let mut older = products().sql(&pool).await.unwrap().replace("'sku'", "'code'");
        if DB::DIALECT == "mysql" {
            older = older.replace("EXISTS larder_", "EXISTS larder_0");
        }
        world.database.execute(&older).await;
        assert_refused(&world, products(), "do not report `sku`").await;

        let scene = Captured { writer: world.node().await, reader: world.node().await, world };
        let rename = |sku| format!("UPDATE products SET sku = '{sku}' WHERE id = 1");
        assert!(has_wide_guard(&scene.check(&Shop, Via::Tx, &rename("z")).await.unwrap()));

        products().install(&pool).await.unwrap();
        start(&scene.world, products()).await.unwrap();
        assert!(!has_wide_guard_but_of_products(&scene.check(&Shop, Via::Tx, &rename("a")).await.unwrap()));
    }

    #[tokio::test]
    async fn a_dropped_trigger_is_noticed_and_put_back() {
        let world = World::<DB>::new().await;
        let pool = world.database.pool(1).await;
        let sql = products().sql(&pool).await.unwrap();
        world.database.execute(&sql).await;
        let name = sql.split(' ').find(|word| word.contains("_delete")).unwrap_or_default();
        let drop = match DB::DIALECT {
            "postgres" => "ALTER TABLE products DISABLE TRIGGER larder_capture".to_owned(),
            _ => format!("DROP TRIGGER {}", name.split(';').next().unwrap()),
        };
        world.database.execute(&drop).await;
        assert_refused(&world, products(), "incomplete, disabled or out of date").await;
        products().install(&pool).await.unwrap();
        start(&world, products()).await.unwrap();
    }

    #[tokio::test]
    async fn a_renamed_table_needs_new_triggers() {
        let scene = Captured::<DB>::new("CREATE TABLE tags (id BIGINT)", Capture::new().table("tags")).await;
        scene.world.database.execute("ALTER TABLE tags RENAME TO labels").await;
        let labels = Capture::new().table("labels");
        assert_refused(&scene.world, labels.clone(), "out of date").await;
        labels.install(scene.writer.pool()).await.unwrap();
        let committed = scene.commit("INSERT INTO labels VALUES (1)").await;
        assert!(committed.guards().any(|name| name.ends_with(".labels")));
    }

    #[tokio::test]
    async fn odd_names_stay_names() {
        let mark = if DB::DIALECT == "mysql" { "`" } else { "\"" };
        let quote = |name: &str| format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)));
        let (table, id, size) = (quote(ODD), quote("the 'id' \\ \"`"), quote("größe"));
        let setup = format!("CREATE TABLE {table} ({id} BIGINT PRIMARY KEY, {size} BIGINT NOT NULL)");
        let scene = Captured::<DB>::new(&setup, Capture::new().model::<Odd>()).await;
        let committed = scene.check(&Odds, Via::Tx, &format!("INSERT INTO {table} VALUES (1, 1)")).await;
        assert!(!has_wide_guard_but_of_products(&committed.unwrap()));
        scene.check(&Odds, Via::Outside, &format!("UPDATE {table} SET {size} = 2")).await;
    }
);

#[tokio::test]
async fn postgres_captures_tables_of_one_name_in_two_schemas_apart() {
    let setup =
        "CREATE TABLE tags (id BIGINT); CREATE SCHEMA other; CREATE TABLE other.tags (id BIGINT)";
    let capture = Capture::new().table("tags").table_in("other", "tags");
    let scene = Captured::<Postgres>::new(setup, capture).await;
    let committed = scene.commit("TRUNCATE tags; INSERT INTO other.tags VALUES (1)").await;
    for guard in ["c:public.tags", "c:other.tags"] {
        assert!(committed.guards().any(|name| name == guard), "{guard}");
    }
}

#[tokio::test]
async fn postgres_captures_a_writer_who_has_no_rights_on_the_outbox_or_the_function() {
    // A role that every server has, since roles outlive the test's database.
    let grant = "GRANT SELECT, UPDATE ON products TO pg_monitor";
    let scene = Captured::<Postgres>::new(grant, products()).await;
    let write = "SET ROLE pg_monitor; UPDATE products SET price = 1 WHERE id = 1";
    scene.check(&Shop, Via::Outside, write).await;

    let may_run = "SELECT has_function_privilege('pg_monitor', tgfoid, 'EXECUTE')::int::bigint \
        FROM pg_trigger WHERE tgname = 'larder_capture'";
    assert_eq!(Postgres::integers(scene.writer.pool(), may_run).await.unwrap(), [0]);
}

#[tokio::test]
async fn sqlite_refuses_to_capture_a_table_of_an_attached_database() {
    let pool =
        SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await.unwrap();
    larder::migrate(&pool).await.unwrap();
    let run = async |script| Sqlite::run_script(&mut pool.acquire().await.unwrap(), script).await;
    run("ATTACH ':memory:' AS other; CREATE TABLE other.tags (id INT)").await.unwrap();
    let error = Capture::new().table_in("other", "tags").install(&pool).await.unwrap_err();
    assert!(error.is_setup() && error.to_string().contains("cannot be captured"), "{error}");
    run("INSERT INTO other.tags VALUES (1)").await.unwrap();
}
