//! The engine of [Larder](https://docs.rs/larder): keys, guards, the two tiers and the read path.
//!
//! Depend on `larder`. Only what it re-exports is covered by its compatibility promise.

// Lowest layer first. A module imports only from lower layers.

mod clock;
mod error;
mod key;
pub mod task;

pub mod codec;
pub mod config;
pub mod guard;
mod observe;

mod entry;

mod loads;
mod local;
pub mod model;
pub mod store;

mod remote;

mod engine;

pub mod read;
pub mod write_behind;

pub use async_trait::async_trait;
pub use config::{EarlyRefresh, EngineSettings, Expiry, Freshness, Policy};
pub use engine::{Engine, Running};
pub use entry::{Keyspace, ScopeId};
#[cfg(feature = "sqlx-error")]
pub use error::RetryableErrors;
pub use error::{Error, ErrorKind, Result};
pub use inventory;
pub use key::{AsKey, Key, KeyKind, KeyPart, KeyText};
pub use model::family::{CacheKey, Tag};
pub use model::{Cached, CachedRepository, Lookup};
pub use observe::{CachedCopy, Explanation, Observed, Origin, Stats, TableExplanation, Validity};
pub use read::{in_request, observe};
pub use remote::{Disabled, Drain, Status};
