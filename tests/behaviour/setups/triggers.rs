//! What the application's triggers and rules write is seen, however they spell it.

use larder_tests::{each_database, eventually};
use sqlx::{MySql, Postgres};

use super::{Dial, TABLES, gauge};
use crate::schemas::site::{Site, by_dialect, swept};

fn on_postgres(options: &str, body: &str) -> String {
    format!(
        "CREATE FUNCTION follow() RETURNS trigger LANGUAGE plpgsql {options} AS $f$ BEGIN {body}; RETURN NEW; END $f$;
         CREATE TRIGGER follow AFTER UPDATE ON public.dials FOR EACH ROW EXECUTE FUNCTION follow();"
    )
}

macro_rules! turn_dial {
    ($site:expr) => {{
        $site.read(gauge).await;
        let mut tx = $site.writer.begin().await.unwrap();
        tx.modify::<Dial>(1, |dial| dial.n += 1).await.unwrap();
        tx.commit().await.unwrap()
    }};
}

#[tokio::test]
async fn postgres_rules_defaults_and_names_that_are_built_at_run_time() {
    let built = "EXECUTE format('UPDATE %I SET n = 8', 'gau' || 'ges')";
    for cause in [
        on_postgres("", built),
        on_postgres("", built)
            .replace("CREATE TRIGGER", "CREATE CONSTRAINT TRIGGER")
            .replace("FOR EACH", "INITIALLY DEFERRED FOR EACH"),
        "CREATE RULE follow AS ON UPDATE TO dials DO ALSO UPDATE gauges SET n = 8".into(),
        "CREATE FUNCTION stamp() RETURNS bool LANGUAGE sql AS 'UPDATE gauges SET n = 8 RETURNING true';
         ALTER TABLE dials ADD CHECK (stamp()) NOT VALID"
            .into(),
        format!("CREATE VIEW shown AS TABLE gauges; {}", on_postgres("", "UPDATE shown SET n = 8")),
    ] {
        for captured in [&[][..], &["dials"]] {
            let site = Site::<Postgres>::capturing(&format!("{TABLES} {cause}"), captured).await;
            turn_dial!(site);
            assert_eq!(site.read(gauge).await, Some(8), "{cause}");
        }
    }
}

#[tokio::test]
async fn postgres_a_name_is_looked_for_where_its_function_looks() {
    let elsewhere = "CREATE SCHEMA other; CREATE TABLE other.dials AS TABLE dials;
        CREATE TABLE other.gauges AS TABLE gauges";
    let own_path =
        on_postgres("SET search_path = other", "UPDATE dials SET n = 0 WHERE id = NEW.id");
    let site = Site::<Postgres>::new(&format!("{TABLES} {elsewhere}; {own_path}")).await;
    let guards = Vec::from_iter(turn_dial!(site).guards().map(str::to_owned));
    assert!(guards.contains(&"T:other.dials".into()) && !guards.contains(&"T:public.dials".into()));
}

#[tokio::test]
async fn postgres_an_outside_write_that_sets_off_an_unknown_trigger_is_relayed() {
    let cause = on_postgres("", "EXECUTE 'UPDATE gau' || 'ges SET n = 8'");
    let site = Site::<Postgres>::capturing(&format!("{TABLES} {cause}"), &["dials"]).await;
    site.read(gauge).await;
    site.database.execute("UPDATE dials SET n = 0").await;
    eventually("it is seen", async || gauge(&site.local).await.unwrap() == Some(8)).await;
}

#[tokio::test]
async fn postgres_a_rule_that_takes_the_place_of_a_captured_write_is_seen() {
    let rule = "CREATE RULE divert AS ON DELETE TO dials DO INSTEAD UPDATE gauges SET n = 8";
    let site = Site::<Postgres>::capturing(&format!("{TABLES} {rule}"), &["dials"]).await;
    site.read(gauge).await;
    site.commit_on(super::On::Tx, "DELETE FROM dials").await;
    assert_eq!(site.read(gauge).await, Some(8));
}

#[tokio::test]
async fn postgres_declaring_one_row_does_not_speak_for_an_unknown_trigger() {
    let cause = on_postgres("", "EXECUTE 'UPDATE gau' || 'ges SET n = 8'");
    let site = Site::<Postgres>::new(&format!("{TABLES} {cause}")).await;
    site.read(gauge).await;
    let mut tx = site.writer.begin().await.unwrap();
    tx.modify::<Dial>(1, |dial| dial.n = 0).await.unwrap();
    tx.invalidate_row::<super::Gauge>(2);
    tx.commit().await.unwrap();
    assert_eq!(site.read(gauge).await, Some(8));
}

#[tokio::test]
async fn mysql_every_spelling_of_a_write() {
    for (body, n) in [
        ("BEGIN DELETE FROM gauges WHERE id = 2; REPLACE gauges SET id = 1, n = 8; END", Some(8)),
        ("INSERT gauges SET id = 1, n = 0 ON DUPLICATE KEY UPDATE n = 8", Some(8)),
        ("DELETE g FROM gauges g WHERE g.id = 1", None),
        ("DELETE QUICK FROM gauges", None),
        ("UPDATE (SELECT 1 AS id) AS one, gauges SET gauges.n = 8", Some(8)),
        ("BEGIN SET @a = 'it''s'; UPDATE gauges SET n = 8; SET @b = 'it''s'; END", Some(8)),
    ] {
        let trigger = format!("CREATE TRIGGER follow AFTER UPDATE ON dials FOR EACH ROW {body}");
        let site = Site::<MySql>::new(&format!("{TABLES} {trigger}")).await;
        turn_dial!(site);
        assert_eq!(site.read(gauge).await, n, "{body}");
    }
}

each_database!(
    #[tokio::test]
    async fn a_trigger_that_stamps_its_own_row_costs_no_table() {
        let postgres = on_postgres("", "NEW.at := now()").replace("AFTER", "BEFORE");
        let trigger = by_dialect::<DB>(
            &postgres,
            "CREATE TRIGGER stamp BEFORE UPDATE ON dials FOR EACH ROW SET NEW.at = NOW()",
            "CREATE TRIGGER stamp AFTER UPDATE ON dials BEGIN UPDATE dials SET at = datetime() WHERE id = NEW.id; END",
        );
        let site =
            Site::<DB>::new(&format!("{TABLES} ALTER TABLE dials ADD at TEXT; {trigger}")).await;
        let committed = turn_dial!(site);
        assert!(!swept(&committed, "dials") && !swept(&committed, "gauges"));
        assert_eq!(committed.guards().len(), 2);
    }
);
