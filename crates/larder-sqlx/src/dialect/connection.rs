//! Connections that stay out of the pool once they are broken.
//!
//! sqlx's MySQL driver loses its place in the protocol when a statement is dropped midway. The
//! connection then hangs, with its place in the pool, or takes one statement's reply for another's.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use larder_core::task::SpawnOnDrop;
use larder_core::{ErrorKind, Result};
use sqlx::pool::PoolConnection;
use sqlx::{Pool, Transaction};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Dialect, Sql};
use crate::scope::Scope;

/// A connection that takes longer to answer is replaced, which at worst costs a new one.
const TIMEOUT: Duration = Duration::from_secs(1);

/// A connection for statements that their caller may drop.
pub(crate) struct Pooled<DB: Dialect>(Held<DB>);

enum Held<DB: Dialect> {
    Bare(Bare<DB>),
    InTransaction(OpenTransaction<DB>),
}

struct Bare<DB: Dialect> {
    connection: PoolConnection<DB>,
    is_released: bool,
}

impl<DB: Dialect> Pooled<DB> {
    pub async fn acquire(pool: &Pool<DB>) -> Result<Self> {
        // Boxed, or its 8 KiB would be in every future that leads here, and be copied with each.
        let connection = Box::pin(pool.acquire()).await?;
        Ok(Self(Held::Bare(Bare { connection, is_released: false })))
    }

    /// A scope lasts for one transaction, so nothing of it stays on the connection, whatever is cancelled.
    pub async fn acquire_in(pool: &Pool<DB>, scope: Option<&Scope>) -> Result<Self> {
        match scope.filter(|scope| !scope.is_empty()) {
            None => Self::acquire(pool).await,
            scope => {
                Box::pin(async { Self::begin(pool, DB::begin(None)).await?.enter(scope).await })
                    .await
            }
        }
    }

    /// One in a transaction, which is rolled back unless it is [committed](Self::commit).
    pub async fn begin(pool: &Pool<DB>, statement: &'static str) -> Result<Self> {
        Ok(Self(Held::InTransaction(OpenTransaction::begin(pool, statement).await?)))
    }

    /// For one that is in a transaction.
    pub async fn enter(mut self, scope: Option<&Scope>) -> Result<Self> {
        if let Some(scope) = scope {
            DB::enter(&mut self, scope).await?;
        }
        Ok(self)
    }

    /// Returns it to the pool, now that its statements have come to this outcome.
    pub fn release<T>(self, outcome: T) -> T {
        match self.0 {
            Held::Bare(mut bare) => bare.is_released = true,
            Held::InTransaction(open) => drop(open.into_inner()),
        }
        outcome
    }

    /// Like [`release`](Self::release), after a statement that may have written.
    pub async fn commit<T, E: From<sqlx::Error>>(self, outcome: Result<T, E>) -> Result<T, E> {
        match (self.0, outcome) {
            (Held::InTransaction(open), Ok(value)) => {
                open.into_inner()
                    .map_err(|error| sqlx::Error::Configuration(error.into()))?
                    .commit()
                    .await?;
                Ok(value)
            }
            (held, outcome) => Self(held).release(outcome),
        }
    }
}

impl<DB: Dialect> Drop for Bare<DB> {
    fn drop(&mut self) {
        if DB::DROP_BREAKS_CONNECTION && !self.is_released {
            self.connection.close_on_drop();
        }
    }
}

impl<DB: Dialect> Deref for Pooled<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        match &self.0 {
            Held::Bare(bare) => &bare.connection,
            Held::InTransaction(open) => &open.transaction,
        }
    }
}

impl<DB: Dialect> DerefMut for Pooled<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        match &mut self.0 {
            Held::Bare(bare) => &mut bare.connection,
            Held::InTransaction(open) => &mut open.transaction,
        }
    }
}

/// A transaction whose connection is checked unless it commits. The application's own statements
/// run on it too, so there is no telling whether one was dropped.
pub(crate) struct OpenTransaction<DB: Dialect> {
    /// Behind a lock only so that `check` can reach it after a drop.
    pub transaction: OwnedMutexGuard<Transaction<'static, DB>>,
    check: CheckOnDrop<DB>,
}

type Shared<DB> = Arc<Mutex<Transaction<'static, DB>>>;

struct CheckOnDrop<DB: Dialect>(Option<(Shared<DB>, Pool<DB>)>);

impl<DB: Dialect> OpenTransaction<DB> {
    pub async fn begin(pool: &Pool<DB>, statement: &'static str) -> Result<Self> {
        let own_pool = pool.clone();
        // To its end, since a BEGIN that is dropped halfway can leave a pooled connection inside a
        // transaction, whose snapshot later loads would cache.
        let (runtime, begin) =
            (Handle::current(), async move { own_pool.begin_with(statement).await });
        let begun = SpawnOnDrop::new(&runtime, begin);
        Ok(Self::of(begun.await?, pool).await)
    }

    pub async fn of(transaction: Transaction<'static, DB>, pool: &Pool<DB>) -> Self {
        let transaction = Arc::new(Mutex::new(transaction));
        let check = DB::DROP_BREAKS_CONNECTION.then(|| (transaction.clone(), pool.clone()));
        Self { transaction: transaction.lock_owned().await, check: CheckOnDrop(check) }
    }

    pub async fn rollback(mut self) -> Result<()> {
        if let Some((_, pool)) = &self.check.0 {
            replace_if_broken(&mut self.transaction, pool).await?;
        }
        Ok(self.into_inner()?.rollback().await?)
    }

    pub fn into_inner(mut self) -> Result<Transaction<'static, DB>> {
        self.check.0 = None;
        let transaction = OwnedMutexGuard::mutex(&self.transaction).clone();
        drop(self);
        let alone = Arc::into_inner(transaction).map(Mutex::into_inner);
        alone.ok_or_else(|| ErrorKind::Aborted.error("the transaction has ended"))
    }
}

impl<DB: Dialect> Drop for CheckOnDrop<DB> {
    fn drop(&mut self) {
        if let (Some((transaction, pool)), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(async move {
                if let Err(error) = replace_if_broken(&mut *transaction.lock().await, &pool).await {
                    tracing::warn!(%error, "a connection that does not answer cannot be replaced");
                }
            });
        }
    }
}

/// sqlx gives no way to close the connection of a transaction, so another takes its place.
async fn replace_if_broken<DB: Dialect>(
    transaction: &mut Transaction<'static, DB>,
    pool: &Pool<DB>,
) -> Result<()> {
    let echo = async {
        let rows = DB::fetch(transaction, Sql::new("SELECT 'larder'")).await?;
        rows.first().map_or(Ok(None), |row| DB::text(row, 0))
    };
    match tokio::time::timeout(TIMEOUT, echo).await {
        Ok(Ok(Some(text))) if text == "larder" => {}
        _ => **transaction = outside_pool(pool).await?,
    }
    Ok(())
}

/// A connection like the pool's: through a pool of its own, so that `after_connect` applies.
pub(crate) async fn outside_pool<DB: Dialect>(pool: &Pool<DB>) -> Result<DB::Connection> {
    let options = pool.options().clone().min_connections(0).max_connections(1);
    let own = options.connect_lazy_with((*pool.connect_options()).clone());
    Ok(Box::pin(own.acquire()).await?.detach())
}

/// Gives up on a database that takes longer.
pub(crate) async fn in_time<T>(
    limit: Duration,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late =
        |_| ErrorKind::Overloaded.error(format!("the database did not answer within {limit:?}"));
    tokio::time::timeout(limit, step).await.map_err(late)?
}
