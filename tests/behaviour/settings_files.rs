//! Settings that come from a file.

use std::time::Duration;

use larder::{Cache, CacheBuilder, EarlyRefresh, Freshness, Policy};
use serde_json::{Value, json};

fn parse(mut settings: Value) -> Result<CacheBuilder, String> {
    settings.as_object_mut().unwrap().entry("namespace").or_insert(json!("shop"));
    serde_json::from_value(settings).map_err(|error| error.to_string())
}

#[test]
fn settings_as_people_type_them_give_what_the_builder_does() {
    let seconds = Duration::from_secs;
    let parsed = parse(json!({
        "namespace": " shop\r\n", "freshness": " Leased  10 ms", "local_capacity": "64 mib", "max_value_size": 1000,
        "flush_interval": "5s", "max_buffered_rows": 9,
        "max_loads": 7, "lock_time": "1 Minute", "load_wait": "1m30s", "redis_timeout": " 2s ",
        "policy": { "ttl": "5m", "missing_ttl": "1s", "jitter": 0, "early_refresh": "Probabilistic", "stale_if_error": "1h", "lock": false },
    }));
    let policy = Policy::new().ttl(seconds(300)).missing_ttl(seconds(1)).jitter(0.0).lock(false);
    let built = Cache::builder("shop")
        .freshness(Freshness::Leased(Duration::from_millis(10)))
        .local_capacity(64 << 20)
        .max_value_size(1000)
        .max_loads(7)
        .flush_interval(seconds(5))
        .max_buffered_rows(9)
        .lock_time(seconds(60))
        .load_wait(seconds(90))
        .redis_timeout(seconds(2))
        .policy(
            policy.early_refresh(EarlyRefresh::Probabilistic(1.0)).stale_if_error(seconds(3600)),
        );
    assert_eq!(format!("{:?}", parsed.unwrap()), format!("{built:?}"));
}

#[test]
fn a_wrong_setting_is_refused_by_name() {
    let wrong = [
        (json!({ "frehsness": "leased" }), "frehsness"),
        (json!({ "freshness": "bounded" }), "freshness"),
        (json!({ "lock_time": "3" }), "lock_time"),
        (json!({ "lock_time": 3 }), "lock_time"),
        (json!({ "load_wait": "0s" }), "load_wait"),
        (json!({ "flush_interval": "0s" }), "flush_interval"),
        (json!({ "max_buffered_rows": 0 }), "max_buffered_rows"),
        (json!({ "local_capacity": "lots" }), "local_capacity"),
        (json!({ "namespace": "a b" }), "namespace"),
        (json!({ "policy": { "ttl": "5M" } }), "policy.ttl"),
        (json!({ "policy": { "jitter": 2 } }), "jitter"),
        (json!({ "policy": { "early_refresh": "soon" } }), "policy.early_refresh"),
        (json!({ "redis": "redis://:hunter2@127.0.0.1", "redis_cluster": [] }), "redis_cluster"),
    ];
    for (settings, name) in wrong {
        let error = parse(settings).unwrap_err();
        assert!(error.contains(name) && !error.contains("hunter2"), "{name}: {error}");
    }
}

#[tokio::test]
async fn the_redis_in_the_settings_is_the_one_used() {
    let world = larder_tests::world::World::<sqlx::Sqlite>::new().await;
    let builder = parse(json!({ "redis": world.redis.url(), "redis_timeout": "20s" })).unwrap();
    world.node_with(builder).await.repo::<larder_tests::world::Product>().get(1).await.unwrap();
    assert_eq!(world.redis.keys("larder:shop:e:*").await.len(), 1);
}
