//! Larder's behaviour on real servers. One binary, so that it links once; run it with `scripts/test`.

mod cluster;
mod compile_errors;
mod end_to_end;
mod failover;
mod incarnation;
mod redis_commands;
mod redis_connections;
mod rig;
mod stores;
mod strict_lints;
mod topologies;
