//! Sends each command to the shard that holds its key.

use std::sync::Arc;

use redis::{Cmd, Pipeline};
use tokio::runtime::Handle;
use tokio::time::Instant;

#[cfg(feature = "cluster")]
use crate::cluster::Cluster;
use crate::fault::{self, Outcome};
use crate::generation::Generation;
use crate::keys::{Key, command_on};
use crate::shard::{Lane, Reply, Shard, Source};
use crate::window::Window;

/// Redis serves nobody else while it runs a command.
const KEYS_PER_COMMAND: usize = 512;

/// Keeps a fast link busy, and crosses one of 100 Mbit/s within the default deadline.
const LARGE_BYTES_IN_FLIGHT: u32 = 4 << 20;

/// Their size is unknown until they arrive, but under 16 KiB each.
const SMALL_ENTRIES_IN_FLIGHT: u32 = 2048;

pub(crate) struct Router {
    pub generation: Arc<Generation>,
    pub shards: Shards,
    /// Where the connections run, which may outlive a caller's runtime.
    pub runtime: Handle,
    /// For large reads and writes.
    pub large_bytes: Window,
    /// For the entries that reads ask for.
    pub small_entries: Window,
}

pub(crate) enum Shards {
    One(Arc<Shard>),
    #[cfg(feature = "cluster")]
    Cluster(Box<Cluster>),
}

impl Router {
    pub fn new(generation: Arc<Generation>, shards: Shards) -> Self {
        let large_bytes = Window::new(LARGE_BYTES_IN_FLIGHT);
        Self {
            generation,
            shards,
            runtime: Handle::current(),
            large_bytes,
            small_entries: Window::new(SMALL_ENTRIES_IN_FLIGHT),
        }
    }

    /// On a cluster a command takes keys of one slot, and commands run in no particular order.
    pub fn is_cluster(&self) -> bool {
        !matches!(self.shards, Shards::One(_))
    }

    pub fn keys_per_command(&self) -> usize {
        if self.is_cluster() { 1 } else { KEYS_PER_COMMAND }
    }

    /// As few commands `name` as cover `keys`, in order.
    pub fn commands_on(&self, name: &str, keys: &[Key<'_>]) -> Vec<Cmd> {
        keys.chunks(self.keys_per_command()).map(|keys| command_on(name, keys)).collect()
    }

    pub fn publish(&self, channel: &[u8], message: &[u8]) -> Cmd {
        // A plain message crosses a cluster after it is acknowledged.
        let mut command = redis::cmd(if self.is_cluster() { "SPUBLISH" } else { "PUBLISH" });
        command.arg(channel).arg(message);
        command
    }

    /// The shard that is believed to hold `key`.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub fn shard_of(&self, key: Key<'_>) -> Outcome<Arc<Shard>> {
        match &self.shards {
            Shards::One(shard) => Ok(shard.clone()),
            #[cfg(feature = "cluster")]
            Shards::Cluster(cluster) => {
                cluster.owner(&redis::ToRedisArgs::to_redis_args(&key).concat())
            }
        }
    }

    /// One reply for each command, error replies included, for a call that began at `since`.
    pub async fn run(&self, lane: Lane, commands: Vec<Cmd>, since: Instant) -> Outcome<Vec<Reply>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        match &self.shards {
            Shards::One(shard) => self.run_on(shard, lane, commands, since).await,
            #[cfg(feature = "cluster")]
            Shards::Cluster(cluster) => Box::pin(cluster.run(lane, commands, since)).await,
        }
    }

    async fn run_on(
        &self,
        shard: &Arc<Shard>,
        lane: Lane,
        commands: Vec<Cmd>,
        since: Instant,
    ) -> Outcome<Vec<Reply>> {
        let mut pipeline = Pipeline::with_capacity(commands.len() + 2);
        for command in commands {
            pipeline.add_command(command);
        }
        if lane == Lane::Read {
            pipeline.add_command(self.generation.keys.probe_beside(b""));
        }
        let mut values = shard.send(lane, &mut pipeline, since).await?;
        if lane == Lane::Read {
            fault::accepted(&values.pop().ok_or_else(fault::unexpected)?)?;
        }
        let source = || Source { shard: shard.clone(), importing: false };
        Ok(values.into_iter().map(|value| Reply { value, source: source() }).collect())
    }
}
