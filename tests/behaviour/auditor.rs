//! The auditor finds writes that nothing invalidates, and nothing else.

use std::collections::HashMap;
use std::sync::Arc;

use larder::{Audit, CacheBuilder, Db, Freshness, Mismatch};
use larder_tests::eventually;
use larder_tests::world::{Product, World};
use metrics_exporter_prometheus::PrometheusBuilder;
use parking_lot::Mutex;
use sqlx::Postgres;

#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "audited_maps")]
struct AuditedMap {
    #[cache(id)]
    id: i64,
    #[sqlx(json)]
    counts: HashMap<String, i64>,
}

type Reports = Arc<Mutex<Vec<Mismatch>>>;

async fn audited(
    world: &World<Postgres>,
    cache: CacheBuilder,
    per_second: u32,
) -> (Db<Postgres>, Reports) {
    let reports = Reports::default();
    let list = reports.clone();
    let audit =
        Audit::per_second(per_second).on_mismatch(move |mismatch| list.lock().push(mismatch));
    let builder = Db::builder(world.database.pool(4).await, cache.build().await.unwrap());
    (builder.audit(audit).build().await.unwrap(), reports)
}

fn reported(reports: &Reports, cache: &str, key: &str) -> bool {
    reports.lock().iter().any(|mismatch| mismatch.cache == cache && mismatch.key == key)
}

#[tokio::test]
async fn an_outside_update_of_an_uncaptured_table_is_reported_and_repaired_on_every_node() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let world = World::<Postgres>::new().await;
    let ((db, reports), other) = (audited(&world, world.cache(), 100).await, world.node().await);
    let price = async |db: &Db<Postgres>| db.repo::<Product>().get(1).await.unwrap().unwrap().price;
    assert_eq!((price(&db).await, price(&other).await), (100, 100));
    world.database.execute("UPDATE products SET price = 1 WHERE id = 1").await;
    assert_eq!(price(&other).await, 100);
    eventually("it is reported", async || {
        price(&db).await == 1 && reported(&reports, "Product", "1")
    })
    .await;
    assert_eq!(price(&other).await, 1);
    assert!(db.health().audit_mismatches > 0);
    let series = r#"larder_audit_mismatches_total{namespace="test",cache="Product"}"#;
    assert!(recorder.handle().render().contains(series));
}

#[tokio::test]
async fn a_row_missing_from_a_cached_list_is_found_in_redis_too() {
    let world = World::<Postgres>::new().await;
    let (db, reports) = audited(&world, world.cache().local_capacity(0), 100).await;
    let listed = async || db.repo::<Product>().by_category_id(1).await.unwrap().len();
    assert_eq!(listed().await, 2);
    world
        .database
        .execute("INSERT INTO products (sku, category_id, price) VALUES ('e', 1, 1)")
        .await;
    eventually("it is reported", async || {
        listed().await == 3 && reported(&reports, "Product.by_category_id", "1")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_is_silent_under_heavy_correct_writes() {
    let world = World::<Postgres>::new().await;
    let map = r#"'{"a": 1, "b": 2, "c": 3, "d": 4, "e": 5}'"#;
    world.database.execute(&format!("CREATE TABLE audited_maps (id {{id}}, counts JSONB NOT NULL); INSERT INTO audited_maps VALUES (1, {map})")).await;
    // Invalidations arrive late, so the auditor does see rows that differ.
    let link = world.redis.proxy().await;
    link.delay(std::time::Duration::from_millis(5));
    let writer = world.node_with(World::<Postgres>::cache_at(&link.redis_url())).await;
    let (db, reports) = audited(&world, world.cache(), 500).await;
    let writes = tokio::spawn(async move {
        for round in 0..100_000 {
            // Values come back, so an equal copy is not always the same copy.
            let flip = |product: &mut Product| product.category_id = 3 - product.category_id;
            writer.repo::<Product>().modify(round % 4 + 1, flip).await.unwrap();
        }
    });
    let started = std::time::Instant::now();
    eventually("a few graces pass and much is compared", async || {
        for id in 1..=4 {
            db.repo::<Product>().get(id).await.unwrap();
            db.repo::<Product>().by_category_id(id % 2 + 1).await.unwrap();
            db.repo::<AuditedMap>().get(1).await.unwrap();
        }
        started.elapsed().as_secs() >= 5 && db.health().audited >= 10
    })
    .await;
    writes.abort();
    assert_eq!(*reports.lock(), []);
}

#[tokio::test]
async fn it_is_silent_about_staleness_that_a_bounded_node_allows() {
    let world = World::<Postgres>::new().await;
    let (link, writer) = (world.redis.proxy().await, world.node().await);
    let cache = World::<Postgres>::cache_at(&link.redis_url());
    let bounded = Freshness::Bounded(std::time::Duration::from_secs(600));
    let reports = Reports::default();
    let list = reports.clone();
    let audit = Audit::per_second(100).on_mismatch(move |mismatch| list.lock().push(mismatch));
    let cache = cache.freshness(bounded).build().await.unwrap();
    let db = Db::builder(world.database.pool(4).await, cache).outbox(false).audit(audit);
    let db = db.build().await.unwrap();
    let price = async || db.repo::<Product>().get(1).await.unwrap().unwrap().price;
    assert_eq!((price().await, price().await), (100, 100));

    let message = link.hold_reply("products:id:1");
    writer.repo::<Product>().modify(1, |product| product.price = 1).await.unwrap();
    message.held().await;
    link.clear_recording();
    eventually("the auditor looks again, and asks for a probe first", async || {
        assert_eq!(price().await, 100);
        link.requests("p:{larder:test:bus") > 0 || !reports.lock().is_empty()
    })
    .await;
    message.release();
    eventually("the row is fresh", async || price().await == 1).await;
    assert_eq!(*reports.lock(), []);
}

#[tokio::test]
async fn it_keeps_to_its_rate() {
    let world = World::<Postgres>::new().await;
    let started = std::time::Instant::now();
    let (db, _) = audited(&world, world.cache(), 10).await;
    eventually("some entries are compared", async || {
        for _ in 0..200 {
            db.repo::<Product>().get(1).await.unwrap();
        }
        db.health().audited >= 3
    })
    .await;
    assert!(db.health().audited as f64 <= started.elapsed().as_secs_f64() * 10.0);

    let builder = Db::builder(db.pool().clone(), world.cache().build().await.unwrap());
    let error = builder.audit(Audit::per_second(0)).build().await.unwrap_err();
    assert!(error.is_setup() && error.to_string().contains("per_second"), "{error}");
}
