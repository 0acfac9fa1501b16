//! A loader's own SQL, on `&cx`.

use futures_util::{StreamExt, TryStreamExt};
use larder::{Cx, Result};
use larder_tests::{Gate, each_database};

use super::*;

larder::cache_key! {
    Report(name: String) -> Vec<i64> = "report:{name}";
}

each_database!(
    async fn report(db: &Db<DB>, sql: &'static str) -> Result<Vec<i64>> {
        let load = async move |cx: Cx<DB>| Ok(sqlx::query_scalar(sql).fetch_all(&cx).await?);
        Ok(db.fetch(Report(sql.into()), load).await?.to_vec())
    }

    #[tokio::test]
    async fn the_value_takes_the_guards_of_the_tables_that_it_reads() {
        const KARMA: &str =
            "SELECT u.karma FROM fans f JOIN authors u ON u.id = f.idol_id ORDER BY 1";
        let site = blog::<DB>().await;
        assert_eq!(site.read(async |db| report(db, KARMA).await).await, [20]);
        write(&site.writer, "UPDATE articles SET score = 0").await;
        assert_eq!(report(&site.remote.cached_only(), KARMA).await.unwrap(), [20]);
        write(&site.writer, "INSERT INTO fans VALUES (1, 3)").await;
        assert_eq!(site.read(async |db| report(db, KARMA).await).await, [20, 30]);
        write(&site.writer, "UPDATE authors SET karma = 5 WHERE id = 3").await;
        assert_eq!(site.read(async |db| report(db, KARMA).await).await, [5, 20]);
    }

    #[tokio::test]
    async fn stamp_first_a_write_after_the_statement_is_not_covered_up() {
        let (site, gate) = (blog::<DB>().await, Gate::new());
        let top = || {
            let gate = gate.clone();
            site.local.fetch(Report("top".into()), async move |cx| {
                let top =
                    sqlx::query_scalar("SELECT max(score) FROM articles").fetch_one(&cx).await?;
                gate.pass().await;
                sqlx::query("SELECT 1 FROM articles").fetch_all(&cx).await?;
                Ok(vec![top])
            })
        };
        let (first, ()) = tokio::join!(top(), async {
            gate.reached().await;
            write(&site.writer, "UPDATE articles SET score = 9").await;
            gate.open();
        });
        assert_eq!((first.unwrap()[0], top().await.unwrap()[0]), (3, 9));
    }

    #[tokio::test]
    async fn what_is_uncertain_failed_or_unfinished_keeps_the_value_out_and_a_write_is_refused() {
        let site = blog::<DB>().await;
        let db = &site.local;
        let swallowing = async |cx: Cx<DB>| {
            Ok(sqlx::query_scalar("SELECT missing FROM articles")
                .fetch_all(&cx)
                .await
                .unwrap_or_default())
        };
        let streaming = async |cx: Cx<DB>| {
            let all = "SELECT a.id FROM articles a, articles b, articles c, articles d, articles e";
            Ok(sqlx::query_scalar::<_, i64>(all).fetch(&cx).take(1).try_collect().await?)
        };
        for _ in 0..2 {
            report(db, "SELECT id FROM articles WHERE CURRENT_TIMESTAMP IS NULL").await.unwrap();
            db.fetch(Report("failed".into()), swallowing).await.unwrap();
            assert_eq!(db.fetch(Report("cut".into()), streaming).await.unwrap().len(), 1);
        }
        assert_eq!((db.stats().loads, db.health().uncached_because.len()), (6, 1));
        let refused = report(db, "DELETE FROM articles RETURNING id").await.unwrap_err();
        assert!(refused.to_string().contains("`Tx`"), "{refused}");
        assert_eq!(report(db, "SELECT count(*) FROM articles").await.unwrap(), [3]);
    }
);
