//! What each call of the Redis store does, alone, in a crowd and on an unwell server.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use larder_core::guard::Guard;
use larder_core::store::{Fill, Lock};
use larder_tests::{RedisServer, eventually, in_time};

use crate::stores::{Client, LIFE, assert_lost, assert_refused, key_of, row, single};

fn lock(name: &str) -> Vec<Lock> {
    vec![Lock { name: name.into(), entry: Some(name.into()) }]
}

fn fill(name: &str, owner: u64) -> Fill {
    let entries = vec![(name.into(), name.into(), LIFE)];
    Fill { entries, unlock: vec![name.into()], owner, ..Fill::default() }
}

#[tokio::test]
async fn a_guard_keeps_its_token_until_it_is_invalidated() {
    let redis = RedisServer::start().await;
    let to = single(redis.url());
    let (a, b) = (Client::connect(&to).await, Client::connect(&to).await);
    assert_eq!(a.token(&row(1)).await, None);
    let token = a.mint_one(&row(1)).await;
    assert_eq!(b.mint_one(&row(1)).await, token);
    assert_eq!(b.token(&row(1)).await, Some(token));

    a.delete(&row(1)).await;
    assert_eq!(b.messages().await, ["r:t:id:1"]);
    assert_eq!(b.token(&row(1)).await, None);
    assert_ne!(b.mint_one(&row(1)).await, token);
}

#[tokio::test]
async fn seeding_the_threads_generator_repeats_no_token() {
    let redis = RedisServer::start().await;
    let mut tokens = Vec::new();
    for id in 0..2 {
        fastrand::seed(1);
        tokens.push(Client::connect(&single(redis.url())).await.mint_one(&row(id)).await);
    }
    assert_ne!(tokens[0], tokens[1]);
}

#[tokio::test]
async fn a_fill_lengthens_the_life_of_narrow_guards_that_exist() {
    let redis = RedisServer::start().await;
    let client = Client::connect(&single(redis.url())).await;
    client.mint(vec![Guard::namespace(), row(1), row(2)], LIFE).await.unwrap();
    let extend = vec![(row(1), Duration::MAX), (row(2), Duration::ZERO), (row(3), LIFE)];
    client.fill(Fill { extend, ..Fill::default() }).await.unwrap();

    let life = async |guard| redis.query::<i64>(("TTL", key_of(&guard))).await;
    assert_eq!(life(Guard::namespace()).await, -1);
    assert!(life(row(1)).await > 600);
    assert!((300..=600).contains(&life(row(2)).await));
    assert_eq!(life(row(3)).await, -2);
}

#[tokio::test]
async fn only_its_holder_releases_a_lock() {
    let redis = RedisServer::start().await;
    let client = Client::connect(&single(redis.url())).await;
    let claim = async |owner| client.lock(lock("a"), owner, LIFE).await.unwrap().remove(0);
    assert_eq!((claim(1).await.holder, claim(2).await.holder), (1, 1));
    client.fill(fill("a", 2)).await.unwrap();
    assert_eq!(claim(2).await.holder, 1);
    redis.run(("SCRIPT", "FLUSH")).await;
    client.fill(fill("a", 1)).await.unwrap();
    let claim = claim(2).await;
    assert_eq!((claim.holder, claim.entry.as_deref()), (2, Some(&b"a"[..])));
}

#[tokio::test]
async fn concurrent_reads_share_one_command_and_its_wide_guards() {
    let redis = RedisServer::start().await;
    let proxy = redis.proxy().await;
    let client = Client::connect(&single(proxy.redis_url())).await;
    let wide = client.mint_one(&Guard::namespace()).await;
    let tokens = client.mint((0..64).map(row).collect(), LIFE).await.unwrap();
    let names: Vec<_> = (0..64).map(|id| id.to_string()).collect();
    join_all(names.iter().map(|name| client.fill(fill(name, 0)))).await;

    proxy.clear_recording();
    let read = |id: usize| client.read(vec![id.to_string()], vec![Guard::namespace(), row(id)]);
    for (id, found) in join_all((0..64).map(read)).await.into_iter().enumerate() {
        let found = found.unwrap();
        assert_eq!(*found.entries, [Some(names[id].clone().into())]);
        assert_eq!(*found.tokens, [Some(wide), Some(tokens[id])]);
    }
    // The first caller was alone, and waited for nobody.
    assert_eq!((proxy.requests("MGET"), proxy.requests(":g1:N")), (2, 2));
}

#[tokio::test]
async fn a_hundred_thousand_keys_keep_their_order() {
    let redis = RedisServer::start().await;
    let client = Client::connect(&single(redis.url())).await;
    let all: Vec<_> = (0..100_000).map(row).collect();
    let some: Vec<_> = all.iter().step_by(40).cloned().collect();
    let tokens = client.mint(some, LIFE).await.unwrap();
    client.fill(fill("1500", 0)).await.unwrap();

    let names = (0..2000).map(|id| id.to_string()).collect();
    let found = client.read(names, all.clone()).await.unwrap();
    assert_eq!(found.entries.iter().position(Option::is_some), Some(1500));
    assert!(
        found.tokens.into_iter().eq((0..100_000).map(|id| (id % 40 == 0).then(|| tokens[id / 40])))
    );
    client.invalidate(all, b"all".into(), Vec::new()).await.unwrap();
    assert!(redis.keys("*:g1:*").await.is_empty());
    assert_eq!(client.messages().await, ["all"]);
}

