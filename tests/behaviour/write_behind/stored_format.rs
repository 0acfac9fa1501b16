//! What two releases share.

use std::collections::BTreeMap;

use sqlx::Sqlite;

use super::*;

const VIEWS: &str = "larder:test:w1:behind_posts.views:74d457d14e4334a2";

#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "behind_pages")]
struct Page {
    #[cache(id)]
    id: i64,
    #[cache(write_behind(add))]
    views: i64,
}

/// The same column as another release might declare it.
#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "behind_pages")]
struct Article {
    #[cache(id)]
    #[sqlx(rename = "id")]
    number: i32,
    #[cache(write_behind(add))]
    #[sqlx(rename = "views")]
    hits: i32,
}

#[tokio::test]
async fn a_buffer_belongs_to_the_column_and_not_to_the_rust_type() {
    let world = world::<Sqlite>().await;
    let pages =
        "CREATE TABLE behind_pages (id {id}, views INT); INSERT INTO behind_pages VALUES (1, 0)";
    world.database.execute(pages).await;
    let db = node(&world).await;
    db.repo::<Page>().add_views(1, 5).await.unwrap();
    db.repo::<Article>().add_hits(1, 2).await.unwrap();
    assert_eq!(db.repo::<Page>().views_with_pending(1).await.unwrap(), Some(7));
    assert_eq!(db.health().buffered_rows, 1);
    db.flush().await.unwrap();
    assert_eq!(db.repo::<Article>().get(1).await.unwrap().unwrap().hits, 7);
}

#[tokio::test]
async fn an_unreadable_row_is_left_to_other_releases_for_a_while_and_then_rejected() {
    let world = world::<Sqlite>().await;
    world.database.execute("UPDATE behind_posts SET topic = 'new kind' WHERE id = 1").await;
    let (db, rejected) = watched_node(&world, manual(world.cache())).await;
    for id in [1, 2] {
        db.repo::<Post>().add_views(id, 5).await.unwrap();
    }
    // Failures of other kinds do not count.
    world.database.execute("ALTER TABLE behind_posts RENAME TO away").await;
    db.flush().await.unwrap_err();
    world.database.execute("ALTER TABLE away RENAME TO behind_posts").await;
    for _ in 0..30 {
        assert!(db.flush().await.is_err() && rejected.lock().is_empty());
    }
    db.flush().await.unwrap();
    assert_eq!(stored(&db, 2).await.views, 5);
    assert_eq!(rejected.lock().len(), 1);
}

#[tokio::test]
async fn a_buffer_has_the_documented_name_and_fields_and_empties_to_its_header() {
    let world = world::<Sqlite>().await;
    let db = node(&world).await;
    db.repo::<Post>().add_views(1, 5).await.unwrap();
    db.repo::<Post>().add_views(1, 2).await.unwrap();
    assert_eq!(String::from_utf8_lossy(&world.redis.keys("*:w1:*").await.concat()), VIEWS);

    let fields = async || world.redis.query::<BTreeMap<String, String>>(("HGETALL", VIEWS)).await;
    let mut found = fields().await;
    assert_eq!(found.remove("history"), world.redis.info("master_replid").await);
    assert_eq!(found.remove("s1").unwrap(), found.remove("stream").unwrap());
    let expected = [
        ("c1", "1"),
        ("i1:0", "\x01"),
        ("p\x01", "1"),
        ("rows", "1"),
        ("tail", "1"),
        ("v1:\x01", "7"),
    ];
    assert_eq!(found, expected.map(|(name, value)| (name.into(), value.into())).into());

    db.flush().await.unwrap();
    assert_eq!(stored(&db, 1).await.views, 7);
    let header = ["head", "history", "rows", "sealed", "stream", "tail"];
    assert_eq!(Vec::from_iter(fields().await.into_keys()), header);
}

#[tokio::test]
async fn what_this_release_does_not_know_is_left_for_one_that_does() {
    let world = world::<Sqlite>().await;
    let db = node(&world).await;
    db.repo::<Post>().add_views(1, 5).await.unwrap();
    let unknown = "larder:test:w1:behind_posts.likes:0123456789abcdef";
    world.redis.run(("COPY", VIEWS, unknown)).await;
    let dump = async || world.redis.query::<Vec<u8>>(("DUMP", unknown)).await;
    let before = dump().await;
    db.flush().await.unwrap();
    assert_eq!(dump().await, before);

    db.repo::<Post>().add_views(1, 1).await.unwrap();
    world.database.execute("UPDATE larder_flushes SET format = 2").await;
    assert!(db.flush().await.unwrap_err().is_setup());
    world.database.execute("UPDATE larder_flushes SET format = 1").await;
    db.flush().await.unwrap();
    assert_eq!(stored(&db, 1).await.views, 6);
}
