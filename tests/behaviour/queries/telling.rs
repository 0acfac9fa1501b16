//! What `explain`, statistics and the auditor tell of queries.

use larder::{Audit, Capture};
use larder_tests::world::World;
use larder_tests::{each_database, eventually};

use super::*;

each_database!(
    async fn told(db: &Db<DB>, sql: &str) -> Vec<String> {
        let explanation = db.query_scalar::<i64>(DB::sql(sql)).bind(1_i64).explain().await.unwrap();
        let shown = explanation.to_string();
        let lines = shown.lines().filter_map(|line| line.strip_prefix("table:  "));
        lines.map(|line| line.split_once('.').unwrap().1.to_owned()).collect()
    }

    #[tokio::test]
    async fn explain_names_what_invalidates_each_table_and_what_would_help() {
        const BY_KARMA: &str = "SELECT id FROM authors WHERE karma = ?";
        let site = Site::<DB>::capturing(BLOG, &["authors", "fans"]).await;
        assert_eq!(
            told(&site.local, BY_KARMA).await,
            ["authors: any write; for more hits, index `authors.karma`"]
        );
        let unrelated = "UPDATE authors SET karma = karma + 1 WHERE id = 3";
        follow((&site.writer, &site.local), FEED, 1, unrelated).await;
        let joined = |column: &str| {
            format!(
                "a write to a row whose `{column}` the join reaches through `fans.idol_id`; past 200 values, any write"
            )
        };
        let capture =
            "for more hits, capture the table, or raw SQL on it counts as a write to every row";
        assert_eq!(
            told(&site.local, FEED).await,
            [
                "fans: a write to a row that has the given `fans.fan_id`".to_owned(),
                format!("articles: {}; {capture}", joined("articles.author_id")),
                format!("authors: {}", joined("authors.id")),
            ]
        );
        let explanation =
            site.local.query_scalar::<i64>(DB::sql(FEED)).bind(1_i64).explain().await.unwrap();
        assert!(explanation.local.unwrap().parts.iter().any(|it| it.ends_with("authors:id:2")));

        site.database.execute("CREATE INDEX authors_karma ON authors (karma)").await;
        eventually("the triggers are blamed", async || {
            told(&site.local, BY_KARMA).await[0].contains("`Capture::install`")
        })
        .await;
        Capture::new().table("authors").install(site.writer.pool()).await.unwrap();
        eventually("the index counts", async || {
            told(&site.local, BY_KARMA).await[0].contains("the given")
        })
        .await;
    }

    #[tokio::test]
    async fn statistics_tell_queries_apart_and_count_needless_reloads() {
        const TOP: &str = "SELECT max(score) FROM articles";
        let site = blog::<DB>().await;
        for change in ["score = 0 WHERE id = 1", "score = 0 WHERE id = 2", "score = 9", "score = 9"]
        {
            ask(&site.local, TOP, &[]).await;
            write(&site.writer, &format!("UPDATE articles SET {change}")).await;
        }
        ask(&site.local, SCORES, &[1]).await;
        let name = site.remote.query_scalar::<i64>(TOP).explain().await.unwrap().name;
        let stats = site.local.stats_by_name();
        assert_eq!((name, stats.len()), ("query.163acb13", 2));
        assert_eq!((stats[name].invalidated, stats[name].unchanged_reloads), (3, 2));
    }

    #[tokio::test]
    async fn the_auditor_finds_a_stale_join_and_leaves_a_ttl_only_query_alone() {
        let site = Site::<DB>::new(BLOG).await;
        let (send, mut found) = tokio::sync::mpsc::unbounded_channel();
        let audit = Audit::per_second(200).on_mismatch(move |wrong| drop(send.send(wrong)));
        let cache = World::<DB>::cache_at(&site.redis.url()).build().await.unwrap();
        let db =
            Db::builder(site.database.pool(4).await, cache).audit(audit).build().await.unwrap();
        let lax = async || {
            *db.query_scalar::<i64>("SELECT max(karma) FROM authors")
                .ttl_only()
                .fetch_one()
                .await
                .unwrap()
        };
        assert_eq!((ask(&db, FEED, &[1]).await.0, lax().await), (vec![22], 30));
        site.database.execute("UPDATE authors SET karma = 50").await;
        eventually("the join is repaired", async || {
            lax().await == 30 && ask(&db, FEED, &[1]).await.0 == [52]
        })
        .await;
        let name = db.query_scalar::<i64>(DB::sql(FEED)).explain().await.unwrap().name;
        assert_eq!((found.recv().await.unwrap().cache, lax().await), (name, 30));
    }
);

#[tokio::test]
async fn the_names_of_queries_are_bounded() {
    let world = World::<sqlx::Sqlite>::new().await;
    let db = world.in_process_node().await;
    for number in 0..520 {
        assert_eq!(ask(&db, &format!("SELECT {number}"), &[]).await, miss(&[number]));
    }
    let stats = db.stats_by_name();
    assert_eq!((stats.len(), stats["query"].loads), (501, 20));
}
