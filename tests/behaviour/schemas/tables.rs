//! Odd names, other schemas, partitions, soft delete, and two models of one table.

use chrono::NaiveDateTime;
use larder_tests::{TestDatabase, each_database};

use super::site::{Site, assert_refused, by_dialect, ids, lone_node};

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "Odd \"Order\" `{s}` it's")]
struct Odd {
    #[cache(id, generated)]
    #[sqlx(rename = "Select")]
    id: i64,
    #[cache(index(order_by(desc(order))))]
    #[sqlx(rename = "group: it's \"a\" `b`\\?")]
    group: i64,
    order: i64,
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "placed_events")]
struct Event {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    kind: i64,
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "placed_events", schema = "larder_test_archive")]
struct Archived {
    #[cache(id)]
    id: i64,
    kind: i64,
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "hidden_logins")]
struct Login {
    #[cache(id, generated)]
    id: i64,
    #[cache(unique)]
    name: String,
    #[cache(index)]
    team: i64,
    #[cache(soft_delete)]
    deleted_at: Option<NaiveDateTime>,
}

/// Another view of the same rows: by another id, with another index and another way to hide them.
#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "hidden_logins")]
struct Badge {
    #[cache(id)]
    serial: i64,
    #[cache(index)]
    name: String,
    team: i64,
    #[cache(soft_delete)]
    revoked: bool,
}

