//! Many readers miss at once.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::{join, join_all};
use futures_util::poll;
use larder::{CacheBuilder, Db, Error, Policy, Result};
use larder_tests::world::{Product, World};
use larder_tests::{Gate, eventually, in_time};
use sqlx::{PgPool, Postgres, Sqlite};
use tokio::task::JoinHandle;

larder::cache_key! {
    Slow(id: i64) -> i64 = "slow:{id}";
}

/// No lock or wait runs out, so a test that would need one to hangs and fails.
pub fn patient(cache: CacheBuilder) -> CacheBuilder {
    cache.lock_time(Duration::from_secs(600)).load_wait(Duration::from_secs(600))
}

fn spawn_read(db: &Db<Sqlite>, id: i64, gate: &Gate, value: i64) -> JoinHandle<Result<i64>> {
    let (db, gate) = (db.clone(), gate.clone());
    let loader = move |_| async move {
        gate.pass().await;
        Ok(value)
    };
    tokio::spawn(async move { Ok(*db.fetch(Slow(id), loader).await?) })
}

async fn answer(read: JoinHandle<Result<i64>>) -> i64 {
    in_time("the read is answered", read).await.unwrap().unwrap()
}

fn open_gate() -> Gate {
    let gate = Gate::new();
    gate.open();
    gate
}

/// The test starts itself twice with this set to the URLs of the database and of Redis.
const AS_NODE: &str = "LARDER_TEST_STAMPEDE_NODE";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_hundred_tasks_in_two_processes_cause_one_load() {
    if let Ok(urls) = std::env::var(AS_NODE) {
        return stampede_as_node(&urls).await;
    }
    let world = World::<Postgres>::new().await;
    world.database.execute("CREATE SEQUENCE loads; CREATE TABLE ready (node INT)").await;
    let node = || {
        tokio::process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "stampedes::five_hundred_tasks_in_two_processes_cause_one_load"])
            .env(AS_NODE, format!("{} {}", world.database.url(), world.redis.url()))
            .kill_on_drop(true)
            .output()
    };
    for output in in_time("both nodes end", join_all([node(), node()])).await {
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(printed.contains("1 passed"), "{printed}");
    }
    let next = sqlx::query_scalar::<_, i64>("SELECT nextval('loads')");
    assert_eq!(next.fetch_one(&world.database.pool(1).await).await.unwrap(), 2);
}

