//! Reads that overlap a commit, a lost message, an eviction or each other.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::poll;
use larder::{Cache, Cx, Db, Freshness, Isolation, Origin};
use larder_tests::world::{CategoryTotal, Product, World};
use larder_tests::{Gate, RedisServer, TestDatabase, each_database, eventually, in_time};
use sqlx::{Postgres, Sqlite};

use crate::shortcuts::{held_total, price, set_price, total, traced, without_outbox};

larder::cache_key! {
    PriceList -> Vec<i64> = "races:price-list";
}

each_database!(
    #[tokio::test]
    async fn early_invalidation_a_read_between_update_and_commit_does_not_outlive_it() {
        let world = World::<DB>::new().await;
        let nodes = [world.node().await, world.node().await, world.redis_only_node().await];
        let mut tx = nodes[0].begin().await.unwrap();
        tx.modify::<Product>(1, |product| product.price = 101).await.unwrap();
        for node in &nodes {
            assert_eq!(price(node, 1).await, 100);
        }
        tx.commit().await.unwrap();
        for node in &nodes {
            assert_eq!(price(node, 1).await, 101);
        }
    }

    #[tokio::test]
    async fn pool_deadlock_a_transaction_does_not_wait_for_a_load_that_needs_its_connection() {
        let world = World::<DB>::new().await;
        let db = World::node_on(world.database.pool(1).await, world.cache()).await;
        price(&db, 2).await;
        let mut tx = db.begin().await.unwrap();
        let both = async {
            tokio::join!(price(&db, 1), async {
                eventually("the load has begun", async || db.stats().loads == 2).await;
                let inside = tx.get::<Product>(1).await.unwrap().unwrap().price;
                tx.commit().await.unwrap();
                inside
            })
        };
        assert_eq!(in_time("both reads finish", both).await, (100, 100));
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod with_concurrent_writers {
        #[tokio::test]
        async fn old_snapshot_what_a_repeatable_read_sees_never_enters_the_cache() {
            let world = World::<DB>::new().await;
            let db = world.node().await;
            let mut tx = db.begin_with(Isolation::RepeatableRead).await.unwrap();
            tx.get::<Product>(2).await.unwrap();
            set_price(&db, 1, 101).await;

            assert_eq!(tx.get::<Product>(1).await.unwrap().unwrap().price, 100);
            assert_eq!(traced(price(&db, 1)).await, (101, Origin::Load));
            assert_eq!(tx.get::<Product>(1).await.unwrap().unwrap().price, 100);
            tx.commit().await.unwrap();
            assert_eq!(price(&db, 1).await, 101);
            assert_eq!(price(&world.node().await, 1).await, 101);
        }

        #[tokio::test]
        async fn false_commit_the_victim_of_a_deadlock_cannot_go_on() {
            let world = World::<DB>::new().await;
            let db = world.node().await;
            db.repo::<Product>().get_many([1, 2]).await.unwrap();
            let both_locked = tokio::sync::Barrier::new(2);
            let cross = async |first: i64, second: i64| {
                let mut tx = db.begin().await.unwrap();
                tx.modify::<Product>(first, |product| product.price += 1).await.unwrap();
                both_locked.wait().await;
                let wrote = tx.modify::<Product>(second, |product| product.price += 1).await;
                let committed = tx.commit().await;
                assert_eq!(committed.is_err_and(|error| error.is_aborted()), wrote.is_err());
                wrote.is_ok()
            };
            let (one, other) = tokio::join!(cross(1, 2), cross(2, 1));
            assert_ne!(one, other);
            assert_eq!((price(&db, 1).await, price(&db, 2).await), (101, 201));
        }
    }
);

#[tokio::test]
async fn late_fill_of_a_key_in_process_reaches_no_later_reader() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    let gate = Gate::new();
    let first = tokio::spawn(held_total(db.clone(), gate.clone()));
    gate.reached().await;
    set_price(&db, 1, 101).await;

    let mut second = pin!(total(&db));
    assert!(poll!(&mut second).is_pending());
    gate.open();
    assert_eq!(first.await.unwrap(), 300);
    assert_eq!(second.await, 301);
    assert_eq!(traced(total(&db)).await, (301, Origin::Local));
}

#[tokio::test]
async fn late_fill_of_a_row_reaches_no_later_reader_on_any_node() {
    let world = World::<Postgres>::new().await;
    world.database.execute("UPDATE products SET sku = 'held-back' WHERE id = 1").await;
    let proxy = world.database.proxy().await;
    let db = without_outbox(world.database.pool_through(&proxy, 2).await, world.cache()).await;
    let other = without_outbox(world.database.pool(1).await, world.cache()).await;

    let row = proxy.hold_reply("held-back");
    let answers = tokio::join!(price(&db, 1), async {
        row.held().await;
        set_price(&other, 1, 101).await;
        let mut second = pin!(price(&db, 1));
        assert!(poll!(&mut second).is_pending());
        row.release();
        second.await
    });
    assert_eq!(answers, (100, 101));
    assert_eq!((price(&other, 1).await, price(&db, 1).await), (101, 101));
}

