//! Transactions, and the write path.
//!
//! Every typed write goes through `Tx::execute` in `write`, which notes the guards that it touched.
//! `commit` saves those to the outbox, commits, and only then deletes them.

mod commit;
mod delete;
mod insert;
mod raw;
mod read;
mod repo;
mod retry;
mod rows;
mod state;
mod statements;
mod update;
mod write;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use larder_core::model::Model;
use larder_core::read::{Call, LoadContext, Mode};
use larder_core::{AsKey, Cached, Result, Tag};
use sqlx::{Connection, Transaction};

use self::commit::Start;
use self::retry::Conflicts;
use self::state::TxState;
use crate::catalog::TableName;
use crate::dialect::{Dialect, Isolation, OpenTransaction};
use crate::node::{Client, Committed, Database, Invalidations};
use crate::schema::Plan;

/// A transaction, or a savepoint in one. Dropping it rolls it back.
///
/// What it writes is invalidated when it commits. What it reads comes from its own connection and
/// is never cached.
///
/// Run raw SQL on `&mut tx`. A write then invalidates its table, or only its rows if the table is
/// captured or an `invalidate*` method names them. `&mut *tx` is the bare connection, whose SQL Larder
/// cannot see: it is as safe, and may invalidate more.
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// let mut tx = db.begin().await?;
/// tx.modify::<Product>(1, |product| product.price_cents = 990).await?;
/// sqlx::query("UPDATE products SET sku = lower(sku) WHERE id = 2").execute(&mut tx).await?;
/// tx.commit().await?;
/// # Ok(()) });
/// ```
pub struct Tx<'c, DB: Dialect> {
    client: Client<DB>,
    /// The client's, which is watched for as long as this holds it.
    database: Arc<Database<DB>>,
    level: Level<'c, DB>,
    state: TxState<DB>,
}

enum Level<'c, DB: Dialect> {
    Outermost(OpenTransaction<DB>, Start),
    Savepoint(Transaction<'c, DB>, &'c mut TxState<DB>),
}

impl<DB: Dialect> Tx<'static, DB> {
    pub(crate) async fn begin(client: &Client<DB>, isolation: Option<Isolation>) -> Result<Self> {
        let mut open =
            OpenTransaction::begin(&client.node.database.pool, DB::begin(isolation)).await?;
        let change_count = DB::change_count(&mut open.transaction).await?;
        let mut tx = Self::new(client, open, change_count).await?;
        // Saves a statement in place of the one that took the count.
        tx.state.is_untouched = change_count.is_some();
        Ok(tx)
    }

    /// Anything may have run in it, as on the bare connection.
    pub(crate) async fn adopt(
        client: &Client<DB>,
        transaction: Transaction<'static, DB>,
    ) -> Result<Self> {
        let open = OpenTransaction::of(transaction, &client.node.database.pool).await;
        let mut tx = Self::new(client, open, None).await?;
        tx.state.raw.is_unknown = true;
        if let Some(relay) = &client.node.relay
            && !DB::adopt(tx.connection(), &relay.tables.outbox).await?
        {
            tx.invalidate_all();
        }
        Ok(tx)
    }

    async fn new(
        client: &Client<DB>,
        mut open: OpenTransaction<DB>,
        change_count: Option<i64>,
    ) -> Result<Self> {
        LoadContext::note_write();
        if client.scope.is_some() {
            // What it reads is for this scope's eyes, and the loader may be of another.
            client.do_not_cache_loader();
        }
        let (database, mut roles) = (client.database(), None);
        if let Some(scope) = &database.scope {
            let of_pool = DB::enter(&mut open.transaction, scope).await?;
            roles = scope.role_name().map(|role| (of_pool, role.to_owned()));
        }
        let (revision, _counted) =
            (database.schema.revision(), client.node.engine.count_transaction());
        Ok(Self {
            client: client.with_call(Call { mode: Mode::Aside, ..client.call.clone() }),
            database,
            level: Level::Outermost(open, Start { revision, change_count, roles, _counted }),
            state: TxState::new(Invalidations::default(), Conflicts::default()),
        })
    }

    /// Commits after a success and rolls back after a failure.
    async fn end_with<T>(self, outcome: Result<T>) -> Result<T> {
        let value = outcome?;
        self.commit().await?;
        Ok(value)
    }
}

