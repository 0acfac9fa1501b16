//! Redis Cluster: many slots, slots that move, and shards that fail over.

use larder_core::guard::Guard;
use larder_core::store::{Fill, Lock};
use larder_redis::Topology;
use larder_tests::{Migration, RedisCluster, RedisServer, eventually};

use crate::stores::{
    Client, LIFE, assert_lost, assert_refused, documented_rules, key_of, row, single,
};

const BUS: &str = "larder:shop:bus1:0";

fn through(node: &RedisServer) -> Topology {
    Topology::Cluster { nodes: vec![node.url()] }
}

async fn guards_on_each(cluster: &RedisCluster) -> Vec<usize> {
    let mut counts = Vec::new();
    for node in &cluster.nodes {
        counts.push(node.keys("*:g1:*").await.len());
    }
    counts
}

#[tokio::test]
async fn keys_spread_over_all_shards() {
    let cluster = RedisCluster::start().await;
    let (a, b) = (through(&cluster.nodes[0]), through(&cluster.nodes[1]));
    let (a, b) = (Client::connect(&a).await, Client::connect(&b).await);
    let guards: Vec<_> = (0..3000).map(row).collect();
    let names: Vec<_> = (0..100).map(|id| id.to_string()).collect();
    let tokens = a.mint(guards.clone(), LIFE).await.unwrap();
    assert!(guards_on_each(&cluster).await.iter().all(|&count| count > 900));

    let locks = || {
        names.iter().map(|name| Lock { name: name.clone(), entry: Some(name.clone()) }).collect()
    };
    a.lock(locks(), 1, LIFE).await.unwrap();
    let entries = names.iter().map(|name| (name.clone(), name.clone().into(), LIFE)).collect();
    a.fill(Fill { entries, unlock: names.clone(), owner: 1, ..Fill::default() }).await.unwrap();
    let claims = b.lock(locks(), 2, LIFE).await.unwrap();
    assert!(claims.iter().all(|claim| claim.holder == 2 && claim.entry.is_some()));

    let found = b.read(names.clone(), guards).await.unwrap();
    assert!(found.entries.into_iter().eq(names.into_iter().map(|name| Some(name.into()))));
    assert!(found.tokens.into_iter().eq(tokens.into_iter().map(Some)));
}

#[tokio::test]
async fn an_invalidation_of_many_slots_lands_at_every_step_of_a_migration() {
    let cluster = RedisCluster::start().await;
    let rules = (documented_rules(None), documented_rules(Some("Cluster")));
    for node in &cluster.nodes {
        node.run(("ACL", "SETUSER", "app", "on", ">secret", &rules)).await;
    }
    let nodes = vec![format!("redis://app:secret@127.0.0.1:{}", cluster.nodes[0].port())];
    let to = Topology::Cluster { nodes };
    let (writer, reader) = (Client::connect(&to).await, Client::connect(&to).await);
    let guards: Vec<_> = (0..200).map(row).collect();
    for (step, moving) in guards.iter().take(3).enumerate() {
        let tokens = reader.mint(guards.clone(), LIFE).await.unwrap();
        let migration = cluster.begin_migration(cluster.slot_of(key_of(moving)).await).await;
        match step {
            0 => assert_eq!(reader.token(moving).await, Some(tokens[0])),
            1 => {
                assert_eq!(migration.move_keys(10).await, 1);
                assert_eq!(reader.token(moving).await, None);
                assert_refused(reader.mint(vec![moving.clone()], LIFE).await);
            }
            _ => {}
        }
        let mut unfinished = Some(migration);
        if let Some(migration) = unfinished.take_if(|_| step == 2) {
            migration.finish().await;
        }

        writer.invalidate(guards.clone(), b"all".into(), Vec::new()).await.unwrap();
        assert_eq!(guards_on_each(&cluster).await, [0, 0, 0], "step {step}");
        assert_eq!(reader.messages().await.len(), step + 1);
        if let Some(migration) = unfinished {
            migration.finish().await;
        }
    }
    assert!(!writer.is_cut() && !reader.is_cut());
}

#[tokio::test]
async fn a_message_waits_for_the_deletes_on_other_shards() {
    let cluster = RedisCluster::start().await;
    let bus = cluster.owner_of(cluster.slot_of(BUS).await).await;
    let (bus, slow) = (&cluster.nodes[bus], &cluster.nodes[(bus + 1) % 3]);
    let (writer, reader) =
        (Client::connect(&through(bus)).await, Client::connect(&through(bus)).await);
    let guards: Vec<_> = (0..50).map(row).collect();
    writer.mint(guards.clone(), LIFE).await.unwrap();

    slow.run(("CLIENT", "PAUSE", 60_000, "WRITE")).await;
    let (outcome, ()) = tokio::join!(writer.invalidate(guards, b"all".into(), Vec::new()), async {
        eventually("one shard has deleted", async || bus.keys("*").await.is_empty()).await;
        assert!(reader.messages().await.is_empty());
        slow.run(("CLIENT", "UNPAUSE")).await;
    });
    outcome.unwrap();
    assert_eq!(reader.messages().await, ["all"]);
}

