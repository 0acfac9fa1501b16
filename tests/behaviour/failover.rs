//! Nodes leave a primary that is being replaced, and trust nothing that it minted.

use larder_redis::Topology;
use larder_tests::{RedisServer, SentinelGroup, eventually};

use crate::stores::{Client, assert_lost, documented_rules, key_of, row, single};

const SERVICE: &str = SentinelGroup::SERVICE;

fn through(group: &SentinelGroup, primary: &str) -> Topology {
    Topology::Sentinel { sentinels: group.urls(), primary: primary.into() }
}

#[tokio::test]
async fn a_demoted_primary_answers_nothing_on_sockets_that_stay_open() {
    let (redis, mut gone) = (RedisServer::start().await, RedisServer::start().await);
    gone.kill();
    let client = Client::connect(&single(redis.url())).await;
    client.mint_one(&row(1)).await;

    redis.run(("REPLICAOF", "127.0.0.1", gone.port())).await;
    assert_lost(client.try_token(&row(1)).await);
    assert_lost(client.probe().await);
    assert_lost(client.invalidate(vec![row(1)], Vec::new(), Vec::new()).await);
}

#[tokio::test]
async fn a_primary_that_refuses_writes_for_want_of_replicas_answers_no_read_or_probe() {
    let redis = RedisServer::start().await;
    let client = Client::connect(&single(redis.url())).await;
    client.mint_one(&row(1)).await;

    redis.run(("CONFIG", "SET", "min-replicas-to-write", 1)).await;
    assert_lost(client.try_token(&row(1)).await);
    assert_lost(client.probe().await);
}

#[tokio::test]
async fn sentinels_lead_to_the_successor_after_a_command_and_after_a_crash() {
    let mut group = SentinelGroup::start().await;
    let to = through(&group, SERVICE);
    for crash in [false, true] {
        group.ready_to_fail_over().await;
        let before = Client::connect(&to).await;
        let old = before.mint_one(&row(1)).await;
        for server in &group.servers {
            eventually("the guard is replicated", async || server.keys("*").await.len() == 1).await;
        }
        if crash {
            group.kill_primary().await;
        } else {
            group.fail_over().await;
        }
        before.cut().await;
        assert_lost(before.try_token(&row(1)).await);

        let after = Client::connect(&to).await;
        assert_eq!(after.token(&row(1)).await, None);
        let new = after.mint_one(&row(1)).await;
        assert_ne!(new, old);
        let stored: Vec<u8> = group.primary().await.query(("GET", key_of(&row(1)))).await;
        assert!(stored.ends_with(&new.to_be_bytes()));
    }
}

#[tokio::test]
async fn nodes_leave_the_old_primary_before_its_successor_is_promoted() {
    let group = SentinelGroup::start().await;
    let to = through(&group, SERVICE);
    let client = Client::without_bus(&to).await;

    // The failover stays at the step before the promotion.
    let leader = &group.sentinels[2];
    leader.run(("SENTINEL", "SET", SERVICE, "failover-timeout", 600_000)).await;
    group.servers[1].run(("ACL", "SETUSER", "default", "-replicaof", "-slaveof")).await;
    eventually("the failover is under way", async || {
        let _ = leader.try_query::<()>(("SENTINEL", "FAILOVER", SERVICE)).await;
        let state: redis::Value = leader.query(("SENTINEL", "MASTER", SERVICE)).await;
        format!("{state:?}").contains("wait_promotion")
    })
    .await;

    assert!(client.cut().await.contains("replacing the primary"));
    assert_lost(client.invalidate(vec![row(1)], Vec::new(), Vec::new()).await);
    assert!(Client::fault(&to).await.to_string().contains("replacing the primary"));
    assert_eq!(group.servers[0].info("role").await.unwrap(), "master");
}

#[tokio::test]
async fn a_sentinel_that_is_behind_or_away_misleads_nobody() {
    let mut group = SentinelGroup::start().await;
    group.fail_over().await;
    let primary = group.primary_index().await;
    let stray = RedisServer::start().await;
    group.sentinels[0].run(("SENTINEL", "REMOVE", SERVICE)).await;
    group.sentinels[0].run(("SENTINEL", "MONITOR", SERVICE, "127.0.0.1", stray.port(), 2)).await;
    group.sentinels[1].kill();

    Client::connect(&through(&group, SERVICE)).await.mint_one(&row(1)).await;
    assert!(stray.keys("*").await.is_empty());
    assert_eq!(group.servers[primary].keys("*").await.len(), 1);
}

#[tokio::test]
async fn the_primary_and_the_sentinels_have_passwords_of_their_own() {
    let group = SentinelGroup::start().await;
    let rules = documented_rules(None);
    group.servers[0].run(("ACL", "SETUSER", "app", "on", ">one", rules)).await;
    let sentinel = &group.sentinels[0];
    sentinel
        .run(("ACL", "SETUSER", "watch", "on", ">two", documented_rules(Some("A sentinel"))))
        .await;
    let to = |password: &str, primary: &str| Topology::Sentinel {
        sentinels: vec![format!("redis://watch:{password}@127.0.0.1:{}", sentinel.port())],
        primary: primary.into(),
    };

    let client = Client::connect(&to("two", " redis://app:one@larder/3 ")).await;
    let token = client.mint_one(&row(1)).await;
    let direct = Client::connect(&single(format!("{}/3", group.servers[0].url()))).await;
    assert_eq!(direct.token(&row(1)).await, Some(token));
    direct.delete(&row(1)).await;
    assert_eq!(client.messages().await, ["r:t:id:1"]);

    for (wrong, cause) in [
        (to("two", "redis://app:two@larder"), "refused the user name or password"),
        (to("one", SERVICE), "sentinel 127.0.0.1"),
        (to("two", "other"), "knows no `other`"),
        (single(sentinel.url()), "is a sentinel"),
    ] {
        let given = Client::unusable(&wrong).await;
        assert!(given.contains(cause), "{given}");
    }
}
