//! Without Redis, nobody caches while a second process uses the database.

use larder::{Cache, Db, Origin};
use larder_tests::world::World;
use larder_tests::{Log, each_database, eventually};

use crate::shortcuts::{price, set_price, traced, without_outbox};

each_database!(
    async fn start(world: &World<DB>) -> Db<DB> {
        without_outbox(world.database.pool(2).await, Cache::builder("test")).await
    }

    #[tokio::test]
    async fn none_caches_from_the_moment_that_another_has_started_until_one_is_left() {
        let (world, log) = (World::<DB>::new().await, Log::warnings());
        let mut nodes = vec![start(&world).await];
        price(&nodes[0], 1).await;
        assert_eq!(traced(price(&nodes[0], 1)).await, (100, Origin::Local));
        // There are two seats, so the last two stand.
        for newcomer in 1..4 {
            nodes.push(start(&world).await);
            for (writer, new_price) in [(newcomer, newcomer as i64), (0, -(newcomer as i64))] {
                set_price(&nodes[writer], 1, new_price).await;
                for node in &nodes {
                    assert_eq!(traced(price(node, 1)).await, (new_price, Origin::Load));
                }
            }
        }
        assert!(nodes[0].health().uncached_because[0].contains("another process"));
        assert!(nodes[0].stats().uncertain > 0);
        assert_eq!(log.count("another process"), 4);

        set_price(&nodes[1], 1, 5).await;
        nodes.truncate(1);
        eventually("caching resumes", async || nodes[0].health().caching).await;
        assert_eq!(traced(price(&nodes[0], 1)).await, (5, Origin::Load));
        assert_eq!(traced(price(&nodes[0], 1)).await, (5, Origin::Local));
    }

    #[tokio::test]
    async fn a_newcomer_takes_over_from_a_process_that_has_shut_down() {
        let world = World::<DB>::new().await;
        let (old, new) = (start(&world).await, start(&world).await);
        old.shutdown().await.unwrap();
        eventually("the newcomer caches", async || new.health().caching).await;
    }

    #[tokio::test]
    async fn one_that_says_it_is_the_only_process_takes_no_lock() {
        let world = World::<DB>::new().await;
        let first = start(&world).await;
        let builder =
            Db::builder(first.pool().clone(), Cache::builder("test").build().await.unwrap());
        let second = builder.single_process(true).build().await.unwrap();
        assert!(first.health().caching && second.health().caching);
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod over_a_network {
        #[tokio::test]
        async fn a_process_that_is_cut_off_has_stopped_by_the_time_a_newcomer_gives_up_waiting() {
            let world = World::<DB>::new().await;
            let proxy = world.database.proxy().await;
            let pool = world.database.pool_through(&proxy, 2).await;
            let old = without_outbox(pool, Cache::builder("test")).await;
            price(&old, 1).await;
            proxy.freeze();
            let new = without_outbox(world.database.pool(2).await, Cache::builder("test")).await;
            set_price(&new, 1, 1).await;
            assert!(old.cached_only().repo::<larder_tests::world::Product>().get(1).await.is_err());
            drop(new);
            proxy.thaw();
            eventually("caching resumes", async || {
                traced(async { assert_eq!(price(&old, 1).await, 1) }).await.1 == Origin::Local
            })
            .await;
        }
    }
);

#[tokio::test]
async fn postgres_a_commit_of_a_process_that_lost_its_locks_waits_until_it_has_them_again() {
    let world = World::<sqlx::Postgres>::new().await;
    let proxy = world.database.proxy().await;
    let reader = without_outbox(world.database.pool(2).await, Cache::builder("test")).await;
    let pool = world.database.pool_through(&proxy, 2).await;
    let writer = without_outbox(pool, Cache::builder("test")).await;
    let rejoining = proxy.hold_request("is this session shared");
    assert_eq!(proxy.cut_on("pg_try_advisory_lock"), 1);
    eventually("the reader caches", async || traced(price(&reader, 1)).await.1 == Origin::Local)
        .await;
    let write = async {
        set_price(&writer, 1, 1).await;
        assert_eq!(price(&reader, 1).await, 1);
    };
    tokio::join!(write, async {
        eventually("it has landed", async || price(&reader.bypass(), 1).await == 1).await;
        rejoining.release();
    });
}

#[tokio::test]
async fn sqlite_a_process_that_is_frozen_serves_nothing_once_it_runs_again() {
    let world = World::<sqlx::Sqlite>::new().await;
    let old = without_outbox(world.database.pool(2).await, Cache::builder("test")).await;
    price(&old, 1).await;
    // Joining the thread blocks this runtime, and the old node's polls with it.
    let visit = async {
        let new = without_outbox(world.database.pool(2).await, Cache::builder("test")).await;
        set_price(&new, 1, 1).await;
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(visit)).join().unwrap());
    eventually("caching resumes", async || {
        traced(async { assert_eq!(price(&old, 1).await, 1) }).await.1 == Origin::Local
    })
    .await;
}
