//! The handle that a loader is given.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use larder_core::Expiry;
use larder_core::read::LoadContext;

use super::Db;
use crate::dialect::Dialect;
use crate::node::Client;

/// What a loader is given. It dereferences to the [`Db`].
///
/// The loader's value is invalidated with every cached read that it makes. In its own task that
/// holds for any handle; in a task that it spawns, for one that was cloned inside the loader.
///
/// `&cx` is an sqlx `Executor` for reads. Any write to a table that such a statement uses invalidates the
/// value, and a statement that could not be cached as a query keeps it out of the cache.
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// larder::cache_key! { Count -> i64 = "products:count"; }
///
/// let count = db.fetch(Count, |cx| async move {
///     Ok(sqlx::query_scalar("SELECT count(*) FROM products").fetch_one(&cx).await?)
/// }).await?;
/// # Ok(()) });
/// ```
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// larder::cache_key! { Session -> String = "partner:session"; }
///
/// let session = db.fetch(Session, |cx| async move {
///     cx.expire_after(std::time::Duration::from_secs(90));
///     Ok("good for 90 seconds".to_owned())
/// }).await?;
/// # Ok(()) });
/// ```
pub struct Cx<DB: Dialect> {
    db: Db<DB>,
    context: Arc<LoadContext>,
}

impl<DB: Dialect> Cx<DB> {
    /// It does not inherit the call's policy, which is for the value and not for its parts.
    pub(super) fn new(mut plain: Client<DB>, context: Arc<LoadContext>) -> Self {
        plain.call.loader = Some(context.clone());
        Self { db: Db { client: plain }, context }
    }

    /// Expires the value this long after the load, whatever the policy says. It still expires with
    /// the first of the cached reads that it was built from.
    pub fn expire_after(&self, lifetime: Duration) {
        self.context.expire(Expiry::After(lifetime));
    }

    /// Like [`expire_after`](Self::expire_after), at a point in time.
    pub fn expire_at(&self, time: SystemTime) {
        self.context.expire(Expiry::At(time));
    }

    /// Keeps the value out of the cache, and every value that is built from it.
    pub fn do_not_cache(&self) {
        self.context.do_not_cache();
    }
}

impl<DB: Dialect> Deref for Cx<DB> {
    type Target = Db<DB>;

    fn deref(&self) -> &Db<DB> {
        &self.db
    }
}

impl<DB: Dialect> Clone for Cx<DB> {
    fn clone(&self) -> Self {
        Self { db: self.db.clone(), context: self.context.clone() }
    }
}

impl<DB: Dialect> fmt::Debug for Cx<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cx").field(&self.db).finish()
    }
}
