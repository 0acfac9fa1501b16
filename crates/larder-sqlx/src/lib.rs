//! The sqlx side of [Larder](https://docs.rs/larder): repositories, transactions, the outbox and
//! capture.
//!
//! Depend on `larder`. Only what it re-exports is covered by its compatibility promise.

// With no database chosen, nothing implements a dialect and much is unused.
#![cfg_attr(not(any(feature = "mysql", feature = "postgres", feature = "sqlite")), allow(unused))]

// First, so that rustdoc lists `Db::new` before the methods of other modules.
mod db;

mod audit;
mod behind;
mod builder;
mod cache;
mod capture;
mod changes;
mod connection;
mod dialect;
mod fetch;
mod health;
mod outbox;
mod repo;
mod schema;
mod settings;
mod sql;
mod stored;
mod telemetry;
pub mod testing;
mod tx;

pub use audit::{Audit, Mismatch};
pub use behind::{BufferedField, Offer, RejectedWrite, Unfit, dialects};
pub use builder::DbBuilder;
pub use cache::{Cache, CacheBuilder};
pub use capture::Capture;
pub use db::Db;
pub use dialect::{Dialect, Sent};
pub use fetch::{Cx, Declared, Entry, Query, Undeclared};
pub use health::Health;
pub use outbox::migrate;
pub use repo::Repo;
pub use stored::{Bind, Stored, StoredLookup};
pub use tx::{Committed, Isolation, Tx};
