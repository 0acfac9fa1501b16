//! The Redis store of [Larder](https://docs.rs/larder): one server, Sentinel or Cluster.
//!
//! Depend on `larder`. Only what it re-exports is covered by its compatibility promise.

// Lowest layer first. A module imports only from lower layers.

mod credentials;
mod fault;
mod keys;
mod tls;
mod url;
mod window;

mod generation;
mod incarnation;
mod reply;

mod cpu;
mod service;

mod link;

#[cfg(feature = "sentinel")]
mod sentinel;
mod shard;

#[cfg(feature = "cluster")]
mod cluster;

mod router;

mod bus;
mod large;

mod read;
mod write;

mod write_behind;

mod store;

mod connector;

pub use connector::{RedisConnector, Topology};
pub use credentials::{Provider, RedisCredentials};
pub use deadpool_redis::Config;
pub use tls::RedisTls;
