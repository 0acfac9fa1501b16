//! Raw SQL in a transaction needs no declaration, and costs no more than it must.

use larder::Capture;
use larder_tests::{Backend, Log, each_database, eventually};
use sqlx::{Executor, Postgres, Sqlite};

use super::{Dial, Gauge, On, TABLES, dial, gauge};
use crate::schemas::site::{Site, by_dialect, swept};
use crate::shortcuts::without_outbox;

each_database!(
    #[tokio::test]
    async fn an_undeclared_write_is_seen_and_capture_is_advised_once() {
        let (site, log) = (Site::<DB>::new(TABLES).await, Log::warnings());
        for (n, on) in [(1, On::Tx), (2, On::Tx), (3, On::Connection), (4, On::Connection)] {
            site.read(gauge).await;
            let committed = site.commit_on(on, &format!("UPDATE gauges SET n = {n}")).await;
            assert_eq!(site.read(gauge).await, Some(n));
            let is_precise = on == On::Tx || DB::DIALECT == "postgres";
            assert_eq!(swept(&committed, "dials"), !is_precise, "{on:?}");
        }
        assert_eq!(log.count("a write that nothing declared"), 1);
        assert_eq!(log.count("unknown tables"), usize::from(DB::DIALECT != "postgres"));
    }

    #[tokio::test]
    async fn declaring_one_table_spares_its_rows_and_does_not_hide_another() {
        let site = Site::<DB>::new(TABLES).await;
        for (n, on) in [(1, On::Tx), (2, On::Connection)] {
            site.read(dial).await;
            let sql = format!("UPDATE gauges SET n = {n} WHERE id = 2; UPDATE dials SET n = {n}");
            let mut tx = site.writer.begin().await.unwrap();
            match on {
                On::Tx => drop((&mut tx).execute(DB::sql(&sql)).await),
                On::Connection => DB::run_script(&mut tx, &sql).await.unwrap(),
            }
            tx.invalidate_row::<Gauge>(2);
            assert!(!swept(&tx.commit().await.unwrap(), "gauges"));
            assert_eq!(site.read(dial).await, Some(n));
        }
    }

    #[tokio::test]
    async fn a_read_beside_a_typed_write_costs_no_table() {
        let site = Site::<DB>::new(TABLES).await;
        let mut tx = site.writer.begin().await.unwrap();
        let read =
            sqlx::query_scalar(DB::sql("SELECT coalesce(max(n), 0) FROM dials WHERE id = ?"));
        let n: i64 = read.bind(1_i64).fetch_one(&mut tx).await.unwrap();
        tx.modify::<Gauge>(1, |gauge| gauge.n = n + 1).await.unwrap();
        let committed = tx.commit().await.unwrap();
        assert!(!swept(&committed, "gauges") && !swept(&committed, "dials"));
        assert_eq!(site.read(gauge).await, Some(8));
    }

    #[tokio::test]
    async fn a_raw_write_beside_a_typed_one_on_its_table_is_seen() {
        let site = Site::<DB>::new(TABLES).await;
        site.read(gauge).await;
        let mut tx = site.writer.begin().await.unwrap();
        tx.modify::<Gauge>(2, |gauge| gauge.n = 0).await.unwrap();
        let mut inner = tx.savepoint().await.unwrap();
        DB::run_script(&mut inner, "UPDATE gauges SET n = 8 WHERE id = 1").await.unwrap();
        inner.commit().await.unwrap();
        tx.commit().await.unwrap();
        assert_eq!(site.read(gauge).await, Some(8));
    }

    #[tokio::test]
    async fn a_savepoint_that_is_rolled_back_costs_nothing() {
        let site = Site::<DB>::new(TABLES).await;
        let mut tx = site.writer.begin().await.unwrap();
        let mut inner = tx.savepoint().await.unwrap();
        DB::run_script(&mut inner, "UPDATE gauges SET n = 8").await.unwrap();
        inner.rollback().await.unwrap();
        assert_eq!(tx.commit().await.unwrap().guards().len(), 0);
    }

    #[tokio::test]
    async fn a_write_through_a_view_or_a_cascade_is_seen() {
        let view = by_dialect::<DB>(
            "CREATE VIEW shown AS SELECT * FROM gauges",
            "CREATE VIEW shown AS SELECT * FROM gauges",
            "CREATE VIEW shown AS SELECT * FROM gauges;
             CREATE TRIGGER write INSTEAD OF UPDATE ON shown BEGIN UPDATE gauges SET n = NEW.n; END",
        );
        for on in [On::Tx, On::Connection] {
            let site = Site::<DB>::new(&format!(
                "CREATE TABLE panels (id BIGINT PRIMARY KEY); INSERT INTO panels VALUES (1);
                 CREATE TABLE gauges (id BIGINT PRIMARY KEY, n BIGINT NOT NULL,
                     FOREIGN KEY (id) REFERENCES panels (id) ON DELETE CASCADE);
                 INSERT INTO gauges VALUES (1, 7); {view}"
            ))
            .await;
            site.read(gauge).await;
            site.commit_on(on, "UPDATE shown SET n = 8").await;
            assert_eq!(site.read(gauge).await, Some(8));
            site.commit_on(on, "DELETE FROM panels").await;
            assert_eq!(site.read(gauge).await, None);
        }
    }

    #[tokio::test]
    async fn one_call_captures_every_table_and_until_then_the_health_lists_them() {
        let site =
            Site::<DB>::new(&format!("{TABLES} CREATE VIEW shown AS SELECT * FROM dials")).await;
        let (db, log) = (&site.local, Log::warnings());
        let uncaptured = || {
            Vec::from_iter(
                db.health()
                    .uncaptured_tables
                    .iter()
                    .map(|it| it.split_once('.').unwrap().1.to_owned()),
            )
        };
        assert_eq!((gauge(db).await.unwrap(), dial(db).await.unwrap()), (Some(7), Some(7)));
        assert_eq!(uncaptured(), ["dials", "gauges"]);
        eventually("they are logged", async || log.count("go unseen") > 0).await;
        assert!(log.text().contains(".gauges") && log.text().contains("all_tables"));

        Capture::new().all_tables().install(db.pool()).await.unwrap();
        eventually("the node notices", async || uncaptured().is_empty()).await;
        for on in [On::Tx, On::Connection] {
            let committed = site.commit_on(on, "UPDATE gauges SET n = n + 1 WHERE id = 1").await;
            assert!(committed.guards().any(|name| name.ends_with(".gauges:id:1")));
        }
        site.read(dial).await;
        site.database.execute("UPDATE dials SET n = 8").await;
        eventually("an outside write is seen", async || dial(db).await.unwrap() == Some(8)).await;
        let misspelled = Capture::new().all_tables_in("nowhere").install(db.pool()).await;
        assert!(misspelled.unwrap_err().to_string().contains("`nowhere` has no tables"));
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod with_routines {
        #[tokio::test]
        async fn a_select_that_calls_a_function_which_writes_is_seen() {
            let function = by_dialect::<DB>(
                "CREATE FUNCTION bump() RETURNS bigint LANGUAGE sql AS 'UPDATE gauges SET n = n + 1 RETURNING n'",
                "CREATE FUNCTION bump() RETURNS BIGINT BEGIN UPDATE gauges SET n = n + 1; RETURN 1; END",
                "",
            );
            let site = Site::<DB>::new(&format!("{TABLES} {function}")).await;
            site.read(gauge).await;
            site.commit_on(On::Tx, "SELECT Bump()").await;
            assert_eq!(site.read(gauge).await, Some(8));
        }

        #[tokio::test]
        async fn typed_writes_on_plain_tables_ask_nothing_about_what_was_written() {
            let site = Site::<DB>::new(TABLES).await;
            let proxy = site.database.proxy().await;
            let pool = site.database.pool_through(&proxy, 1).await;
            let db =
                without_outbox(pool, larder_tests::world::World::<DB>::cache_at(&site.redis.url()))
                    .await;
            let question = by_dialect::<DB>("pg_locks", "ORDER BY 2", "");
            db.repo::<Dial>().modify(1, |dial| dial.n = 8).await.unwrap();
            assert_eq!(proxy.requests(question), 0);
            let mut tx = db.begin().await.unwrap();
            DB::run_script(&mut tx, "SELECT 1").await.unwrap();
            tx.commit().await.unwrap();
            assert_eq!(proxy.requests(question), 1);
        }
    }
);

#[tokio::test]
async fn postgres_names_what_no_text_tells_even_where_capture_is_evaded() {
    for captured in [&[][..], &["gauges"]] {
        let site = Site::<Postgres>::capturing(TABLES, captured).await;
        for (sql, n) in [
            ("DO $$ BEGIN EXECUTE 'UPDATE gau' || 'ges SET n = 1'; END $$", Some(1)),
            ("SET LOCAL session_replication_role = replica; UPDATE gauges SET n = 2", Some(2)),
            ("ALTER TABLE gauges ALTER n TYPE bigint USING n * 100", Some(200)),
            ("TRUNCATE gauges", None),
        ] {
            site.read(gauge).await;
            assert!(!swept(&site.commit_on(On::Tx, sql).await, "dials"));
            assert_eq!(site.read(gauge).await, n, "{sql}");
        }
    }
}

#[tokio::test]
async fn postgres_a_script_that_commits_by_itself_is_seen() {
    let site = Site::<Postgres>::new(TABLES).await;
    site.read(gauge).await;
    site.commit_on(On::Connection, "BEGIN; UPDATE gauges SET n = 8; COMMIT").await;
    assert_eq!(site.read(gauge).await, Some(8));
}

#[tokio::test]
async fn sqlite_a_read_on_the_bare_connection_costs_no_table() {
    let site = Site::<Sqlite>::new(TABLES).await;
    let mut tx = site.writer.begin().await.unwrap();
    tx.modify::<Gauge>(1, |gauge| gauge.n = 8).await.unwrap();
    sqlx::query("SELECT * FROM dials").execute(&mut *tx).await.unwrap();
    let committed = tx.commit().await.unwrap();
    assert!(!swept(&committed, "gauges") && !swept(&committed, "dials"));
}

#[tokio::test]
async fn mysql_a_statement_that_commits_by_itself_is_seen() {
    let site = Site::<sqlx::MySql>::new(TABLES).await;
    site.read(gauge).await;
    let mut tx = site.writer.begin().await.unwrap();
    sqlx::query("TRUNCATE gauges").execute(&mut tx).await.unwrap();
    assert!(tx.commit().await.unwrap_err().is_aborted());
    assert_eq!(site.read(gauge).await, None);
}
