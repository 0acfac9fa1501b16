//! Faults of Redis, and of the links to it.

use std::time::Duration;

use fastrand::Rng;
use larder_tests::RedisServer;

use super::pause;
use crate::ledger::{Ledger, NODES};
use crate::node::NAMESPACE;
use crate::plan::Topology;
use crate::servers::Servers;

const BUS_MESSAGE: &str = "$7\r\nmessage";
const GUARD_VALUE: &str = "$16\r\n";

#[derive(Clone, Copy, Debug)]
pub enum RedisFault {
    /// One node is shut out, and misses what the others publish.
    Partition,
    /// All are, for over a second, while Redis keeps its data. They come back one by one.
    Outage,
    /// SIGSTOP, for less or more than the deadline of a call.
    Stall,
    Evict,
    Flush,
    Full,
    /// From a snapshot that holds guards which were deleted since.
    Restart,
    DelayLink,
    /// A node hears the bus late, and gets its data on time.
    HoldBus,
    /// The reverse.
    HoldData,
    /// Nothing passes, and nothing closes.
    FreezeLink,
    FailOver,
    HandOver,
    MigrateSlot,
}

impl RedisFault {
    pub fn all_on(topology: Topology) -> Vec<Self> {
        use RedisFault::*;
        let particular: &[Self] = match topology {
            Topology::Single => &[DelayLink, HoldBus, HoldData, FreezeLink],
            Topology::Sentinel => &[FailOver],
            Topology::Cluster { .. } => &[MigrateSlot, MigrateSlot, FailOver, HandOver],
        };
        [&[Partition, Outage, Stall, Evict, Flush, Full, Restart], particular].concat()
    }

    pub(super) async fn inflict(
        self,
        servers: &mut Servers,
        node: usize,
        ledger: &Ledger,
        random: &mut Rng,
    ) {
        let key = vital_key(random);
        let primary = servers.primary_of(&key).await;
        let server = &servers.all()[primary];
        match self {
            Self::Partition => {
                servers.shut_out(node).await;
                pause(random.u64(100..500)).await;
                servers.let_in(node).await;
            }
            Self::Outage => {
                for node in 0..NODES {
                    servers.shut_out(node).await;
                }
                pause(1_100).await;
                for later in 0..NODES {
                    servers.let_in((node + later) % NODES).await;
                    pause(150).await;
                }
            }
            Self::Stall => {
                server.pause();
                pause(random.u64(100..900)).await;
                server.resume();
            }
            Self::Evict => evict(server, random).await,
            Self::Flush => server.run("FLUSHALL").await,
            Self::Full => {
                server.run(("CONFIG", "SET", "maxmemory", 1)).await;
                pause(300).await;
                server.run(("CONFIG", "SET", "maxmemory", 0)).await;
            }
            Self::Restart => {
                // Refused while a replica's snapshot is being made, which then serves as well.
                let _ = server.try_query::<()>("SAVE").await;
                pause(400).await;
                servers.restart(primary).await;
            }
            Self::DelayLink => {
                for millis in [1, 2, 3, random.u64(5..40), 0] {
                    (0..NODES).for_each(|node| {
                        servers.link(node).delay(Duration::from_millis(millis * (node as u64 % 2)))
                    });
                    pause(millis.min(1) * 250).await;
                }
            }
            Self::HoldBus => hold_replies(servers, BUS_MESSAGE, ledger, random).await,
            Self::HoldData => hold_replies(servers, GUARD_VALUE, ledger, random).await,
            Self::FreezeLink => {
                servers.link(node).freeze();
                pause(random.u64(300..900)).await;
                servers.link(node).thaw();
            }
            Self::FailOver => servers.fail_over(&key).await,
            Self::HandOver => servers.hand_over(&key).await,
            Self::MigrateSlot => {
                let Servers::Cluster(cluster) = servers else { panic!("there are no slots") };
                let migration = cluster.begin_migration(cluster.slot_of(&key).await).await;
                pause(200).await;
                migration.move_keys(1).await;
                pause(200).await;
                migration.finish().await;
            }
        }
    }
}

/// On a cluster, faults hit the shard or the slot of something that every node needs.
fn vital_key(random: &mut Rng) -> String {
    let name = random.choice(["bus1:0", "g1:N", "g1:r:public.items:id:0"]).unwrap();
    format!("larder:{NAMESPACE}:{name}")
}

/// Deletes guards, entries and locks alike, and tells nobody.
async fn evict(server: &RedisServer, random: &mut Rng) {
    let mut connection = server.connect().await.unwrap();
    for _ in 0..5 {
        let mut deletes = redis::pipe();
        deletes.cmd("PING");
        for key in server.keys("*").await.into_iter().filter(|_| random.u8(..4) == 0) {
            deletes.del(key);
        }
        deletes.exec_async(&mut connection).await.unwrap();
        pause(50).await;
    }
}

/// Again and again on every node, holds the next reply that has `bytes` and all behind it.
async fn hold_replies(servers: &Servers, bytes: &str, ledger: &Ledger, random: &mut Rng) {
    for _ in 0..12 {
        let _holds: Vec<_> = (0..NODES).map(|node| servers.link(node).hold_reply(bytes)).collect();
        ledger.pause(random.i64(20..120)).await;
    }
}
