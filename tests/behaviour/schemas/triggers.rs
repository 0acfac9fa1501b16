//! What defaults, the application's triggers and conflict clauses do to a write is seen.

use larder_tests::{Backend, each_database};

use super::site::{Site, by_dialect, ids, swept};

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "triggered_posts")]
struct Post {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    slug: String,
    #[cache(generated, index)]
    replies: i64,
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "triggered_replies")]
struct Reply {
    #[cache(id)]
    id: i64,
    post_id: i64,
}

const TABLES: &str = "
CREATE TABLE triggered_posts (id BIGINT PRIMARY KEY, slug {text}, replies BIGINT NOT NULL DEFAULT 0);
CREATE TABLE triggered_replies (id BIGINT PRIMARY KEY, post_id BIGINT);
CREATE TABLE tallies (post_id BIGINT);";

fn post(id: i64, slug: &str) -> Post {
    Post { id, slug: slug.into(), replies: 99 }
}

fn trigger<DB: Backend>(name: &str, when: &str, body: &str) -> String {
    match DB::DIALECT {
        "postgres" => format!(
            "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
             CREATE TRIGGER {name} {when} FOR EACH ROW EXECUTE FUNCTION {name}();"
        ),
        _ => format!("CREATE TRIGGER {name} {when} FOR EACH ROW BEGIN {body}; END;"),
    }
}

