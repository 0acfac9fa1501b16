//! The Redis store of [Larder](https://docs.rs/larder): one server, Sentinel or Cluster.
//!
//! Depend on `larder`. Only what it re-exports is covered by its compatibility promise.

mod buffer;
mod bus;
#[cfg(feature = "cluster")]
mod cluster;
mod connector;
mod fault;
mod generation;
mod incarnation;
mod keys;
mod large;
mod link;
mod read;
mod reply;
mod router;
#[cfg(feature = "sentinel")]
mod sentinel;
mod shard;
mod store;
mod url;
mod window;
mod write;

pub use connector::{RedisConnector, Topology};
