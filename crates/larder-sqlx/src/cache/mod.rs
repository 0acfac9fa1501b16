//! Setting up a cache. This is the one place that joins the engine to Redis.

mod config;

use std::fmt;
use std::time::Duration;

use larder_core::config::check_duration;
use larder_core::store::Connector;
use larder_core::{Engine, EngineSettings, Freshness, Policy, Result, Running};
#[cfg(feature = "redis")]
use larder_redis::{Config, Provider, RedisConnector, RedisCredentials, RedisTls, Topology};

/// A cache that is ready to be given to one [`Db`](crate::Db).
#[derive(Debug)]
pub struct Cache(pub(crate) Running);

impl Cache {
    /// Starts setting up a cache. Without Redis it lives in this process, which must then be the
    /// only one that uses the database.
    ///
    /// The namespace keeps it apart from others in the same Redis: 1 to 64 ASCII letters, digits,
    /// `_`, `-` or `.`. Use one namespace for each database.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let cache = larder::Cache::builder("shop").local_capacity(256 << 20).build().await?;
    /// # Ok(()) });
    /// ```
    pub fn builder(namespace: impl Into<String>) -> CacheBuilder {
        CacheBuilder {
            settings: EngineSettings::new(namespace.into().trim().to_owned()),
            // Rides out a fork or a pause, and leaves the relay time to keep its one second.
            redis_timeout: Duration::from_millis(500),
            #[cfg(feature = "redis")]
            redis: None,
            #[cfg(feature = "redis")]
            tls: RedisTls::new(),
            #[cfg(feature = "redis")]
            credentials: None,
        }
    }
}

/// For tests that put a store of their own behind the engine.
#[doc(hidden)]
impl From<Running> for Cache {
    fn from(engine: Running) -> Self {
        Self(engine)
    }
}

/// Sets up a [`Cache`].
///
/// It also deserializes, from settings that are named like its methods:
///
/// ```
/// let builder: larder::CacheBuilder = serde_json::from_str(r#"{
///     "namespace": "shop",
///     "redis": "redis://127.0.0.1",
///     "freshness": "leased",
///     "local_capacity": "256 MiB",
///     "policy": { "ttl": "10m", "early_refresh": "30s" }
/// }"#)?;
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct CacheBuilder {
    settings: EngineSettings,
    redis_timeout: Duration,
    #[cfg(feature = "redis")]
    redis: Option<Topology>,
    #[cfg(feature = "redis")]
    tls: RedisTls,
    #[cfg(feature = "redis")]
    credentials: Option<Provider>,
}

impl CacheBuilder {
    /// Shares the cache through the Redis at a `redis://` or `rediss://` URL.
    ///
    /// It needs the feature `redis`, and for TLS `redis-tls-rustls` or `redis-tls-native-tls`.
    ///
    /// ```
    /// let builder = larder::Cache::builder("shop").redis("redis://127.0.0.1");
    /// ```
    #[cfg(feature = "redis")]
    pub fn redis(mut self, url: impl Into<String>) -> Self {
        self.redis = Some(Topology::Single { url: url.into() });
        self
    }

    /// Like [`redis`](Self::redis), with the configuration of the application's own `deadpool_redis` 0.23 pool.
    /// Larder opens connections of its own, so the pool's size and timeouts do not apply.
    #[cfg(feature = "redis")]
    pub fn redis_config(mut self, config: &Config) -> Self {
        self.redis = Some(Topology::Configured(config.clone().into()));
        self
    }

    /// A private authority or a client certificate, for every `rediss://` URL.
    ///
    /// ```
    /// # let pem = "";
    /// let builder = larder::Cache::builder("shop").redis("rediss://cache").redis_tls(larder::RedisTls::new().authority(pem));
    /// ```
    #[cfg(feature = "redis")]
    pub fn redis_tls(mut self, tls: RedisTls) -> Self {
        self.tls = tls;
        self
    }

    /// Authenticates with what `provider` gives, in place of the URL's password.
    ///
    /// It is asked before the node connects, and [again](RedisCredentials::renew_after) while it is connected. The
    /// open connections then authenticate anew, and the cache stays warm. If it fails, it is asked again later.
    ///
    /// ```
    /// # async fn sign_token() -> larder::Result<String> { Ok(String::new()) }
    /// let builder = larder::Cache::builder("shop").redis("rediss://cache").redis_credentials(|| async {
    ///     Ok(larder::RedisCredentials::new("shop", sign_token().await?))
    /// });
    /// ```
    #[cfg(feature = "redis")]
    pub fn redis_credentials<F>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<RedisCredentials>> + Send + 'static,
    {
        self.credentials = Some(std::sync::Arc::new(move || Box::pin(provider())));
        self
    }