impl<DB: Dialect> Tx<'_, DB> {
    /// Begins a savepoint. Its writes, invalidations and hooks count only if it is committed, and
    /// then this transaction is.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mut tx = db.begin().await?;
    /// let mut attempt = tx.savepoint().await?;
    /// attempt.delete::<Product>(1).await?;
    /// attempt.rollback().await?;
    /// assert!(tx.get::<Product>(1).await?.is_some());
    /// # Ok(()) });
    /// ```
    pub async fn savepoint(&mut self) -> Result<Tx<'_, DB>> {
        let connection: &mut DB::Connection = self.level.connection();
        self.state.check_open(connection, self.client.node.acquire_timeout()).await?;
        self.state.interrupted = true;
        let savepoint = connection.begin().await?;
        self.state.interrupted = false;
        let state = TxState::new(self.state.invalidations.branch(), self.state.conflicts.clone());
        Ok(Tx {
            client: self.client.clone(),
            database: self.database.clone(),
            level: Level::Savepoint(savepoint, &mut self.state),
            state,
        })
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
            Level::Outermost(transaction, start) => {
                let node = self.client.node.clone();
                node.run_to_end(commit::run(
                    self.client,
                    self.database,
                    transaction,
                    start,
                    self.state,
                ))
                .await
            }
            Level::Savepoint(savepoint, outer) => {
                let intact = self.state.check_intact();
                let hooks = outer.merge(self.state);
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
            Level::Outermost(transaction, _) => transaction.rollback().await,
            Level::Savepoint(savepoint, outer) => {
                outer.interrupted = true;
                self.state.check_intact()?;
                savepoint.rollback().await?;
                outer.interrupted = false;
                Ok(())
            }
        }
    }

    /// Runs `hook` at most once, after the commit, when the cache is already fresh. `commit()`
    /// waits for it. A crash can lose it, and a panic in it is logged.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mut tx = db.begin().await?;
    /// tx.after_commit(async { println!("committed") });
    /// tx.commit().await?;
    /// # Ok(()) });
    /// ```
    pub fn after_commit(&mut self, hook: impl Future<Output = ()> + Send + 'static) {
        self.state.hooks.push(Box::pin(hook));
    }

    /// Invalidates a key, or every entry that has a tag.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// larder::cache_key! { Rate(currency: String) -> f64 = "rate:{currency}"; }
    /// let mut tx = db.begin().await?;
    /// tx.invalidate(Rate("EUR".into()));
    /// tx.commit().await?;
    /// # Ok(()) });
    /// ```
    pub fn invalidate(&mut self, key: impl Tag) {
        self.state.invalidations.add_key(&key);
    }

    /// Invalidates a key or a tag for all of its arguments.
    pub fn invalidate_family<T: Tag>(&mut self) {
        self.state.invalidations.add_family::<T>();
    }

    /// Invalidates a row that raw SQL changed. What it held is unknown, so the table's index
    /// entries and declared keys go too; its other rows stay cached.
    pub fn invalidate_row<M: Cached>(&mut self, id: impl AsKey<M::Id>) {
        self.state.invalidations.add_row::<M>(id);
    }

    /// Invalidates everything that came from a model's table.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mut tx = db.begin().await?;
    /// sqlx::query("UPDATE products SET price_cents = 500").execute(&mut tx).await?;
    /// tx.invalidate_model::<Product>();
    /// tx.commit().await?;
    /// # Ok(()) });
    /// ```
    pub fn invalidate_model<M: Cached>(&mut self) {
        self.state.invalidations.add_model::<M>();
    }

    /// Invalidates everything that came from a table, which need not have a model.
    pub fn invalidate_table(&mut self, table: &str) {
        self.state.invalidations.add_table(TableName::new(None, table));
    }

    /// Like [`invalidate_table`](Self::invalidate_table), in another schema.
    pub fn invalidate_table_in(&mut self, schema: &str, table: &str) {
        self.state.invalidations.add_table(TableName::new(Some(schema), table));
    }

    /// Invalidates the whole namespace.
    pub fn invalidate_all(&mut self) {
        self.state.invalidations.add_everything();
    }

    /// For Larder's own SQL, which needs no watching.
    pub(crate) fn connection(&mut self) -> &mut DB::Connection {
        self.level.connection()
    }

    async fn plan(&mut self, model: &'static Model) -> Result<Arc<Plan>> {
        let (connection, node) = (self.level.connection(), &self.client.node);
        self.state.check_open(connection, node.acquire_timeout()).await?;
        let plan = self.database.schema.plan_on::<DB>(connection, model).await?;
        self.database.schema.current::<DB>(connection, plan).await
    }
}

impl<DB: Dialect> Level<'_, DB> {
    fn connection(&mut self) -> &mut DB::Connection {
        match self {
            Self::Outermost(open, _) => &mut open.transaction,
            Self::Savepoint(savepoint, _) => savepoint,
        }
    }
}

impl<DB: Dialect> Deref for Tx<'_, DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        match &self.level {
            Level::Outermost(open, _) => &open.transaction,
            Level::Savepoint(savepoint, _) => savepoint,
        }
    }
}

impl<DB: Dialect> DerefMut for Tx<'_, DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        (self.state.raw.is_unknown, self.state.is_untouched) = (true, false);
        self.state.conflicts.note_sql::<DB>();
        self.level.connection()
    }
}

impl<DB: Dialect> fmt::Debug for Tx<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").field("db", &self.client).finish_non_exhaustive()
    }
}
