//! The record of keys: writers follow it and not their own models, and release 0.1 is told apart.
//!
//! All nodes of this program have the same models. So a reader that needs more than a writer knows is one
//! that has seen an index which the writer has not, or a row that the test puts in the record.

use larder::{Cache, Capture};
use larder_tests::world::World;
use larder_tests::{each_database, eventually};
use sqlx::Postgres;

use super::*;
use crate::schemas::site::swept;

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "crates")]
struct Crate {
    #[cache(id)]
    id: i64,
    dock: i64,
}

larder::cache_key! {
    /// No model here declares it.
    DockLoad(dock: i64) -> Vec<i64> = "dock:{dock}:load";
}

const CRATES: &str = "CREATE TABLE crates (id BIGINT PRIMARY KEY, dock BIGINT NOT NULL);
    INSERT INTO crates VALUES (1, 1), (2, 2), (3, 3)";

const BY_DOCK: &str = "SELECT id FROM crates WHERE dock = ? ORDER BY id";
const BY_ID: &str = "SELECT dock FROM crates WHERE id = ?";

/// Format 1: an index with an order, and a declared key.
const OF_OTHER_PROGRAM: [&str; 3] = [
    r#"{"rows":["dock"]}"#,
    r#"{"index":{"columns":["dock"],"placing":["dock","id"]}}"#,
    r#"{"declared":{"template":"dock:{}:load","arguments":[["dock","integer"]]}}"#,
];

/// As another program does before it reads through these keys. Gives the table's part of guard names.
async fn add_to_record<DB: Backend + Dialect>(site: &Site<DB>, keys: &[&str]) -> String {
    let guard = String::from_utf8(site.redis.keys("*:K:*.crates").await.pop().unwrap()).unwrap();
    let table = guard.rsplit(':').next().unwrap();
    for (at, key) in keys.iter().enumerate() {
        site.database
            .execute(&format!(
                r#"INSERT INTO larder_meta VALUES ('keys1:{at}', '["{table}",{key}]')"#
            ))
            .await;
    }
    site.redis.run(("DEL", &guard)).await;
    table.to_owned()
}

async fn owner<DB: Backend + Dialect>(db: &Db<DB>, value: &str) -> bool {
    let count =
        format!("SELECT count(*) FROM larder_meta WHERE name = 'cache' AND value = '{value}'");
    DB::integers(db.pool(), &count).await.unwrap() == [1]
}