    /// Shares the cache through the primary that these sentinels name. `primary` is the service's
    /// name, or a URL with that name as its host, such as `rediss://user:password@mymaster`.
    ///
    /// It needs the feature `redis-sentinel`.
    ///
    /// ```
    /// let builder = larder::Cache::builder("shop").redis_sentinel(["redis://127.0.0.1:26379"], "mymaster");
    /// ```
    #[cfg(feature = "redis-sentinel")]
    pub fn redis_sentinel(
        mut self,
        sentinels: impl IntoIterator<Item: Into<String>>,
        primary: impl Into<String>,
    ) -> Self {
        self.redis = Some(Topology::Sentinel {
            sentinels: sentinels.into_iter().map(Into::into).collect(),
            primary: primary.into(),
        });
        self
    }

    /// Shares the cache through the Redis Cluster that has nodes at these URLs.
    ///
    /// It needs the feature `redis-cluster`.
    ///
    /// ```
    /// let builder = larder::Cache::builder("shop").redis_cluster(["redis://127.0.0.1:7000"]);
    /// ```
    #[cfg(feature = "redis-cluster")]
    pub fn redis_cluster(mut self, nodes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.redis = Some(Topology::Cluster { nodes: nodes.into_iter().map(Into::into).collect() });
        self
    }

    /// The deadline of each round trip to Redis, after which the breaker opens. Default: 500 ms.
    pub fn redis_timeout(mut self, timeout: Duration) -> Self {
        self.redis_timeout = timeout;
        self
    }

    /// Gives Redis a hash in place of each key's name, so that no email or token shows in one. Default: false.
    ///
    /// Like another namespace, this makes another cache: all nodes must agree, and a database that has
    /// served the old one must be [taken over](crate::DbBuilder::take_over).
    pub fn hash_keys(mut self, hash_keys: bool) -> Self {
        self.settings.hash_keys = hash_keys;
        self
    }

    /// How the local tier stays fresh. It matters only with Redis. Default: checked.
    pub fn freshness(mut self, freshness: Freshness) -> Self {
        self.settings.freshness = freshness;
        self
    }

    /// What applies where no call, model or key says otherwise.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.settings.policy = policy;
        self
    }

    /// The memory of the local tier, in bytes. With Redis, zero turns it off. Default: 128 MiB.
    pub fn local_capacity(mut self, bytes: usize) -> Self {
        self.settings.local_capacity = bytes;
        self
    }

    /// A value that holds more memory than this is returned uncached, and counted. Default: 4 MiB.
    pub fn max_value_size(mut self, bytes: usize) -> Self {
        self.settings.max_value_size = bytes;
        self
    }

    /// How many loads run at once on this node. Default: 128.
    pub fn max_loads(mut self, loads: usize) -> Self {
        self.settings.max_loads = loads;
        self
    }

    /// How long other nodes wait for a live one that holds the lock on a load. Default: 3 seconds.
    pub fn lock_time(mut self, time: Duration) -> Self {
        self.settings.lock_time = time;
        self
    }

    /// How long a read waits for another's load, or for its turn to load. Default: 15 seconds.
    pub fn load_wait(mut self, wait: Duration) -> Self {
        self.settings.load_wait = wait;
        self
    }

    /// The pause between two flushes of a write-behind column. Default: 1 second.
    pub fn flush_interval(mut self, interval: Duration) -> Self {
        self.settings.flush_interval = interval;
        self
    }

    /// How many rows may wait in the buffer of one write-behind column. A write to one more fails
    /// with `is_overloaded`. Default: 100,000.
    pub fn max_buffered_rows(mut self, rows: usize) -> Self {
        self.settings.max_buffered_rows = rows;
        self
    }

    /// Checks the settings and connects.
    ///
    /// A Redis that is out of reach is no error: reads use the database until it answers. One that
    /// is older than 7.0 or refuses the password is.
    pub async fn build(mut self) -> Result<Cache> {
        self.check()?;
        let connector = self.connector()?;
        Engine::start(self.settings, connector).await.map(Cache)
    }

    fn check(&self) -> Result<()> {
        self.settings.check()?;
        check_duration("redis_timeout", self.redis_timeout)
    }

    #[cfg(feature = "redis")]
    fn connector(&mut self) -> Result<Option<Box<dyn Connector>>> {
        let Some(topology) = self.redis.take() else { return Ok(None) };
        let connector =
            RedisConnector::new(topology, &self.settings.namespace, self.redis_timeout)?;
        let connector = connector.tls(&self.tls)?.credentials(self.credentials.take());
        Ok(Some(Box::new(connector.hash_keys(self.settings.hash_keys))))
    }

    #[cfg(not(feature = "redis"))]
    fn connector(&mut self) -> Result<Option<Box<dyn Connector>>> {
        Ok(None)
    }
}

// Not derived: URLs hold passwords.
impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("settings", &self.settings)
            .field("redis_timeout", &self.redis_timeout)
            .finish_non_exhaustive()
    }
}
