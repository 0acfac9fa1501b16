//! A [`CacheBuilder`] from a configuration file.

use std::time::Duration;

use bytesize::ByteSize;
use larder_core::config::duration;
use larder_core::{Freshness, Policy};
use serde::{Deserialize, Deserializer, de};

use super::{Cache, CacheBuilder};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "the settings of a cache")]
struct Settings {
    namespace: String,
    redis: Option<String>,
    redis_sentinel: Option<Sentinel>,
    redis_cluster: Option<Vec<String>>,
    redis_tls: Option<Tls>,
    #[serde(default, deserialize_with = "duration::deserialize")]
    redis_timeout: Option<Duration>,
    hash_keys: Option<bool>,
    freshness: Option<Freshness>,
    policy: Option<Policy>,
    local_capacity: Option<ByteSize>,
    max_value_size: Option<ByteSize>,
    max_loads: Option<usize>,
    #[serde(default, deserialize_with = "duration::deserialize")]
    lock_time: Option<Duration>,
    #[serde(default, deserialize_with = "duration::deserialize")]
    load_wait: Option<Duration>,
    #[serde(default, deserialize_with = "duration::deserialize")]
    flush_interval: Option<Duration>,
    max_buffered_rows: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "redis-sentinel"), expect(dead_code))]
struct Sentinel {
    sentinels: Vec<String>,
    primary: String,
}

/// The paths of PEM files.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "redis"), expect(dead_code))]
struct Tls {
    authority: Option<String>,
    client_certificate: Option<String>,
    client_key: Option<String>,
    #[serde(default)]
    danger_accept_invalid_certificates: bool,
}

impl Tls {
    #[cfg(feature = "redis")]
    fn add_to(&self, builder: CacheBuilder) -> Result<CacheBuilder, String> {
        // Not the path, in case the key itself was given in its place.
        let read = |name: &str, path: &str| {
            std::fs::read(path.trim()).map_err(|error| {
                format!("redis_tls.{name}: cannot read the file of that name: {error}")
            })
        };
        let mut tls = larder_redis::RedisTls::new();
        if let Some(path) = &self.authority {
            tls = tls.authority(read("authority", path)?);
        }
        match (&self.client_certificate, &self.client_key) {
            (Some(chain), Some(key)) => {
                tls = tls.client_certificate(
                    read("client_certificate", chain)?,
                    read("client_key", key)?,
                )
            }
            (None, None) => {}
            _ => return Err("redis_tls: give both `client_certificate` and `client_key`".into()),
        }
        Ok(builder.redis_tls(
            tls.danger_accept_invalid_certificates(self.danger_accept_invalid_certificates),
        ))
    }

    #[cfg(not(feature = "redis"))]
    fn add_to(&self, _: CacheBuilder) -> Result<CacheBuilder, String> {
        Err("`redis_tls` needs the larder feature `redis`".into())
    }
}

impl<'de> Deserialize<'de> for CacheBuilder {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // Not every format says which setting was wrong.
        let settings: Settings =
            serde_path_to_error::deserialize(input).map_err(de::Error::custom)?;
        settings.builder().map_err(de::Error::custom)
    }
}

impl Settings {
    fn builder(self) -> Result<CacheBuilder, String> {
        fn set<T>(
            builder: CacheBuilder,
            value: Option<T>,
            set: fn(CacheBuilder, T) -> CacheBuilder,
        ) -> CacheBuilder {
            value.into_iter().fold(builder, set)
        }
        let bytes = |size: ByteSize| usize::try_from(size.as_u64()).unwrap_or(usize::MAX);
        let mut builder = Cache::builder(&self.namespace);
        builder = set(builder, self.redis_timeout, CacheBuilder::redis_timeout);
        builder = set(builder, self.hash_keys, CacheBuilder::hash_keys);
        builder = set(builder, self.freshness, CacheBuilder::freshness);
        builder = set(builder, self.policy, CacheBuilder::policy);
        builder = set(builder, self.local_capacity.map(bytes), CacheBuilder::local_capacity);
        builder = set(builder, self.max_value_size.map(bytes), CacheBuilder::max_value_size);
        builder = set(builder, self.max_loads, CacheBuilder::max_loads);
        builder = set(builder, self.lock_time, CacheBuilder::lock_time);
        builder = set(builder, self.load_wait, CacheBuilder::load_wait);
        builder = set(builder, self.flush_interval, CacheBuilder::flush_interval);
        builder = set(builder, self.max_buffered_rows, CacheBuilder::max_buffered_rows);
        builder.check().map_err(|error| error.to_string())?;
        builder = self.redis_tls.iter().try_fold(builder, |builder, tls| tls.add_to(builder))?;
        self.with_redis(builder)
    }

    fn with_redis(self, builder: CacheBuilder) -> Result<CacheBuilder, String> {
        match (self.redis, self.redis_sentinel, self.redis_cluster) {
            (None, None, None) => Ok(builder),
            #[cfg(feature = "redis")]
            (Some(url), None, None) => Ok(builder.redis(url)),
            #[cfg(not(feature = "redis"))]
            (Some(_), None, None) => Err("`redis` needs the larder feature `redis`".into()),
            #[cfg(feature = "redis-sentinel")]
            (None, Some(group), None) => Ok(builder.redis_sentinel(group.sentinels, group.primary)),
            #[cfg(not(feature = "redis-sentinel"))]
            (None, Some(_), None) => {
                Err("`redis_sentinel` needs the larder feature `redis-sentinel`".into())
            }
            #[cfg(feature = "redis-cluster")]
            (None, None, Some(nodes)) => Ok(builder.redis_cluster(nodes)),
            #[cfg(not(feature = "redis-cluster"))]
            (None, None, Some(_)) => {
                Err("`redis_cluster` needs the larder feature `redis-cluster`".into())
            }
            _ => Err("give only one of `redis`, `redis_sentinel` and `redis_cluster`".into()),
        }
    }
}
