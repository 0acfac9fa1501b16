//! What kind of server has answered, and what Larder can rely on there.

use larder_core::store::Fault;
use redis::ConnectionAddr;

use crate::fault::{self, Outcome};
use crate::incarnation::Info;

/// The kind of server that the user asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Standalone,
    #[cfg(feature = "cluster")]
    Cluster,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    /// Or Valkey, wherever it is hosted.
    Redis,
    /// It has no run id, but takes a new replication id each time that it starts.
    Dragonfly,
}

/// A field of `INFO` that gives a service away, and why it cannot keep the promise.
const UNSUPPORTED: [(&str, &str); 2] = [
    ("upstash_version", "is Upstash, whose replicas may answer with a guard that has been deleted"),
    (
        "rlec_version",
        "is behind the proxy of Redis Enterprise, which hides when a shard restarts or fails over",
    ),
];

const ALTERNATIVES: &str =
    "use a Redis or Valkey that is reached directly, or the in-process cache";

impl Service {
    /// Checks that the server is of the right kind and age, and tells its incarnation.
    pub fn of(
        server: Info<'_>,
        replication: Info<'_>,
        address: &ConnectionAddr,
        wanted: Mode,
    ) -> Outcome<Self> {
        let unusable = |why: &str| Err(Fault::Unusable(format!("{address} {why}")));
        if let Some((_, why)) = UNSUPPORTED.iter().find(|(field, _)| server.has(field)) {
            return unusable(&format!("{why}; {ALTERNATIVES}"));
        }
        let version = server.field("redis_version")?;
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        if major.is_none_or(|major| major < 7) {
            return unusable(&format!("runs Redis {version}; {}", fault::VERSION_NEEDED));
        }
        // The second name is Valkey's.
        let mode = server.field("redis_mode").or_else(|_| server.field("server_mode"))?;
        match (mode, wanted == Mode::Standalone) {
            ("standalone", true) | ("cluster", false) => {}
            ("cluster", true) => {
                return unusable("is a cluster node; connect to it as a cluster (`redis-cluster`)");
            }
            ("sentinel", _) => {
                return unusable("is a sentinel; connect to it as one (`redis-sentinel`)");
            }
            _ => return unusable("is not a cluster node; connect to it as a single server"),
        }
        let service = if server.has("dragonfly_version") { Self::Dragonfly } else { Self::Redis };
        let is_replica = replication.field("role").is_ok_and(|role| role != "master");
        let needed =
            [(service == Self::Redis, server, "run_id"), (true, replication, "master_replid")];
        match needed.into_iter().find(|(is_needed, info, field)| *is_needed && !info.has(field)) {
            _ if is_replica => {
                Err(Fault::Lost("the Redis server is a replica, not the primary".into()))
            }
            Some((.., field)) => unusable(&format!(
                "reports no `{field}` in INFO, as is usual behind a proxy, so a restart or a failover that brings \
                 back deleted guards would go unnoticed; {ALTERNATIVES}"
            )),
            None => Ok(service),
        }
    }

    /// The sections of `INFO` that tell its incarnation, and how busy it is.
    pub fn sections(self) -> &'static [&'static str] {
        match self {
            Self::Redis => &["server", "replication", "cpu"],
            Self::Dragonfly => &["replication"],
        }
    }

    pub fn run_id<'i>(self, server: Info<'i>, replication: Info<'i>) -> Outcome<&'i str> {
        match self {
            Self::Redis => server.field("run_id"),
            Self::Dragonfly => replication.field("master_replid"),
        }
    }

    pub fn lacks_bus_because(self) -> Option<&'static str> {
        (self == Self::Dragonfly).then_some(
            "Dragonfly delivers messages from other threads, so one may arrive after a later reply",
        )
    }
}
