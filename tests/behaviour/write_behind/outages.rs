//! Write-behind while Redis is away or full.

use larder_tests::{each_database, eventually, in_time};
use memchr::memmem;
use sqlx::Sqlite;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

async fn until_breaker<DB: Dialect>(db: &Db<DB>, open: bool) {
    eventually("the breaker moves", async || db.health().breaker_open == open).await;
}

each_database!(
    #[tokio::test]
    async fn without_redis_writes_are_direct_and_no_older_value_overwrites_them() {
        let world = world::<DB>().await;
        let (db, proxy) = proxied_node(&world).await;
        let posts = db.repo::<Post>();
        posts.add_views(1, 1).await.unwrap();
        posts.set_state(1, state("older")).await.unwrap();
        proxy.refuse();
        until_breaker(&db, true).await;

        posts.add_views(1, 10).await.unwrap();
        posts.set_state(1, state("direct")).await.unwrap();
        assert_eq!(posts.views_with_pending(1).await.unwrap(), Some(10));
        assert!(posts.add_views(99, 1).await.unwrap_err().is_not_found());
        assert!(db.flush().await.is_err());

        proxy.accept();
        until_breaker(&db, false).await;
        assert_eq!(posts.state_with_pending(1).await.unwrap(), Some(state("direct")));
        db.flush().await.unwrap();
        let post = stored(&db, 1).await;
        assert_eq!((post.views, &post.state, post.revision), (11, &state("direct"), 0));

        let count = "SELECT count(*) FROM larder_direct_writes";
        let remembered = || sqlx::query_scalar::<_, i64>(count).fetch_one(db.pool());
        for (text, left) in [("later", 1), ("much later", 0)] {
            posts.set_state(1, state(text)).await.unwrap();
            db.flush().await.unwrap();
            assert_eq!(stored(&db, 1).await.state, state(text));
            assert_eq!(remembered().await.unwrap(), left);
            let age = "UPDATE larder_direct_writes SET written_at = written_at - 3600000000";
            world.database.execute(age).await;
        }
    }

    #[tokio::test]
    async fn after_a_lost_reply_an_add_is_not_repeated_and_a_set_is() {
        let world = world::<DB>().await;
        let (db, proxy) = proxied_node(&world).await;
        let posts = db.repo::<Post>();
        let lose_reply = async |buffer: &str| {
            proxy.freeze_replies_on("");
            eventually("Redis has it", async || !world.redis.keys(buffer).await.is_empty()).await;
            proxy.cut();
            proxy.thaw();
        };
        let ((), added) = tokio::join!(lose_reply("*views*"), posts.add_views(1, 5));
        assert!(added.unwrap_err().is_unknown_commit());
        until_breaker(&db, false).await;
        let ((), set) = tokio::join!(lose_reply("*state*"), posts.set_state(1, state("kept")));
        set.unwrap();
        assert_eq!(stored(&db, 1).await.state, state("kept"));

        node(&world).await.flush().await.unwrap();
        assert_eq!(stored(&db, 1).await.views, 5);
    }
);

#[tokio::test]
async fn a_full_redis_is_written_around_and_still_flushed() {
    let world = world::<Sqlite>().await;
    let db = node(&world).await;
    db.repo::<Post>().add_views(1, 1).await.unwrap();
    world.redis.run(("CONFIG", "SET", "maxmemory", 1)).await;
    db.repo::<Post>().add_views(1, 10).await.unwrap();
    assert_eq!(stored(&db, 1).await.views, 10);
    db.flush().await.unwrap();
    assert_eq!((stored(&db, 1).await.views, db.health().buffered_rows), (11, 0));
}

#[tokio::test]
async fn a_shutdown_that_cannot_flush_fails_only_if_that_loses_the_writes() {
    for (loses, (world, cache)) in [false, true].into_iter().zip(both_stores::<Sqlite>().await) {
        let db = world.node_with(cache).await;
        db.repo::<Post>().add_views(1, 1).await.unwrap();
        world.database.execute("ALTER TABLE behind_posts RENAME TO away").await;
        assert_eq!(db.shutdown().await.is_err(), loses);
        world.database.execute("ALTER TABLE away RENAME TO behind_posts").await;
        db.flush().await.unwrap();
        assert_eq!(stored(&db, 1).await.views, 1);
    }
}

#[tokio::test]
async fn a_set_that_reaches_redis_after_its_writer_gave_up_replaces_no_later_one() {
    let world = world::<Sqlite>().await;
    let (db, (cut_off, proxy)) = (node(&world).await, proxied_node(&world).await);
    proxy.clear_recording();
    let (request, posts) = (proxy.hold_request("delayed"), cut_off.repo::<Post>());
    let (set, ()) = tokio::join!(posts.set_state(1, state("delayed")), async {
        request.held().await;
        request.cut();
    });
    set.unwrap();
    db.repo::<Post>().set_state(1, state("later")).await.unwrap();

    // As when a partition heals, and TCP delivers what a closed socket had left to send.
    let sent = proxy.recorded_requests();
    let sent = sent.iter().find(|sent| memmem::find(sent, b"delayed").is_some()).unwrap();
    let mut redis = TcpStream::connect(("127.0.0.1", world.redis.port())).await.unwrap();
    redis.write_all(sent).await.unwrap();
    assert_eq!(redis.read_u8().await.unwrap(), b'*', "the script has run");

    db.flush().await.unwrap();
    assert_eq!(stored(&db, 1).await.state, state("later"));
}

#[tokio::test]
async fn a_row_that_is_set_directly_again_and_again_does_not_hold_up_its_batch() {
    let world = world::<Sqlite>().await;
    // Stands for a direct write of post 2 in the middle of every try.
    let again = "CREATE TRIGGER again AFTER UPDATE ON behind_posts WHEN NEW.id = 1
        BEGIN UPDATE larder_direct_writes SET written_at = written_at + 1; END";
    world.database.execute(again).await;
    let db = node(&world).await;
    let posts = db.repo::<Post>();
    posts.set_state(1, state("other")).await.unwrap();
    posts.set_state(2, state("older")).await.unwrap();
    world.redis.run(("CONFIG", "SET", "maxmemory", 1)).await;
    posts.set_state(2, state("newer")).await.unwrap();

    in_time("the flush ends", db.flush()).await.unwrap();
    assert_eq!(stored(&db, 1).await.state, state("other"));
    assert_eq!(stored(&db, 2).await.state, state("newer"));
}
