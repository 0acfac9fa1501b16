//! Transactions.

mod commit;
mod insert;
mod read;
mod save;
mod statements;
mod update;
mod work;
mod write;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use larder_core::read::{Call, Mode};
use larder_core::{AsKey, Cached, ErrorKind, Result, Tag};
use sqlx::{Connection, Transaction};

pub use self::commit::Committed;
use self::save::EarlySave;
pub(crate) use self::work::Work;
use crate::connection::Begun;
use crate::db::Db;
use crate::dialect::Dialect;
use crate::schema::{Plan, TableName};

/// An isolation level. SQLite is serializable at each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Each statement sees what had been committed when it began.
    ReadCommitted,
    /// Every statement sees one snapshot.
    RepeatableRead,
    /// As if transactions ran one at a time.
    Serializable,
}

/// A transaction, or a savepoint in one. Dropping it rolls it back.
///
/// What it writes is invalidated when it commits. What it reads comes from its own connection and
/// is never cached. It dereferences to that connection, so `query.execute(&mut *tx)` works; such a
/// write is seen if its table is captured, and must otherwise be declared with an `invalidate*`
/// method.
///
/// ```
/// # #[derive(sqlx::FromRow, larder::Cached)]
/// # #[cache(table = "products")]
/// # struct Product { #[cache(id)] id: i64, name: String, price_cents: i64 }
/// # async fn example(db: larder::Db<sqlx::Postgres>) -> larder::Result<()> {
/// let mut tx = db.begin().await?;
/// tx.modify::<Product>(42, |product| product.price_cents = 990).await?;
/// sqlx::query("UPDATE products SET name = trim(name) WHERE id = 7").execute(&mut *tx).await?;
/// tx.invalidate_row::<Product>(7);
/// tx.commit().await?;
/// # Ok(()) }
/// ```
pub struct Tx<'c, DB: Dialect> {
    db: Db<DB>,
    level: Level<'c, DB>,
    work: Work<DB>,
}

enum Level<'c, DB: Dialect> {
    Outermost(Begun<DB>),
    Savepoint(Transaction<'c, DB>, &'c mut Work<DB>),
}

impl<DB: Dialect> Tx<'static, DB> {
    pub(crate) async fn begin(db: &Db<DB>, isolation: Option<Isolation>) -> Result<Self> {
        let pool = db.pool().clone();
        // In a task, since a BEGIN that is dropped halfway can leave a pooled connection inside a
        // transaction, whose snapshot later loads would cache.
        let begun =
            tokio::spawn(async move { Box::pin(pool.begin_with(DB::begin(isolation))).await });
        let transaction = begun.await.map_err(larder_core::Error::other)??;
        let transaction = Begun::new(transaction, db.pool()).await;
        let db = db.with_call(Call { mode: Mode::Aside, ..db.call.clone() });
        Ok(Self { db, level: Level::Outermost(transaction), work: Work::default() })
    }

    /// The caller makes one typed write and then calls [`end_with`](Self::end_with).
    pub(crate) async fn for_one_write(db: &Db<DB>) -> Result<Self> {
        let mut tx = Self::begin(db, None).await?;
        tx.work.early_save = EarlySave::Allowed;
        Ok(tx)
    }

    /// Commits after a success and rolls back after a failure.
    pub(crate) async fn end_with<T>(self, outcome: Result<T>) -> Result<T> {
        let value = outcome?;
        self.commit().await?;
        Ok(value)
    }
}

