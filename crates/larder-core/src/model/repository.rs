//! The trait that lets an application put a repository of its own in place of Larder's.

use std::ops::Deref;
use std::sync::Arc;

use async_trait::async_trait;

use super::Cached;
use crate::error::Result;

/// Reads and writes the rows of a model by id. Each write is a transaction of its own.
///
/// Larder's repositories implement it, and it works as a trait object, so an application can
/// depend on `Arc<dyn CachedRepository<Product>>` and put a repository of its own behind it.
/// Implement it with [`async_trait`](macro@async_trait). Methods that are added later will
/// have default bodies.
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// let products: &dyn larder::CachedRepository<Product> = &db.repo::<Product>();
/// assert!(products.get(1).await?.is_some());
/// # Ok(()) });
/// ```
#[async_trait]
pub trait CachedRepository<M: Cached>: Send + Sync {
    /// The row with this id.
    async fn get(&self, id: M::Id) -> Result<Option<Arc<M>>>;

    /// One answer for each id, in the same order.
    async fn get_many(&self, ids: Vec<M::Id>) -> Result<Vec<Option<Arc<M>>>>;

    /// Inserts a row and returns it as stored.
    async fn insert(&self, row: &M) -> Result<M>;

    /// Overwrites the row with this id and returns it as stored.
    async fn update(&self, row: &M) -> Result<M>;

    /// Deletes a row, and says whether there was one.
    async fn delete(&self, id: M::Id) -> Result<bool>;

    /// Drops every cached copy of a row that was changed by other means.
    async fn invalidate(&self, id: M::Id) -> Result<()>;
}

#[async_trait]
impl<M, R> CachedRepository<M> for R
where
    M: Cached,
    R: Forwards + Deref<Target: CachedRepository<M>> + Send + Sync,
{
    async fn get(&self, id: M::Id) -> Result<Option<Arc<M>>> {
        (**self).get(id).await
    }

    async fn get_many(&self, ids: Vec<M::Id>) -> Result<Vec<Option<Arc<M>>>> {
        (**self).get_many(ids).await
    }

    async fn insert(&self, row: &M) -> Result<M> {
        (**self).insert(row).await
    }

    async fn update(&self, row: &M) -> Result<M> {
        (**self).update(row).await
    }

    async fn delete(&self, id: M::Id) -> Result<bool> {
        (**self).delete(id).await
    }

    async fn invalidate(&self, id: M::Id) -> Result<()> {
        (**self).invalidate(id).await
    }
}

/// A pointer to a `CachedRepository` that is one too. Any other may implement that trait itself.
pub trait Forwards {}

impl<R: ?Sized> Forwards for &R {}

impl<R: ?Sized> Forwards for Box<R> {}

impl<R: ?Sized> Forwards for Arc<R> {}
