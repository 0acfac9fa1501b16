//! Flushers that die or race, and a Redis that goes back in time.

use futures_util::future::join_all;
use larder_tests::{each_database, eventually};

use super::*;

each_database!(
    #[tokio::test]
    async fn a_flusher_that_dies_at_any_step_neither_loses_nor_doubles() {
        let world = world::<DB>().await;
        let survivor = node(&world).await;
        for id in 1..=3 {
            let (dying, proxy) = proxied_node(&world).await;
            dying.repo::<Post>().add_views(id, MARK).await.unwrap();
            let hold = match id {
                // Sealed; committed; invalidated.
                1 => proxy.hold_reply(MARK.to_string()),
                2 => proxy.hold_request("PUBLISH"),
                _ => proxy.hold_request(DISCARD),
            };
            let flush = flush_in_task(&dying);
            hold.held().await;
            flush.abort();
            proxy.refuse();

            let posts = survivor.repo::<Post>();
            posts.add_views(id, 1).await.unwrap();
            assert_eq!(posts.views_with_pending(id).await.unwrap(), Some(MARK + 1));
            survivor.flush().await.unwrap();
            assert_eq!(stored(&survivor, id).await.views, MARK + 1);
        }
    }

    #[tokio::test]
    async fn a_slow_flusher_repeats_nothing_and_discards_no_later_batch() {
        let world = world::<DB>().await;
        let (fast, (slow, proxy)) = (node(&world).await, proxied_node(&world).await);
        let posts = fast.repo::<Post>();
        posts.set_state(1, state("first value")).await.unwrap();
        let hold = proxy.hold_reply("first value");
        let flush = flush_in_task(&slow);
        hold.held().await;

        posts.set_state(1, state("second")).await.unwrap();
        fast.flush().await.unwrap();
        posts.set_state(2, state("third")).await.unwrap();
        hold.release();
        flush.await.unwrap().unwrap();
        fast.flush().await.unwrap();
        assert_eq!(stored(&fast, 1).await.state, state("second"));
        assert_eq!(stored(&fast, 2).await.state, state("third"));
    }

    #[tokio::test]
    async fn a_batch_leaves_the_buffer_only_once_its_rows_are_invalidated() {
        let world = world::<DB>().await;
        let proxy = world.redis.proxy().await;
        let without_relay = async |cache| {
            let cache = manual(cache).build().await.unwrap();
            Db::builder(world.database.pool(2).await, cache).outbox(false).build().await.unwrap()
        };
        let stalled = without_relay(World::<DB>::cache_at(&proxy.redis_url())).await;
        let db = without_relay(world.cache()).await;
        db.repo::<Post>().get(1).await.unwrap();
        db.repo::<Post>().add_views(1, 5).await.unwrap();
        let hold = proxy.hold_request("behind_posts:id:1");
        let _flush = flush_in_task(&stalled);
        hold.held().await;
        db.flush().await.unwrap();
        assert_eq!(db.repo::<Post>().views_with_pending(1).await.unwrap(), Some(5));
    }

    #[tokio::test]
    async fn a_flush_in_the_middle_of_a_read_is_not_counted_twice() {
        let world = world::<DB>().await;
        let (db, (reader, proxy)) = (node(&world).await, proxied_node(&world).await);
        db.repo::<Post>().add_views(1, MARK).await.unwrap();
        let hold = proxy.hold_reply(MARK.to_string());
        let read = tokio::spawn(async move { reader.repo::<Post>().views_with_pending(1).await });
        hold.held().await;
        db.flush().await.unwrap();
        hold.release();
        assert_eq!(read.await.unwrap().unwrap(), Some(MARK));
        assert_eq!(proxy.requests(PEEK), 2);
    }

    #[tokio::test]
    async fn a_snapshot_brings_back_nothing_that_was_applied_and_swallows_nothing_new() {
        let mut world = world::<DB>().await;
        let db = node(&world).await;
        let posts = db.repo::<Post>();
        posts.add_views(1, 1).await.unwrap();
        posts.set_state(1, state("old")).await.unwrap();
        world.redis.run("SAVE").await;
        for amount in [10, 100] {
            posts.add_views(1, amount).await.unwrap();
            posts.set_state(1, state("new")).await.unwrap();
            db.flush().await.unwrap();
        }
        world.redis.restart().await;

        let db = node(&world).await;
        let posts = db.repo::<Post>();
        assert_eq!(posts.views_with_pending(1).await.unwrap(), Some(111));
        posts.add_views(1, 1000).await.unwrap();
        assert_eq!(db.health().buffered_rows, 2, "the snapshot's row is back");
        db.flush().await.unwrap();
        let post = stored(&db, 1).await;
        assert_eq!((post.views, &post.state), (1111, &state("new")));
    }

    #[tokio::test]
    async fn an_emptied_redis_does_not_reuse_the_ids_of_batches() {
        let world = world::<DB>().await;
        let db = node(&world).await;
        for _ in 0..2 {
            db.repo::<Post>().add_views(1, 1).await.unwrap();
            db.flush().await.unwrap();
            world.redis.run("FLUSHALL").await;
        }
        assert_eq!(stored(&db, 1).await.views, 2);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn racing_writers_flushers_and_readers_agree_on_the_count() {
        const EACH: i64 = 60;
        let world = world::<DB>().await;
        let cache = world.cache().flush_interval(Duration::from_millis(2));
        let nodes = join_all([(); 3].map(|()| world.node_with(cache.clone()))).await;
        join_all((1..).zip(&nodes).map(async |(own, db)| {
            let posts = db.repo::<Post>();
            for count in 1..=EACH {
                posts.add_views(6, 1).await.unwrap();
                posts.add_views(own, 1).await.unwrap();
                assert_eq!(posts.views_with_pending(own).await.unwrap(), Some(count));
            }
            db.shutdown().await.unwrap();
        }))
        .await;
        for (id, views) in [(1, EACH), (2, EACH), (3, EACH), (6, 3 * EACH)] {
            assert_eq!(stored(&nodes[0], id).await.views, views);
        }
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod behind_a_proxy {
        #[tokio::test]
        async fn a_connection_lost_around_commit_neither_loses_nor_doubles() {
            for (world, cache) in both_stores::<DB>().await {
                let proxy = world.database.proxy().await;
                let pool = world.database.pool_through(&proxy, 2).await;
                let db = World::node_on(pool, cache).await;
                for (id, lands) in [(1, false), (2, true)] {
                    db.repo::<Post>().add_views(id, 5).await.unwrap();
                    let statement = if DB::DIALECT == "mysql" { "\x03COMMIT" } else { "COMMIT\0" };
                    let commit = proxy.hold_request(statement);
                    let flush = flush_in_task(&db);
                    commit.held().await;
                    if lands {
                        proxy.freeze_replies_on("");
                        commit.release();
                        let direct = world.database.pool(1).await;
                        let sql = "SELECT views FROM behind_posts WHERE id = 2";
                        let views = || sqlx::query_scalar::<_, i64>(sql).fetch_one(&direct);
                        eventually("it lands", async || views().await.unwrap() == 5).await;
                    }
                    proxy.cut();
                    proxy.thaw();
                    assert!(flush.await.unwrap().unwrap_err().is_unknown_commit());
                    db.flush().await.unwrap();
                    assert_eq!(stored(&db, id).await.views, 5);
                }
            }
        }

        #[tokio::test]
        async fn two_flushers_of_one_batch_take_turns() {
            let world = world::<DB>().await;
            let first = node(&world).await;
            first.repo::<Post>().add_views(1, 1).await.unwrap();
            first.flush().await.unwrap();
            first.repo::<Post>().add_views(1, 5).await.unwrap();
            let mut lock = first.begin().await.unwrap();
            lock.modify::<Post>(1, |_| {}).await.unwrap();

            let flushes = [flush_in_task(&first), flush_in_task(&node(&world).await)];
            eventually("both wait", async || lock_waits(&world).await == 2).await;
            lock.rollback().await.unwrap();
            for flush in flushes {
                flush.await.unwrap().unwrap();
            }
            assert_eq!(stored(&first, 1).await.views, 6);
        }

        #[tokio::test]
        async fn a_direct_write_during_a_flush_is_not_overwritten() {
            let world = world::<DB>().await;
            let (db, (cut_off, proxy)) = (node(&world).await, proxied_node(&world).await);
            db.repo::<Post>().set_state(1, state("other")).await.unwrap();
            db.repo::<Post>().set_state(2, state("older")).await.unwrap();
            let mut lock = db.begin().await.unwrap();
            lock.modify::<Post>(1, |_| {}).await.unwrap();
            let flush = flush_in_task(&db);
            eventually("the flush waits", async || lock_waits(&world).await == 1).await;

            proxy.refuse();
            cut_off.repo::<Post>().set_state(2, state("newer")).await.unwrap();
            lock.rollback().await.unwrap();
            flush.await.unwrap().unwrap();
            assert_eq!(stored(&db, 1).await.state, state("other"));
            assert_eq!(stored(&db, 2).await.state, state("newer"));
        }

        /// How many statements wait for a row that the test has locked, or for each other.
        async fn lock_waits(world: &World<DB>) -> i64 {
            let sql = match DB::DIALECT {
                "postgres" => {
                    "SELECT count(*) FROM pg_stat_activity \
                     WHERE datname = current_database() AND wait_event_type = 'Lock'"
                }
                _ => {
                    "SELECT count(*) FROM information_schema.processlist \
                     WHERE db = DATABASE() AND id <> CONNECTION_ID() \
                     AND /*M! time_ms > 50 */ /*!80000 time > 1 */ \
                     AND (info LIKE '%behind_posts%FOR UPDATE' OR info LIKE '%larder_flushes%')"
                }
            };
            sqlx::query_scalar(sql).fetch_one(&world.database.pool(1).await).await.unwrap()
        }
    }
);