impl<DB: Dialect> Tx<'_, DB> {
    /// Begins a savepoint. Its writes, invalidations and hooks count only if it is committed, and
    /// then this transaction is.
    pub async fn savepoint(&mut self) -> Result<Tx<'_, DB>> {
        let connection: &mut DB::Connection = self.level.connection();
        self.work.check_open(connection, self.db.shared.patience()).await?;
        self.work.interrupted = true;
        let savepoint = connection.begin().await?;
        self.work.interrupted = false;
        let work = self.work.branch();
        Ok(Tx { db: self.db.clone(), level: Level::Savepoint(savepoint, &mut self.work), work })
    }

    /// Commits, invalidates, and runs the hooks. When it returns, no node serves what it replaced,
    /// unless [`Committed::is_deferred`].
    ///
    /// Once polled, it runs to its end even if it is dropped. On a savepoint it only hands the
    /// work to the enclosing transaction.
    ///
    /// Fails with `is_aborted` if an earlier failure has ended the transaction, and with
    /// `is_unknown_commit` if the connection died during COMMIT.
    pub async fn commit(self) -> Result<Committed> {
        match self.level {
            Level::Outermost(transaction) => {
                let tasks = self.db.shared.engine.work().clone();
                commit::join(tasks.spawn(commit::measured(self.db, transaction, self.work))).await
            }
            Level::Savepoint(savepoint, outer) => {
                let intact = self.work.check_intact();
                let hooks = outer.absorb(self.work);
                outer.interrupted = true;
                intact?;
                let released = savepoint.commit().await;
                // A savepoint that could not be released has been rolled back.
                outer.interrupted = false;
                released?;
                outer.hooks.extend(hooks);
                Ok(Committed::default())
            }
        }
    }

    /// Undoes the writes. Nothing is invalidated and no hook runs.
    pub async fn rollback(self) -> Result<()> {
        match self.level {
            Level::Outermost(transaction) => transaction.rollback().await,
            Level::Savepoint(savepoint, outer) => {
                outer.interrupted = true;
                self.work.check_intact()?;
                savepoint.rollback().await?;
                outer.interrupted = false;
                Ok(())
            }
        }
    }

    /// Runs `hook` at most once, after the commit, when the cache is already fresh. `commit()`
    /// waits for it. A crash can lose it, and a panic in it is logged.
    pub fn after_commit(&mut self, hook: impl Future<Output = ()> + Send + 'static) {
        self.work.hooks.push(Box::pin(hook));
    }

    /// Invalidates a key, or every entry that has a tag.
    pub fn invalidate(&mut self, key: impl Tag) {
        self.work.invalidate(&key);
    }

    /// Invalidates a key or a tag for all of its arguments.
    pub fn invalidate_family<T: Tag>(&mut self) {
        self.work.invalidate_family::<T>();
    }

    /// Invalidates a row that raw SQL changed. What it held is unknown, so the table's index
    /// entries and declared keys go too; its other rows stay cached.
    pub fn invalidate_row<M: Cached>(&mut self, id: impl AsKey<M::Id>) {
        self.work.invalidate_row::<M>(id);
    }

    /// Invalidates everything that came from a model's table.
    pub fn invalidate_model<M: Cached>(&mut self) {
        self.work.invalidate_model::<M>();
    }

    /// Invalidates everything that came from a table, which need not have a model.
    pub fn invalidate_table(&mut self, table: &str) {
        self.work.invalidate_table(TableName::new(None, table));
    }

    /// Like [`invalidate_table`](Self::invalidate_table), in another schema.
    pub fn invalidate_table_in(&mut self, schema: &str, table: &str) {
        self.work.invalidate_table(TableName::new(Some(schema), table));
    }

    /// Invalidates the whole namespace.
    pub fn invalidate_all(&mut self) {
        self.work.invalidate_all();
    }

    async fn plan<M: Cached>(&mut self) -> Result<Arc<Plan>> {
        let (connection, shared) = (self.level.connection(), &self.db.shared);
        self.work.check_open(connection, shared.patience()).await?;
        let plan = shared.schema.plan_on::<DB>(connection, M::model()).await?;
        shared.schema.current::<DB>(connection, plan).await
    }
}

impl<DB: Dialect> Work<DB> {
    /// Once a transaction has ended, a write commits by itself, a savepoint begins a new
    /// transaction, and sqlx's `commit()` may succeed without doing anything.
    async fn check_open(
        &mut self,
        connection: &mut DB::Connection,
        patience: Duration,
    ) -> Result<()> {
        self.check_intact()?;
        let has_ended = if !connection.is_in_transaction() {
            true
        } else if DB::DROP_BREAKS_CONNECTION {
            tokio::time::timeout(patience, DB::has_rolled_back(connection)).await.map_err(|_| {
                ErrorKind::Aborted.error(format!(
                    "the connection did not answer within {patience:?}, as after a statement that was dropped; start the transaction again"
                ))
            })??
        } else {
            DB::has_rolled_back(connection).await?
        };
        if has_ended {
            return Err(ErrorKind::Aborted
                .error("an earlier failure rolled the transaction back; start it again"));
        }
        Ok(())
    }

    /// sqlx rolls back one level too many when a savepoint is dropped as it begins or ends.
    fn check_intact(&self) -> Result<()> {
        if self.interrupted {
            return Err(ErrorKind::Aborted.error("a savepoint failed or was cancelled as it began or ended; start the transaction again"));
        }
        Ok(())
    }
}

impl<DB: Dialect> Level<'_, DB> {
    fn connection(&mut self) -> &mut DB::Connection {
        match self {
            Self::Outermost(begun) => &mut begun.transaction,
            Self::Savepoint(savepoint, _) => savepoint,
        }
    }
}

impl<DB: Dialect> Deref for Tx<'_, DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        match &self.level {
            Level::Outermost(begun) => &begun.transaction,
            Level::Savepoint(savepoint, _) => savepoint,
        }
    }
}

impl<DB: Dialect> DerefMut for Tx<'_, DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        self.level.connection()
    }
}

impl<DB: Dialect> fmt::Debug for Tx<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").field("db", &self.db).finish_non_exhaustive()
    }
}
