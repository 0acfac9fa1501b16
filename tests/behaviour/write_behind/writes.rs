//! What a user of write-behind sees when nothing fails.

use larder_tests::{each_database, eventually};
use metrics_exporter_prometheus::PrometheusBuilder;
use sqlx::Sqlite;

use super::*;

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "behind_scores")]
struct Score {
    #[cache(id)]
    game: String,
    #[cache(id)]
    player: i64,
    #[cache(write_behind(add))]
    #[sqlx(rename = "total")]
    points: i32,
    #[cache(write_behind(set))]
    #[sqlx(json)]
    moves: Vec<String>,
}

/// Only Postgres has arrays.
#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "behind_lists")]
struct List {
    #[cache(id)]
    id: i64,
    #[cache(write_behind(set))]
    items: Vec<i64>,
}

each_database!(
    #[tokio::test]
    async fn writes_wait_for_a_flush_which_invalidates_like_a_commit() {
        for (world, cache) in both_stores::<DB>().await {
            let db = world.node_with(cache).await;
            let posts = db.repo::<Post>();
            let top = async || posts.by_topic(1).await.unwrap()[0].id;
            let total = async |loaded: i64| {
                *db.fetch(TopicViews(1), move |_| async move { Ok(loaded) }).await.unwrap()
            };
            for amount in [5, -2, 4] {
                posts.add_views(3, amount).await.unwrap();
            }
            posts.set_state(3, state("draft")).await.unwrap();
            posts.set_state(3, state("it's live")).await.unwrap();

            assert_eq!((top().await, total(0).await), (1, 0));
            assert!(posts.by_state(Some("it's live")).await.unwrap().is_empty());
            assert_eq!(stored(&db, 3).await.views, 0);
            assert_eq!(posts.views_with_pending(3).await.unwrap(), Some(7));
            assert_eq!(posts.state_with_pending(3).await.unwrap(), Some(state("it's live")));
            assert_eq!(posts.views_with_pending(99).await.unwrap(), None);
            assert_eq!(db.health().buffered_rows, 2);

            db.flush().await.unwrap();
            assert_eq!((top().await, total(7).await), (3, 7));
            assert_eq!(posts.by_state(Some("it's live")).await.unwrap()[0].views, 7);
            assert_eq!(posts.views_with_pending(3).await.unwrap(), Some(7));
            assert_eq!(db.health().buffered_rows, 0);

            posts.set_state(3, None).await.unwrap();
            db.flush().await.unwrap();
            assert_eq!(posts.get(3).await.unwrap().unwrap().state, None);
        }
    }

    #[tokio::test]
    async fn an_update_neither_conflicts_with_a_flush_nor_undoes_it() {
        let world = world::<DB>().await;
        let db = node(&world).await;
        let posts = db.repo::<Post>();
        let before = stored(&db, 1).await;
        posts.add_views(1, 3).await.unwrap();
        posts.set_state(1, state("live")).await.unwrap();
        db.flush().await.unwrap();
        let after = posts.update(&Post { topic: 2, ..(*before).clone() }).await.unwrap();
        assert_eq!(after, Post { id: 1, topic: 2, views: 3, state: state("live"), revision: 1 });
    }

    #[tokio::test]
    async fn a_full_buffer_refuses_new_rows_and_shutdown_saves_the_accepted_ones() {
        for (world, cache) in both_stores::<DB>().await {
            let db = world.node_with(cache.max_buffered_rows(2)).await;
            let posts = db.repo::<Post>();
            for id in [1, 2, 1] {
                posts.add_views(id, 1).await.unwrap();
            }
            let full = posts.add_views(3, 1).await.unwrap_err();
            assert!(full.is_overloaded() && full.to_string().contains("Post.views"), "{full}");
            assert!(posts.add_views(1, i64::MAX).await.unwrap_err().is_overloaded());

            db.shutdown().await.unwrap();
            posts.add_views(4, 9).await.unwrap();
            for (id, views) in [(1, 2), (2, 1), (3, 0), (4, 9)] {
                assert_eq!(stored(&db, id).await.views, views);
            }
        }
    }

    #[tokio::test]
    async fn a_value_queued_while_the_first_is_flushed_wins() {
        for (world, cache) in both_stores::<DB>().await {
            let db = world.node_with(cache).await;
            let posts = db.repo::<Post>();
            posts.set_state(1, state("first")).await.unwrap();
            let mut lock = db.begin().await.unwrap();
            lock.modify::<Post>(1, |_| {}).await.unwrap();
            let flush = flush_in_task(&db);
            // The flusher takes a connection once it has sealed its batch.
            let busy = || db.pool().size() as usize - db.pool().num_idle();
            eventually("the flush waits for the row", async || busy() == 2).await;

            posts.set_state(1, state("second")).await.unwrap();
            assert_eq!(posts.state_with_pending(1).await.unwrap(), Some(state("second")));
            lock.rollback().await.unwrap();
            flush.await.unwrap().unwrap();
            db.flush().await.unwrap();
            assert_eq!(stored(&db, 1).await.state, state("second"));
        }
    }
);

