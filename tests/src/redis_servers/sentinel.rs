use std::collections::HashMap;

use crate::{RedisServer, eventually};

type Fields = HashMap<String, String>;

/// A primary and a replica, watched by three sentinels that fail over within seconds.
#[derive(Debug)]
pub struct SentinelGroup {
    pub sentinels: Vec<RedisServer>,
    /// The first starts as the primary.
    pub servers: Vec<RedisServer>,
}

impl SentinelGroup {
    /// The name under which the sentinels know the primary.
    pub const SERVICE: &str = "larder";

    pub async fn start() -> Self {
        Self::start_with(false).await
    }

    /// The sentinels name each server's [`front`](RedisServer::front).
    pub async fn behind_proxies() -> Self {
        Self::start_with(true).await
    }

    async fn start_with(fronted: bool) -> Self {
        let primary = RedisServer::options().fronted(fronted).start().await;
        let replica = RedisServer::options().fronted(fronted).start().await;
        replica.follow(&primary).await;
        let mut sentinels = Vec::new();
        for _ in 0..3 {
            sentinels.push(start_sentinel(&primary).await);
        }
        let group = Self { sentinels, servers: vec![primary, replica] };
        group.ready_to_fail_over().await;
        group
    }

    /// The sentinels' URLs.
    pub fn urls(&self) -> Vec<String> {
        self.sentinels.iter().map(RedisServer::url).collect()
    }

    /// The index in `servers` of the primary, once the running sentinels agree on it.
    pub async fn primary_index(&self) -> usize {
        let mut ports = Vec::new();
        eventually("the sentinels agree on the primary", async || {
            ports.clear();
            for sentinel in self.running_sentinels() {
                let command = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::SERVICE);
                ports.push(sentinel.query::<(String, u16)>(command).await.1);
            }
            ports.iter().all(|port| *port == ports[0])
        })
        .await;
        self.servers.iter().position(|server| server.announced_port() == ports[0]).unwrap()
    }

    pub async fn primary(&self) -> &RedisServer {
        &self.servers[self.primary_index().await]
    }

    /// Promotes the replica while the primary runs, and waits until the sentinels name it.
    ///
    /// The old primary takes writes until the sentinels demote it, a moment later.
    pub async fn fail_over(&self) {
        self.ready_to_fail_over().await;
        let old = self.primary_index().await;
        let sentinel = self.running_sentinels().next().unwrap();
        eventually("the replica is promoted", async || {
            if self.primary_index().await != old {
                return true;
            }
            // Refused while one is under way. Asking again outlasts one that was abandoned.
            let _ = sentinel.try_query::<()>(("SENTINEL", "FAILOVER", Self::SERVICE)).await;
            false
        })
        .await;
    }

    /// Kills the primary, waits until the sentinels have replaced it, and returns its index.
    pub async fn kill_primary(&mut self) -> usize {
        self.ready_to_fail_over().await;
        let old = self.primary_index().await;
        self.servers[old].kill();
        eventually("the replica is promoted", async || self.primary_index().await != old).await;
        old
    }

    /// Waits until every sentinel knows its peers and a replica that is in step.
    pub async fn ready_to_fail_over(&self) {
        for sentinel in self.running_sentinels() {
            eventually("the sentinel knows the group", async || {
                let list = async |what| -> Vec<Fields> {
                    sentinel.query(("SENTINEL", what, Self::SERVICE)).await
                };
                let in_step =
                    |it: &Fields| it["flags"] == "slave" && it["master-link-status"] == "ok";
                list("SENTINELS").await.len() == 2 && list("REPLICAS").await.iter().any(in_step)
            })
            .await;
        }
    }

    fn running_sentinels(&self) -> impl Iterator<Item = &RedisServer> {
        self.sentinels.iter().filter(|sentinel| sentinel.is_running())
    }
}

async fn start_sentinel(primary: &RedisServer) -> RedisServer {
    let service = SentinelGroup::SERVICE;
    let sentinel = RedisServer::options()
        .sentinel()
        .setting(format!("sentinel monitor {service} 127.0.0.1 {} 2", primary.announced_port()))
        .setting(format!("sentinel down-after-milliseconds {service} 2000"))
        .setting(format!("sentinel failover-timeout {service} 3000"))
        .start()
        .await;
    // By default these take 10, 2 and 30 seconds. The last follows any stall of the machine.
    for (timer, millis) in [("INFO-PERIOD", 300), ("PUBLISH-PERIOD", 200), ("TILT-PERIOD", 1000)] {
        sentinel.run(("SENTINEL", "DEBUG", timer, millis)).await;
    }
    sentinel
}