async fn stampede_as_node(urls: &str) {
    let (database, redis) = urls.split_once(' ').unwrap();
    let pool = PgPool::connect(database).await.unwrap();
    let db = World::node_on(pool.clone(), patient(World::<Postgres>::cache_at(redis))).await;
    sqlx::query("INSERT INTO ready VALUES (1)").execute(&pool).await.unwrap();
    let ready = || sqlx::query_scalar::<_, i64>("SELECT count(*) FROM ready").fetch_one(&pool);
    eventually("both nodes are ready", async || ready().await.unwrap() == 2).await;
    let read = |db: Db<Postgres>| async move {
        let query = "SELECT nextval('loads') FROM pg_sleep(0.05)";
        db.query_as::<(i64,)>(query).ttl_only().fetch_one().await.unwrap().0
    };
    for value in join_all((0..250).map(|_| tokio::spawn(read(db.clone())))).await {
        assert_eq!(value.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_node_waits_for_the_holder_unless_locks_are_off() {
    let world = World::<Sqlite>::new().await;
    let link = world.redis.proxy().await;
    let holder = world.node_with(patient(world.cache())).await;
    let waiter = world.node_with(patient(World::<Sqlite>::cache_at(&link.redis_url()))).await;
    let gate = Gate::new();
    let held = [1, 2].map(|id| spawn_read(&holder, id, &gate, 1));
    gate.reached_by(2).await;
    let waiting = spawn_read(&waiter, 1, &open_gate(), 2);
    eventually("the waiter polls", async || link.requests(":l:") > 2).await;

    assert_eq!(answer(spawn_read(&waiter, 3, &open_gate(), 3)).await, 3, "another key waited");
    let unlocked = waiter.with_policy(Policy::new().lock(false));
    assert_eq!(answer(spawn_read(&unlocked, 2, &open_gate(), 4)).await, 4);
    gate.open();
    assert_eq!(answer(waiting).await, 1);
    join_all(held.map(answer)).await;
    eventually("the locks are released", async || world.redis.keys("*:l:*").await.is_empty()).await;
}

#[tokio::test]
async fn a_dead_holder_costs_one_lock_time_and_cannot_release_the_next_lock() {
    let world = World::<Sqlite>::new().await;
    let dead = world.node_with(patient(world.cache()).lock_time(Duration::from_millis(100))).await;
    let next = world.node_with(patient(world.cache())).await;
    let (dead_gate, next_gate) = (Gate::new(), Gate::new());
    let stuck = spawn_read(&dead, 1, &dead_gate, 1);
    dead_gate.reached().await;
    let successor = spawn_read(&next, 1, &next_gate, 2);
    next_gate.reached().await;
    dead_gate.open();
    answer(stuck).await;
    assert_eq!(world.redis.keys("*:l:*").await.len(), 1);
    next_gate.open();
    assert_eq!(answer(successor).await, 2);
}

#[tokio::test]
async fn waiters_have_a_deadline_on_this_node_and_on_others() {
    let world = World::<Sqlite>::new().await;
    let hasty = || patient(world.cache()).load_wait(Duration::from_millis(50));
    let (holder, other) = (world.node_with(hasty()).await, world.node_with(hasty()).await);
    let gate = Gate::new();
    let _hung = [1, 2].map(|id| spawn_read(&holder, id, &gate, 1));
    gate.reached_by(2).await;
    assert_eq!(answer(spawn_read(&other, 1, &open_gate(), 2)).await, 2);
    assert_eq!(answer(spawn_read(&holder, 2, &open_gate(), 3)).await, 3);
}

#[tokio::test]
async fn nobody_waits_for_a_load_that_a_write_has_overtaken() {
    let world = World::<Sqlite>::new().await;
    let holder = world.node_with(patient(world.cache())).await;
    let other = world.node_with(patient(world.cache())).await;
    let gate = Gate::new();
    let _held = spawn_read(&holder, 1, &gate, 1);
    gate.reached().await;
    other.invalidate(Slow(1)).await.unwrap();
    assert_eq!(answer(spawn_read(&other, 1, &open_gate(), 2)).await, 2);
}

#[tokio::test]
async fn a_loader_that_fails_or_panics_leaves_no_lock_and_no_entry() {
    let world = World::<Sqlite>::new().await;
    let db = world.node_with(patient(world.cache())).await;
    let other = world.node_with(patient(world.cache())).await;
    for (id, next) in [(1, &db), (2, &other)] {
        let failed = db.fetch(Slow(id), |_| async { Err(Error::other(std::fmt::Error)) }).await;
        assert!(failed.unwrap_err().downcast_ref::<std::fmt::Error>().is_some());
        assert_eq!(answer(spawn_read(next, id, &open_gate(), 1)).await, 1);

        let db = db.clone();
        let panicked =
            tokio::spawn(
                async move { db.fetch(Slow(-id), |_| async { panic!("in a loader") }).await },
            );
        assert!(panicked.await.unwrap_err().is_panic());
        assert_eq!(answer(spawn_read(next, -id, &open_gate(), 1)).await, 1);
    }
}

#[tokio::test]
async fn waiters_share_the_failure_of_the_first_load_that_began_after_them() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    let failing = || {
        db.fetch(Slow(1), |_| async {
            tokio::task::yield_now().await;
            Err(Error::other("down"))
        })
    };
    for outcome in join_all((0..20).map(|_| failing())).await {
        assert_eq!(outcome.unwrap_err().to_string(), "down");
    }
    assert_eq!(db.stats().loads, 2);
}

#[tokio::test]
async fn dropping_the_leader_costs_its_hundred_waiters_one_more_load() {
    let world = World::<Sqlite>::new().await;
    let link = world.redis.proxy().await;
    let db = world.node_with(patient(World::<Sqlite>::cache_at(&link.redis_url()))).await;
    let (first, second) = (Gate::new(), open_gate());
    let leader = spawn_read(&db, 1, &first, 1);
    first.reached().await;
    link.clear_recording();
    let waiters: Vec<_> = (0..100).map(|_| spawn_read(&db, 1, &second, 2)).collect();
    eventually("all have missed", async || link.requests(":e:") > 0).await;
    // Answered after their lookups, which were sent first.
    db.cached_only().repo::<Product>().get(1).await.unwrap_err();
    assert_eq!(second.arrivals(), 0);
    leader.abort();
    assert_eq!(join_all(waiters.into_iter().map(answer)).await, [2; 100]);
    assert_eq!(second.arrivals(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_reader_of_a_row_that_is_written_during_each_load_is_answered_fresh() {
    let world = World::<Sqlite>::new().await;
    let writer = world.node().await;
    let nodes = [
        world.node_with(patient(world.cache())).await,
        world.node_with(patient(world.cache())).await,
    ];
    let returned = Arc::new(AtomicI64::new(100));
    let read = |db: Db<Sqlite>| {
        let (writer, returned) = (writer.clone(), returned.clone());
        tokio::spawn(async move {
            for _ in 0..3 {
                let (floor, writer, returned) =
                    (returned.load(SeqCst), writer.clone(), returned.clone());
                let overtaken = move |cx: larder::Cx<Sqlite>| async move {
                    let price = cx.repo::<Product>().get(1).await?.unwrap().price;
                    // From another task, as a write from outside the loader.
                    let write = async move {
                        writer.repo::<Product>().modify(1, |product| product.price += 1).await
                    };
                    returned.fetch_max(tokio::spawn(write).await.unwrap()?.price, SeqCst);
                    Ok(price)
                };
                let price = *db.fetch(Slow(1), overtaken).await.unwrap();
                assert!(price >= floor, "read {price} after {floor} was committed");
            }
        })
    };
    for reader in
        in_time("all are answered", join_all((0..100).map(|at| read(nodes[at % 2].clone())))).await
    {
        reader.unwrap();
    }
    let loads = returned.load(SeqCst) - 100;
    assert!(loads < 100, "{loads} loads for 300 reads");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn overlapping_batches_on_two_nodes_load_each_row_once() {
    let world = World::<Sqlite>::new().await;
    let nodes = [
        world.node_with(patient(world.cache())).await,
        world.node_with(patient(world.cache())).await,
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let batches = (0..20).map(|batch| {
        let mut ids: Vec<i64> = (1..=60).collect();
        random.shuffle(&mut ids);
        ids.truncate(if batch == 0 { 60 } else { 30 });
        let products = nodes[batch % 2].repo::<Product>();
        tokio::spawn(async move {
            for (id, row) in ids.iter().zip(products.get_many(&ids).await.unwrap()) {
                assert_eq!(row.map(|row| row.id), (*id <= 4).then_some(*id));
            }
        })
    });
    for batch in in_time("no batch deadlocks", join_all(batches)).await {
        batch.unwrap();
    }
    assert_eq!(nodes[0].stats().misses() + nodes[1].stats().misses(), 60);
}

#[tokio::test]
async fn a_batch_fills_the_rows_it_has_locked_before_it_waits_for_the_others() {
    let world = World::<Sqlite>::new().await;
    let holder = World::node_on(world.database.pool(1).await, patient(world.cache())).await;
    let (held, other) = (holder.repo::<Product>(), world.node_with(patient(world.cache())).await);
    held.get(4).await.unwrap();
    let only_connection = holder.pool().acquire().await.unwrap();
    let batch = async {
        eventually("row 1 is locked", async || holder.stats().loads == 2).await;
        other.repo::<Product>().get_many([1, 2]).await.unwrap()
    };
    let (row, rows, ()) = tokio::join!(held.get(1), batch, async {
        let cached = holder.cached_only().repo::<Product>();
        eventually("row 2 is filled", async || cached.get(2).await.is_ok()).await;
        drop(only_connection);
    });
    assert_eq!(row.unwrap(), rows[0]);
    assert_eq!(other.stats().misses(), 1);
}

#[tokio::test]
async fn loads_are_capped_and_nested_ones_do_not_starve() {
    let world = World::<Sqlite>::new().await;
    let db = world.node_with(patient(larder::Cache::builder("test")).max_loads(2)).await;
    let gate = Gate::new();
    let read = |id| {
        let gate = gate.clone();
        db.fetch(Slow(id), |cx| async move {
            gate.pass().await;
            Ok(cx.repo::<Product>().get(1).await?.unwrap().price)
        })
    };
    let products = db.repo::<Product>();
    let mut all = pin!(join(join_all((0..10).map(read)), products.get(1)));
    assert!(poll!(&mut all).is_pending());
    assert_eq!(gate.arrivals(), 2);
    gate.open();
    let (pages, row) = in_time("all load", all).await;
    assert!(pages.into_iter().all(|page| *page.unwrap() == 100) && row.unwrap().is_some());
}

#[tokio::test]
async fn a_read_that_gets_no_turn_in_time_is_refused() {
    let world = World::<Sqlite>::new().await;
    let db = world
        .node_with(larder::Cache::builder("test").max_loads(1).load_wait(Duration::from_millis(20)))
        .await;
    let gate = Gate::new();
    let _hung = spawn_read(&db, 1, &gate, 1);
    gate.reached().await;
    let error = spawn_read(&db, 2, &open_gate(), 2).await.unwrap().unwrap_err();
    assert!(error.is_overloaded() && error.to_string().contains("max_loads"), "{error}");
}