#[tokio::test]
async fn more_rows_than_a_batch_holds_are_each_written_once() {
    for (world, cache) in both_stores::<Sqlite>().await {
        let more = "WITH RECURSIVE n(i) AS (SELECT 7 UNION ALL SELECT i + 1 FROM n WHERE i < 600) \
            INSERT INTO behind_posts (id) SELECT i FROM n";
        world.database.execute(more).await;
        let db = world.node_with(cache).await;
        for id in (1..=600).chain(1..=600) {
            db.repo::<Post>().add_views(id, id).await.unwrap();
        }
        assert_eq!(db.health().buffered_rows, 600);
        db.flush().await.unwrap();
        let posts = db.repo::<Post>().by_topic(1).await.unwrap();
        assert!(posts.len() == 600 && posts.iter().all(|post| post.views == 2 * post.id));
    }
}

#[tokio::test]
async fn the_last_value_wins_over_one_from_a_node_whose_clock_is_ahead() {
    let world = world::<Sqlite>().await;
    let db = node(&world).await;
    db.repo::<Post>().set_state(1, state("ahead")).await.unwrap();
    let buffer = world.redis.keys("*:w1:*").await.concat();
    let mut value: Vec<u8> = world.redis.query(("HGET", &buffer, "v1:\x01")).await;
    // Its time gains nine years.
    value[2] += 1;
    world.redis.run(("HSET", &buffer, "v1:\x01", value)).await;

    db.repo::<Post>().set_state(1, state("last")).await.unwrap();
    db.flush().await.unwrap();
    assert_eq!(stored(&db, 1).await.state, state("last"));
}

#[tokio::test]
async fn ids_of_several_columns_json_and_narrow_counters_work() {
    let world = world::<Sqlite>().await;
    let scores = "CREATE TABLE behind_scores (game TEXT, player INT, total INT, moves TEXT, PRIMARY KEY (game, player));
        INSERT INTO behind_scores VALUES ('{a}:1', 1, 0, '[]'), ('{a}:1', 2, 1, '[]')";
    world.database.execute(scores).await;
    let (db, rejected) = watched_node(&world, manual(world.cache())).await;
    let (scores, id) = (db.repo::<Score>(), |player: i64| ("{a}:1".to_owned(), player));
    scores.add_points(id(1), i32::MAX.into()).await.unwrap();
    scores.add_points(id(2), i32::MAX.into()).await.unwrap();
    scores.set_moves(id(1), vec!["e4".into()]).await.unwrap();
    let large = scores.set_moves(id(1), vec!["x".repeat(70_000)]).await.unwrap_err();
    assert!(large.to_string().contains("allows 65536"), "{large}");
    assert_eq!(scores.points_with_pending(id(2)).await.unwrap(), Some(1));

    db.flush().await.unwrap();
    let first = scores.get(id(1)).await.unwrap().unwrap();
    assert_eq!((first.points, &first.moves[..]), (i32::MAX, &["e4".to_owned()][..]));
    assert_eq!(scores.get(id(2)).await.unwrap().unwrap().points, 1);
    assert!(rejected.lock()[0].error.to_string().contains("out of the range"));
}