#[tokio::test]
async fn keys_that_something_else_overwrote_heal() {
    let redis = RedisServer::start().await;
    let client = Client::connect(&single(redis.url())).await;
    for (id, verb) in ["LPUSH", "SET"].into_iter().enumerate() {
        let (guard, name) = (row(id), id.to_string());
        redis.run((verb, key_of(&guard), "junk")).await;
        redis.run((verb, format!("larder:shop:l:{name}"), "junk")).await;
        redis.run(("LPUSH", format!("larder:shop:e:{name}"), "junk")).await;

        assert_eq!(client.token(&guard).await, None);
        let token = client.mint_one(&guard).await;
        client.fill(Fill { unlock: vec![name.clone()], ..Fill::default() }).await.unwrap();
        let claim = client.lock(lock(&name), 7, LIFE).await.unwrap().remove(0);
        assert_eq!((claim.holder, claim.entry), (7, None));
        client.fill(fill(&name, 7)).await.unwrap();
        let found = client.read(vec![name.clone()], vec![guard]).await.unwrap();
        assert_eq!(*found.entries, [Some(name.into())]);
        assert_eq!(*found.tokens, [Some(token)]);
    }
    assert!(redis.keys("*:l:*").await.is_empty());
}

#[tokio::test]
async fn a_full_redis_refuses_to_store_and_still_invalidates_and_unlocks() {
    let redis = RedisServer::start().await;
    let early = Client::connect(&single(redis.url())).await;
    let token = early.mint_one(&row(1)).await;
    early.lock(lock("a"), 1, LIFE).await.unwrap();
    redis.run(("CONFIG", "SET", "maxmemory", 1)).await;

    // Newer servers take no new subscription when they are full.
    let client = Client::without_bus(&single(redis.url())).await;
    assert_refused(client.mint(vec![row(2)], LIFE).await);
    assert_refused(client.lock(lock("b"), 1, LIFE).await);
    assert_refused(client.fill(fill("a", 1)).await);
    assert_eq!(client.token(&row(1)).await, Some(token));
    client.delete(&row(1)).await;
    assert_eq!(early.messages().await, ["r:t:id:1"]);
    assert!(redis.keys("*").await.is_empty());
}

#[tokio::test]
async fn a_flood_of_stuck_reads_is_refused_and_holds_up_no_invalidation() {
    let redis = RedisServer::start().await;
    let proxy = redis.proxy().await;
    let client = Client::connect(&single(proxy.redis_url())).await;
    client.mint_one(&row(1)).await;
    let hold = proxy.hold_request("MGET");
    let mut reads: Vec<_> = (0..64)
        .map(|_| Box::pin(client.read(Vec::new(), vec![Guard::namespace(); 1024])))
        .collect();
    assert!(reads.iter_mut().all(|read| read.now_or_never().is_none()));
    hold.held().await;

    assert_refused(client.try_token(&row(1)).now_or_never().expect("a refusal does not wait"));
    in_time("the invalidation lands", client.delete(&row(1))).await;
    hold.release();
    assert!(join_all(reads).await.iter().all(Result::is_ok));
    assert_eq!(client.token(&row(1)).await, None);
}

#[tokio::test]
async fn every_call_to_a_stalled_redis_ends() {
    let redis = RedisServer::start().await;
    let (to, timeout) = (single(redis.url()), Duration::from_millis(300));
    let client = Client::with(&to, timeout, true).await;
    redis.pause();
    let calls = [
        client.read(Vec::new(), vec![row(1)]).map(|it| it.map(drop)).boxed(),
        client.read(Vec::new(), vec![row(2)]).map(|it| it.map(drop)).boxed(),
        client.mint(vec![row(1)], LIFE).map(|it| it.map(drop)).boxed(),
        client.fill(fill("a", 1)),
        Box::pin(async { client.invalidate(vec![row(1)], Vec::new(), Vec::new()).await.map(drop) }),
        client.probe(),
        Client::try_with(&to, timeout, true).map(|it| it.map(drop)).boxed(),
    ];
    in_time("the calls end", join_all(calls)).await.into_iter().for_each(assert_lost);
    assert!(client.cut().await.contains("did not answer within 300ms"));
}

#[tokio::test]
async fn a_closed_connection_is_a_cut_and_a_dropped_store_closes_its_own() {
    let redis = RedisServer::start().await;
    let proxy = redis.proxy().await;
    let to = single(proxy.redis_url());
    for connection in ["SUBSCRIBE", "MGET"] {
        let client = Client::connect(&to).await;
        assert_eq!(proxy.cut_on(connection), 1);
        assert!(client.cut().await.contains("closed"));
        assert_lost(client.probe().await);
    }

    let client = Client::without_bus(&to).await;
    eventually("only two connections are left", async || proxy.open_connections() == 2).await;
    let hold = proxy.hold_reply("*1\r\n_");
    let guard = row(1);
    tokio::select! {
        _ = join_all([client.try_token(&guard), client.try_token(&guard)]) => unreachable!(),
        () = hold.held() => drop(client),
    }
    let clients = async || redis.info("connected_clients").await.unwrap();
    hold.release();
    eventually("only the asker is connected", async || clients().await == "1").await;
}

#[tokio::test]
async fn a_store_that_probes_learns_how_busy_redis_is() {
    let redis = RedisServer::start().await;
    let client = Client::connect(&single(redis.url())).await;
    eventually("it has a share", async || {
        redis.run(("EVAL", "for n = 1, 1000000 do end", 0)).await;
        client.probe().await.unwrap();
        client.cpu_share() > 0.01
    })
    .await;
}
