//! Running nodes notice a migration, and so do nodes that start after it.

use larder::{Capture, Db, Origin};
use larder_tests::world::World;
use larder_tests::{Backend, Gate, PATIENCE, each_database, eventually};
use sqlx::{MySql, Postgres};

use super::{Dial, On, TABLES, dial, gauge};
use crate::schemas::site::{Site, by_dialect};
use crate::shortcuts::traced;

larder::cache_key! { Reading -> Option<i64> = "setups:reading"; }

fn rewrite<DB: Backend>() -> &'static str {
    by_dialect::<DB>(
        "ALTER TABLE gauges ALTER n TYPE bigint USING n * 100",
        "ALTER TABLE gauges DROP n, ADD m INT, ADD n BIGINT NOT NULL DEFAULT 700",
        "CREATE TABLE next (id BIGINT PRIMARY KEY, n BIGINT NOT NULL); INSERT INTO next SELECT id, n * 100 FROM gauges;
         DROP TABLE gauges; ALTER TABLE next RENAME TO gauges",
    )
}

fn follower<DB: Backend>() -> &'static str {
    by_dialect::<DB>(
        "CREATE FUNCTION follow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE gauges SET n = NEW.n; RETURN NEW; END';
         CREATE TRIGGER follow AFTER UPDATE ON dials FOR EACH ROW EXECUTE FUNCTION follow()",
        "CREATE TRIGGER follow AFTER UPDATE ON dials FOR EACH ROW UPDATE gauges SET n = NEW.n",
        "CREATE TRIGGER follow AFTER UPDATE ON dials BEGIN UPDATE gauges SET n = NEW.n; END",
    )
}

each_database!(
    async fn becomes(site: &Site<DB>, n: Option<i64>) {
        for db in [&site.local, &site.remote] {
            eventually("the node notices", async || gauge(db).await.is_ok_and(|it| it == n)).await;
        }
    }

    async fn reading(db: &Db<DB>) -> larder::Result<Option<i64>> {
        Ok(*db.fetch(Reading, |cx| async move { gauge(&cx).await }).await?)
    }

    #[tokio::test]
    async fn a_rewrite_is_noticed_while_nodes_run() {
        let site = Site::<DB>::new(TABLES).await;
        site.read(reading).await;
        site.database.execute(rewrite::<DB>()).await;
        becomes(&site, Some(700)).await;
        assert_eq!(site.read(reading).await, Some(700));
    }

    #[tokio::test]
    async fn a_rewrite_while_no_node_ran_is_noticed_by_the_first_that_starts_and_by_no_later_one() {
        let site = Site::<DB>::new(TABLES).await;
        site.read(reading).await;
        let Site { writer, local, remote, redis, database } = site;
        drop((writer, local, remote));
        database.execute(rewrite::<DB>()).await;
        let start = async || {
            World::node_on(database.pool(2).await, World::<DB>::cache_at(&redis.url())).await
        };
        assert_eq!(reading(&start().await).await.unwrap(), Some(700));
        assert_eq!(reading(&start().await.cached_only()).await.unwrap(), Some(700));
    }

    #[tokio::test]
    async fn a_new_trigger_is_followed_and_what_it_wrote_meanwhile_is_healed() {
        let site = Site::<DB>::new(TABLES).await;
        site.read(async |db| Ok((gauge(db).await?, dial(db).await?))).await;
        site.database.execute(follower::<DB>()).await;
        site.writer.repo::<Dial>().modify(1, |dial| dial.n = 8).await.unwrap();
        becomes(&site, Some(8)).await;
        site.read(gauge).await;
        site.writer.repo::<Dial>().modify(1, |dial| dial.n = 9).await.unwrap();
        assert_eq!(site.read(gauge).await, Some(9));
    }

    #[tokio::test]
    async fn a_view_that_is_defined_anew_invalidates_its_queries() {
        let site =
            Site::<DB>::new(&format!("{TABLES} CREATE VIEW shown AS SELECT n FROM dials")).await;
        let shown = async |db: &Db<DB>| {
            Ok(db
                .query_as::<(i64,)>("SELECT n FROM shown")
                .depends_on::<Dial>()
                .fetch_one()
                .await?
                .0)
        };
        assert_eq!(site.read(shown).await, 7);
        site.database
            .execute("DROP VIEW shown; CREATE VIEW shown AS SELECT id AS n FROM dials")
            .await;
        eventually("it is noticed", async || shown(&site.local).await.is_ok_and(|n| n == 1)).await;
    }

    #[tokio::test]
    async fn a_table_whose_capture_is_gone_is_not_cached_until_it_is_back() {
        let site = Site::<DB>::capturing(TABLES, &["gauges"]).await;
        site.read(gauge).await;
        let sql = Capture::new().table("gauges").sql(site.local.pool()).await.unwrap();
        let name = sql
            .split_whitespace()
            .find(|word| word.contains("_update") && !word.contains("before"));
        site.database
            .execute(&match DB::DIALECT {
                "postgres" => "ALTER TABLE gauges DISABLE TRIGGER larder_capture".into(),
                _ => format!("DROP TRIGGER {}", name.unwrap().trim_end_matches(';')),
            })
            .await;
        let (db, health) = (&site.local, || site.local.health().uncached_because);
        eventually("the node notices", async || !health().is_empty()).await;
        assert!(
            health()[0].contains("`gauges` is not cached")
                && health()[0].contains("Capture::install")
        );
        eventually("it has invalidated", async || gauge(&db.cached_only()).await.is_err()).await;
        for n in [8, 9] {
            site.database.execute(&format!("UPDATE gauges SET n = {n}")).await;
            assert_eq!(gauge(db).await.unwrap(), Some(n));
        }
        assert_eq!(db.stats().uncertain, 2);
        Capture::new().table("gauges").install(db.pool()).await.unwrap();
        eventually("it is cached again", async || health().is_empty()).await;
        assert_eq!(site.read(gauge).await, Some(9));
    }
);

