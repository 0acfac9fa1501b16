//! Cached repositories for sqlx that never serve data older than a commit that has returned.

mod cache;
#[cfg(doctest)]
mod guides;
mod settings;
pub mod testing;

pub use cache::{Cache, CacheBuilder};
pub use larder_core::{
    AsKey, CacheKey, Cached, CachedCopy, CachedRepository, EarlyRefresh, Error, Explanation,
    Freshness, Key, KeyPart, KeyText, Lookup, Observed, Origin, Policy, Result, Stats, Tag,
    Validity, async_trait, observe,
};
pub use larder_macros::{Cached, KeyPart, cache_key};
pub use larder_sqlx::{
    Audit, Capture, Committed, Cx, Db, DbBuilder, Declared, Dialect, Entry, Health, Isolation,
    Mismatch, Query, Repo, Stored, StoredLookup, Tx, Undeclared, migrate,
};

/// What the macros expand to. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use larder_core::family::{Argument, Family};
    pub use larder_core::macro_support::*;
    pub use larder_core::model::{Column, Declared, Index, Model, Order, Registered, Role};
    pub use larder_core::{KeyKind, inventory};
    pub use larder_sqlx::Bind;
    pub use sqlx::error::BoxDynError;
    pub use {serde, sqlx};
}