#[tokio::test]
async fn a_model_that_one_database_alone_can_store_is_flushed() {
    let world = World::<sqlx::Postgres>::new().await;
    let lists = "CREATE TABLE behind_lists (id BIGINT PRIMARY KEY, items BIGINT[] NOT NULL);
        INSERT INTO behind_lists VALUES (1, '{}')";
    world.database.execute(lists).await;
    node(&world).await.repo::<List>().set_items(1, vec![4, 5]).await.unwrap();
    let other = node(&world).await;
    other.flush().await.unwrap();
    assert_eq!(other.repo::<List>().get(1).await.unwrap().unwrap().items, [4, 5]);
}

#[tokio::test]
async fn a_write_that_could_never_be_flushed_is_refused() {
    let world = world::<Sqlite>().await;
    let db = node(&world).await;
    let unfit = db.repo::<Score>().add_points(("a".to_owned(), 1), 1).await.unwrap_err();
    assert!(unfit.is_setup() && unfit.to_string().contains("behind_scores"), "{unfit}");
    world.database.execute("DROP TABLE larder_flushes").await;
    let unmigrated = db.repo::<Post>().add_views(1, 1).await.unwrap_err();
    assert!(unmigrated.is_setup() && unmigrated.to_string().contains("larder::migrate"));
    assert!(world.redis.keys("*:w1:*").await.is_empty());
}

#[tokio::test]
async fn a_pending_count_needs_no_query_and_is_never_cached() {
    let world = world::<Sqlite>().await;
    let db = node(&world).await;
    db.repo::<Post>().get(1).await.unwrap();
    for views in 1..=2 {
        db.repo::<Post>().add_views(1, 1).await.unwrap();
        let cached = db.cached_only().repo::<Post>().views_with_pending(1).await;
        assert_eq!(cached.unwrap(), Some(views));
        let built = db.fetch(TopicViews(1), |cx| async move {
            Ok(cx.repo::<Post>().views_with_pending(1).await?.unwrap())
        });
        assert_eq!(*built.await.unwrap(), views);
        let built_in_a_task = db.fetch(TopicViews(2), |cx| async move {
            let read = async move { cx.repo::<Post>().views_with_pending(1).await };
            Ok(tokio::spawn(read).await.unwrap()?.unwrap())
        });
        assert_eq!(*built_in_a_task.await.unwrap(), views);
    }
}

#[tokio::test]
async fn a_node_that_never_wrote_flushes_what_a_dead_one_left() {
    let world = world::<Sqlite>().await;
    node(&world).await.repo::<Post>().add_views(1, 5).await.unwrap();
    let db = world.node_with(world.cache().flush_interval(Duration::from_millis(5))).await;
    eventually("the sweep", async || stored(&db, 1).await.views == 5).await;
}

#[tokio::test]
async fn an_idle_column_costs_one_call_in_thirty_intervals() {
    let world = world::<Sqlite>().await;
    let (proxy, interval) = (world.redis.proxy().await, Duration::from_millis(10));
    let began = std::time::Instant::now();
    let cache = World::<Sqlite>::cache_at(&proxy.redis_url()).flush_interval(interval);
    let _db = world.node_with(cache).await;
    let calls = || proxy.requests("behind_posts.views");
    eventually("two sweeps", async || calls() >= 2).await;
    assert!(calls() as u32 * 30 * interval <= began.elapsed());
}

#[tokio::test]
async fn the_backlog_and_each_outcome_show_in_the_metrics() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let world = world::<Sqlite>().await;
    let db = node(&world).await;
    let shows = async |line: &str| {
        eventually(line, async || recorder.handle().render().lines().any(|it| it == line)).await;
    };
    for id in [1, 1, 99] {
        db.repo::<Post>().add_views(id, 1).await.unwrap();
    }
    shows(r#"larder_buffered_rows{namespace="test"} 2"#).await;
    db.flush().await.unwrap();
    for (outcome, count) in [("buffered", 3), ("flushed", 1), ("rejected", 1)] {
        let labels = format!(r#"namespace="test",cache="Post.views",outcome="{outcome}""#);
        shows(&format!("larder_write_behind_total{{{labels}}} {count}")).await;
    }

    db.repo::<Post>().add_views(1, 1).await.unwrap();
    world.database.execute("DROP TABLE larder_flushes").await;
    db.flush().await.unwrap_err();
    shows(r#"larder_failed_flushes_total{namespace="test",cache="Post.views"} 1"#).await;
}
