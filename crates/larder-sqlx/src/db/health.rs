//! The state of a node, from what it already knows.

use std::time::Duration;

use larder_core::Disabled;

use super::Db;
use crate::dialect::Dialect;
use crate::node::Auditor;
use crate::write_behind::WriteBehind;

/// The state of one node's cache, for readiness checks and dashboards. Reads and writes work in
/// every state.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Health {
    /// Whether reads use the cache now.
    pub caching: bool,
    /// The cause and the cure of each thing that sends reads to the database because Larder cannot be
    /// sure of a copy, on this node or of one table.
    pub uncached_because: Vec<String>,
    /// The tables that this node caches and that have no capture, as `schema.table`. A write to one of
    /// them from outside a [`Tx`](crate::Tx) goes unseen.
    pub uncaptured_tables: Vec<String>,
    /// Whether [`Db::pause`] is in force.
    pub paused: bool,
    /// Whether Redis is out of reach, or the node is still catching up after that.
    pub breaker_open: bool,
    /// Guards of deferred commits that wait for Redis.
    pub pending_guards: usize,
    /// Outbox rows that the last poll found, up to 10,000, with any that cannot be removed.
    pub outbox_rows: usize,
    /// How long this node has seen the oldest of them. Well under a second when all is well.
    pub outbox_age: Duration,
    /// Rows that waited in the write-behind buffers when this node last wrote to or flushed them.
    pub buffered_rows: usize,
    /// Buffered writes that this node's flushes have dropped, because the database rejected them.
    pub rejected_writes: u64,
    /// Loads that a [replica](crate::DbBuilder::replica) has answered.
    pub replica_loads: u64,
    /// Why each replica that failed its last load did so.
    pub unused_replicas: Vec<String>,
    /// False if the local tier is off, or this Redis cannot carry invalidations to it.
    pub local_tier: bool,
    /// The estimated memory of the local tier.
    pub local_bytes: u64,
    /// Entries that the auditor has compared with the database.
    pub audited: u64,
    /// Those that were wrong. Anything but zero means a write that Larder does not see.
    pub audit_mismatches: u64,
}

impl<DB: Dialect> Db<DB> {
    /// The state of this node's cache. It asks no server.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// assert!(db.health().caching && !db.health().breaker_open);
    /// # Ok(()) });
    /// ```
    pub fn health(&self) -> Health {
        let engine = &self.client.node.engine;
        let (outbox_rows, outbox_age) =
            self.client.node.relay.as_ref().map(|relay| relay.backlog()).unwrap_or_default();
        let (audited, audit_mismatches) =
            self.client.node.auditor.as_ref().map(Auditor::counts).unwrap_or_default();
        let (buffered_rows, rejected_writes) =
            WriteBehind::of(&self.client).map(|it| it.counts()).unwrap_or_default();
        let report = &self.client.node.database.schema.report;
        let of_node = engine.status().uncertainty().map(str::to_owned);
        let (replica_loads, unused_replicas) =
            self.client.node.database.replicas.as_ref().map(|it| it.report()).unwrap_or_default();
        Health {
            replica_loads,
            unused_replicas,
            local_tier: engine.uses_local_tier(),
            uncached_because: of_node.into_iter().chain(report.uncached()).collect(),
            uncaptured_tables: report.uncaptured(),
            buffered_rows,
            rejected_writes,
            audited,
            audit_mismatches,
            caching: engine.status().is_enabled(),
            paused: engine.status().has(Disabled::Paused),
            breaker_open: engine.status().has(Disabled::BreakerOpen),
            pending_guards: engine.pending_guards(),
            outbox_rows,
            outbox_age,
            local_bytes: engine.local_bytes(),
        }
    }
}
