//! Learns which primary owns each slot.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use larder_core::Result;
use larder_core::store::Fault;
use parking_lot::Mutex;
use redis::cluster_routing::Slot;
use redis::{Client, ConnectionAddr, ConnectionInfo, Pipeline, Value};

use super::MAX_NODES;
use crate::fault::{self, Outcome};
use crate::generation::Generation;
use crate::incarnation::Info;
use crate::reply::values_of;
use crate::{link, url};

/// How many of the primaries that were found last time are asked, besides the given nodes.
const REMEMBERED: usize = 3;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

type SlotMap = BTreeMap<Address, Vec<Slot>>;

/// The nodes to ask.
pub(crate) struct Seeds {
    given: Vec<ConnectionInfo>,
    /// The given nodes may all leave the cluster in time.
    found: Mutex<Vec<ConnectionInfo>>,
}

impl Seeds {
    pub fn new(urls: &[String]) -> Result<Self> {
        let given = url::parse_all("cluster node", urls, url::REDIS_PORT)?;
        Ok(Self { given, found: Mutex::default() })
    }

    pub fn servers(&mut self) -> Vec<&mut ConnectionInfo> {
        self.given.iter_mut().collect()
    }

    /// The first node to answer that the cluster is up, and its map. Redirects correct an old map.
    pub(super) async fn discover(
        &self,
        generation: &Generation,
    ) -> Outcome<(ConnectionInfo, SlotMap)> {
        let found = self.found.lock().clone();
        let seeds = self.given.iter().chain(&found);
        let mut answers: FuturesUnordered<_> = seeds.map(|seed| ask(seed, generation)).collect();
        let mut faults = Vec::new();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok((seed, slots)) => {
                    let primaries = slots.keys().take(REMEMBERED);
                    *self.found.lock() = primaries.map(|address| node_at(seed, address)).collect();
                    return Ok((seed.clone(), slots));
                }
                Err(fault) => faults.push(fault),
            }
        }
        // The setup is at fault only if every node says so.
        let fault = faults.into_iter().max_by_key(|fault| matches!(fault, Fault::Lost(_)));
        Err(fault.unwrap_or_else(fault::unexpected))
    }
}

async fn ask<'a>(
    seed: &'a ConnectionInfo,
    generation: &Generation,
) -> Outcome<(&'a ConnectionInfo, SlotMap)> {
    let failed = |error| fault::of_client(seed.addr(), &error);
    let config = link::config(generation).set_response_timeout(Some(generation.time_to_open()));
    let client = Client::open(seed.clone()).map_err(failed)?;
    let connection = client.get_multiplexed_async_connection_with_config(&config).await;
    let mut questions = Pipeline::new();
    questions.cmd("CLUSTER").arg("INFO").cmd("CLUSTER").arg("SLOTS");
    let replies = connection.map_err(failed)?.send_packed_commands(&questions, 0, 2).await;
    let [info, ranges] = replies.map_err(failed)?.try_into().or(Err(fault::unexpected()))?;
    if Info::new(&info)?.field("cluster_state")? != "ok" {
        return Err(Fault::Lost(format!("{} says that the cluster is down", seed.addr())));
    }
    let mut slots = SlotMap::new();
    for range in values_of(ranges)? {
        let (address, range) = owner_of(&range, seed).ok_or_else(fault::unexpected)?;
        slots.entry(address).or_default().extend(range);
    }
    if slots.len() > MAX_NODES {
        return Err(Fault::Unusable(format!("the cluster has over {MAX_NODES} primaries")));
    }
    Ok((seed, slots))
}

/// Reads one range of `CLUSTER SLOTS`.
fn owner_of(range: &Value, seed: &ConnectionInfo) -> Option<(Address, Vec<Slot>)> {
    let [Value::Int(first), Value::Int(last), primary, ..] = range.as_sequence()? else {
        return None;
    };
    let [host, Value::Int(port), ..] = primary.as_sequence()? else { return None };
    let host = match (host, seed.addr()) {
        (Value::BulkString(host), _) if !host.is_empty() => str::from_utf8(host).ok()?,
        // A node that announces no host is on the host that was asked.
        (_, ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. }) => host,
        _ => return None,
    };
    let slots = (*first..=*last).map(|slot| Slot::new(slot.try_into().ok()?));
    let address = Address { host: host.into(), port: (*port).try_into().ok()? };
    Some((address, slots.collect::<Option<_>>()?))
}

/// The settings of `template`, for the node at `address`.
pub(super) fn node_at(template: &ConnectionInfo, address: &Address) -> ConnectionInfo {
    url::moved(template, address.host.clone(), address.port)
}
