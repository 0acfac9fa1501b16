//! The sqlx side of [Larder](https://docs.rs/larder): repositories, transactions, the outbox and
//! capture.
//!
//! Depend on `larder`. Only what it re-exports is covered by its compatibility promise.

// With no database chosen, nothing implements a dialect and much is unused.
#![cfg_attr(not(any(feature = "mysql", feature = "postgres", feature = "sqlite")), allow(unused))]

// Lowest layer first. A module imports only from lower layers.

mod cache;
mod catalog;
mod fields;
mod scope;

mod dialect;

mod schema;

mod outbox;
mod replicas;

mod capture;
mod node;

mod repo;

mod query;
mod tx;

mod write_behind;

mod db;

pub mod testing;

pub use cache::{Cache, CacheBuilder};
pub use capture::Capture;
pub use db::{CheckedQuery, Cx, Db, DbBuilder, Entry, Health};
pub use dialect::{Dialect, Isolation, Sent};
pub use fields::{Cacheable, FormOf, NoForm};
#[cfg(feature = "redis")]
pub use larder_redis::{RedisCredentials, RedisTls};
pub use node::{Audit, Committed, Mismatch};
pub use outbox::{migrate, upgrade};
pub use query::{Checked, Declared, Query, Rows, Scalars, Undeclared};
pub use repo::{Bind, Insertable, NoVariants, Page, Paging, Repo, Stored, StoredLookup, Variants};
pub use scope::Scope;
pub use tx::Tx;
pub use write_behind::{BufferedField, Register, RejectedWrite, Unsupported, dialects};
