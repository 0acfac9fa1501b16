//! The rig for Larder's tests: real servers on loopback, and ways to force races and faults.
//!
//! | To get | Use |
//! |---|---|
//! | One test on Postgres, MariaDB and SQLite | [`each_database!`], [`TestDatabase`], [`Backend`] |
//! | A server of the test's own, or one behind a pooler | [`PostgresServer`], [`MariaDbServer`], [`PgBouncer`] |
//! | Redis | [`RedisServer`], [`SentinelGroup`], [`RedisCluster`] |
//! | Nodes on a database with a few products | [`world::World`] |
//! | A slow, cut or watched link | [`Proxy`] |
//! | What was logged | [`Log`] |
//! | An order of events | [`Gate`], [`Hold`], [`eventually`], [`in_time`] |
//!
//! Everything stops and cleans up when dropped, and panics when it cannot do as asked.

mod database;
mod gate;
mod log;
mod port;
mod process;
mod proxy;
mod redis_servers;
mod wait;
pub mod world;

pub use database::{Backend, MariaDbServer, PgBouncer, PostgresServer, TestDatabase};
pub use gate::Gate;
pub use log::Log;
pub use port::Port;
pub use proxy::{Hold, Proxy};
pub use redis_servers::{
    Migration, RedisCluster, RedisOptions, RedisServer, SentinelGroup, TlsEndpoint,
};
pub use wait::{PATIENCE, eventually, in_time};
