//! A write that can never succeed is dropped alone. One that may yet succeed is kept.

use larder_tests::each_database;
use sqlx::pool::PoolOptions;

use super::*;

fn keys(rejected: &Rejected) -> Vec<String> {
    let mut keys: Vec<_> =
        rejected.lock().iter().map(|write| format!("{} {}", write.cache, write.key)).collect();
    keys.sort();
    keys
}

each_database!(
    #[tokio::test]
    async fn rejected_rows_are_reported_once_and_the_others_are_written() {
        for (world, cache) in both_stores::<DB>().await {
            let (db, rejected) = watched_node(&world, cache).await;
            let posts = db.repo::<Post>();
            for (id, amount) in [(1, 1), (2, -1), (3, 3), (4, 4), (5, -1), (6, 6), (99, 1)] {
                posts.add_views(id, amount).await.unwrap();
            }
            for (id, text) in [(1, "taken"), (2, "taken"), (3, "free")] {
                posts.set_state(id, state(text)).await.unwrap();
            }
            db.flush().await.unwrap();
            db.flush().await.unwrap();

            let expected = ["Post.state 2", "Post.views 2", "Post.views 5", "Post.views 99"];
            assert_eq!(keys(&rejected), expected);
            assert!(rejected.lock().iter().any(|write| write.error.is_unique_violation()));
            assert!(rejected.lock().iter().any(|write| write.error.is_not_found()));
            assert_eq!((db.health().rejected_writes, db.health().buffered_rows), (4, 0));
            for (id, views) in (1..).zip([1, 0, 3, 4, 0, 6]) {
                assert_eq!(stored(&db, id).await.views, views);
            }
            assert_eq!(stored(&db, 3).await.state, state("free"));
        }
    }

    #[tokio::test]
    async fn a_trigger_or_a_constraint_that_fails_at_commit_rejects_one_row() {
        let world = world::<DB>().await;
        let rule = match DB::DIALECT {
            "postgres" => {
                "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
                 CREATE CONSTRAINT TRIGGER refuse AFTER UPDATE ON behind_posts INITIALLY DEFERRED
                 FOR EACH ROW WHEN (NEW.id = 2) EXECUTE FUNCTION refuse()"
            }
            "mysql" => {
                "CREATE TRIGGER refuse BEFORE UPDATE ON behind_posts FOR EACH ROW
                 IF NEW.id = 2 THEN SIGNAL SQLSTATE '45000'; END IF"
            }
            _ => {
                "CREATE TRIGGER refuse BEFORE UPDATE ON behind_posts WHEN NEW.id = 2
                 BEGIN SELECT RAISE(ROLLBACK, 'no'); END"
            }
        };
        world.database.execute(rule).await;
        let (db, rejected) = watched_node(&world, manual(world.cache())).await;
        for id in 1..=3 {
            db.repo::<Post>().add_views(id, 1).await.unwrap();
        }
        db.flush().await.unwrap();
        assert_eq!(keys(&rejected), ["Post.views 2"]);
        for (id, views) in (1..).zip([1, 0, 1]) {
            assert_eq!(stored(&db, id).await.views, views);
        }
    }

    #[tokio::test]
    async fn a_lock_timeout_drops_nothing() {
        let world = world::<DB>().await;
        let impatient = PoolOptions::<DB>::new().after_connect(|connection, _| {
            let setting = match DB::DIALECT {
                "postgres" => "SET lock_timeout = '50ms'",
                "mysql" => "SET innodb_lock_wait_timeout = 1",
                _ => "PRAGMA busy_timeout = 1000",
            };
            DB::run_script(connection, setting)
        });
        let pool = impatient.connect_with(DB::connect_options(world.database.url())).await;
        let db = World::node_on(pool.unwrap(), manual(world.cache())).await;
        for id in 1..=3 {
            db.repo::<Post>().add_views(id, 1).await.unwrap();
        }
        let mut lock = node(&world).await.begin().await.unwrap();
        lock.modify::<Post>(2, |_| {}).await.unwrap();
        assert!(db.flush().await.is_err());
        assert_eq!((db.health().rejected_writes, db.health().buffered_rows), (0, 3));

        lock.rollback().await.unwrap();
        larder_tests::eventually("a flush succeeds", async || db.flush().await.is_ok()).await;
        for id in 1..=3 {
            assert_eq!(stored(&db, id).await.views, 1);
        }
    }

    #[tokio::test]
    async fn a_batch_that_was_applied_in_part_is_taken_up_where_it_stopped() {
        let world = world::<DB>().await;
        let (db, (dying, proxy)) = (node(&world).await, proxied_node(&world).await);
        let amounts = [1, 2, 3, -1, 5, 6];
        for (id, amount) in (1..).zip(amounts) {
            db.repo::<Post>().add_views(id, amount).await.unwrap();
        }
        let hold = proxy.hold_request("behind_posts:id:1");
        let flush = flush_in_task(&dying);
        hold.held().await;
        flush.abort();
        proxy.refuse();
        assert_eq!((stored(&db, 3).await.views, stored(&db, 5).await.views), (3, 0));
        for id in [3, 5] {
            assert_eq!(db.repo::<Post>().views_with_pending(id).await.unwrap(), Some(id));
        }

        db.flush().await.unwrap();
        for (id, amount) in (1..).zip(amounts) {
            assert_eq!(stored(&db, id).await.views, amount.max(0));
        }
    }
);
