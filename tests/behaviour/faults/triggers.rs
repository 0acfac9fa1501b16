//! Installing, checking and replacing triggers.

use larder::{Capture, Db, Dialect, Result};
use larder_tests::world::{Product, World};
use larder_tests::{Backend, each_database};
use sqlx::Postgres;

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
        assert!(!has_wide_guard(&scene.check(&Shop, Via::Tx, &rename("a")).await.unwrap()));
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
        assert!(!has_wide_guard(&committed.unwrap()));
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
