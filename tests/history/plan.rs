//! What one run does.

use std::time::Duration;

use larder::Freshness;
use serde::{Deserialize, Serialize};

use crate::database::Kind;
use crate::judge::Violation;
use crate::nemesis::{NodeFault, RedisFault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    Single,
    Sentinel,
    /// A starved machine can make a replica depose a live primary, which is outside the promise.
    Cluster {
        replicas: bool,
    },
}

/// The clock on which the promised second is counted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Bound {
    Real,
    /// One that stands still while a node or the database gets no CPU.
    Steady,
}

/// How hard each node works.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pace {
    /// Readers that move from key to key, and so meet many misses.
    pub roamers: usize,
    /// Readers that stay on a key, and so read it just as a commit returns.
    pub watchers: usize,
    /// A reader's reads between two pauses.
    pub burst: usize,
    pub read_pause: Duration,
    /// The longest between a node's transactions, in steady milliseconds.
    pub write_pause: i64,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub database: Kind,
    pub topology: Topology,
    pub freshness: Freshness,
    /// The first node's freshness, which only a control sets apart.
    pub first_node: Freshness,
    /// Whether loads go to a replica that lags and pauses. Only on Postgres.
    pub replica: bool,
    pub outbox: bool,
    /// If not, nobody writes from outside, and raw SQL is rare.
    pub captured: bool,
    /// Reads go through a plain cache-aside instead of Larder.
    pub cache_aside: bool,
    pub bound: Option<Bound>,
    pub pace: Pace,
    pub redis_faults: Vec<RedisFault>,
    pub node_faults: Vec<NodeFault>,
    /// The run lasts until each fault has been dealt this often, and for this many reads.
    pub rounds: usize,
    pub least_reads: u64,
    /// A control instead lasts until this is found.
    pub expected: Option<Violation>,
}

impl Plan {
    pub fn short(topology: Topology, freshness: Freshness, redis_faults: &[RedisFault]) -> Self {
        let seed = std::env::var("LARDER_HISTORY_SEED");
        Self {
            seed: seed.map_or(1, |seed| seed.parse().expect("the seed must be a whole number")),
            database: Kind::Postgres,
            topology,
            freshness,
            first_node: freshness,
            replica: false,
            outbox: true,
            captured: true,
            cache_aside: false,
            bound: Some(Bound::Steady),
            pace: Pace {
                roamers: 2,
                watchers: 3,
                burst: 4,
                read_pause: Duration::from_millis(15),
                write_pause: 250,
            },
            redis_faults: redis_faults.to_vec(),
            node_faults: NodeFault::all_on(Kind::Postgres),
            rounds: 1,
            least_reads: 0,
            expected: None,
        }
    }

    pub fn on(self, database: Kind, captured: bool) -> Self {
        Self { database, captured, node_faults: NodeFault::all_on(database), ..self }
    }

    pub fn long(topology: Topology, freshness: Freshness, rounds: usize, least_reads: u64) -> Self {
        Self {
            bound: Some(Bound::Real),
            pace: Pace {
                roamers: 4,
                watchers: 48,
                burst: 16,
                read_pause: Duration::from_millis(1),
                write_pause: 250,
            },
            rounds,
            least_reads,
            ..Self::short(topology, freshness, &RedisFault::all_on(topology))
        }
    }
}
