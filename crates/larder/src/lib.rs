//! Cached repositories for sqlx that never serve data older than a commit that has returned.
//!
//! ```
//! use larder::{Cache, Db};
//!
//! #[derive(Debug, sqlx::FromRow, larder::Cached)]
//! #[cache(table = "products")]
//! struct Product {
//!     #[cache(id, generated)]
//!     id: i64,
//!     #[cache(unique)]
//!     sku: String,
//!     #[cache(index)]
//!     category_id: i64,
//!     price_cents: i64,
//! }
//!
//! # larder_docs::run(async |db| { let pool = db.pool().clone();
//! let db = Db::new(pool, Cache::builder("shop").build().await?).await?;
//! let products = db.repo::<Product>();
//! assert_eq!(products.by_sku("TEA-1").await?.unwrap().price_cents, 1250);
//!
//! let mut tx = db.begin().await?;
//! tx.modify::<Product>(1, |product| product.price_cents = 990).await?;
//! tx.commit().await?;
//! assert_eq!(products.by_sku("TEA-1").await?.unwrap().price_cents, 990);
//! # Ok(()) });
//! ```
//!
//! The other examples use this `Product` and `db`, with two rows: `TEA-1` and `TEA-2`.
//!
//! | To | See |
//! |---|---|
//! | Describe a table, or name a value | [`Cached`](macro@Cached), [`cache_key!`] |
//! | Set up | [`Cache::builder`], [`migrate`], [`Db::new`] |
//! | Read | [`Db::repo`], [`Repo::page`], [`Db::query_as`], [`query_as!`], [`Db::fetch`] |
//! | Write | [`Tx`], [`Db::transaction`], [`Capture`], [`Db::catch_up`], [`Db::flush`] |
//! | Serve requests and jobs | [`in_request`], and the module `web` |
//! | Keep tenants apart, or use replicas | [`Db::scoped`], [`DbBuilder::replica`] |
//! | Tune | [`Policy`], [`Freshness`] |
//! | Watch and test | [`observe`], [`Db::health`], [`Repo::explain`], [`Audit`], [`testing`] |
//!
//! # Features
//!
//! | Feature | For |
//! |---|---|
//! | `postgres`, `mysql`, `sqlite` | The database. Like sqlx's, `sqlite` bundles SQLite |
//! | `redis`, `redis-sentinel`, `redis-cluster` | A cache that nodes share |
//! | `redis-tls-rustls`, `redis-tls-native-tls` | `rediss://` URLs |
//! | `axum` | The module `web`: tower layers and a dashboard |
//! | `uuid`, `chrono`, `time`, `rust_decimal` | Those types as keys |
//!
//! # Compatibility
//!
//! What is documented here keeps working in later releases, and two releases can run side by side.
//! That leaves out hidden items, the inner crates, and the wording of `Display` and `Debug`. Of the
//! traits, only [`KeyPart`](trait@KeyPart) and [`CachedRepository`] are yours to implement.
//!
//! Your program must use the same major versions of sqlx (0.9), serde and, to receive metrics,
//! `metrics` (0.25). The same goes for axum (0.8) and deadpool-redis (0.23), if you use those parts. It takes Rust 1.95, which a minor release may raise.

pub use larder_core::{
    AsKey, CacheKey, Cached, CachedCopy, CachedRepository, EarlyRefresh, Error, Explanation,
    Freshness, Key, KeyPart, KeyText, Lookup, Observed, Origin, Policy, Result, Stats,
    TableExplanation, Tag, Validity, async_trait, in_request, observe,
};
pub use larder_macros::{Cached, KeyPart, cache_key, query_as, query_scalar};
pub use larder_sqlx::{
    Audit, Cache, CacheBuilder, Capture, Committed, Cx, Db, DbBuilder, Dialect, Entry, Health,
    Insertable, Isolation, Mismatch, Page, Paging, RejectedWrite, Repo, Scope, Stored,
    StoredLookup, Tx, migrate, testing, upgrade,
};
#[cfg(feature = "redis")]
pub use larder_sqlx::{RedisCredentials, RedisTls};

/// What [`Db::query_as`] and [`query_as!`] return.
pub mod query {
    pub use larder_sqlx::{Checked, CheckedQuery, Declared, Query, Rows, Scalars, Undeclared};
}

/// Tower layers and a dashboard, for axum and any other framework on the `http` crate.
#[cfg(feature = "axum")]
pub mod web {
    pub use larder_axum::{
        Dashboard, RequestLayer, RequestService, ResponseCache, ResponseCacheLayer,
    };
}

/// What the macros expand to. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use larder_core::codec::{Comparer, Traits, WithoutTraits};
    pub use larder_core::model::family::{Argument, Family};
    pub use larder_core::model::macro_support::*;
    pub use larder_core::model::relation::{RefersTo, check_has_many, check_has_one};
    pub use larder_core::model::{Column, Declared, Index, Model, Order, Registered, Role};
    pub use larder_core::write_behind::Field;
    pub use larder_core::{KeyKind, inventory};
    pub use larder_sqlx::{
        Bind, BufferedField, Cacheable, FormOf, NoForm, NoVariants, Register, Sent, Unsupported,
        Variants, dialects,
    };
    pub use sqlx::error::BoxDynError;
    pub use {serde, sqlx};
}
