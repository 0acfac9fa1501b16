//! Runs commands on their shards, and follows them while slots move.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use larder_core::store::Fault;
use redis::cluster_routing::Slot;
use redis::{Arg, Cmd, Pipeline, Value};
use tokio::time::{Instant, sleep};

use super::seeds::Address;
use super::{Cluster, Node};
use crate::fault::{self, Outcome};
use crate::link::Link;
use crate::shard::{Lane, Reply, Source};

const MAX_HOPS: u32 = 8;

/// Two nodes may point at each other until their gossip arrives. The first two hops do not wait.
const PAUSE: Duration = Duration::from_millis(5);

/// A command on its way.
struct RoutedCommand {
    /// Its place among the caller's commands.
    at: usize,
    node: Node,
    /// It was sent on by the slot's owner, to the node that is importing the slot.
    asking: bool,
}

enum Redirect {
    Moved(Address),
    Ask(Address),
    TryAgain,
}

impl Cluster {
    pub async fn run(
        &self,
        lane: Lane,
        commands: Vec<Cmd>,
        mut since: Instant,
    ) -> Outcome<Vec<Reply>> {
        let slot_of = |at: usize| Slot::for_key(key_of(&commands[at]));
        let to_owner =
            |at| Ok(RoutedCommand { at, node: self.owner_of(slot_of(at))?, asking: false });
        let mut routed = (0..commands.len()).map(to_owner).collect::<Outcome<Vec<_>>>()?;
        let mut replies: Vec<Option<Reply>> = commands.iter().map(|_| None).collect();
        for hop in 0..MAX_HOPS {
            routed.sort_by_key(|command| Arc::as_ptr(&command.node.shard));
            let groups = routed.chunk_by(|a, b| Arc::ptr_eq(&a.node.shard, &b.node.shard));
            let trips: Vec<_> =
                groups.map(|group| self.send(lane, group, &commands, since)).collect();
            let values = try_join_all(trips).await?;

            let answered = Instant::now();
            let mut redirected = Vec::new();
            for (RoutedCommand { at, node, asking }, value) in
                routed.into_iter().zip(values.into_iter().flatten())
            {
                match redirect(&value, &node) {
                    None => {
                        let source = Source { shard: node.shard, importing: asking };
                        replies[at] = Some(Reply { value, source });
                    }
                    Some(Redirect::Moved(address)) => {
                        let node = self.node(&address).await?;
                        // Taking the slot may have changed the node's incarnation.
                        node.shard.data.recheck(answered).await?;
                        self.owners.write().insert(slot_of(at), node.clone());
                        redirected.push(RoutedCommand { at, node, asking: false });
                    }
                    Some(Redirect::Ask(address)) => {
                        redirected.push(RoutedCommand {
                            at,
                            node: self.node(&address).await?,
                            asking: true,
                        });
                    }
                    Some(Redirect::TryAgain) => redirected.push(to_owner(at)?),
                }
            }
            if redirected.is_empty() {
                return replies.into_iter().collect::<Option<_>>().ok_or_else(fault::unexpected);
            }
            if hop >= 2 {
                sleep(PAUSE * hop).await;
            }
            (routed, since) = (redirected, Instant::now());
        }
        Err(Fault::Refused("the cluster keeps redirecting a command".into()))
    }

    /// Completes a probe that `bus` answered with `ask`.
    ///
    /// The target of a migration owns the slot before the source is told, and then takes messages
    /// that the source never hears. So it must still point back at the source.
    pub async fn check_bus_has_not_moved(&self, ask: &Value, bus: &Link) -> Outcome<()> {
        let keys = &self.generation.keys;
        let source = self.owner_of(Slot::for_key(keys.channel()))?;
        let Some(Redirect::Ask(target)) = redirect(ask, &source) else {
            return Err(fault::unexpected());
        };
        let target = self.node(&target).await?;
        let mut probe = Pipeline::new();
        probe.add_command(keys.probe_beside(keys.channel().as_bytes()));
        let replies = target.shard.send(Lane::Invalidate, &mut probe, Instant::now()).await?;
        match replies.first().and_then(|reply| redirect(reply, &target)) {
            Some(Redirect::Moved(owner)) if owner == *source.address => {
                source.shard.check_is_reached_by(bus)
            }
            _ => Err(Fault::Lost("the slot of the bus has moved".into())),
        }
    }

    /// One round trip to the node of `routed`, with one value for each.
    async fn send(
        &self,
        lane: Lane,
        routed: &[RoutedCommand],
        commands: &[Cmd],
        since: Instant,
    ) -> Outcome<Vec<Value>> {
        let Some(first) = routed.first() else { return Ok(Vec::new()) };
        let mut pipeline = Pipeline::with_capacity(routed.len() + 3);
        for command in routed {
            if command.asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(commands[command.at].clone());
        }
        let publishes = |command: &RoutedCommand| {
            !command.asking && arg(&commands[command.at], 0) == b"SPUBLISH"
        };
        let probed = match lane {
            Lane::Read => Some(first),
            Lane::Invalidate => routed.iter().find(|command| publishes(command)),
            Lane::Write => None,
        };
        if let Some(command) = probed {
            pipeline.add_command(self.generation.keys.probe_beside(key_of(&commands[command.at])));
        }

        let mut values = first.node.shard.send(lane, &mut pipeline, since).await?;
        let mut moving = None;
        if probed.is_some() {
            let probe = values.pop().ok_or_else(fault::unexpected)?;
            // A node that is cut off from the cluster refuses a write before it would redirect it.
            match redirect(&probe, &first.node) {
                Some(_) => moving = Some(probe),
                None => drop(fault::accepted(&probe)?),
            }
        }
        let mut values = values.into_iter();
        let value_of = |command: &RoutedCommand| {
            if command.asking {
                fault::accepted(&values.next().ok_or_else(fault::unexpected)?)?;
            }
            match (values.next().ok_or_else(fault::unexpected)?, &moving) {
                // The target of a migration owns the slot before the source is told, and may have
                // subscribers by then. The source takes messages all the same, so both get them.
                (Value::Int(_), Some(redirect)) if publishes(command) => Ok(redirect.clone()),
                (value, _) => Ok(value),
            }
        };
        routed.iter().map(value_of).collect()
    }
}

fn arg(command: &Cmd, at: usize) -> &[u8] {
    match command.args_iter().nth(at) {
        Some(Arg::Simple(bytes)) => bytes,
        _ => &[],
    }
}

/// The first key or the channel.
fn key_of(command: &Cmd) -> &[u8] {
    arg(command, if arg(command, 0) == b"EVAL" { 3 } else { 1 })
}

fn redirect(value: &Value, from: &Node) -> Option<Redirect> {
    let Value::ServerError(error) = value else { return None };
    let address = || {
        let (_slot, address) = error.details()?.split_once(' ')?;
        let (host, port) = address.rsplit_once(':')?;
        let host = if host.is_empty() { &from.address.host } else { host };
        Some(Address { host: host.into(), port: port.parse().ok()? })
    };
    match error.code() {
        "MOVED" => address().map(Redirect::Moved),
        "ASK" => address().map(Redirect::Ask),
        "TRYAGAIN" => Some(Redirect::TryAgain),
        _ => None,
    }
}
