//! Crashes, outages and SQL that bypasses the models.

mod bulk;
mod capture;
mod capture_keys;
mod capture_mysql;
mod database;
mod formats;
mod outbox;
mod outbox_upkeep;
mod ownership;
mod redis;
pub mod scene;
mod shutdown;
mod triggers;
