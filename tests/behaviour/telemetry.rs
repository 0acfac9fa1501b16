//! Metrics and spans name models and key families, never ids or values.

use std::io;
use std::sync::Arc;

use larder_tests::eventually;
use larder_tests::world::{Product, World};
use metrics_exporter_prometheus::PrometheusBuilder;
use parking_lot::Mutex;
use sqlx::Sqlite;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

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
            let text = recorder
                .handle()
                .render()
                .replace("namespace=\"test\",", "")
                .replace("{namespace=\"test\"}", "");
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
    eventually("its age is exported", async || {
        let text = recorder.handle().render();
        let mut ages = text.lines().filter(|line| line.starts_with("larder_outbox_age_seconds"));
        ages.any(|line| !line.ends_with(" 0"))
    })
    .await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn spans_follow_a_read_and_a_commit_under_the_callers_own() {
    let log = Log::default();
    let writer = log.clone();
    let lines = tracing_subscriber::fmt::layer().with_writer(move || writer.clone());
    let ours =
        Targets::new().with_target("larder", Level::TRACE).with_target("request", Level::TRACE);
    // With one subscriber only, another test's thread could switch a callsite off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _installed = tracing_subscriber::registry().with(lines).with(ours).set_default();
    let world = World::<Sqlite>::new().await;
    let db = world.node().await;
    let request = async {
        db.repo::<Product>().modify(1, |product| product.sku = SECRET.into()).await.unwrap();
        db.repo::<Product>().by_sku(SECRET).await.unwrap();
        db.repo::<Product>().get(1).await.unwrap();
    };
    tracing::Instrument::instrument(request, tracing::info_span!(target: "request", "request"))
        .await;
    let log = String::from_utf8(log.0.lock().clone()).unwrap();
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
