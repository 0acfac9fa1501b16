//! A `Db`'s transactions, and its invalidations of what was committed elsewhere.

use larder_core::{Cached, Error, Result, Tag};
use sqlx::Transaction;

use super::Db;
use crate::catalog::TableName;
use crate::dialect::{Dialect, Isolation};
use crate::node::{Committed, Invalidations};
use crate::tx::Tx;

impl<DB: Dialect> Db<DB> {
    /// Begins a transaction at the database's default isolation level. [`Tx`] has an example.
    pub async fn begin(&self) -> Result<Tx<'static, DB>> {
        Tx::begin(&self.client, None).await
    }

    /// Begins a transaction at this isolation level.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let tx = db.begin_with(larder::Isolation::Serializable).await?;
    /// # Ok(()) });
    /// ```
    pub async fn begin_with(&self, isolation: Isolation) -> Result<Tx<'static, DB>> {
        Tx::begin(&self.client, Some(isolation)).await
    }

    /// Runs `work` in a transaction, which commits on `Ok` and rolls back on `Err`.
    ///
    /// After a deadlock, a serialization failure or anything else that [`is_retryable`](Error::is_retryable),
    /// it pauses and starts again, ten times at most, each with a clone of `work`. So that may borrow what it
    /// needs, but not change it. Keep other effects in [hooks](Tx::after_commit), which run once.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let tea = db.transaction(async |tx| {
    ///     sqlx::query("DELETE FROM products WHERE id = 2").execute(&mut *tx).await?;
    ///     tx.modify::<Product>(1, |tea| tea.price_cents += 50).await
    /// }).await?;
    /// assert_eq!(tea.price_cents, 1300);
    /// # Ok(()) });
    /// ```
    pub async fn transaction<T, E: From<Error> + 'static>(
        &self,
        work: impl AsyncFnOnce(&mut Tx<'_, DB>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        Tx::retried(&self.client, None, work).await
    }

    /// Like [`transaction`](Self::transaction), at this isolation level.
    pub async fn transaction_with<T, E: From<Error> + 'static>(
        &self,
        isolation: Isolation,
        work: impl AsyncFnOnce(&mut Tx<'_, DB>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        Tx::retried(&self.client, Some(isolation), work).await
    }

    /// Takes over a transaction that was begun on a pool of this database, with all that it has written so
    /// far. Its commit then keeps the promise.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mut theirs = db.pool().begin().await?;
    /// sqlx::query("UPDATE products SET price_cents = 500").execute(&mut *theirs).await?;
    /// db.adopt(theirs).await?.commit().await?;
    /// # Ok(()) });
    /// ```
    pub async fn adopt(&self, transaction: Transaction<'static, DB>) -> Result<Tx<'static, DB>> {
        Tx::adopt(&self.client, transaction).await
    }

    /// When this returns, every node sees every write to a [captured](crate::Capture) table that had
    /// committed before the call, unless it [`is_deferred`](Committed::is_deferred). Call it after an ORM's
    /// commit. Concurrent calls share their work, so the result lists no guards.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// # larder::Capture::new().all_tables().install(db.pool()).await?;
    /// sqlx::query("UPDATE products SET price_cents = 500").execute(db.pool()).await?;
    /// db.catch_up().await?;
    /// assert_eq!(db.repo::<Product>().get(1).await?.unwrap().price_cents, 500);
    /// # Ok(()) });
    /// ```
    pub async fn catch_up(&self) -> Result<Committed> {
        self.client.catch_up().await
    }

    /// Invalidates a key, or every entry that has a tag. After a write, prefer
    /// [`Tx::invalidate`], which a crash cannot separate from the commit.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// larder::cache_key! { Rate(currency: String) -> f64 = "rate:{currency}"; }
    /// db.invalidate(Rate("EUR".into())).await?;
    /// # Ok(()) });
    /// ```
    pub async fn invalidate(&self, key: impl Tag) -> Result<Committed> {
        self.client.invalidate_now(Invalidations::of(|it| it.add_key(&key))).await
    }

    /// Invalidates a key or a tag for all of its arguments.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// larder::cache_key! { Rate(currency: String) -> f64 = "rate:{currency}"; }
    /// db.invalidate_family::<Rate>().await?;
    /// # Ok(()) });
    /// ```
    pub async fn invalidate_family<T: Tag>(&self) -> Result<Committed> {
        self.client.invalidate_now(Invalidations::of(Invalidations::add_family::<T>)).await
    }

    /// Invalidates everything that came from a model's table.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// db.invalidate_model::<Product>().await?;
    /// # Ok(()) });
    /// ```
    pub async fn invalidate_model<M: Cached>(&self) -> Result<Committed> {
        self.client.invalidate_now(Invalidations::of(Invalidations::add_model::<M>)).await
    }

    /// Invalidates everything that came from a table, which need not have a model.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// db.invalidate_table("products").await?;
    /// # Ok(()) });
    /// ```
    pub async fn invalidate_table(&self, table: &str) -> Result<Committed> {
        self.client
            .invalidate_now(Invalidations::of(|it| it.add_table(TableName::new(None, table))))
            .await
    }

    /// Like [`invalidate_table`](Self::invalidate_table), in another schema.
    pub async fn invalidate_table_in(&self, schema: &str, table: &str) -> Result<Committed> {
        self.client
            .invalidate_now(Invalidations::of(|it| {
                it.add_table(TableName::new(Some(schema), table))
            }))
            .await
    }

    /// Invalidates the whole namespace, and nothing else in that Redis.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// db.invalidate_all().await?;
    /// # Ok(()) });
    /// ```
    pub async fn invalidate_all(&self) -> Result<Committed> {
        self.client.invalidate_now(Invalidations::of(Invalidations::add_everything)).await
    }
}
