//! Help for an application's own tests.
//!
//! ```
//! use std::time::Duration;
//! use larder::testing::{advance_clock, assert_loads};
//!
//! larder::cache_key! { Greeting -> String = "greeting", ttl = "1m"; }
//!
//! // With `#[sqlx::test]`, the pool is the test's argument.
//! # larder_docs::run(async |db| { let pool = db.pool().clone();
//! let db = larder::testing::db(pool).await?;
//! let greet = || db.fetch(Greeting, |_| async { Ok("hello".to_owned()) });
//!
//! assert_loads(&db, 1, greet()).await?;
//! assert_loads(&db, 0, greet()).await?;
//! advance_clock(&db, Duration::from_secs(60));
//! assert_loads(&db, 1, greet()).await?;
//! # Ok(()) });
//! ```

use std::time::Duration;

use larder_core::{Policy, Result};
use sqlx::Pool;

use crate::cache::Cache;
use crate::db::Db;
use crate::dialect::Dialect;

/// A `Db` with an in-process cache that nothing else shares. It has no jitter, so entries expire
/// exactly when [`advance_clock`] takes them past their TTL.
///
/// It uses the outbox and capture if the test's migrations install them.
pub async fn db<DB: Dialect>(pool: Pool<DB>) -> Result<Db<DB>> {
    let cache = Cache::builder("test").policy(Policy::new().jitter(0.0)).build().await?;
    Db::builder(pool, cache).single_process(true).build().await
}

/// Ages this node's entries, so that a test of expiry need not sleep.
pub fn advance_clock<DB: Dialect>(db: &Db<DB>, duration: Duration) {
    db.client.node.engine.advance_clock(duration);
}

/// Runs a future and returns its output.
///
/// # Panics
///
/// Unless exactly `expected` loads ran on `db` meanwhile. The misses of one batch are one load; a
/// cold finder makes two, one for the ids and one for the rows.
#[track_caller]
pub fn assert_loads<DB: Dialect, F: Future>(
    db: &Db<DB>,
    expected: u64,
    future: F,
) -> impl Future<Output = F::Output> {
    let caller = std::panic::Location::caller();
    async move {
        let before = db.stats().loads;
        let output = future.await;
        let loads = db.stats().loads - before;
        assert!(loads == expected, "expected {expected} loads at {caller}, but there were {loads}");
        output
    }
}
