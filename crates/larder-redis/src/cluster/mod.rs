//! Redis Cluster, over connections to each primary.
//!
//! The client's cluster connection hides which node answered and reconnects silently, while a
//! guard counts only on the incarnation that minted it. So commands are routed here.

mod redirect;
mod seeds;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use larder_core::store::Fault;
use parking_lot::RwLock;
use redis::ConnectionInfo;
use redis::cluster_routing::Slot;

pub(crate) use self::seeds::Seeds;
use self::seeds::{Address, node_at};
use crate::fault::Outcome;
use crate::generation::Generation;
use crate::service::Mode;
use crate::shard::Shard;

const SLOTS: usize = 16384;

/// The most nodes that Redis recommends for a cluster.
const MAX_NODES: usize = 1000;

/// A primary, and the connections to it.
#[derive(Clone)]
struct Node {
    address: Arc<Address>,
    shard: Arc<Shard>,
}

pub(crate) struct Cluster {
    generation: Arc<Generation>,
    /// How to connect to a node, but for its address.
    template: ConnectionInfo,
    owners: RwLock<HashMap<Slot, Node>>,
    /// Locked while a node that a redirect named is being opened.
    nodes: tokio::sync::Mutex<Vec<Node>>,
}

impl Cluster {
    pub async fn open(seeds: &Seeds, generation: &Arc<Generation>) -> Outcome<Self> {
        let (template, slots) = seeds.discover(generation).await?;
        let opening = slots.keys().map(|address| open_node(&template, address, generation));
        let nodes = try_join_all(opening.collect::<Vec<_>>()).await?;
        let mut owners = HashMap::with_capacity(SLOTS);
        for (node, slots) in nodes.iter().zip(slots.values()) {
            owners.extend(slots.iter().map(|&slot| (slot, node.clone())));
        }
        if owners.len() < SLOTS {
            return Err(unserved());
        }
        let generation = generation.clone();
        Ok(Self { generation, template, owners: owners.into(), nodes: nodes.into() })
    }

    /// The primary that owns the slot of the bus, and how to connect to it.
    pub fn owner_of_bus(&self) -> Outcome<(Arc<Shard>, ConnectionInfo)> {
        let node = self.owner_of(Slot::for_key(self.generation.keys.channel()))?;
        Ok((node.shard, node_at(&self.template, &node.address)))
    }

    pub fn owner(&self, key: &[u8]) -> Outcome<Arc<Shard>> {
        Ok(self.owner_of(Slot::for_key(key))?.shard)
    }

    fn owner_of(&self, slot: Slot) -> Outcome<Node> {
        self.owners.read().get(&slot).cloned().ok_or_else(unserved)
    }

    /// The node at `address`, which may have joined since the store opened.
    async fn node(&self, address: &Address) -> Outcome<Node> {
        let find_or_open = async {
            let mut nodes = self.nodes.lock().await;
            if let Some(node) = nodes.iter().find(|node| *node.address == *address) {
                return Ok(node.clone());
            }
            if nodes.len() >= MAX_NODES {
                return Err(Fault::Lost(format!("the cluster has over {MAX_NODES} primaries")));
            }
            let node = open_node(&self.template, address, &self.generation).await;
            let node = node.map_err(|fault| self.generation.cut(fault.to_string()))?;
            nodes.push(node.clone());
            Ok(node)
        };
        self.generation.while_alive(find_or_open).await?
    }
}

async fn open_node(
    template: &ConnectionInfo,
    address: &Address,
    generation: &Arc<Generation>,
) -> Outcome<Node> {
    let mut shard = Shard::open(&node_at(template, address), generation, Mode::Cluster).await?;
    shard.data.follow_epoch().await?;
    Ok(Node { address: address.clone().into(), shard: shard.into() })
}

fn unserved() -> Fault {
    Fault::Lost("some slots of the cluster have no primary".into())
}
