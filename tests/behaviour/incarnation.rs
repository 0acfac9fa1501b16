//! A guard counts only on the incarnation of Redis that minted it.

use larder_tests::{RedisServer, eventually};

use crate::stores::{Client, assert_lost, idle, key_of, row, single};

#[tokio::test]
async fn a_guard_that_a_snapshot_brings_back_is_foreign() {
    let mut redis = RedisServer::start().await;
    let to = single(redis.url());
    let before = Client::connect(&to).await;
    let old = before.mint_one(&row(1)).await;
    redis.run("SAVE").await;
    before.delete(&row(1)).await;

    redis.restart().await;
    before.cut().await;
    assert_lost(before.try_token(&row(1)).await);
    assert_eq!(redis.keys("*").await, [key_of(&row(1)).into_bytes()]);
    let after = Client::connect(&to).await;
    assert_eq!(after.token(&row(1)).await, None);
    let new = after.mint_one(&row(1)).await;
    assert_ne!(new, old);
    assert_eq!(after.token(&row(1)).await, Some(new));
}

#[tokio::test]
async fn nodes_go_on_sharing_guards_when_a_first_replica_attaches() {
    let redis = RedisServer::start().await;
    let to = single(redis.url());
    let (early, subscriber) = (Client::without_bus(&to).await, Client::connect(&to).await);
    early.mint_one(&row(1)).await;
    let _replica = redis.start_replica().await;

    let late = Client::without_bus(&to).await;
    let token = late.mint_one(&row(1)).await;
    assert_eq!(early.mint_one(&row(1)).await, token);
    let token = early.mint_one(&row(2)).await;
    assert_eq!(late.token(&row(2)).await, Some(token));

    idle().await;
    assert_lost(subscriber.probe().await);
    assert!(subscriber.is_cut() && !early.is_cut());
}

#[tokio::test]
async fn a_node_that_has_just_checked_looks_again_before_it_calls_a_guard_foreign() {
    let redis = RedisServer::options().setting("enable-debug-command yes").start().await;
    let to = single(redis.url());
    for id in 0..5 {
        let early = Client::without_bus(&to).await;
        redis.run(("DEBUG", "CHANGE-REPL-ID")).await;
        let token = Client::without_bus(&to).await.mint_one(&row(id)).await;
        assert_eq!(early.mint_one(&row(id)).await, token);
    }
}

/// Hands the primary's role to a replica, deletes `row(1)` there, and hands it back too early.
async fn demote_and_promote(redis: &RedisServer, other: &RedisServer) {
    eventually("the guard is replicated", async || other.keys("*").await.len() == 1).await;
    other.run(("REPLICAOF", "NO", "ONE")).await;
    redis.follow(other).await;
    redis.run(("REPLICAOF", "NO", "ONE")).await;
    Client::connect(&single(other.url())).await.delete(&row(1)).await;
    assert_eq!(redis.keys("*").await, [key_of(&row(1)).into_bytes()]);
    idle().await;
}

#[tokio::test]
async fn an_idle_socket_notices_a_demotion_and_a_promotion() {
    let redis = RedisServer::start().await;
    let other = redis.start_replica().await;
    let to = single(redis.url());
    let (reader, minter) = (Client::connect(&to).await, Client::connect(&to).await);
    let old = minter.mint_one(&row(1)).await;

    demote_and_promote(&redis, &other).await;
    assert!(!reader.is_cut());
    assert_eq!(reader.token(&row(1)).await, None);
    assert_ne!(minter.mint_one(&row(1)).await, old);
    assert_lost(reader.probe().await);
}

#[tokio::test]
async fn a_read_that_was_delayed_past_a_demotion_and_a_promotion_notices_them() {
    let redis = RedisServer::start().await;
    let other = redis.start_replica().await;
    let proxy = redis.proxy().await;
    let (client, guard) = (Client::connect(&single(proxy.redis_url())).await, row(1));
    client.mint_one(&guard).await;

    let hold = proxy.hold_request("MGET");
    let (token, ()) = tokio::join!(client.token(&guard), async {
        hold.held().await;
        demote_and_promote(&redis, &other).await;
        hold.release();
    });
    assert_eq!(token, None);
}

#[tokio::test]
async fn connections_that_reach_two_servers_are_refused() {
    let (one, two) = (RedisServer::start().await, RedisServer::start().await);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let to = single(format!("redis://{}", listener.local_addr().unwrap()));
    let ports = [one.port(), one.port(), two.port()];
    tokio::spawn(async move {
        for port in ports {
            let (mut client, _) = listener.accept().await.unwrap();
            let mut server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    assert!(Client::fault(&to).await.to_string().contains("different Redis servers"));
}
