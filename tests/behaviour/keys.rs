//! Named keys and tags: what tells them apart, and what invalidates them.

use larder::{Db, Origin};
use larder_tests::world::World;
use sqlx::Sqlite;

use crate::shortcuts::{traced, without_outbox};

larder::cache_key! {
    Pair(left: String, right: String) -> usize = "pair:{left}:{right}";
    Newest -> u8 = "posts:newest";
    PostCount(author: i64) -> u8 = "author:{author}:posts";
    TopicPage(topic: String) -> u8 = "topic:{topic}:page";
    Topic(topic: String) = "topic:{topic}";
}

#[derive(Clone, Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "keyed_posts", invalidates(Newest, PostCount(author), Topic(topic)))]
struct Post {
    #[cache(id)]
    id: i64,
    author: i64,
    topic: Option<String>,
}

/// Reads every key of the posts, and names those that had to be loaded.
async fn reloaded(db: &Db<Sqlite>) -> Vec<String> {
    let loader = |_| async { Ok(0) };
    let mut reads = vec![("newest".to_owned(), traced(db.fetch(Newest, loader)).await)];
    for author in 1..=3 {
        reads.push((author.to_string(), traced(db.fetch(PostCount(author), loader)).await));
    }
    for topic in ["cats", "c++: *"] {
        let page = db.entry(TopicPage(topic.into())).tag(Topic(topic.into()));
        reads.push((topic.to_owned(), traced(page.fetch(loader)).await));
    }
    reads.retain(|(_, (value, origin))| value.is_ok() && *origin == Origin::Load);
    reads.into_iter().map(|(name, _)| name).collect()
}

/// A writer, and a reader that has every key cached.
async fn nodes(world: &World<Sqlite>) -> (Db<Sqlite>, Db<Sqlite>) {
    let posts =
        "CREATE TABLE keyed_posts (id INTEGER PRIMARY KEY, author INTEGER NOT NULL, topic TEXT)";
    world.database.execute(posts).await;
    let pool = world.database.pool(2).await;
    let reader = without_outbox(pool.clone(), world.cache()).await;
    assert_eq!(reloaded(&reader).await.len(), 6);
    assert_eq!(reloaded(&reader).await.len(), 0);
    (without_outbox(pool, world.cache()).await, reader)
}

#[tokio::test]
async fn separators_and_long_text_give_separate_entries_with_short_names() {
    let world = World::<Sqlite>::new().await;
    let db = world.redis_only_node().await;
    let huge = "x".repeat(1 << 20);
    let (huge_a, huge_b) = (format!("{huge}a"), format!("{huge}b"));
    let pairs = [
        ("a:b", "c"),
        ("a", "b:c"),
        ("a%3Ab", "c"),
        ("a:b:c", ""),
        ("", "a:b:c"),
        ("{a}", "}{"),
        ("*", "?[a]"),
        ("a\nN", "\r\n"),
        ("\0", "é"),
        (&huge_a, ""),
        (&huge_b, ""),
        (&huge_a, &huge_b),
    ];
    let key = |at: usize| Pair(pairs[at].0.into(), pairs[at].1.into());
    let read = async |at| {
        traced(async { *db.fetch(key(at), move |_| async move { Ok(at) }).await.unwrap() }).await
    };
    for origin in [Origin::Load, Origin::Redis] {
        for at in 0..pairs.len() {
            assert_eq!(read(at).await, (at, origin));
        }
    }
    for name in world.redis.keys("*").await {
        assert!(name.len() < 256, "a name of {} bytes", name.len());
        assert!(name.iter().all(|byte| byte.is_ascii_graphic() && !b"{}*?[".contains(byte)));
    }

    db.invalidate(key(0)).await.unwrap();
    assert_eq!((read(0).await.1, read(1).await.1), (Origin::Load, Origin::Redis));
}

#[tokio::test]
async fn declared_keys_and_tags_are_invalidated_for_the_old_row_and_the_new() {
    let world = World::<Sqlite>::new().await;
    let (writer, reader) = nodes(&world).await;
    let posts = writer.repo::<Post>();

    posts.insert(&Post { id: 1, author: 1, topic: Some("cats".into()) }).await.unwrap();
    assert_eq!(reloaded(&reader).await, ["newest", "1", "cats"]);
    posts.update(&Post { id: 1, author: 2, topic: Some("c++: *".into()) }).await.unwrap();
    assert_eq!(reloaded(&reader).await, ["newest", "1", "2", "cats", "c++: *"]);
    posts.modify(1, |post| post.topic = None).await.unwrap();
    assert_eq!(reloaded(&reader).await, ["newest", "2", "c++: *"]);
    posts.delete(1).await.unwrap();
    assert_eq!(reloaded(&reader).await, ["newest", "2"]);
}

#[tokio::test]
async fn a_transaction_invalidates_a_key_a_tag_or_a_family_when_it_commits() {
    let world = World::<Sqlite>::new().await;
    let (writer, reader) = nodes(&world).await;

    let mut tx = writer.begin().await.unwrap();
    tx.invalidate(PostCount(3));
    tx.invalidate(Topic("cats".into()));
    assert_eq!(reloaded(&reader).await.len(), 0);
    tx.commit().await.unwrap();
    assert_eq!(reloaded(&reader).await, ["3", "cats"]);

    let mut tx = writer.begin().await.unwrap();
    tx.invalidate_family::<PostCount>();
    tx.commit().await.unwrap();
    assert_eq!(reloaded(&reader).await, ["1", "2", "3"]);

    writer.invalidate_family::<Topic>().await.unwrap();
    assert_eq!(reloaded(&reader).await, ["cats", "c++: *"]);
}

#[tokio::test]
async fn a_row_that_raw_sql_changed_takes_every_declared_key_with_it() {
    let world = World::<Sqlite>::new().await;
    let (writer, reader) = nodes(&world).await;
    writer.repo::<Post>().invalidate(1).await.unwrap();
    assert_eq!(reloaded(&reader).await.len(), 6);
}
