//! The engine of [Larder](https://docs.rs/larder): keys, guards, the read path and the local tier.
//!
//! Depend on `larder`. Only what it re-exports is covered by its compatibility promise.

pub mod codec;
mod error;
pub mod family;
pub mod guard;
mod key;
pub mod macro_support;
pub mod model;
mod policy;
mod repository;
mod space;
pub mod store;
mod survey;

pub use async_trait::async_trait;
pub use error::{Error, ErrorKind, Result};
pub use family::{CacheKey, Tag};
pub use inventory;
pub use key::{AsKey, Key, KeyKind, KeyPart, KeyText};
pub use model::{Cached, Lookup};
pub use policy::{EarlyRefresh, Expiry, Policy};
pub use repository::CachedRepository;
pub use space::Space;
