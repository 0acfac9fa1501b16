//! Private authorities and client certificates, on each topology.

use std::fs;

use larder::{Cache, CacheBuilder, RedisTls};
use larder_tests::world::World;
use larder_tests::{Port, RedisOptions, RedisServer, TlsEndpoint, eventually};
use serde_json::json;
use sqlx::Sqlite;

use super::*;
use crate::schemas::site::assert_refused;
use crate::shortcuts::{price, set_price, traced, without_outbox};

fn mutual() -> RedisOptions {
    RedisServer::options().setting("tls-auth-clients yes")
}

fn certificates(of: &TlsEndpoint) -> RedisTls {
    let [chain, key] = of.identity_paths().map(|path| fs::read(path).unwrap());
    RedisTls::new().authority(of.authority_pem()).client_certificate(chain, key)
}

async fn assert_shared(cache: CacheBuilder) {
    let (world, cache) =
        (World::<Sqlite>::new().await, cache.redis_timeout(larder_tests::PATIENCE));
    let node = async || without_outbox(world.database.pool(2).await, cache.clone()).await;
    let (reader, writer) = (node().await, node().await);
    eventually("both cache", async || reader.health().caching && writer.health().caching).await;
    writer.invalidate_all().await.unwrap();
    price(&writer, 1).await;
    assert_eq!(traced(price(&reader, 1)).await, (100, Origin::Redis));
    set_price(&writer, 1, 101).await;
    assert_eq!(price(&reader, 1).await, 101);
}

#[tokio::test]
async fn an_unknown_authority_takes_its_certificate_or_an_opt_in() {
    let (redis, other) =
        (RedisServer::options().tls().start().await, RedisServer::options().tls().start().await);
    let with = |tls: RedisTls| Cache::builder("test").redis(redis.tls().url()).redis_tls(tls);
    for tls in [RedisTls::new(), RedisTls::new().authority(other.tls().authority_pem())] {
        assert_refused(with(tls).build().await, "`redis_tls` takes an authority");
    }
    let pem = String::from_utf8(redis.tls().authority_pem()).unwrap();
    let as_saved_on_windows = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    assert_shared(with(RedisTls::new().authority(as_saved_on_windows))).await;
    assert_shared(with(RedisTls::new().danger_accept_invalid_certificates(true))).await;

    assert_refused(with(RedisTls::new().authority("authority.pem")).build().await, "no PEM text");
    assert_refused(with(RedisTls::new().client_certificate(&pem, &pem)).build().await, "damaged");
    assert_refused(
        with(RedisTls::new().authority(&pem)).redis(redis.url()).build().await,
        "rediss://",
    );
}

#[tokio::test]
async fn a_client_certificate_can_come_from_settings() {
    let redis = mutual().tls().start().await;
    let (authority, [chain, key]) = (redis.tls().authority_path(), redis.tls().identity_paths());
    let settings = |tls| {
        serde_json::from_value::<CacheBuilder>(
            json!({ "namespace": "test", "redis": redis.tls().url(), "redis_tls": tls }),
        )
    };
    assert_shared(
        settings(json!({ "authority": authority, "client_certificate": chain, "client_key": key }))
            .unwrap(),
    )
    .await;
    for (tls, cause) in [
        (json!({ "client_key": key }), "both"),
        (json!({ "authority": "/no/such" }), "redis_tls.authority"),
    ] {
        assert!(settings(tls).unwrap_err().to_string().contains(cause));
    }
}

#[tokio::test]
async fn through_sentinel() {
    let primary = mutual().tls().start().await;
    let monitor = format!("sentinel monitor larder 127.0.0.1 {} 1", primary.tls().port());
    let sentinel = mutual()
        .tls_like(primary.tls())
        .sentinel()
        .setting("tls-replication yes")
        .setting(monitor)
        .start()
        .await;
    let cache = Cache::builder("test").redis_sentinel([sentinel.tls().url()], "rediss://larder");
    assert_shared(cache.redis_tls(certificates(primary.tls()))).await;
}

#[tokio::test]
async fn on_a_cluster() {
    let gossip = [Port::reserve(), Port::reserve()];
    let node = |at: usize| {
        let port = format!("cluster-port {}", gossip[at].number());
        mutual().setting("cluster-enabled yes").setting("tls-cluster yes").setting(port)
    };
    let first = node(0).tls().start().await;
    let second = node(1).tls_like(first.tls()).start().await;
    for (node, epoch, slots) in [(&first, 1, (0, 8191)), (&second, 2, (8192, 16383))] {
        node.run(("CLUSTER", "SET-CONFIG-EPOCH", epoch)).await;
        node.run(("CLUSTER", "ADDSLOTSRANGE", slots)).await;
    }
    first.run(("CLUSTER", "MEET", "127.0.0.1", second.tls().port(), gossip[1].number())).await;
    for node in [&first, &second] {
        eventually("the cluster is up", async || {
            node.query::<String>(("CLUSTER", "INFO")).await.contains("state:ok")
        })
        .await;
    }
    let cache = Cache::builder("test").redis_cluster([first.tls().url()]);
    assert_shared(cache.redis_tls(certificates(first.tls()))).await;
    assert!(!second.keys("*").await.is_empty());
}
