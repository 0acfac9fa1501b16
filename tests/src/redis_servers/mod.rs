mod cluster;
mod sentinel;
mod server;
mod tls;

pub use cluster::{Migration, RedisCluster};
pub use sentinel::SentinelGroup;
pub use server::{RedisOptions, RedisServer};
pub use tls::TlsEndpoint;
