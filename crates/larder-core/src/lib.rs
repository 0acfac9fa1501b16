//! The engine of [Larder](https://docs.rs/larder): keys, guards, the read path and the local tier.
//!
//! Depend on `larder`. Only what it re-exports is covered by its compatibility promise.

pub mod batcher;
pub mod buffer;
mod clock;
pub mod codec;
mod counters;
pub mod duration;
mod engine;
mod entry;
mod error;
mod explanation;
pub mod family;
mod gate;
pub mod guard;
mod key;
mod local;
pub mod macro_support;
pub mod model;
mod names;
mod observe;
mod own_trip;
mod policy;
pub mod read;
mod remote;
mod repository;
mod settings;
mod space;
mod stats;
pub mod store;
mod survey;
mod wire;

pub use async_trait::async_trait;
pub use engine::{Engine, Running};
pub use error::{Error, ErrorKind, Result};
pub use explanation::{CachedCopy, Explanation, Validity};
pub use family::{CacheKey, Tag};
pub use gate::{Closure, Gate};
pub use inventory;
pub use key::{AsKey, Key, KeyKind, KeyPart, KeyText};
pub use model::{Cached, Lookup};
pub use observe::{Observed, Origin, observe};
pub use policy::{EarlyRefresh, Expiry, Policy};
pub use remote::Drain;
pub use repository::CachedRepository;
pub use settings::{EngineSettings, Freshness};
pub use space::Space;
pub use stats::Stats;
