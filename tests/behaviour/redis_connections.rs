//! URLs, passwords, permissions, TLS and servers that cannot be used.

use std::time::Duration;

use larder_core::store::{Fault, Fill, Lock};
use larder_redis::{RedisConnector, Topology};
use larder_tests::{PATIENCE, RedisServer};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::task::{JoinHandle, JoinSet};

use crate::stores::{Client, LIFE, assert_lost, documented_rules, row, single};

async fn assert_works(to: &Topology) {
    let client = Client::connect(to).await;
    let token = client.mint_one(&row(1)).await;
    assert_eq!(client.token(&row(1)).await, Some(token));
    client.lock(vec![Lock { name: "a".into(), entry: Some("a".into()) }], 1, LIFE).await.unwrap();
    let (entries, extend) = (vec![("a".into(), vec![1], LIFE)], vec![(row(1), LIFE)]);
    client
        .fill(Fill { entries, extend, unlock: vec!["a".into()], owner: 1, ..Fill::default() })
        .await
        .unwrap();
    client.delete(&row(1)).await;
    assert_eq!(client.messages().await, ["r:t:id:1"]);
}

#[test]
fn a_bad_url_is_named_without_its_password() {
    let sentinel = |sentinels: &[&str], primary: &str| Topology::Sentinel {
        sentinels: sentinels.iter().map(|url| url.to_string()).collect(),
        primary: primary.into(),
    };
    for (topology, cause) in [
        (single(" \n"), "empty"),
        (single("localhost:6379"), "expected redis://"),
        (single("http://:s3cret@localhost"), "expected redis://"),
        (single("redis://:s3cret/x@localhost"), "percent-encode"),
        (single("redis://s3cret:12#x@localhost"), "percent-encode"),
        (single("redis://:s3cret@localhost:99999"), "expected redis://"),
        (single("redis://:s3cret@localhost/zero"), "database number"),
        (single("redis://:s3cret@localhost/-1"), "negative"),
        (sentinel(&[], "main"), "at least one sentinel"),
        (sentinel(&["redis://localhost", "redis://:s3cret@localhost/1"], "main"), "sentinel 2"),
        (sentinel(&["redis://localhost"], ":s3cret@main"), "expected redis://"),
        (sentinel(&["redis://localhost"], ""), "empty"),
        (Topology::Cluster { nodes: Vec::new() }, "at least one cluster node"),
        (Topology::Cluster { nodes: vec!["redis://:s3cret@localhost/1".into()] }, "no database"),
    ] {
        let error = RedisConnector::new(topology.clone(), "shop", PATIENCE).unwrap_err();
        let shown = format!("{error:?} {topology:?}");
        assert!(error.is_setup() && shown.contains(cause) && !shown.contains("s3cret"), "{shown}");
    }
    let good = single("redis://:s3cret@localhost");
    assert!(RedisConnector::new(good.clone(), "shop", Duration::ZERO).unwrap_err().is_setup());
    assert!(!format!("{:?}", RedisConnector::new(good, "shop", PATIENCE)).contains("s3cret"));
}

#[tokio::test]
async fn a_password_is_sent_and_a_wrong_one_is_not_shown() {
    let redis = RedisServer::options().password("p@ss/w#rd").start().await;
    assert_works(&single(format!("  {}\r\n", redis.url()))).await;

    let address = format!("127.0.0.1:{}", redis.port());
    let wrong = Client::unusable(&single(format!("redis://:s3cret@{address}"))).await;
    assert!(wrong.contains("password") && !wrong.contains("s3cret"), "{wrong}");
    let missing = Client::unusable(&single(format!("redis://{address}"))).await;
    assert!(missing.contains("asks for a password"), "{missing}");
}

