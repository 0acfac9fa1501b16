//! Metrics and spans name models and key families, never ids or values.

use std::time::Duration;

use futures_util::future::join_all;
use larder::testing::advance_clock;
use larder_tests::world::{Product, World};
use larder_tests::{Log, eventually};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use sqlx::Sqlite;
use tracing::Level;

const SECRET: &str = "zq-secret";

#[tokio::test]
async fn reads_commits_and_an_outage_show_in_the_metrics() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut world = World::<Sqlite>::new().await;
    let (db, other) = (world.node().await, world.node().await);
    for node in [&db, &db, &other] {
        node.repo::<Product>().get(1).await.unwrap();
    }
    db.repo::<Product>().modify(1, |product| product.sku = SECRET.into()).await.unwrap();
    db.repo::<Product>().by_sku(SECRET).await.unwrap();
    let shows = async |lines: &[&str]| {
        eventually(&format!("{lines:#?}"), async || {
            let text = rendered(&recorder);
            assert!(!text.contains(SECRET));
            lines.iter().all(|line| text.lines().any(|shown| shown == *line))
        })
        .await;
    };
    shows(&[
        r#"larder_hits_total{cache="Product",tier="local"} 1"#,
        r#"larder_hits_total{cache="Product",tier="redis"} 1"#,
        r#"larder_misses_total{cache="Product",reason="absent"} 1"#,
        r#"larder_misses_total{cache="Product",reason="invalidated"} 1"#,
        r#"larder_loads_total{cache="Product.by_sku"} 1"#,
        r#"larder_load_seconds_count{cache="Product"} 2"#,
        r#"larder_commits_total{outcome="invalidated"} 1"#,
        "larder_breaker_open 0",
    ])
    .await;

    world.redis.kill();
    db.repo::<Product>().modify(1, |product| product.price = 1).await.unwrap();
    db.repo::<Product>().get(1).await.unwrap();
    shows(&[
        r#"larder_commits_total{outcome="deferred"} 1"#,
        r#"larder_misses_total{cache="Product",reason="unavailable"} 1"#,
        "larder_breaker_open 1",
        "larder_caching 0",
    ])
    .await;
    eventually("the outbox ages", async || db.health().outbox_age.as_millis() > 300).await;
    assert!(db.health().pending_guards > 0 && db.health().outbox_rows > 0);
    let pending = format!("larder_pending_guards {}", db.health().pending_guards);
    shows(&[&pending, "larder_outbox_rows 1"]).await;
    eventually("its age is exported", async || {
        let text = recorder.handle().render();
        let mut ages = text.lines().filter(|line| line.starts_with("larder_outbox_age_seconds"));
        ages.any(|line| !line.ends_with(" 0"))
    })
    .await;
}

#[tokio::test]
async fn shared_failed_stale_and_uncached_loads_show_in_the_metrics() {
    larder::cache_key!(Text(id: i64) -> String = "metrics:{id}", ttl = "1h", stale_while_reloading = "9h";);
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let world = World::<Sqlite>::new().await;
    let db = world.node_with(larder::Cache::builder("test").max_value_size(1_000)).await;
    let read = |id, length: Option<usize>| {
        db.fetch(Text(id), move |_| async move {
            tokio::task::yield_now().await;
            Ok("a".repeat(length.ok_or_else(|| larder::Error::other("down"))?))
        })
    };
    // The first load began too early for the other two readers, who share the second.
    join_all([(); 3].map(|()| read(1, Some(2_000)))).await;
    read(2, Some(1)).await.unwrap();
    advance_clock(&db, Duration::from_secs(7200));
    read(2, None).await.unwrap();
    let deleted = |text: String| {
        let count = text.lines().find_map(|it| it.strip_prefix("larder_invalidated_guards_total "));
        count.map_or(0, |count| count.parse().unwrap())
    };
    let before = deleted(rendered(&recorder));
    db.invalidate(Text(3)).await.unwrap();
    assert_eq!(deleted(rendered(&recorder)), before + 1);
    for line in [
        r#"larder_shared_loads_total{cache="Text"} 1"#,
        r#"larder_uncacheable_total{cache="Text"} 2"#,
        r#"larder_stale_hits_total{cache="Text"} 1"#,
        r#"larder_background_loads_total{cache="Text"} 1"#,
        r#"larder_failed_loads_total{cache="Text"} 1"#,
        &format!("larder_local_bytes {}", db.health().local_bytes),
    ] {
        eventually(line, async || rendered(&recorder).lines().any(|it| it == line)).await;
    }
}

fn rendered(recorder: &PrometheusRecorder) -> String {
    recorder
        .handle()
        .render()
        .replace("namespace=\"test\",", "")
        .replace("{namespace=\"test\"}", "")
}

#[tokio::test]
async fn spans_follow_a_read_and_a_commit_under_the_callers_own() {
    let log = Log::from_level(Level::TRACE);
    let world = World::<Sqlite>::new().await;
    let db = world.node().await;
    let request = async {
        db.repo::<Product>().modify(1, |product| product.sku = SECRET.into()).await.unwrap();
        db.repo::<Product>().by_sku(SECRET).await.unwrap();
        db.repo::<Product>().get(1).await.unwrap();
    };
    tracing::Instrument::instrument(request, tracing::info_span!(target: "request", "request"))
        .await;
    let log = log.text();
    for expected in [
        "request:larder.commit",
        r#"request:larder.read{cache="Product.by_sku""#,
        "reason=Absent",
        "origin=Local",
    ] {
        assert!(log.contains(expected), "no {expected} in {log}");
    }
    assert!(!log.contains(SECRET), "{log}");
}