#[tokio::test]
async fn postgres_a_transaction_that_outlasts_the_notice_invalidates_what_it_missed() {
    let idle = follower::<Postgres>().replace("UPDATE gauges SET n = NEW.n;", "");
    let site = Site::<Postgres>::new(&format!("{TABLES} {idle}")).await;
    site.read(async |db| Ok((gauge(db).await?, dial(db).await?))).await;
    let function =
        follower::<Postgres>().split_once("';").unwrap().0.replace("CREATE", "CREATE OR REPLACE");
    site.database.execute(&format!("{function}'")).await;
    let mut tx = site.writer.begin().await.unwrap();
    tx.modify::<Dial>(1, |dial| dial.n = 8).await.unwrap();
    // Each node invalidates once for the change, and the rows that are cached after that are still the old ones.
    for db in [&site.writer, &site.local, &site.remote] {
        eventually("the node notices", async || {
            let mut probe = db.begin().await.unwrap();
            probe.invalidate_model::<Dial>();
            let guards = Vec::from_iter(probe.commit().await.unwrap().guards().map(str::to_owned));
            guards.contains(&"T:public.gauges".into())
        })
        .await;
    }
    assert_eq!(site.read(gauge).await, Some(7));
    tx.commit().await.unwrap();
    assert_eq!(site.read(gauge).await, Some(8));
}