#[tokio::test]
async fn both_ends_hear_the_bus_while_its_slot_moves() {
    let cluster = RedisCluster::start().await;
    let to = through(&cluster.nodes[0]);
    let (writer, early) = (Client::without_bus(&to).await, Client::connect(&to).await);
    let slot = cluster.slot_of(BUS).await;
    let migration = cluster.begin_migration(slot).await;

    // The target may take over at any moment, and the source would not know at once.
    let published = async || migration.target.info("cmdstat_spublish").await;
    migration.target.run(("CONFIG", "RESETSTAT")).await;
    writer.delete(&row(1)).await;
    assert!(published().await.is_some_and(|calls| calls.starts_with("calls=1,")));
    assert_eq!(early.messages().await, ["r:t:id:1"]);

    migration.finish().await;
    early.cut().await;
    let late = Client::connect(&to).await;
    writer.delete(&row(2)).await;
    assert_eq!(late.messages().await, ["r:t:id:2"]);
}

#[tokio::test]
async fn a_shard_that_has_lost_the_bus_without_knowing_answers_no_probe() {
    let cluster = RedisCluster::start().await;
    for node in &cluster.nodes {
        node.run(("CONFIG", "SET", "cluster-node-timeout", 600_000)).await;
    }
    let client = Client::connect(&through(&cluster.nodes[0])).await;
    let slot = cluster.slot_of(BUS).await;
    let Migration { source, target, .. } = cluster.begin_migration(slot).await;
    client.probe().await.unwrap();

    // The source ignores a claim from a lower epoch, and the target ignores nodes that it forgot.
    source.run(("CLUSTER", "BUMPEPOCH")).await;
    target.run(("CLUSTER", "RESET", "SOFT")).await;
    target.run(("CLUSTER", "ADDSLOTSRANGE", 0, 16383)).await;
    eventually("the target takes messages", async || {
        target.try_query::<()>(("SPUBLISH", BUS, "unheard")).await.is_ok()
    })
    .await;
    let fault = client.probe().await.unwrap_err();
    assert_eq!(fault.to_string(), "the slot of the bus has moved");
}

#[tokio::test]
async fn a_deleted_guard_that_returns_with_its_slot_is_foreign() {
    let cluster = RedisCluster::start().await;
    let client = Client::without_bus(&through(&cluster.nodes[0])).await;
    let (guard, key) = (Guard::namespace(), key_of(&Guard::namespace()));
    let slot = cluster.slot_of(&key).await;
    let owner = async || &cluster.nodes[cluster.owner_of(slot).await];
    let home = owner().await.port();
    client.mint_one(&guard).await;
    let stored: Vec<u8> = owner().await.query(("GET", &key)).await;

    cluster.migrate(slot).await;
    assert_eq!(client.token(&guard).await, None);
    client.delete(&guard).await;
    // What a lagging replica of that shard would hold after its promotion.
    owner().await.run(("SET", &key, stored)).await;
    cluster.migrate(slot).await;
    cluster.migrate(slot).await;
    assert_eq!(owner().await.port(), home);
    assert_eq!(client.token(&guard).await, None);
}

#[tokio::test]
async fn a_shard_that_fails_over_loses_only_its_own_guards() {
    let mut cluster = RedisCluster::with_replicas().await;
    let to = Topology::Cluster { nodes: cluster.urls() };
    let guards: Vec<_> = (0..60).map(row).collect();
    let slot = cluster.slot_of(key_of(&guards[0])).await;
    for crash in [false, true] {
        let before = Client::connect(&to).await;
        let old = before.mint(guards.clone(), LIFE).await.unwrap();
        let copies = async || guards_on_each(&cluster).await.iter().sum::<usize>();
        eventually("the guards are replicated", async || copies().await == 120).await;
        let held = cluster.nodes[cluster.owner_of(slot).await].keys("*").await;
        if crash {
            cluster.kill_owner(slot).await;
        } else {
            cluster.fail_over(slot).await;
        }
        assert!(!matches!(before.try_token(&guards[0]).await, Ok(Some(_))));

        let found = Client::connect(&to).await.read(Vec::new(), guards.clone()).await.unwrap();
        for ((guard, old), new) in guards.iter().zip(old).zip(found.tokens) {
            assert_eq!(new, (!held.contains(&key_of(guard).into_bytes())).then_some(old));
        }
    }
}

#[tokio::test]
async fn a_primary_that_is_cut_off_from_the_cluster_answers_no_read() {
    let mut cluster = RedisCluster::start().await;
    let client = Client::without_bus(&through(&cluster.nodes[0])).await;
    client.mint_one(&row(1)).await;
    let owner = cluster.owner_of(cluster.slot_of(key_of(&row(1))).await).await;
    let lonely = cluster.nodes.remove(owner);
    lonely.run(("CONFIG", "SET", "cluster-allow-reads-when-down", "yes")).await;
    cluster.nodes.iter().for_each(RedisServer::pause);
    eventually("the primary misses its peers", async || {
        lonely.query::<String>(("CLUSTER", "INFO")).await.contains("cluster_state:fail")
    })
    .await;
    assert_lost(client.try_token(&row(1)).await);
}

#[tokio::test]
async fn the_wrong_kind_of_server_is_named() {
    let (cluster, alone) = (RedisCluster::start().await, RedisServer::start().await);
    let cause = Client::unusable(&single(cluster.nodes[0].url())).await;
    assert!(cause.contains("is a cluster node"), "{cause}");
    let cause = Client::unusable(&through(&alone)).await;
    assert!(cause.contains("cluster support disabled"), "{cause}");
}
