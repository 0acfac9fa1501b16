//! Invalidating many entries at once, and using the cache differently for one call.

use std::time::Duration;

use larder::{Db, Origin, Policy, observe};
use larder_tests::eventually;
use larder_tests::world::{Product, World};
use sqlx::Sqlite;

larder::cache_key! {
    Report(id: i64) -> i64 = "report:{id}";
    Banner -> i64 = "banner";
    Tenant(id: i64) = "tenant:{id}";
}

async fn is_hit<T>(read: impl Future<Output = larder::Result<T>>) -> bool {
    let (value, observed) = observe(read).await;
    value.unwrap();
    observed.origin() < Some(Origin::SharedLoad)
}

/// Whether a row, an index value, a tagged key, an untagged one and another family's are cached.
async fn hits(db: &Db<Sqlite>) -> [bool; 5] {
    [
        is_hit(db.repo::<Product>().get(1)).await,
        is_hit(db.repo::<Product>().by_category_id(2)).await,
        is_hit(db.entry(Report(1)).tag(Tenant(1)).fetch(|_| async { Ok(0) })).await,
        is_hit(db.fetch(Report(2), |_| async { Ok(0) })).await,
        is_hit(db.fetch(Banner, |_| async { Ok(0) })).await,
    ]
}

#[tokio::test]
async fn a_model_a_family_a_tag_and_the_namespace_each_go_with_a_few_guards() {
    let world = World::<Sqlite>::new().await;
    let link = world.redis.proxy().await;
    let writer = world.node_with(World::<Sqlite>::cache_at(&link.redis_url())).await;
    let reader = world.node().await;
    world.redis.run(("SET", "someone-elses", 1)).await;
    reader.repo::<Product>().get_many(100..2100).await.unwrap();
    hits(&reader).await;
    link.clear_recording();

    writer.invalidate_model::<Product>().await.unwrap();
    assert_eq!(hits(&reader).await, [false, false, true, true, true]);
    writer.invalidate(Tenant(2)).await.unwrap();
    assert_eq!(hits(&reader).await, [true; 5]);
    writer.invalidate(Tenant(1)).await.unwrap();
    assert_eq!(hits(&reader).await, [true, true, false, true, true]);
    writer.invalidate(Report(1)).await.unwrap();
    assert_eq!(hits(&reader).await, [true, true, false, true, true]);
    writer.invalidate_family::<Report>().await.unwrap();
    assert_eq!(hits(&reader).await, [true, true, false, false, true]);
    writer.invalidate_all().await.unwrap();
    assert_eq!(hits(&reader).await, [false; 5]);

    let sent: usize = link.recorded_requests().iter().map(Vec::len).sum();
    assert!(sent < 4000, "{sent} bytes invalidated 2,000 entries twice");
    assert_eq!(world.redis.query::<i64>(("GET", "someone-elses")).await, 1);
}

#[tokio::test]
async fn redis_holds_nothing_for_the_dead_entries_of_a_busy_tag() {
    let world = World::<Sqlite>::new().await;
    let db = world.node_with(world.cache().load_wait(Duration::from_millis(200))).await;
    let tagged = async |db: &Db<Sqlite>, id| {
        db.entry(Report(id)).tag(Tenant(1)).fetch(|_| async { Ok(0) }).await
    };
    let footprint = async || {
        let mut bytes = 0;
        for key in world.redis.keys("*").await {
            bytes +=
                world.redis.query::<Option<usize>>(("MEMORY", "USAGE", key)).await.unwrap_or(0);
        }
        bytes
    };
    tagged(&db, 0).await.unwrap();
    let with_one_entry = footprint().await;
    let brief = db.with_policy(Policy::new().ttl(Duration::from_millis(50)));
    for id in 1..300 {
        tagged(&brief, id).await.unwrap();
    }
    eventually("only the live entry remains", async || footprint().await <= with_one_entry).await;
    assert!(is_hit(tagged(&world.node().await, 0)).await);
}

#[tokio::test]
async fn one_call_can_bypass_refresh_or_only_read_the_cache() {
    let world = World::<Sqlite>::new().await;
    let (db, other) = (world.node().await, world.redis_only_node().await);
    let prices =
        async |db: &Db<Sqlite>| -> larder::Result<[i64; 3]> {
            let by_id = db.repo::<Product>().get(1).await?.unwrap().price;
            let by_sku = db.repo::<Product>().by_sku("b").await?.unwrap().price;
            let page = db.fetch(Banner, |cx| async move {
                Ok(cx.repo::<Product>().get(3).await?.unwrap().price)
            });
            Ok([by_id, by_sku, *page.await?])
        };
    assert!(prices(&db.cached_only()).await.unwrap_err().is_not_cached());
    assert_eq!(prices(&db.bypass()).await.unwrap(), [100, 200, 300]);
    assert!(world.redis.keys("*:e:*").await.is_empty());
    assert_eq!(prices(&db).await.unwrap(), [100, 200, 300]);

    world.database.execute("UPDATE products SET price = id").await;
    assert_eq!(prices(&db.bypass()).await.unwrap(), [1, 2, 3]);
    assert_eq!(prices(&db.cached_only()).await.unwrap(), [100, 200, 300]);
    assert_eq!(prices(&db.refresh()).await.unwrap(), [1, 2, 3]);
    assert_eq!(prices(&db.cached_only()).await.unwrap(), [1, 2, 3]);
    assert_eq!(prices(&other.cached_only()).await.unwrap(), [1, 2, 3]);
}
