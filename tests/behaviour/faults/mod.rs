//! Crashes, outages and SQL that bypasses the models.

mod bulk;
mod capture;
mod capture_mysql;
mod database;
mod formats;
mod outbox;
mod ownership;
mod redis;
pub mod scene;
mod shutdown;
mod triggers;
