//! Failovers in which two primaries never serve at once.

use std::time::Duration;

use larder_tests::{RedisServer, SentinelGroup, eventually};
use tokio::time::{sleep, timeout};

use super::Servers;

/// In milliseconds. Sentinels must not depose a live primary that waits for the CPU.
const PATIENT: u32 = 600_000;
const HASTY: u32 = 1_000;

/// For how long a replica misses the deletes of a primary that is about to die.
const LAG: Duration = Duration::from_millis(300);

/// Redis gives up a manual failover after five seconds.
const HANDOVER: Duration = Duration::from_secs(6);

pub async fn start_patient_sentinels() -> SentinelGroup {
    let group = SentinelGroup::behind_proxies().await;
    suspect_after(&group, PATIENT).await;
    group
}

async fn suspect_after(group: &SentinelGroup, millis: u32) {
    for sentinel in &group.sentinels {
        let setting = ("down-after-milliseconds", millis);
        sentinel.run(("SENTINEL", "SET", SentinelGroup::SERVICE, setting)).await;
    }
}

async fn in_step(replica: &RedisServer) {
    eventually("the replica follows its primary", async || {
        replica.info("master_link_status").await.as_deref() == Some("up")
    })
    .await;
}

impl Servers {
    /// Kills the key's primary while its replica lags, and brings it back as the new replica.
    pub async fn fail_over(&mut self, key: &str) {
        let (old, new) = self.pair_of(key).await;
        if let Self::Sentinel(group) = self {
            group.ready_to_fail_over().await;
        }
        let primary = self.server_mut(old);
        primary.run(("ACL", "SETUSER", "default", "-psync", "-sync")).await;
        primary.run(("CLIENT", "KILL", "TYPE", "replica")).await;
        sleep(LAG).await;
        primary.kill();
        if let Self::Sentinel(group) = self {
            suspect_after(group, HASTY).await;
        }
        eventually("the replica is promoted", async || self.primary_of(key).await == new).await;
        if let Self::Sentinel(group) = self {
            suspect_after(group, PATIENT).await;
        }
        self.restart(old).await;
        if let Self::Sentinel(group) = self {
            group.servers[old].follow(&group.servers[new]).await;
        }
        in_step(&self.all()[old]).await;
    }

    /// Has a cluster's primary hand over to its replica. It pauses its writes meanwhile.
    pub async fn hand_over(&self, key: &str) {
        let (old, new) = self.pair_of(key).await;
        eventually("the replica takes over", async || {
            let _ = self.all()[new].try_query::<()>(("CLUSTER", "FAILOVER")).await;
            let promoted = eventually("it is promoted", async || self.primary_of(key).await == new);
            timeout(HANDOVER, promoted).await.is_ok()
        })
        .await;
        in_step(&self.all()[old]).await;
    }

    /// The key's primary and its replica, once that is in step.
    async fn pair_of(&self, key: &str) -> (usize, usize) {
        let (primary, count) = (self.primary_of(key).await, self.all().len());
        let replica = (primary + count / 2) % count;
        in_step(&self.all()[replica]).await;
        (primary, replica)
    }
}