#[tokio::test]
async fn the_documented_permissions_are_enough_and_each_is_checked_at_the_start() {
    let rules = documented_rules(None);
    let redis = RedisServer::start().await;
    let to = single(format!("redis://larder:secret@127.0.0.1:{}/1", redis.port()));
    let grant = async |rules: Vec<&String>| {
        redis.run(("ACL", "SETUSER", "larder", "reset", "on", ">secret", rules)).await;
    };
    grant(rules.iter().collect()).await;
    assert_works(&to).await;

    for missing in &rules {
        grant(rules.iter().filter(|rule| *rule != missing).collect()).await;
        let cause = Client::unusable(&to).await;
        assert!(cause.contains("permissions"), "without {missing}: {cause}");
    }
}

#[tokio::test]
async fn databases_share_neither_guards_nor_messages() {
    let redis = RedisServer::start().await;
    let database = |number| single(format!("{}/{number}", redis.url()));
    let (one, two) = (Client::connect(&database(1)).await, Client::connect(&database(2)).await);
    let token = one.mint_one(&row(1)).await;
    assert_eq!(two.token(&row(1)).await, None);
    two.delete(&row(1)).await;
    assert_eq!(one.token(&row(1)).await, Some(token));
    assert_eq!((one.messages().await.len(), two.messages().await.len()), (0, 1));
    assert!(Client::unusable(&database(16)).await.contains("DB index is out of range"));
}

#[tokio::test]
async fn a_replica_or_a_stopped_server_is_a_passing_fault() {
    let mut primary = RedisServer::start().await;
    let replica = primary.start_replica().await;
    let fault = Client::fault(&single(replica.url())).await;
    assert!(matches!(&fault, Fault::Lost(cause) if cause.contains("replica")), "{fault:?}");
    primary.kill();
    assert_lost::<()>(Err(Client::fault(&single(primary.url())).await));
}

/// The trusted authorities are read from the environment, so a second process does the trusting.
#[tokio::test]
async fn tls_needs_a_trusted_certificate() {
    const URL: &str = "LARDER_TEST_TRUSTED_URL";
    if let Ok(url) = std::env::var(URL) {
        return assert_works(&single(url)).await;
    }
    let redis = RedisServer::options().tls().start().await;
    let cause = Client::unusable(&single(redis.tls().url())).await;
    assert!(cause.contains("certificate"), "{cause}");

    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "redis_connections::tls_needs_a_trusted_certificate"])
        .env(URL, redis.tls().url())
        .env("SSL_CERT_FILE", redis.tls().authority_path())
        .output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!(redis.keys("*").await, [b"larder:shop:e:a"]);
}

/// A server that gives `answer` each command, whose arguments have no line breaks.
async fn mock(answer: fn(&[String]) -> String) -> (Topology, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://:s3cret@{}", listener.local_addr().unwrap());
    let server = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut socket, _)) = listener.accept().await {
            connections.spawn(async move {
                let (reader, mut writer) = socket.split();
                let mut lines = BufReader::new(reader).lines();
                while let Some(header) = lines.next_line().await.ok()? {
                    let mut command = Vec::new();
                    for _ in 0..header[1..].parse().ok()? {
                        lines.next_line().await.ok()?;
                        command.push(lines.next_line().await.ok()??);
                    }
                    writer.write_all(answer(&command).as_bytes()).await.ok()?;
                }
                Some(())
            });
        }
    });
    (single(url), server)
}

#[tokio::test]
async fn a_server_that_is_too_old_is_named() {
    let (redis_6, _server) = mock(|command| match command[0].as_str() {
        "INFO" => "$21\r\nredis_version:6.2.14\n\r\n".into(),
        _ => "+OK\r\n".into(),
    })
    .await;
    let cause = Client::unusable(&redis_6).await;
    assert!(cause.contains("runs Redis 6.2.14") && cause.contains("7.0 or later"), "{cause}");

    let (without_hello, _server) = mock(|command| {
        let (name, args) = (&command[0], command[1..].join(" "));
        format!("-ERR unknown command '{name}', with args beginning with: {args}\r\n")
    })
    .await;
    let cause = Client::unusable(&without_hello).await;
    assert!(cause.contains("RESP3") && !cause.contains("s3cret"), "{cause}");
}
