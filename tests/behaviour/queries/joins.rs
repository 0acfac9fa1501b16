//! Guards that come from the values which a join leads to.

use larder_tests::each_database;
use larder_tests::world::World;
use sqlx::{Postgres, Sqlite};

use super::*;

const UNRELATED: &str = "UPDATE authors SET karma = karma + 1 WHERE id = 3";

each_database!(
    #[tokio::test]
    async fn a_feed_stays_cached_until_someone_in_it_is_written() {
        let site = blog::<DB>().await;
        follow((&site.writer, &site.local), FEED, 1, UNRELATED).await;
        write(
            &site.writer,
            "INSERT INTO articles VALUES (4, 1, 4); INSERT INTO fans VALUES (2, 3)",
        )
        .await;
        for node in [&site.local, &site.remote] {
            assert_eq!(ask(node, FEED, &[1]).await, hit(&[22]));
        }
        for (change, expected) in [
            ("UPDATE authors SET karma = 40 WHERE id = 2", &[42][..]),
            ("UPDATE articles SET author_id = 2 WHERE id = 3", &[42, 43]),
            // Nobody has this id yet, and then the partners appear one by one.
            ("INSERT INTO fans VALUES (1, 9)", &[42, 43]),
            ("INSERT INTO articles VALUES (5, 9, 5)", &[42, 43]),
            ("INSERT INTO authors VALUES (9, 'i', 90)", &[42, 43, 95]),
            ("DELETE FROM fans WHERE idol_id = 2", &[95]),
        ] {
            write(&site.writer, change).await;
            assert_eq!(ask(&site.local, FEED, &[1]).await, miss(expected));
            write(&site.writer, UNRELATED).await;
            assert_eq!(ask(&site.remote, FEED, &[1]).await, hit(expected));
        }
    }

    #[tokio::test]
    async fn past_the_limits_a_use_and_those_behind_it_get_their_tables_guards() {
        const KARMA: &str =
            "SELECT max(u.karma) FROM authors a JOIN articles p ON p.author_id = a.id
            JOIN fans f ON f.fan_id = p.score JOIN authors u ON u.id = f.idol_id WHERE a.id = ?";
        let site = blog::<DB>().await;
        // Author 2 gets too many scores, and author 3 too many rows, whose last leads on.
        let many = (10..211).map(|id| format!("({id}, 2, {id})"));
        let long = (1_000..2_001).map(|id| format!("({id}, 3, 1)"));
        let rows = Vec::from_iter(many.chain(long)).join(", ");
        let more = "(3000, 2, 1), (3001, 3, 500)";
        write(&site.writer, &format!("INSERT INTO articles VALUES {rows}, {more}")).await;
        for (author, fan) in [(2, 210), (3, 500)] {
            follow((&site.writer, &site.local), KARMA, 1, UNRELATED).await;
            // These keep it worth following through the loads below.
            for _ in 0..8 {
                ask(&site.local.refresh(), KARMA, &[1]).await;
            }
            assert_eq!(ask(&site.local, KARMA, &[author]).await, miss(&[20]));
            write(
                &site.writer,
                "INSERT INTO fans VALUES (9999, 1); DELETE FROM fans WHERE fan_id = 9999",
            )
            .await;
            assert_eq!(ask(&site.local, KARMA, &[author]).await, miss(&[20]));
            write(&site.writer, &format!("INSERT INTO fans VALUES ({fan}, {fan})")).await;
            assert_eq!(ask(&site.local, KARMA, &[author]).await, miss(&[20]));
            write(&site.writer, &format!("INSERT INTO authors VALUES ({fan}, '{fan}', 70)")).await;
            assert_eq!(ask(&site.local, KARMA, &[author]).await, miss(&[70]));
        }
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod behind_a_proxy {
        const BYLINE: &str =
            "SELECT u.karma FROM articles p JOIN authors u ON u.id = p.author_id WHERE p.id = ?";

        #[tokio::test]
        async fn a_join_on_tables_that_are_seldom_written_costs_one_statement() {
            let site = blog::<DB>().await;
            let proxy = site.database.proxy().await;
            let pool = site.database.pool_through(&proxy, 1).await;
            let reader = World::node_on(pool, World::<DB>::cache_at(&site.redis.url())).await;
            for article in [1, 2, 3, 1] {
                ask(&reader, BYLINE, &[article]).await;
            }
            assert_eq!((proxy.requests("larder_0"), proxy.requests("REPEATABLE READ")), (0, 0));
            follow((&site.writer, &reader), BYLINE, 1, UNRELATED).await;
            assert!(proxy.requests("larder_0") > 0 && proxy.requests("REPEATABLE READ") > 0);
        }

        #[tokio::test]
        async fn a_reload_guesses_the_last_witnesses_and_keeps_only_those_that_it_finds() {
            const IDOLS: &str = "SELECT u.karma FROM fans f JOIN authors u ON u.id = f.idol_id
                WHERE f.fan_id = ? ORDER BY u.id";
            let site = blog::<DB>().await;
            let proxy = site.database.proxy().await;
            let pool = site.database.pool_through(&proxy, 1).await;
            let reader = World::node_on(pool, World::<DB>::cache_at(&site.redis.url())).await;
            follow((&site.writer, &reader), IDOLS, 1, UNRELATED).await;
            for (change, expected, snapshots) in [
                ("UPDATE authors SET karma = 21 WHERE id = 2", &[21][..], 1),
                ("INSERT INTO fans VALUES (1, 1)", &[10, 21], 2),
                ("UPDATE authors SET karma = 11 WHERE id = 1", &[11, 21], 1),
                ("DELETE FROM fans WHERE idol_id = 2", &[11], 1),
            ] {
                write(&site.writer, change).await;
                proxy.clear_recording();
                assert_eq!(ask(&reader, IDOLS, &[1]).await, miss(expected));
                assert_eq!(proxy.requests("REPEATABLE READ"), snapshots, "{change}");
                assert_eq!(ask(&reader, IDOLS, &[1]).await, hit(expected));
            }
            write(&site.writer, "UPDATE authors SET karma = 22 WHERE id = 2").await;
            assert_eq!(ask(&reader, IDOLS, &[1]).await, hit(&[11]));
        }

        /// The article moves to author 2 before the query and back after it. Neither write is
        /// invalidated, as if both writers had stalled after COMMIT.
        #[tokio::test]
        async fn one_snapshot_a_result_is_cached_only_with_the_witnesses_that_gave_it() {
            let site = Site::<DB>::capturing(BLOG, &["authors"]).await;
            let proxy = site.database.proxy().await;
            let pool = site.database.pool_through(&proxy, 1).await;
            let reader = World::node_on(pool, World::<DB>::cache_at(&site.redis.url())).await;
            follow((&site.writer, &reader), BYLINE, 1, UNRELATED).await;
            write(&site.writer, "UPDATE authors SET karma = 11 WHERE id = 1; UPDATE authors SET karma = 7777777 WHERE id = 2").await;

            let begin = proxy.hold_request("REPEATABLE READ");
            let karma = if DB::DIALECT == "mysql" {
                7_777_777_i64.to_le_bytes()
            } else {
                7_777_777_i64.to_be_bytes()
            };
            let (seen, ()) = tokio::join!(ask(&reader, BYLINE, &[1]), async {
                begin.held().await;
                site.database.execute("UPDATE articles SET author_id = 2 WHERE id = 1").await;
                let result = proxy.hold_reply(karma);
                begin.release();
                result.held().await;
                site.database.execute("UPDATE articles SET author_id = 1 WHERE id = 1").await;
                result.release();
            });
            // It has run again, since the last witnesses were no longer the right ones.
            assert_eq!(seen, miss(&[11]));
            write(&site.writer, "UPDATE authors SET karma = 20 WHERE id = 2").await;
            assert_eq!(ask(&reader, BYLINE, &[1]).await, miss(&[11]));
        }

        #[tokio::test]
        async fn a_load_that_is_dropped_in_its_snapshot_leaves_none_in_the_pool() {
            let site = blog::<DB>().await;
            let proxy = site.database.proxy().await;
            let pool = site.database.pool_through(&proxy, 1).await;
            let reader = World::node_on(pool, World::<DB>::cache_at(&site.redis.url())).await;
            follow((&site.writer, &reader), BYLINE, 1, UNRELATED).await;
            write(&site.writer, "UPDATE authors SET name = 'x', karma = 8 WHERE id = 1").await;
            let result = proxy.hold_reply(if DB::DIALECT == "mysql" {
                8_i64.to_le_bytes()
            } else {
                8_i64.to_be_bytes()
            });
            tokio::select! {
                _ = ask(&reader, BYLINE, &[1]) => unreachable!(),
                () = result.held() => result.release(),
            }
            write(&site.writer, "UPDATE articles SET score = 5 WHERE id = 1").await;
            assert_eq!(ask(&reader, SCORES, &[1]).await.0, [5]);
        }
    }
);

#[tokio::test]
async fn a_value_of_another_kind_than_its_column_is_no_witness() {
    let schema = "CREATE TABLE pins (id INTEGER PRIMARY KEY, target BLOB); CREATE TABLE spots (key BLOB PRIMARY KEY, n INT);
        INSERT INTO pins VALUES (1, x'01'), (2, 1); INSERT INTO spots VALUES (x'01', 1), (x'02', 2)";
    const PINNED: &str =
        "SELECT count(*) FROM pins p JOIN spots s ON s.key = p.target WHERE p.id = ?";
    let site = Site::<Sqlite>::capturing(schema, &["pins", "spots"]).await;
    follow((&site.writer, &site.local), PINNED, 1, "UPDATE spots SET n = n + 1 WHERE key = x'02'")
        .await;
    assert_eq!(ask(&site.local, PINNED, &[2]).await, miss(&[0]));
    write(&site.writer, "INSERT INTO spots VALUES (1.0, 0)").await;
    assert_eq!(ask(&site.local, PINNED, &[2]).await, miss(&[1]));
}

#[tokio::test]
async fn a_role_that_has_only_the_view_of_a_join_gets_right_answers() {
    let site = blog::<Postgres>().await;
    let role = format!("viewer_{}", fastrand::u64(..));
    let setup = format!(
        "CREATE VIEW first_byline AS SELECT u.karma FROM articles p JOIN authors u ON u.id = p.author_id WHERE p.id = 1;
         CREATE ROLE {role}; GRANT ALL ON first_byline, larder_meta, larder_outbox TO {role}"
    );
    site.database.execute(&setup).await;
    let options = Postgres::connect_options(site.database.url()).options([("role", &role)]);
    let pool = sqlx::PgPool::connect_with(options).await.unwrap();
    let reader = World::node_on(pool, World::<Postgres>::cache_at(&site.redis.url())).await;
    for _ in 0..6 {
        write(&site.writer, UNRELATED).await;
        assert_eq!(ask(&reader, "SELECT karma FROM first_byline", &[]).await, miss(&[10]));
    }
    assert_eq!(ask(&reader, "SELECT karma FROM first_byline", &[]).await, hit(&[10]));
}
