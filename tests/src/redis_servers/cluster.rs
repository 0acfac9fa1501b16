use redis::Value;

use crate::{Port, RedisServer, eventually};

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

/// A Redis Cluster of three shards.
#[derive(Debug)]
pub struct RedisCluster {
    /// The three first primaries, then their replicas in the same order, if any.
    pub nodes: Vec<RedisServer>,
    gossip_ports: Vec<Port>,
}

impl RedisCluster {
    pub async fn start() -> Self {
        Self::with_nodes(SHARDS, false).await
    }

    /// Starts with one replica for each primary.
    pub async fn with_replicas() -> Self {
        Self::with_nodes(2 * SHARDS, false).await
    }

    /// The cluster names each node's [`front`](RedisServer::front). Gossip goes around them.
    pub async fn behind_proxies(replicas: bool) -> Self {
        Self::with_nodes(if replicas { 2 * SHARDS } else { SHARDS }, true).await
    }

    async fn with_nodes(count: usize, fronted: bool) -> Self {
        let mut cluster = Self { nodes: Vec::new(), gossip_ports: Vec::new() };
        for _ in 0..count {
            cluster.add_node(fronted).await;
        }
        for (index, replica) in cluster.nodes.iter().enumerate().skip(SHARDS) {
            let command = ("CLUSTER", "REPLICATE", id(&cluster.nodes[index - SHARDS]).await);
            eventually("the replica meets its primary", async || {
                replica.try_query::<()>(&command).await.is_ok()
            })
            .await;
            replica.synchronised().await;
        }
        cluster.healthy().await;
        cluster
    }

    async fn add_node(&mut self, fronted: bool) {
        let (index, gossip_port) = (self.nodes.len(), Port::reserve());
        let node = RedisServer::options()
            .fronted(fronted)
            .setting("cluster-enabled yes")
            .setting(format!("cluster-port {}", gossip_port.number()))
            .setting("cluster-node-timeout 3000")
            .setting("cluster-replica-validity-factor 0")
            .setting("cluster-allow-replica-migration no")
            // Clients are not told of a replica until something has been replicated.
            .setting("repl-ping-replica-period 1")
            .start()
            .await;
        node.run(("CLUSTER", "SET-CONFIG-EPOCH", index + 1)).await;
        if index < SHARDS {
            let (first, end) = (index * SLOTS / SHARDS, (index + 1) * SLOTS / SHARDS);
            node.run(("CLUSTER", "ADDSLOTSRANGE", first, end - 1)).await;
        }
        for (peer, peer_gossip) in self.nodes.iter().zip(&self.gossip_ports) {
            let ports = (peer.announced_port(), peer_gossip.number());
            node.run(("CLUSTER", "MEET", "127.0.0.1", ports)).await;
        }
        self.nodes.push(node);
        self.gossip_ports.push(gossip_port);
    }

    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(RedisServer::url).collect()
    }

    /// Waits until every running node says that all slots are served.
    pub async fn healthy(&self) {
        for node in self.running() {
            eventually("the cluster is healthy", async || {
                node.query::<String>(("CLUSTER", "INFO")).await.contains("cluster_state:ok")
            })
            .await;
        }
    }

    pub async fn slot_of(&self, key: impl AsRef<[u8]>) -> u16 {
        self.running().next().unwrap().query(("CLUSTER", "KEYSLOT", key.as_ref())).await
    }

    /// The index in `nodes` of the slot's primary, once the running nodes agree on it.
    pub async fn owner_of(&self, slot: u16) -> usize {
        let mut ports = Vec::new();
        eventually("the nodes agree on the slot's owner", async || {
            ports.clear();
            for node in self.running() {
                ports.push(owner_port(node, slot).await);
            }
            ports.iter().all(|port| port.is_some() && *port == ports[0])
        })
        .await;
        self.nodes.iter().position(|node| Some(node.announced_port()) == ports[0]).unwrap()
    }

    /// Marks a slot as moving to the next shard. Its keys stay where they are.
    pub async fn begin_migration(&self, slot: u16) -> Migration<'_> {
        let from = self.owner_of(slot).await;
        let to = self.primary_of((from + 1) % SHARDS).await;
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        target.run(("CLUSTER", "SETSLOT", slot, "IMPORTING", id(source).await)).await;
        source.run(("CLUSTER", "SETSLOT", slot, "MIGRATING", id(target).await)).await;
        Migration { cluster: self, slot, source, target }
    }

    /// Moves a slot and its keys to the next shard.
    pub async fn migrate(&self, slot: u16) {
        self.begin_migration(slot).await.finish().await;
    }

    /// Swaps the slot's primary with its replica. Both keep running.
    pub async fn fail_over(&self, slot: u16) {
        let replica = self.partner_of(self.owner_of(slot).await);
        self.nodes[replica].synchronised().await;
        // Needs no votes, so it does not depend on how far gossip has spread.
        self.nodes[replica].run(("CLUSTER", "FAILOVER", "TAKEOVER")).await;
        self.promoted(replica, slot).await;
    }

    /// Kills the slot's primary, waits until its replica is elected, and returns the dead index.
    pub async fn kill_owner(&mut self, slot: u16) -> usize {
        let owner = self.owner_of(slot).await;
        let replica = self.partner_of(owner);
        self.nodes[replica].synchronised().await;
        self.nodes[owner].kill();
        self.promoted(replica, slot).await;
        owner
    }

    async fn promoted(&self, replica: usize, slot: u16) {
        eventually("the replica takes over", async || self.owner_of(slot).await == replica).await;
        self.healthy().await;
    }

    fn partner_of(&self, index: usize) -> usize {
        assert!(self.nodes.len() > SHARDS, "this cluster was started without replicas");
        (index + SHARDS) % self.nodes.len()
    }

    async fn primary_of(&self, shard: usize) -> usize {
        let first = &self.nodes[shard];
        let leads = first.is_running() && first.info("role").await.as_deref() == Some("master");
        if leads { shard } else { self.partner_of(shard) }
    }

    fn running(&self) -> impl Iterator<Item = &RedisServer> {
        self.nodes.iter().filter(|node| node.is_running())
    }
}