#[tokio::test]
async fn postgres_a_load_that_waited_its_turn_across_a_change_is_not_cached() {
    larder::cache_key! { Turn(id: i64) -> i64 = "setups:turn:{id}"; }
    let site = Site::<Postgres>::capturing(TABLES, &["gauges"]).await;
    let cache = World::<Postgres>::cache_at(&site.redis.url()).max_loads(1).load_wait(PATIENCE);
    let (db, gate) = (World::node_on(site.database.pool(2).await, cache).await, Gate::new());
    let read = |id| {
        let gate = gate.clone();
        traced(db.entry(Turn(id)).depends_on::<super::Gauge>().fetch(|_| async move {
            gate.pass().await;
            Ok(0)
        }))
    };
    let waiting = async {
        gate.reached().await;
        read(2).await
    };
    let _ = tokio::join!(read(1), waiting, async {
        gate.reached().await;
        site.database.execute("DROP TRIGGER larder_capture ON gauges").await;
        let is_noticed =
            async || db.repo::<super::Gauge>().explain(1).await.unwrap().uncached_because.is_some();
        eventually("it is noticed", is_noticed).await;
        gate.open();
    });
    assert_eq!(read(2).await.1, Origin::Load);
}

#[tokio::test]
async fn postgres_reads_go_on_after_a_column_changes_its_type() {
    #[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
    #[cache(table = "retyped")]
    struct Retyped {
        #[cache(id)]
        id: i64,
        name: String,
    }
    let table = "CREATE TABLE retyped (id bigint PRIMARY KEY, name varchar(9)); INSERT INTO retyped VALUES (1, 'a')";
    let site = Site::<Postgres>::new(table).await;
    let db =
        World::node_on(site.database.pool(1).await, World::<Postgres>::cache_at(&site.redis.url()))
            .await;
    db.repo::<Retyped>().get(1).await.unwrap();
    site.database.execute("ALTER TABLE retyped ALTER name TYPE text").await;
    eventually("a load works", async || db.bypass().repo::<Retyped>().get(1).await.is_ok()).await;
}

#[tokio::test]
async fn postgres_a_new_partition_needs_no_triggers_and_one_that_goes_is_noticed() {
    let table =
        "CREATE TABLE gauges (id bigint PRIMARY KEY, n bigint NOT NULL) PARTITION BY LIST (id)";
    let site = Site::<Postgres>::capturing(table, &["gauges"]).await;
    site.database.execute("CREATE TABLE first PARTITION OF gauges FOR VALUES IN (1)").await;
    let cache = World::<Postgres>::cache_at(&site.redis.url()).build().await.unwrap();
    let builder =
        Db::builder(site.database.pool(1).await, cache).capture(Capture::new().all_tables());
    assert!(builder.build().await.unwrap().health().uncached_because.is_empty());
    for emptying in ["TRUNCATE first", "ALTER TABLE gauges DETACH PARTITION first"] {
        site.commit_on(On::Tx, "INSERT INTO first VALUES (1, 7)").await;
        assert_eq!(site.read(gauge).await, Some(7));
        site.database.execute(emptying).await;
        eventually(emptying, async || gauge(&site.local).await.unwrap().is_none()).await;
    }
}

#[tokio::test]
async fn mysql_an_outside_truncate_is_noticed_with_and_without_the_process_privilege() {
    let site = Site::<MySql>::capturing(TABLES, &["gauges"]).await;
    site.read(gauge).await;
    site.database.execute("TRUNCATE gauges").await;
    eventually("it is noticed", async || gauge(&site.local).await.unwrap().is_none()).await;

    let Site { writer, local, remote, redis, database } = site;
    drop((writer, local, remote));
    let name = format!("u{:x}", fastrand::u64(..));
    let user = format!("'{name}'@'127.0.0.1'");
    database
        .execute(&format!(
            "INSERT INTO gauges VALUES (1, 7); CREATE USER {user}; GRANT ALL ON * TO {user}"
        ))
        .await;
    let pool = sqlx::MySqlPool::connect(&database.url().replace("root@", &format!("{name}@")))
        .await
        .unwrap();
    let db = World::node_on(pool, World::<MySql>::cache_at(&redis.url())).await;
    assert_eq!(gauge(&db).await.unwrap(), Some(7));
    database.execute("TRUNCATE gauges").await;
    eventually("it is noticed", async || gauge(&db).await.unwrap().is_none()).await;
    database.execute(&format!("DROP USER {user}")).await;
}
