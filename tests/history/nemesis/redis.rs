//! Faults of Redis, and of the links to it.

use std::time::Duration;

use fastrand::Rng;
use larder_tests::{Hold, Proxy, RedisServer, eventually};

use super::pause;
use crate::ledger::{Fate, Ledger, NODES};
use crate::node::NAMESPACE;
use crate::plan::Topology;
use crate::servers::Servers;

const BUS: &str = "bus1:0";
const HOT_ROW: &str = "g1:r:public.items:id:0";
const GUARD_VALUE: &str = "$16\r\n";

#[derive(Clone, Copy, Debug)]
pub enum RedisFault {
    /// One node is shut out: it misses what the others publish, and defers its own commits.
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
    /// Every reply takes most of the deadline, so no breaker opens.
    Crawl,
    /// A node hears the bus late, and gets its data on time.
    HoldBus,
    /// The reverse.
    HoldData,
    /// Deletes reach Redis late.
    HoldDeletes,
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
            Topology::Single => &[],
            Topology::Sentinel => &[FailOver],
            Topology::Cluster { .. } => &[MigrateSlot, MigrateSlot, FailOver, HandOver],
        };
        let of_servers = [Partition, Outage, Stall, Evict, Flush, Full, Restart];
        let of_links = [DelayLink, Crawl, HoldBus, HoldData, HoldDeletes, FreezeLink];
        [&of_servers[..], &of_links, particular].concat()
    }

    pub(super) async fn inflict(
        self,
        servers: &mut Servers,
        node: usize,
        ledger: &Ledger,
        random: &mut Rng,
    ) {
        // On a cluster, faults hit the shard or the slot of something that every node needs.
        let key = key(match self {
            Self::HoldBus => BUS,
            Self::HoldDeletes => HOT_ROW,
            _ => random.choice([BUS, "g1:N", HOT_ROW]).unwrap(),
        });
        let primary = servers.primary_of(&key).await;
        let server = &servers.all()[primary];
        let links: Vec<&Proxy> = (0..NODES).map(|node| servers.link(node, primary)).collect();
        match self {
            Self::Partition => {
                servers.shut_out(node).await;
                // A node that is killed meanwhile cannot start again until it is let in.
                let is_down = async || ledger.nodes[node].pulse.get() == 0;
                tokio::select! {
                    () = until_more(Fate::Deferred, 2, ledger) => {}
                    () = eventually("the node's commits are deferred", is_down) => {}
                }
                ledger.pause(random.i64(0..300)).await;
                servers.let_in(node).await;
            }
            Self::Outage => {
                for node in 0..NODES {
                    servers.shut_out(node).await;
                }
                ledger.pause(1_400).await;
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
                until_more(Fate::Returned, 10, ledger).await;
                servers.restart(primary).await;
            }
            Self::DelayLink => {
                for millis in [1, 2, 3, random.u64(5..40), 0] {
                    delay(links.iter().skip(node % 2).step_by(2), millis);
                    pause(millis.min(1) * 250).await;
                }
            }
            Self::Crawl => {
                delay(&links, random.u64(250..480));
                pause(3_000).await;
                delay(&links, 0);
            }
            Self::HoldBus => hold(&links, |link| link.hold_reply(&key), ledger, random).await,
            Self::HoldData => {
                hold(&links, |link| link.hold_reply(GUARD_VALUE), ledger, random).await
            }
            Self::HoldDeletes => {
                // The length tells the guard of a row from the key of a probe.
                let delete = format!("DEL\r\n${}\r\n{}", key.len(), key.trim_end_matches('0'));
                hold(&links, |link| link.hold_request(&delete), ledger, random).await;
            }
            Self::FreezeLink => {
                links[node].freeze();
                pause(random.u64(300..900)).await;
                links[node].thaw();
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

fn key(name: &str) -> String {
    format!("larder:{NAMESPACE}:{name}")
}

/// A fault that is counted in commits does as much harm on a slow machine as on a fast one.
async fn until_more(fate: Fate, count: i64, ledger: &Ledger) {
    let so_far = &ledger.transactions[fate as usize];
    let enough = so_far.get() + count;
    eventually(&format!("commits are {fate:?}"), async || so_far.get() >= enough).await;
}

fn delay<'a>(links: impl IntoIterator<Item = &'a &'a Proxy>, millis: u64) {
    links.into_iter().for_each(|link| link.delay(Duration::from_millis(millis)));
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

/// Again and again on every link, holds what the trap catches and all behind it.
async fn hold(links: &[&Proxy], trap: impl Fn(&Proxy) -> Hold, ledger: &Ledger, random: &mut Rng) {
    for _ in 0..12 {
        let _holds: Vec<_> = links.iter().copied().map(&trap).collect();
        ledger.pause(random.i64(20..120)).await;
    }
}