each_database!(
    pub async fn move_to(db: &Db<DB>, id: i64, dock: i64) -> Committed {
        let mut tx = db.begin().await.unwrap();
        tx.update(&Crate { id, dock }).await.unwrap();
        tx.commit().await.unwrap()
    }

    pub async fn dock_load(db: &Db<DB>, dock: i64) -> Vec<i64> {
        let load = async move |cx: larder::Cx<DB>| {
            Ok(sqlx::query_scalar(DB::sql(BY_DOCK)).bind(dock).fetch_all(cx.pool()).await?)
        };
        db.fetch(DockLoad(dock), load).await.unwrap().to_vec()
    }

    #[tokio::test]
    async fn a_writer_follows_the_keys_of_another_program_from_its_next_commit_on() {
        let site = Site::<DB>::new(CRATES).await;
        assert!(!swept(&move_to(&site.writer, 3, 4).await, "crates"));
        let table = add_to_record(&site, &OF_OTHER_PROGRAM).await;
        assert_eq!(dock_load(&site.local, 1).await, [1]);
        move_to(&site.writer, 2, 1).await;
        assert_eq!(dock_load(&site.local, 1).await, [1, 2]);

        let committed = move_to(&site.writer, 3, 5).await;
        for guard in
            ["r:@:dock:4", "r:@:dock:5", "i:@:dock:5", "x:@:dock", "k:dock%3A%7B%7D%3Aload:5"]
        {
            assert!(committed.guards().any(|it| it == guard.replace('@', &table)), "{guard}");
        }
        assert!(!swept(&committed, "crates"));
        assert_eq!(dock_load(&site.local.cached_only(), 1).await, [1, 2]);
    }

    #[tokio::test]
    async fn a_write_to_unknown_rows_invalidates_the_keys_that_another_program_declares() {
        let site = Site::<DB>::new(CRATES).await;
        add_to_record(&site, &OF_OTHER_PROGRAM).await;
        assert_eq!(dock_load(&site.local, 1).await, [1]);
        write(&site.writer, "UPDATE crates SET dock = 1 WHERE id = 2").await;
        assert_eq!(dock_load(&site.local, 1).await, [1, 2]);
        site.database.execute("UPDATE crates SET dock = 1").await;
        site.remote.repo::<Crate>().invalidate(3).await.unwrap();
        assert_eq!(dock_load(&site.local, 1).await, [1, 2, 3]);
    }

    #[tokio::test]
    async fn a_key_of_a_later_release_makes_each_write_invalidate_the_table() {
        let site = Site::<DB>::new(CRATES).await;
        add_to_record(&site, &[r#"{"range":["dock"]}"#]).await;
        for dock in [7, 8] {
            assert!(swept(&move_to(&site.writer, 1, dock).await, "crates"));
        }
    }

    #[tokio::test]
    async fn a_node_without_the_outbox_follows_the_record_too() {
        let site = Site::<DB>::new(CRATES).await;
        let cache = World::<DB>::cache_at(&site.redis.url()).build().await.unwrap();
        let worker =
            Db::builder(site.writer.pool().clone(), cache).outbox(false).build().await.unwrap();
        move_to(&worker, 3, 4).await;
        add_to_record(&site, &OF_OTHER_PROGRAM).await;
        assert_eq!(dock_load(&site.local, 1).await, [1]);
        move_to(&worker, 2, 1).await;
        assert_eq!(dock_load(&site.local, 1).await, [1, 2]);
    }

    #[tokio::test]
    async fn a_lost_keys_guard_alone_invalidates_no_table() {
        let site = Site::<DB>::new(CRATES).await;
        move_to(&site.writer, 3, 4).await;
        add_to_record(&site, &[]).await;
        assert!(!swept(&move_to(&site.writer, 3, 5).await, "crates"));
    }

    #[tokio::test]
    async fn new_triggers_report_the_keys_of_other_programs() {
        let site = Site::<DB>::capturing(CRATES, &["crates"]).await;
        add_to_record(&site, &OF_OTHER_PROGRAM[..2]).await;
        assert!(swept(
            &write(&site.writer, "UPDATE crates SET dock = 7 WHERE id = 1").await,
            "crates"
        ));
        Capture::new().table("crates").install(site.writer.pool()).await.unwrap();
        eventually("a write invalidates its rows alone", async || {
            let committed =
                write(&site.writer, "UPDATE crates SET dock = dock + 1 WHERE id = 1").await;
            !swept(&committed, "crates") && committed.guards().any(|it| it.starts_with("i:"))
        })
        .await;
    }

    #[tokio::test]
    async fn a_database_of_release_0_1_gets_table_guards_until_it_is_upgraded() {
        let world = World::<DB>::new().await;
        world
            .database
            .execute(&format!("{CRATES}; UPDATE larder_meta SET value = 'redis:test'"))
            .await;
        let (writer, reader) = (world.node().await, world.node().await);
        assert!(owner(&reader, "redis:test").await);
        assert_eq!(ask(&reader, BY_ID, &[1]).await, miss(&[1]));
        move_to(&writer, 2, 9).await;
        assert_eq!(ask(&reader, BY_ID, &[1]).await, miss(&[1]));
        let explanation =
            reader.query_scalar::<i64>(DB::sql(BY_ID)).bind(1_i64).explain().await.unwrap();
        assert!(explanation.to_string().contains("`larder::upgrade`"), "{explanation}");

        for _ in 0..2 {
            larder::upgrade(writer.pool()).await.unwrap();
        }
        // Release 0.1 starts only on an empty claim, an in-process one, or `redis:` and its namespace.
        assert!(owner(&reader, "redis/2:test").await);
        eventually("running nodes bound their queries", async || {
            move_to(&writer, 2, 9).await;
            ask(&reader, BY_ID, &[1]).await == hit(&[1])
        })
        .await;
        move_to(&writer, 1, 5).await;
        assert_eq!(ask(&reader, BY_ID, &[1]).await.0, [5]);

        // That is what `take_over(true)` does in release 0.1.
        world
            .database
            .execute("UPDATE larder_meta SET value = 'redis:test' WHERE name = 'cache'")
            .await;
        eventually("the node stops caching", async || !reader.health().caching).await;
    }

    #[tokio::test]
    async fn a_new_database_needs_no_upgrade_and_one_without_redis_gets_none() {
        let world = World::<DB>::new().await;
        let alone =
            Db::new(world.database.pool(2).await, Cache::builder("test").build().await.unwrap())
                .await
                .unwrap();
        larder::upgrade(alone.pool()).await.unwrap();
        assert!(owner(&alone, "in-process:test").await);
        alone.shutdown().await.unwrap();
        assert!(owner(&world.node().await, "redis/2:test").await);
    }
);

/// A writer, and its links to the database and to Redis.
async fn proxied_writer(
    site: &Site<Postgres>,
) -> (Db<Postgres>, larder_tests::Proxy, larder_tests::Proxy) {
    let (database, redis) = (site.database.proxy().await, site.redis.proxy().await);
    let pool = site.database.pool_through(&database, 2).await;
    (World::node_on(pool, World::<Postgres>::cache_at(&redis.redis_url())).await, database, redis)
}

#[tokio::test]
async fn compare_after_commit_a_key_that_is_recorded_during_the_commit_is_not_missed() {
    let site = Site::<Postgres>::new(CRATES).await;
    let (writer, database, _redis) = proxied_writer(&site).await;
    let mut tx = writer.begin().await.unwrap();
    tx.update(&Crate { id: 2, dock: 1 }).await.unwrap();
    let commit = database.hold_request("COMMIT");
    let (committed, ()) = tokio::join!(tx.commit(), async {
        commit.held().await;
        add_to_record(&site, &OF_OTHER_PROGRAM).await;
        assert_eq!(postgres::dock_load(&site.local, 1).await, [1]);
        commit.release();
    });
    assert!(swept(&committed.unwrap(), "crates"));
    assert_eq!(postgres::dock_load(&site.local, 1).await, [1, 2]);
}

#[tokio::test]
async fn the_relay_invalidates_the_table_of_a_row_that_followed_an_older_record() {
    let site = Site::<Postgres>::new(CRATES).await;
    let (writer, database, redis) = proxied_writer(&site).await;
    let mut tx = writer.begin().await.unwrap();
    tx.update(&Crate { id: 2, dock: 1 }).await.unwrap();
    let commit = database.hold_request("COMMIT");
    let stalled = tokio::spawn(tx.commit());
    commit.held().await;
    add_to_record(&site, &OF_OTHER_PROGRAM).await;
    assert_eq!(postgres::dock_load(&site.local, 1).await, [1]);
    redis.freeze();
    commit.release();
    eventually("the write is seen", async || postgres::dock_load(&site.local, 1).await == [1, 2])
        .await;
    assert!(!stalled.is_finished());
}

#[tokio::test]
async fn record_first_a_query_on_a_new_index_is_safe_from_a_writer_that_has_not_seen_it() {
    let site = Site::<Postgres>::new(CRATES).await;
    let (writer, database, _redis) = proxied_writer(&site).await;
    postgres::move_to(&writer, 3, 4).await;
    // Its watch of the schema would heal it within seconds, and hide what is under test.
    let watch = database.hold_request("\0\0\0\u{6}crates");
    watch.held().await;
    site.database.execute("CREATE INDEX ON crates (dock)").await;
    assert_eq!(ask(&site.local, BY_DOCK, &[1]).await, miss(&[1]));
    let explanation =
        site.local.query_scalar::<i64>(Postgres::sql(BY_DOCK)).bind(1_i64).explain().await.unwrap();
    assert!(explanation.guards.contains(&"r:public.crates:dock:1".into()), "{explanation}");
    postgres::move_to(&writer, 2, 1).await;
    assert_eq!(ask(&site.local, BY_DOCK, &[1]).await, miss(&[1, 2]));
}

#[tokio::test]
async fn a_role_with_the_rights_of_release_0_1_caches_as_that_did() {
    let world = World::<Postgres>::new().await;
    let role = format!("node_{}", fastrand::u64(..));
    let grants = format!(
        "{CRATES}; CREATE ROLE {role}; GRANT ALL ON crates, larder_outbox TO {role}; GRANT SELECT, UPDATE ON larder_meta TO {role}"
    );
    world.database.execute(&grants).await;
    let options = Postgres::connect_options(world.database.url()).options([("role", &role)]);
    let node =
        World::node_on(sqlx::PgPool::connect_with(options).await.unwrap(), world.cache()).await;
    let crates = node.repo::<Crate>();
    crates.get(1).await.unwrap();
    assert!(
        owner(&node, "redis:test").await && node.cached_only().repo::<Crate>().get(1).await.is_ok()
    );

    larder::upgrade(&world.database.pool(1).await).await.unwrap();
    eventually("the missing right is named", async || {
        crates.get(2).await.unwrap();
        node.invalidate_all().await.unwrap();
        node.health().uncached_because.iter().any(|it| it.contains("grant INSERT"))
    })
    .await;
    world.database.execute(&format!("GRANT INSERT ON larder_meta TO {role}")).await;
    eventually("it caches again", async || {
        crates.get(2).await.unwrap();
        node.health().uncached_because.is_empty()
            && node.cached_only().repo::<Crate>().get(2).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_migration_is_healed_though_the_record_had_the_table_described_again() {
    let site = Site::<Postgres>::new(&format!("{CRATES}; CREATE TABLE moves (id int8)")).await;
    let (writer, database, _redis) = proxied_writer(&site).await;
    postgres::move_to(&writer, 3, 4).await;
    let watch = database.hold_reply("\0\0\0\u{6}crates");
    watch.held().await;
    let trigger = "CREATE FUNCTION moved() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO moves VALUES (1); RETURN NEW; END';
        CREATE TRIGGER moved AFTER UPDATE ON crates FOR EACH ROW EXECUTE FUNCTION moved()";
    site.database.execute(trigger).await;
    add_to_record(&site, &OF_OTHER_PROGRAM).await;
    assert_eq!(ask(&site.local, "SELECT id FROM moves", &[]).await, miss(&[]));
    postgres::move_to(&writer, 3, 5).await;
    watch.release();
    eventually("the trigger's write is seen", async || {
        ask(&site.local, "SELECT id FROM moves", &[]).await.0 == [1]
    })
    .await;
}

#[tokio::test]
async fn keys_that_the_database_has_lost_are_recorded_again() {
    let site = Site::<Postgres>::new(CRATES).await;
    ask(&site.local, BY_ID, &[1]).await;
    site.database.execute("DELETE FROM larder_meta WHERE name <> 'cache'").await;
    eventually("the id is in the record", async || {
        ask(&site.local, BY_ID, &[1]).await;
        Postgres::integers(site.local.pool(), "SELECT count(*) FROM larder_meta").await.unwrap()
            == [2]
    })
    .await;
}

#[tokio::test]
async fn a_node_that_started_before_larders_tables_invalidates_whole_tables_once_they_exist() {
    let (database, redis) = (
        larder_tests::TestDatabase::<Postgres>::new().await,
        larder_tests::RedisServer::start().await,
    );
    database.execute(CRATES).await;
    let cache = World::<Postgres>::cache_at(&redis.url()).build().await.unwrap();
    let worker = Db::builder(database.pool(2).await, cache).outbox(false).build().await.unwrap();
    assert!(!swept(&postgres::move_to(&worker, 1, 2).await, "crates"));
    larder::migrate(worker.pool()).await.unwrap();
    eventually("it is coarse", async || swept(&postgres::move_to(&worker, 1, 2).await, "crates"))
        .await;
}

#[tokio::test]
async fn a_user_who_cannot_see_a_recorded_column_invalidates_the_table() {
    let site =
        Site::<sqlx::MySql>::new(&format!("{CRATES}; ALTER TABLE crates ADD secret BIGINT")).await;
    add_to_record(&site, &[r#"{"rows":["secret"]}"#]).await;
    let user = format!("node_{}", fastrand::u32(..));
    let grants = [
        "SELECT (id, dock), UPDATE (dock) ON crates",
        "ALL ON larder_meta",
        "ALL ON larder_outbox",
    ];
    let grants = grants.map(|it| format!("GRANT {it} TO {user}@'127.0.0.1'")).join("; ");
    site.database.execute(&format!("CREATE USER {user}@'127.0.0.1'; {grants}")).await;
    let options = sqlx::MySql::connect_options(site.database.url()).username(&user);
    let pool = sqlx::MySqlPool::connect_with(options).await.unwrap();
    let node = World::node_on(pool, World::<sqlx::MySql>::cache_at(&site.redis.url())).await;
    assert!(swept(&mysql::move_to(&node, 1, 2).await, "crates"));
}

each_database!(
    #[on(postgres, mysql)]
    mod after_an_indexed_column_is_dropped {
        #[tokio::test]
        async fn one_typed_write_fails_at_most_and_install_mends_the_triggers() {
            let schema = format!(
                "{CRATES}; ALTER TABLE crates ADD legacy BIGINT; CREATE INDEX by_legacy ON crates (legacy)"
            );
            let site = Site::<DB>::capturing(&schema, &["crates"]).await;
            let crates = site.writer.repo::<Crate>();
            crates.update(&Crate { id: 1, dock: 5 }).await.unwrap();
            site.database.execute("ALTER TABLE crates DROP COLUMN legacy").await;
            Capture::new().table("crates").install(site.writer.pool()).await.unwrap();
            let _ = crates.update(&Crate { id: 1, dock: 6 }).await;
            crates.update(&Crate { id: 1, dock: 7 }).await.unwrap();
        }
    }
);
