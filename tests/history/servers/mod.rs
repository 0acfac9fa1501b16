//! The Redis servers of a run, whatever their topology.

mod failover;

use larder::CacheBuilder;
use larder_tests::{Proxy, RedisCluster, RedisServer, SentinelGroup};
use serde::{Deserialize, Serialize};

use crate::ledger::NODES;
use crate::plan::Topology;

pub enum Servers {
    /// With a link for each node.
    Single(RedisServer, Vec<Proxy>),
    /// These two hand out their own addresses, so all nodes share each server's proxy. To
    /// be shut out alone, each has a user of its own.
    Sentinel(SentinelGroup),
    Cluster(RedisCluster),
}

/// How one node reaches Redis.
#[derive(Clone, Serialize, Deserialize)]
pub enum Address {
    Single(String),
    Sentinel(Vec<String>, String),
    Cluster(Vec<String>),
}

impl Address {
    pub fn configure(&self, cache: CacheBuilder) -> CacheBuilder {
        match self {
            Self::Single(url) => cache.redis(url),
            Self::Sentinel(sentinels, primary) => cache.redis_sentinel(sentinels, primary),
            Self::Cluster(nodes) => cache.redis_cluster(nodes),
        }
    }
}

impl Servers {
    pub async fn start(topology: Topology) -> Self {
        let servers = match topology {
            Topology::Single => {
                let (server, mut links) = (RedisServer::start().await, Vec::new());
                for _ in 0..NODES {
                    links.push(server.proxy().await);
                }
                Self::Single(server, links)
            }
            Topology::Sentinel => Self::Sentinel(failover::start_patient_sentinels().await),
            Topology::Cluster { replicas } => {
                Self::Cluster(RedisCluster::behind_proxies(replicas).await)
            }
        };
        for server in servers.all() {
            add_users(server).await;
        }
        servers
    }

    pub fn address_for(&self, node: usize) -> Address {
        let url = |host: &str| format!("redis://{}:secret@{host}", user(node));
        match self {
            Self::Single(_, links) => Address::Single(links[node].redis_url()),
            Self::Sentinel(group) => Address::Sentinel(group.urls(), url(SentinelGroup::SERVICE)),
            Self::Cluster(cluster) => {
                let url =
                    |server: &RedisServer| url(&format!("127.0.0.1:{}", server.announced_port()));
                Address::Cluster(cluster.nodes.iter().map(url).collect())
            }
        }
    }

    pub fn all(&self) -> &[RedisServer] {
        match self {
            Self::Single(server, _) => std::slice::from_ref(server),
            Self::Sentinel(group) => &group.servers,
            Self::Cluster(cluster) => &cluster.nodes,
        }
    }

    fn server_mut(&mut self, index: usize) -> &mut RedisServer {
        match self {
            Self::Single(server, _) => server,
            Self::Sentinel(group) => &mut group.servers[index],
            Self::Cluster(cluster) => &mut cluster.nodes[index],
        }
    }

    /// The index in [`all`](Self::all) of the primary that holds a key.
    pub async fn primary_of(&self, key: &str) -> usize {
        match self {
            Self::Single(..) => 0,
            Self::Sentinel(group) => group.primary_index().await,
            Self::Cluster(cluster) => cluster.owner_of(cluster.slot_of(key).await).await,
        }
    }

    /// The proxy between a node and a server.
    pub fn link(&self, node: usize, server: usize) -> &Proxy {
        match self {
            Self::Single(_, links) => &links[node],
            _ => self.all()[server].front(),
        }
    }

    /// Cuts a node's connections and refuses new ones.
    pub async fn shut_out(&self, node: usize) {
        if let Self::Single(_, links) = self {
            return links[node].refuse();
        }
        for server in self.all() {
            server.run(("ACL", "SETUSER", user(node), "off")).await;
            server.run(("CLIENT", "KILL", "USER", user(node))).await;
        }
    }

    pub async fn let_in(&self, node: usize) {
        if let Self::Single(_, links) = self {
            return links[node].accept();
        }
        for server in self.all() {
            server.run(("ACL", "SETUSER", user(node), "on")).await;
        }
    }

    /// Kills a server if it runs, and starts it from its last snapshot.
    pub async fn restart(&mut self, index: usize) {
        let server = self.server_mut(index);
        server.restart().await;
        add_users(server).await;
        if let Self::Cluster(cluster) = self {
            cluster.healthy().await;
        }
    }
}

fn user(node: usize) -> String {
    format!("node{node}")
}

async fn add_users(server: &RedisServer) {
    for node in 0..NODES {
        server.run(("ACL", "SETUSER", user(node), "on", ">secret", "~*", "&*", "+@all")).await;
    }
}
