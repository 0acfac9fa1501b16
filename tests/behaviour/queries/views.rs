//! Views, functions and partitions stand for what is behind them.

use larder_tests::{each_database, eventually};
use sqlx::Postgres;

use super::*;

const VIEWS: &str = "
CREATE VIEW bylines AS SELECT p.id, u.karma FROM articles p JOIN authors u ON u.id = p.author_id;
CREATE VIEW famous AS SELECT id, karma FROM bylines WHERE karma > 15";

const FAMOUS: &str = "SELECT karma FROM famous WHERE id = ?";

each_database!(
    #[tokio::test]
    async fn a_view_stands_for_its_definition_at_any_depth_as_that_changes() {
        let site = blog::<DB>().await;
        site.database.execute(VIEWS).await;
        assert_eq!(ask(&site.local, FAMOUS, &[2]).await, miss(&[20]));
        write(&site.writer, "INSERT INTO fans VALUES (3, 3)").await;
        assert_eq!(ask(&site.local, FAMOUS, &[2]).await, hit(&[20]));
        write(&site.writer, "UPDATE authors SET karma = 21 WHERE id = 2").await;
        assert_eq!(ask(&site.local, FAMOUS, &[2]).await, miss(&[21]));

        let replace = "DROP VIEW famous; CREATE VIEW famous AS SELECT idol_id AS id, fan_id AS karma FROM fans";
        site.database.execute(replace).await;
        eventually("the new view is cached", async || {
            let explanation =
                site.local.query_scalar::<i64>(DB::sql(FAMOUS)).explain().await.unwrap();
            explanation.to_string().contains(".fans")
                && ask(&site.local, FAMOUS, &[2]).await == hit(&[1])
        })
        .await;
        write(&site.writer, "UPDATE fans SET fan_id = 7 WHERE idol_id = 2").await;
        assert_eq!(ask(&site.local, FAMOUS, &[2]).await.0, [7]);
    }

    #[tokio::test]
    async fn a_view_can_be_declared() {
        larder::cache_key! { Famous -> Vec<i64> = "famous"; }
        let site = blog::<DB>().await;
        site.database.execute(VIEWS).await;
        let famous = async |db: &Db<DB>| {
            let all = async |cx: larder::Cx<DB>| {
                Ok(DB::integers(cx.pool(), "SELECT id FROM famous ORDER BY id").await?)
            };
            db.entry(Famous).depends_on_table("famous").fetch(all).await
        };
        assert_eq!(*site.read(famous).await, [2, 3]);
        write(&site.writer, "UPDATE authors SET karma = 0 WHERE id = 3").await;
        assert_eq!(*site.read(famous).await, [2]);
    }
);

#[tokio::test]
async fn a_materialized_view_is_written_by_refresh() {
    larder::cache_key! { Total -> Vec<i64> = "total"; }
    const TOTAL: &str = "SELECT total FROM totals WHERE id = 1";
    let site = blog::<Postgres>().await;
    let view = "CREATE MATERIALIZED VIEW totals AS SELECT 1::int8 AS id, sum(score)::int8 AS total FROM articles;
        CREATE UNIQUE INDEX ON totals (id)";
    site.database.execute(view).await;
    let both = async || {
        let load = async |cx: larder::Cx<Postgres>| Ok(Postgres::integers(cx.pool(), TOTAL).await?);
        let declared =
            site.local.entry(Total).depends_on_table("totals").fetch(load).await.unwrap();
        [ask(&site.local, TOTAL, &[]).await.0[0], declared[0]]
    };
    let mut total = 6;
    for (refresh, is_in_tx) in
        [("", true), ("CONCURRENTLY", true), ("", false), ("CONCURRENTLY", false)]
    {
        eventually("a write behind it costs no miss", async || {
            assert_eq!(both().await, [total; 2]);
            write(&site.writer, "UPDATE articles SET score = score WHERE id = 1").await;
            ask(&site.local, TOTAL, &[]).await.1
        })
        .await;
        write(&site.writer, "UPDATE articles SET score = score + 1 WHERE id = 1").await;
        total += 1;
        let refresh = format!("REFRESH MATERIALIZED VIEW {refresh} totals");
        if is_in_tx {
            write(&site.writer, &refresh).await;
            assert_eq!(both().await, [total; 2], "{refresh}");
        } else {
            site.database.execute(&refresh).await;
            eventually(&refresh, async || both().await == [total; 2]).await;
        }
    }
}

#[tokio::test]
async fn a_partition_stands_for_its_root() {
    const LOW: &str = "SELECT n FROM readings_low WHERE id = ?";
    let schema = "CREATE TABLE readings (id int8 PRIMARY KEY, n int8) PARTITION BY RANGE (id);
        CREATE TABLE readings_low PARTITION OF readings FOR VALUES FROM (0) TO (10);
        CREATE TABLE readings_high PARTITION OF readings DEFAULT; INSERT INTO readings VALUES (1, 1), (2, 2)";
    let site = Site::<Postgres>::capturing(schema, &["readings"]).await;
    assert_eq!(ask(&site.local, LOW, &[1]).await, miss(&[1]));
    write(&site.writer, "UPDATE readings SET n = 5 WHERE id = 2").await;
    assert_eq!(ask(&site.local, LOW, &[1]).await, hit(&[1]));
    write(&site.writer, "UPDATE readings SET id = 11 WHERE id = 1").await;
    assert_eq!(ask(&site.local, LOW, &[1]).await, miss(&[]));
}

#[tokio::test]
async fn a_function_in_sql_stands_for_its_body_however_it_is_called_or_marked() {
    let site = blog::<Postgres>().await;
    let functions = "
        CREATE FUNCTION fame(id int8) RETURNS int8 IMMUTABLE LANGUAGE sql AS 'SELECT count(*) FROM fans WHERE idol_id = $1';
        CREATE FUNCTION fans_of(authors) RETURNS int8 RETURN fame($1.id);
        CREATE FUNCTION plus_fame(int8, int8) RETURNS int8 BEGIN ATOMIC SELECT $1 + fame($2); END;
        CREATE OPERATOR ~> (FUNCTION = plus_fame, LEFTARG = int8, RIGHTARG = int8)";
    site.database.execute(functions).await;
    let calls = ["SELECT fame(?)", "SELECT u.fans_of FROM authors u WHERE id = ?", "SELECT 0 ~> ?"];
    for (fans, sql) in (1..).zip(calls) {
        assert_eq!(ask(&site.local, sql, &[2]).await, miss(&[fans]), "{sql}");
        assert_eq!(
            ask(&site.local, sql, &[2]).await,
            hit(&[fans]),
            "{sql}: {:?}",
            site.local.health()
        );
        write(&site.writer, &format!("INSERT INTO fans VALUES ({}, 2)", fans + 1)).await;
        assert_eq!(ask(&site.local, sql, &[2]).await, miss(&[fans + 1]), "{sql}");
    }
    let replace = "CREATE OR REPLACE FUNCTION fame(id int8) RETURNS int8 LANGUAGE sql AS 'SELECT max(score) * 100 FROM articles'";
    site.database.execute(replace).await;
    eventually("the new body is cached", async || {
        let explanation =
            site.local.query_scalar::<i64>(Postgres::sql(calls[0])).explain().await.unwrap();
        explanation.to_string().contains(".articles")
            && ask(&site.local, calls[0], &[2]).await == hit(&[300])
    })
    .await;
    write(&site.writer, "UPDATE articles SET score = 9").await;
    assert_eq!(ask(&site.local, calls[0], &[2]).await.0, [900]);
}
