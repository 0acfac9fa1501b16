//! A cache that several runtimes use.

use std::time::Duration;

use larder::Db;
use larder::testing::advance_clock;
use larder_tests::world::World;
use larder_tests::{Gate, eventually};
use sqlx::Sqlite;
use tokio::runtime::Builder;

larder::cache_key! {
    Lenient -> i64 = "runtimes:lenient", ttl = "1h", stale_while_reloading = "9h";
}

async fn on_passing_runtime<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    let run = || Builder::new_current_thread().enable_all().build().unwrap().block_on(work);
    tokio::task::spawn_blocking(run).await.unwrap()
}

async fn read(db: Db<Sqlite>, gate: Option<Gate>, loaded: i64) -> i64 {
    let loader = move |_| async move {
        if let Some(gate) = gate {
            gate.pass().await;
        }
        Ok(loaded)
    };
    *db.fetch(Lenient, loader).await.unwrap()
}

#[tokio::test]
async fn a_background_load_outlives_the_runtime_of_the_read_that_began_it() {
    let world = World::<Sqlite>::new().await;
    let (db, gate) = (world.in_process_node().await, Gate::new());
    read(db.clone(), None, 1).await;
    advance_clock(&db, Duration::from_secs(7200));
    assert_eq!(on_passing_runtime(read(db.clone(), Some(gate.clone()), 2)).await, 1);
    gate.open();
    eventually("it lands", async || read(db.cached_only(), None, 3).await == 2).await;
}

#[tokio::test]
async fn an_in_process_cache_that_outlives_its_runtime_still_loads_in_the_background() {
    let world = World::<Sqlite>::new().await;
    let cache = on_passing_runtime(larder::Cache::builder("test").build()).await.unwrap();
    let db = Db::new(world.database.pool(1).await, cache).await.unwrap();
    read(db.clone(), None, 1).await;
    advance_clock(&db, Duration::from_secs(7200));
    eventually("it lands", async || read(db.clone(), None, 2).await == 2).await;
}
