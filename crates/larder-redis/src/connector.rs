//! Finds the primary and opens a store on it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use deadpool_redis::Config;
use futures_util::future::{OptionFuture, try_join};
use larder_core::store::{Connector, Listener, Store};
use larder_core::{ErrorKind, Result};
use redis::ConnectionInfo;

use crate::bus::Bus;
#[cfg(feature = "cluster")]
use crate::cluster::{Cluster, Seeds};
use crate::credentials::{Current, Provider};
use crate::fault::Outcome;
use crate::generation::Generation;
use crate::keys::Keys;
use crate::router::{Router, Shards};
#[cfg(feature = "sentinel")]
use crate::sentinel::Sentinels;
use crate::service::Mode;
use crate::shard::Shard;
use crate::store::RedisStore;
use crate::tls::RedisTls;
use crate::url;

/// As good as no deadline, yet safe to add to a clock reading.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Where Redis is.
#[derive(Clone)]
pub enum Topology {
    /// One server.
    Single {
        /// Such as `redis://user:password@host:6379/0`.
        url: String,
    },
    /// One server, as the application has configured it for its own pool.
    Configured(Box<Config>),
    /// A primary that sentinels watch.
    #[cfg(feature = "sentinel")]
    Sentinel {
        /// The URL of each sentinel, with its own password.
        sentinels: Vec<String>,
        /// The service's name, or a URL with that name as its host: `rediss://user:password@name/0`.
        primary: String,
    },
    /// A Redis Cluster.
    #[cfg(feature = "cluster")]
    Cluster {
        /// The URLs of some of its nodes.
        nodes: Vec<String>,
    },
}

// Not derived: URLs hold passwords.
impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Single { .. } => "Single",
            Self::Configured(_) => "Configured",
            #[cfg(feature = "sentinel")]
            Self::Sentinel { .. } => "Sentinel",
            #[cfg(feature = "cluster")]
            Self::Cluster { .. } => "Cluster",
        };
        f.debug_struct(name).finish_non_exhaustive()
    }
}

/// Opens stores on Redis for one namespace.
pub struct RedisConnector {
    target: Target,
    keys: Keys,
    timeout: Duration,
    credentials: Option<Provider>,
}

enum Target {
    Single(Box<ConnectionInfo>),
    #[cfg(feature = "sentinel")]
    Sentinel(Box<Sentinels>),
    #[cfg(feature = "cluster")]
    Cluster(Seeds),
}

impl RedisConnector {
    /// Checks the URLs, without connecting. `timeout` is the deadline of each round trip.
    pub fn new(topology: Topology, namespace: &str, timeout: Duration) -> Result<Self> {
        if timeout.is_zero() {
            return Err(ErrorKind::Setup.error("the Redis timeout must be more than zero"));
        }
        let (database, target) = match topology {
            Topology::Single { url } => {
                let server = url::parse("the Redis URL", &url, url::REDIS_PORT)?;
                (server.redis_settings().db(), Target::Single(server.into()))
            }
            Topology::Configured(config) => {
                let server = url::of_config(*config)?;
                (server.redis_settings().db(), Target::Single(server.into()))
            }
            #[cfg(feature = "sentinel")]
            Topology::Sentinel { sentinels, primary } => {
                let sentinels = Sentinels::new(&sentinels, &primary)?;
                (sentinels.database(), Target::Sentinel(sentinels.into()))
            }
            #[cfg(feature = "cluster")]
            Topology::Cluster { nodes } => (0, Target::Cluster(Seeds::new(&nodes)?)),
        };
        let keys = Keys::new(namespace, database);
        Ok(Self { target, keys, timeout: timeout.min(LONGEST_TIMEOUT), credentials: None })
    }

    /// Uses these certificates on every connection that has TLS.
    pub fn tls(mut self, tls: &RedisTls) -> Result<Self> {
        if *tls != RedisTls::default() {
            tls.apply(match &mut self.target {
                Target::Single(server) => vec![server],
                #[cfg(feature = "sentinel")]
                Target::Sentinel(sentinels) => sentinels.servers(),
                #[cfg(feature = "cluster")]
                Target::Cluster(seeds) => seeds.servers(),
            })?;
        }
        Ok(self)
    }

    /// Authenticates with these, and not with those of the URL.
    #[must_use]
    pub fn credentials(self, credentials: Option<Provider>) -> Self {
        Self { credentials, ..self }
    }

    /// Whether a hash stands for the name of each guard, entry and lock.
    #[must_use]
    pub fn hash_keys(mut self, hash_keys: bool) -> Self {
        self.keys.are_hashed = hash_keys;
        self
    }
}

impl fmt::Debug for RedisConnector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisConnector")
            .field("bus", &self.keys.channel())
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

#[async_trait]
impl Connector for RedisConnector {
    async fn connect(
        &self,
        listener: Arc<dyn Listener>,
        subscribe: bool,
    ) -> Outcome<Arc<dyn Store>> {
        let fetched = OptionFuture::from(self.credentials.clone().map(Current::fetch)).await;
        let (credentials, renewal) = fetched.transpose()?.unzip();
        let generation = Generation::new(self.keys.clone(), self.timeout, listener, credentials);
        let owner = generation.owner();
        if let Some(renewal) = renewal {
            let generation = generation.clone();
            tokio::spawn(async move { generation.while_alive(renewal).await });
        }
        let (shards, bus) = match &self.target {
            Target::Single(server) => open_one(server, &generation, subscribe).await?,
            #[cfg(feature = "sentinel")]
            Target::Sentinel(sentinels) => {
                let server = sentinels.find_and_watch(&generation).await?;
                open_one(&server, &generation, subscribe).await?
            }
            #[cfg(feature = "cluster")]
            Target::Cluster(seeds) => {
                let cluster = Cluster::open(seeds, &generation).await?;
                let mut bus = None;
                if subscribe {
                    let (shard, server) = cluster.owner_of_bus()?;
                    let bus = bus.insert(Bus::open(&server, &generation, Mode::Cluster).await?);
                    shard.check_is_reached_by(&bus.link)?;
                }
                (Shards::Cluster(cluster.into()), bus)
            }
        };
        let mut store = RedisStore::new(Router::new(generation, shards), bus, owner)?;
        store.check_permissions().await?;
        Ok(Arc::new(store))
    }
}

async fn open_one(
    server: &ConnectionInfo,
    generation: &Arc<Generation>,
    subscribe: bool,
) -> Outcome<(Shards, Option<Bus>)> {
    let bus = async {
        if !subscribe {
            return Ok(None);
        }
        Bus::open(server, generation, Mode::Standalone).await.map(Some)
    };
    let (shard, bus) = try_join(Shard::open(server, generation, Mode::Standalone), bus).await?;
    if let Some(bus) = &bus {
        shard.check_is_reached_by(&bus.link)?;
    }
    Ok((Shards::One(shard.into()), bus))
}
