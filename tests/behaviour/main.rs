//! Larder's behaviour on real servers. One binary, so that it links once; run it with `scripts/test`.

mod cancellation;
mod cluster;
mod compile_errors;
mod end_to_end;
mod entries;
mod failover;
mod gated_store;
mod incarnation;
mod indexes;
mod keys;
mod local_tier;
mod protocol_rules;
mod races;
mod redis_commands;
mod redis_connections;
mod repository;
mod rig;
mod savepoints;
mod shortcuts;
mod stores;
mod strict_lints;
mod topologies;
mod transactions;