#[tokio::test]
async fn concurrent_misses_share_one_load() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    db.entry(CategoryTotal(1)).explain().await.unwrap();
    let gate = Gate::new();
    let mut reads = pin!(join_all((0..20).map(|_| held_total(db.clone(), gate.clone()))));
    assert!(poll!(&mut reads).is_pending());
    gate.open();
    assert_eq!(reads.await, [300; 20]);
    assert_eq!((gate.arrivals(), db.stats().loads), (1, 1));
}

#[tokio::test]
async fn loads_are_shared_while_redis_is_down() {
    let mut world = World::<Sqlite>::new().await;
    let db = world.node().await;
    // Describes the key's table, which the reads below would otherwise wait for.
    db.entry(CategoryTotal(1)).explain().await.unwrap();
    world.redis.kill();
    eventually("the cut is noticed", async || db.health().breaker_open).await;
    let gate = Gate::new();
    let mut reads = pin!(join_all((0..20).map(|_| held_total(db.clone(), gate.clone()))));
    assert!(poll!(&mut reads).is_pending());
    let (totals, ()) = tokio::join!(reads, async {
        gate.admit_one();
        gate.reached_by(2).await;
        gate.open();
    });
    assert_eq!(totals, [300; 20]);
    // Nineteen came after the first load had begun, and it has no stamp to vouch for it.
    assert_eq!(db.stats().loads, 2);
}

#[tokio::test]
async fn lost_bus_a_node_whose_message_never_comes_answers_with_the_new_row() {
    for freshness in [Freshness::Checked, Freshness::leased()] {
        let world = World::<Sqlite>::new().await;
        let proxy = world.redis.proxy().await;
        let pool = world.database.pool(2).await;
        let writer = without_outbox(pool.clone(), world.cache().freshness(freshness)).await;
        let behind = World::<Sqlite>::cache_at(&proxy.redis_url()).freshness(freshness);
        let reader = without_outbox(pool, behind).await;
        price(&reader, 1).await;
        assert_eq!(traced(price(&reader, 1)).await, (100, Origin::Local));

        let message = proxy.hold_reply("products:id:1");
        set_price(&writer, 1, 101).await;
        message.held().await;
        message.cut();
        assert_eq!(price(&reader, 1).await, 101);
        eventually("the node caches again", async || reader.health().caching).await;
        assert_eq!(price(&reader, 1).await, 101);
    }
}

/// Built from an index entry and two rows, so that every kind of guard plays a part.
async fn price_list(db: Db<Sqlite>, gate: Gate) -> Vec<i64> {
    let loader = |cx: Cx<Sqlite>| async move {
        let products = cx.repo::<Product>().by_category_id(1).await?;
        gate.pass().await;
        Ok(products.iter().map(|product| product.price).collect())
    };
    db.fetch(PriceList, loader).await.unwrap().to_vec()
}

#[tokio::test]
async fn evicted_metadata_any_key_may_go_at_any_step_of_a_late_fill() {
    const MOST_KEYS: usize = 16;
    let world = World::<Sqlite>::new().await;
    let pool = world.database.pool(2).await;
    let nodes = [
        without_outbox(pool.clone(), world.cache().local_capacity(0)).await,
        without_outbox(pool, world.cache()).await,
    ];
    let mut latest = 100;
    for (moment, victim) in (0..4).flat_map(|moment| (0..MOST_KEYS).map(move |key| (moment, key))) {
        let evict_at = async |step: usize| {
            if step == moment {
                let keys = world.redis.keys("*").await;
                assert!(keys.len() <= MOST_KEYS, "{} keys", keys.len());
                world.redis.run(("DEL", &keys[victim % keys.len()])).await;
            }
        };
        let gate = Gate::new();
        let late = tokio::spawn(price_list(nodes[1].clone(), gate.clone()));
        gate.reached().await;
        evict_at(0).await;
        latest += 1;
        set_price(&nodes[0], 1, latest).await;
        evict_at(1).await;
        gate.open();
        late.await.unwrap();
        evict_at(2).await;
        for node in &nodes {
            assert_eq!(price_list(node.clone(), gate.clone()).await, [latest, 200]);
        }
        evict_at(3).await;
        latest += 1;
        set_price(&nodes[0], 1, latest).await;
        for node in &nodes {
            assert_eq!(price(node, 1).await, latest);
        }
    }
}

#[tokio::test]
async fn two_tenants_on_one_redis_share_no_entry_load_or_invalidation() {
    let first = World::<Sqlite>::new().await;
    let second = World::<Sqlite>::with(TestDatabase::new().await, RedisServer::start().await).await;
    second.database.execute("UPDATE products SET price = price * 2").await;
    let cache = |namespace| {
        Cache::builder(namespace).redis(first.redis.url()).redis_timeout(larder_tests::PATIENCE)
    };
    let (a, b) = (first.node_with(cache("a")).await, second.node_with(cache("b")).await);

    let gate = Gate::new();
    let (of_a, of_b, ()) = tokio::join!(
        held_total(a.clone(), gate.clone()),
        held_total(b.clone(), gate.clone()),
        async {
            gate.reached_by(2).await;
            gate.open();
        }
    );
    assert_eq!((of_a, of_b), (300, 600));
    assert_eq!(tokio::join!(price(&a, 1), price(&b, 1)), (100, 200));

    a.invalidate_all().await.unwrap();
    assert_eq!(traced(price(&a, 1)).await, (100, Origin::Load));
    assert_eq!(traced(price(&b, 1)).await, (200, Origin::Local));
}