each_database!(
    #[tokio::test]
    async fn quoted_mixed_case_and_reserved_names_work() {
        let standard = r#"CREATE TABLE "Odd ""Order"" `{s}` it's"
            ("Select" {id}, "group: it's ""a"" `b`\?" BIGINT, "order" BIGINT)"#;
        let mysql = r#"CREATE TABLE `Odd "Order" ``{s}`` it's`
            (`Select` {id}, `group: it's "a" ``b``\?` BIGINT, `order` BIGINT)"#;
        for captured in [&[][..], &["Odd \"Order\" `{s}` it's"]] {
            let schema = by_dialect::<DB>(standard, mysql, standard);
            let site = Site::<DB>::capturing(schema, captured).await;
            let listed =
                async || ids(&site.read(async |db| db.repo::<Odd>().by_group(1).await).await);
            let odds = site.writer.repo::<Odd>();
            assert!(listed().await.is_empty());
            odds.insert(&Odd { id: 0, group: 1, order: 1 }).await.unwrap();
            odds.upsert(&Odd { id: 0, group: 1, order: 2 }).await.unwrap();
            assert_eq!(listed().await, [2, 1]);
            odds.update(&Odd { id: 1, group: 1, order: 3 }).await.unwrap();
            assert_eq!(listed().await, [1, 2]);
            let mut tx = site.writer.begin().await.unwrap();
            tx.delete::<Odd>(1).await.unwrap();
            assert!(tx.commit().await.unwrap().guards().all(|name| !name.starts_with("T:")));
            assert_eq!(listed().await, [2]);
        }
    }

    async fn logins() -> Site<DB> {
        let partial = "CREATE UNIQUE INDEX live ON hidden_logins (name) WHERE deleted_at IS NULL";
        let generated =
            "ALTER TABLE hidden_logins ADD live INT AS (IF(deleted_at IS NULL, 1, NULL))
            VIRTUAL, ADD UNIQUE (name, live)";
        Site::new(&format!(
            "CREATE TABLE hidden_logins (id {{id}}, serial BIGINT UNIQUE, name {{text}}, team BIGINT,
                 deleted_at {}, revoked BOOLEAN NOT NULL DEFAULT FALSE); {};
             INSERT INTO hidden_logins (serial, name, team) VALUES (70, 'ann', 1)",
            by_dialect::<DB>("TIMESTAMP", "DATETIME", "DATETIME"),
            by_dialect::<DB>(partial, generated, partial),
        ))
        .await
    }

    #[tokio::test]
    async fn a_soft_delete_hides_the_row_and_frees_its_unique_value() {
        let site = logins().await;
        let seen = async || {
            let read = site.read(async |db| {
                let logins = db.repo::<Login>();
                let named = logins.by_name("ann").await?.map(|login| login.id);
                Ok((logins.get(1).await?.is_some(), named, ids(&logins.by_team(1).await?)))
            });
            read.await
        };
        let logins = site.writer.repo::<Login>();
        let ann = Login { id: 1, name: "ann".into(), team: 1, deleted_at: None };
        assert_eq!(seen().await, (true, Some(1), vec![1]));
        assert!(logins.delete(1).await.unwrap() && !logins.delete(1).await.unwrap());
        assert_eq!(seen().await, (false, None, vec![]));
        assert!(logins.update(&ann).await.unwrap_err().is_not_found());

        logins.insert(&ann).await.unwrap();
        assert_eq!(seen().await, (false, Some(2), vec![2]));
        assert!(logins.upsert(&ann).await.unwrap_err().is_unique_violation());
        logins.delete(2).await.unwrap();
        logins.upsert(&ann).await.unwrap();
        assert_eq!(seen().await, (true, Some(1), vec![1]));
    }

    #[tokio::test]
    async fn two_models_of_a_table_invalidate_each_other() {
        let site = logins().await;
        let seen = async || {
            let read = site.read(async |db| {
                let (badges, logins) = (db.repo::<Badge>(), db.repo::<Login>());
                let badge = badges.get(70).await?.map(|badge| badge.name.clone());
                Ok((badge, ids(&badges.by_name("bea").await?), ids(&logins.by_team(2).await?)))
            });
            read.await
        };
        assert_eq!(seen().await, (Some("ann".into()), vec![], vec![]));
        site.writer.repo::<Login>().modify(1, |login| login.name = "bea".into()).await.unwrap();
        assert_eq!(seen().await, (Some("bea".into()), vec![70], vec![]));
        site.writer.repo::<Badge>().modify(70, |badge| badge.team = 2).await.unwrap();
        assert_eq!(seen().await, (Some("bea".into()), vec![70], vec![1]));
        site.writer.repo::<Badge>().delete(70).await.unwrap();
        assert_eq!(seen().await, (None, vec![], vec![1]));

        site.database.execute("UPDATE hidden_logins SET revoked = FALSE").await;
        site.writer.repo::<Login>().invalidate(1).await.unwrap();
        assert_eq!(seen().await, (Some("bea".into()), vec![70], vec![1]));
    }

    #[tokio::test]
    async fn a_table_in_another_schema_is_not_its_namesake() {
        let database = TestDatabase::<DB>::new().await;
        let pool = database.pool(1).await;
        // On MySQL a schema belongs to the server, so an earlier run may have left it.
        let script = format!(
            "{}; CREATE TABLE placed_events (id BIGINT PRIMARY KEY, kind BIGINT);
             CREATE TABLE larder_test_archive.placed_events (id BIGINT PRIMARY KEY, kind BIGINT);
             INSERT INTO placed_events VALUES (1, 1)",
            by_dialect::<DB>(
                "CREATE SCHEMA larder_test_archive",
                "DO GET_LOCK('larder_test_archive', 60);
                 DROP DATABASE IF EXISTS larder_test_archive; CREATE DATABASE larder_test_archive",
                "ATTACH ':memory:' AS larder_test_archive",
            )
        );
        sqlx::raw_sql(sqlx::AssertSqlSafe(script)).execute(&pool).await.unwrap();
        let db = lone_node(pool.clone()).await.unwrap();
        let (events, archive) = (db.repo::<Event>(), db.repo::<Archived>());
        assert_eq!(events.get(1).await.unwrap().unwrap().kind, 1);
        assert_eq!(archive.get(1).await.unwrap(), None);
        archive.insert(&Archived { id: 1, kind: 2 }).await.unwrap();
        assert_eq!(archive.get(1).await.unwrap().unwrap().kind, 2);
        assert_eq!(db.cached_only().repo::<Event>().get(1).await.unwrap().unwrap().kind, 1);
        let clean_up =
            by_dialect::<DB>("SELECT 1", "DROP DATABASE larder_test_archive", "SELECT 1");
        sqlx::raw_sql(clean_up).execute(&pool).await.unwrap();
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod partitioned {
        #[tokio::test]
        async fn a_row_moves_between_partitions() {
            let partitions = by_dialect::<DB>(
                "; CREATE TABLE early PARTITION OF placed_events FOR VALUES FROM (0) TO (10);
                 CREATE TABLE late PARTITION OF placed_events DEFAULT",
                "(PARTITION early VALUES LESS THAN (10), PARTITION late VALUES LESS THAN MAXVALUE)",
                "",
            );
            let schema = format!(
                "CREATE TABLE placed_events (id BIGINT PRIMARY KEY, kind BIGINT)
                 PARTITION BY RANGE (id) {partitions}"
            );
            for captured in [&[][..], &["placed_events"]] {
                let site = Site::<DB>::capturing(&schema, captured).await;
                let listed = async || {
                    site.read(async |db| db.repo::<Event>().get_many([1, 11]).await).await;
                    ids(&site.read(async |db| db.repo::<Event>().by_kind(5).await).await)
                };
                assert!(listed().await.is_empty());
                site.writer.repo::<Event>().upsert(&Event { id: 1, kind: 5 }).await.unwrap();
                assert_eq!(listed().await, [1]);
                site.writer.repo::<Event>().modify(1, |event| event.id = 11).await.unwrap();
                assert_eq!(listed().await, [11]);
            }
        }
    }
);

#[tokio::test]
async fn postgres_refuses_a_model_of_one_partition() {
    let database = TestDatabase::<sqlx::Postgres>::new().await;
    database
        .execute(
            "CREATE TABLE all_events (id BIGINT PRIMARY KEY, kind BIGINT) PARTITION BY RANGE (id);
             CREATE TABLE placed_events PARTITION OF all_events DEFAULT",
        )
        .await;
    let db = lone_node(database.pool(1).await).await.unwrap();
    assert_refused(db.repo::<Event>().get(1).await, "is part of another table");
}

#[tokio::test]
async fn sqlite_refuses_an_id_that_hidden_rows_may_share() {
    let database = TestDatabase::<sqlx::Sqlite>::new().await;
    database
        .execute(
            "CREATE TABLE hidden_logins (serial INT, name TEXT, team INT, revoked BOOLEAN);
             CREATE UNIQUE INDEX live ON hidden_logins (serial) WHERE NOT revoked",
        )
        .await;
    let db = lone_node(database.pool(1).await).await.unwrap();
    assert_refused(db.repo::<Badge>().get(1).await, "takes (serial) to be unique");
}