each_database!(
    #[tokio::test]
    async fn a_row_is_returned_and_indexed_as_defaults_and_triggers_left_it() {
        let when = by_dialect::<DB>("AFTER", "BEFORE", "AFTER");
        let update = "UPDATE triggered_posts SET slug = lower(slug) WHERE id = NEW.id";
        let once = format!("IF NEW.slug <> lower(NEW.slug) THEN {update}; END IF");
        let body = by_dialect::<DB>(&once, "SET NEW.slug = lower(NEW.slug)", update);
        let triggers = ["INSERT", "UPDATE"].map(|event| {
            trigger::<DB>(
                &format!("on_{event}"),
                &format!("{when} {event} ON triggered_posts"),
                body,
            )
        });
        for captured in [&[][..], &["triggered_posts"]] {
            let site =
                Site::<DB>::capturing(&format!("{TABLES} {}", triggers.concat()), captured).await;
            let counts = async || {
                let read = site.read(async |db| {
                    let posts = db.repo::<Post>();
                    let mut lists = posts.by_slug_many(["a", "b"]).await?;
                    lists.push(posts.by_replies(0).await?);
                    Ok(Vec::from_iter(lists.iter().map(Vec::len)))
                });
                read.await
            };
            assert_eq!(counts().await, [0, 0, 0]);
            let stored = site.writer.repo::<Post>().insert(&post(1, "A")).await.unwrap();
            assert_eq!(stored, Post { replies: 0, ..post(1, "a") });
            assert_eq!(counts().await, [1, 0, 1]);
            let mut tx = site.writer.begin().await.unwrap();
            assert_eq!(tx.update(&post(1, "B")).await.unwrap().slug, "b");
            assert!(!swept(&tx.commit().await.unwrap(), "triggered_posts"));
            assert_eq!(counts().await, [0, 1, 1]);
            assert_eq!(site.writer.repo::<Post>().upsert(&post(1, "A")).await.unwrap().slug, "a");
            assert_eq!(counts().await, [1, 0, 1]);
        }
    }

    #[tokio::test]
    async fn a_counter_that_a_chain_of_triggers_keeps_is_invalidated() {
        let tally = "INSERT INTO tallies VALUES (NEW.post_id)";
        let count = format!(
            "-- it's \"counted\n update {} SET replies = replies + 1 WHERE id = NEW.post_id",
            by_dialect::<DB>(
                "ONLY Public.\"triggered_posts\"",
                "`triggered_posts`",
                "[triggered_posts]"
            )
        );
        let schema = format!(
            "{TABLES} INSERT INTO triggered_posts VALUES (1, 'a', 0); {} {}",
            trigger::<DB>("tally", "AFTER INSERT ON triggered_replies", tally),
            trigger::<DB>("recount", "AFTER INSERT ON tallies", &count),
        );
        for captured in [&[][..], &["triggered_posts"], &["tallies"]] {
            let site = Site::<DB>::capturing(&schema, captured).await;
            let replies = async || {
                site.read(async |db| db.repo::<Post>().get(1).await).await.unwrap().replies
            };
            assert_eq!(replies().await, 0);
            let mut tx = site.writer.begin().await.unwrap();
            tx.insert(&Reply { id: 1, post_id: 1 }).await.unwrap();
            let committed = tx.commit().await.unwrap();
            assert_eq!(replies().await, 1);
            assert_eq!(swept(&committed, "triggered_posts"), captured != ["triggered_posts"]);
        }
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod routines {
        #[tokio::test]
        async fn what_a_trigger_writes_through_routines_is_invalidated() {
            let count = "UPDATE triggered_posts SET replies = replies + 1 WHERE id = post";
            let postgres = format!(
                "CREATE PROCEDURE add_one(post BIGINT) BEGIN ATOMIC {count}; END;
                 CREATE PROCEDURE recount(post BIGINT) LANGUAGE plpgsql AS 'BEGIN CALL add_one(post); END';"
            );
            let mysql = format!(
                "CREATE PROCEDURE add_one(post BIGINT) {count};
                 CREATE PROCEDURE recount(post BIGINT) CALL add_one(post);"
            );
            let site = Site::<DB>::new(&format!(
                "{TABLES} INSERT INTO triggered_posts VALUES (1, 'a', 0); {} {}",
                by_dialect::<DB>(&postgres, &mysql, ""),
                trigger::<DB>(
                    "tally",
                    "AFTER INSERT ON triggered_replies",
                    "CALL Recount(NEW.post_id)"
                ),
            ))
            .await;
            for id in 1..=2 {
                site.writer.repo::<Reply>().insert(&Reply { id, post_id: 1 }).await.unwrap();
                let post = site.read(async |db| db.repo::<Post>().get(1).await).await;
                assert_eq!(post.unwrap().replies, id);
            }
        }
    }
);

#[tokio::test]
async fn postgres_what_a_deferred_trigger_writes_is_invalidated_before_the_commit_returns() {
    let deferred = |name: &str, table: &str, body: &str| {
        trigger::<sqlx::Postgres>(
            name,
            &format!("AFTER INSERT ON {table} INITIALLY DEFERRED"),
            body,
        )
        .replace("CREATE TRIGGER", "CREATE CONSTRAINT TRIGGER")
    };
    let lower = "UPDATE triggered_posts SET slug = lower(slug) WHERE id = NEW.id";
    let count = "UPDATE triggered_posts SET replies = replies + 1 WHERE id = NEW.post_id";
    let schema = format!(
        "{TABLES} {} {}",
        deferred("fold", "triggered_posts", lower),
        deferred("tally", "triggered_replies", count),
    );
    for captured in [&[][..], &["triggered_posts"]] {
        let site = Site::<sqlx::Postgres>::capturing(&schema, captured).await;
        let replies = async || {
            let found = site.read(async |db| db.repo::<Post>().by_slug("a").await).await;
            found.first().map(|post| post.replies)
        };
        assert_eq!(replies().await, None);
        site.writer.repo::<Post>().insert(&post(1, "A")).await.unwrap();
        assert_eq!(replies().await, Some(0));
        let mut tx = site.writer.begin().await.unwrap();
        tx.insert(&Reply { id: 1, post_id: 1 }).await.unwrap();
        assert!(swept(&tx.commit().await.unwrap(), "triggered_posts"));
        assert_eq!(replies().await, Some(1));
    }
}

// MySQL lets no trigger write its own table.
each_database!(
    #[on(postgres, sqlite)]
    mod own_table {
        #[tokio::test]
        async fn other_rows_that_a_trigger_changes_are_invalidated() {
            let body = "UPDATE triggered_posts SET slug = 'old' WHERE id <> NEW.id";
            let demote = trigger::<DB>("demote", "AFTER INSERT ON triggered_posts", body);
            let site = Site::<DB>::new(&format!("{TABLES} {demote}")).await;
            for (id, old) in [(1, vec![]), (2, vec![1])] {
                site.writer.repo::<Post>().insert(&post(id, "new")).await.unwrap();
                let found = site.read(async |db| db.repo::<Post>().by_slug("old").await).await;
                assert_eq!(ids(&found), old);
            }
        }

        #[tokio::test]
        async fn a_row_that_a_trigger_takes_a_unique_value_from_is_invalidated() {
            let body = "UPDATE triggered_posts SET slug = 'was ' || slug WHERE slug = NEW.slug";
            let site = Site::<DB>::new(&format!(
                "{TABLES} CREATE UNIQUE INDEX slugs ON triggered_posts (slug); {}",
                trigger::<DB>("take", "BEFORE INSERT ON triggered_posts", body)
            ))
            .await;
            for (id, slug) in [(1, "a"), (2, "was a")] {
                site.writer.repo::<Post>().insert(&post(id, "a")).await.unwrap();
                let first = site.read(async |db| db.repo::<Post>().get(1).await).await;
                assert_eq!(first.unwrap().slug, slug);
            }
        }
    }
);

#[tokio::test]
async fn sqlite_a_row_that_a_conflict_clause_replaces_is_gone() {
    let table = "CREATE TABLE triggered_posts
        (id INTEGER PRIMARY KEY, slug TEXT UNIQUE ON CONFLICT REPLACE, replies INT DEFAULT 0)";
    for captured in [&[][..], &["triggered_posts"]] {
        let site = Site::<sqlx::Sqlite>::capturing(table, captured).await;
        for id in [1, 2] {
            site.writer.repo::<Post>().insert(&post(id, "same")).await.unwrap();
            let first = site.read(async |db| db.repo::<Post>().get(1).await).await;
            assert_eq!(first.is_some(), id == 1);
        }
    }
}