/// A slot on its way from one primary to another. Clients get `ASK` for the keys that have moved.
#[derive(Debug)]
pub struct Migration<'a> {
    cluster: &'a RedisCluster,
    slot: u16,
    pub source: &'a RedisServer,
    pub target: &'a RedisServer,
}

impl Migration<'_> {
    /// Moves up to `limit` keys and returns how many there were.
    pub async fn move_keys(&self, limit: usize) -> usize {
        let keys: Vec<Vec<u8>> =
            self.source.query(("CLUSTER", "GETKEYSINSLOT", self.slot, limit)).await;
        if !keys.is_empty() {
            let target = ("127.0.0.1", self.target.port());
            self.source.run(("MIGRATE", target, "", 0, 30_000, "REPLACE", "KEYS", &keys)).await;
        }
        keys.len()
    }

    /// Moves the remaining keys and hands the slot over.
    pub async fn finish(self) {
        while self.move_keys(1_000).await > 0 {}
        let command = ("CLUSTER", "SETSLOT", self.slot, "NODE", id(self.target).await);
        self.target.run(&command).await;
        self.source.run(&command).await;
        self.cluster.owner_of(self.slot).await;
    }
}

async fn id(node: &RedisServer) -> String {
    node.query(("CLUSTER", "MYID")).await
}

/// The port of the slot's primary, as `node` sees it.
async fn owner_port(node: &RedisServer, slot: u16) -> Option<u16> {
    let ranges: Vec<Vec<Value>> = node.query(("CLUSTER", "SLOTS")).await;
    ranges.iter().find_map(|range| match range.as_slice() {
        [Value::Int(first), Value::Int(last), Value::Array(primary), ..]
            if (*first..=*last).contains(&slot.into()) =>
        {
            redis::from_redis_value_ref(&primary[1]).ok()
        }
        _ => None,
    })
}
