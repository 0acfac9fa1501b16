//! What Larder asks a database about itself, besides the description of a table.

use async_trait::async_trait;
use larder_core::Result;
use larder_sql::Name;
use sqlx::Pool;

use super::{Dialect, Driver, Sql};
use crate::catalog::{Function, Routine, TableName, Version};

/// The questions, in one database's SQL.
#[async_trait]
pub trait Inspect: Driver {
    const SQL: larder_sql::Dialect;

    /// Whether [`written_tables`](Self::written_tables) answers.
    const NAMES_WRITES: bool = false;

    /// Whether a connection outside the pool might find another database, or lock the pool out.
    const ASKS_THROUGH_POOL: bool = false;

    async fn session(connection: &mut Self::Connection) -> Result<Session>;

    /// One for each name, or `None` if it is no table or view. It takes no lock on them.
    async fn versions(
        connection: &mut Self::Connection,
        names: &[TableName],
    ) -> Result<Vec<Option<Version>>>;

    /// The tables of these schemas, without partitions.
    async fn tables(
        connection: &mut Self::Connection,
        schemas: &[String],
    ) -> Result<Vec<TableName>>;

    /// The application's routines that these names could mean.
    async fn routines(_connection: &mut Self::Connection, _names: &[Name]) -> Result<Vec<Routine>> {
        Ok(Vec::new())
    }

    /// The functions and operators of these names, where the catalogue tells what they do.
    async fn functions(
        _connection: &mut Self::Connection,
        _names: &[String],
    ) -> Result<Vec<Function>> {
        Ok(Vec::new())
    }

    /// Every table that the open transaction may have written, by whatever means.
    async fn written_tables(_connection: &mut Self::Connection) -> Result<Vec<WrittenTable>> {
        Ok(Vec::new())
    }

    /// A number that grows by one with each row that this connection changes, and with its DDL.
    async fn change_count(_connection: &mut Self::Connection) -> Result<Option<i64>> {
        Ok(None)
    }

    /// `None` if no other process can open the database. A set-up error means that it has no such locks.
    async fn process_locks(pool: &Pool<Self>) -> Result<Option<Box<dyn ProcessLocks>>>;
}

/// Where a connection has ended up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Session {
    /// Where a name without a schema is looked for, in order.
    pub schemas: Vec<String>,
    /// Whether those are the database's usual ones.
    pub has_usual_schemas: bool,
    pub is_standby: bool,
    /// On Postgres, names the tables whose row-level security applies to its role.
    pub secured: String,
    /// On Postgres, its user and its role.
    pub user: String,
}

#[derive(Debug)]
pub struct WrittenTable {
    /// `None` if the transaction's snapshot does not show it, or the transaction has ended.
    pub name: Option<TableName>,
    /// Whether rows may have changed without firing triggers, as by TRUNCATE or DDL.
    pub evades_triggers: bool,
}

/// Numbered locks on one database, which are released when this is dropped or its process ends.
#[async_trait]
pub trait ProcessLocks: Send {
    async fn try_lock(&mut self, lock: u8) -> Result<bool>;

    async fn unlock(&mut self, lock: u8) -> Result<()>;

    /// Of a lock that this does not hold.
    async fn is_free(&mut self, lock: u8) -> Result<bool>;
}

/// Locks that the server keeps for a connection.
#[cfg_attr(not(any(feature = "mysql", feature = "postgres")), allow(dead_code))]
pub(super) struct AdvisoryLocks<DB: Dialect> {
    pub connection: DB::Connection,
    /// Queries in which `{}` stands for the lock's number, and which give 1 for yes.
    pub try_lock: &'static str,
    pub unlock: &'static str,
    pub is_free: &'static str,
}

#[cfg_attr(not(any(feature = "mysql", feature = "postgres")), allow(dead_code))]
impl<DB: Dialect> AdvisoryLocks<DB> {
    async fn ask(&mut self, query: &str, lock: u8) -> Result<bool> {
        let query = Sql::new(query.replace("{}", &lock.to_string()));
        let rows = DB::fetch(&mut self.connection, query).await?;
        rows.first().map_or(Ok(false), |row| Ok(DB::integer(row, 0)? == 1))
    }
}

#[async_trait]
impl<DB: Dialect> ProcessLocks for AdvisoryLocks<DB> {
    async fn try_lock(&mut self, lock: u8) -> Result<bool> {
        self.ask(self.try_lock, lock).await
    }

    async fn unlock(&mut self, lock: u8) -> Result<()> {
        self.ask(self.unlock, lock).await.map(drop)
    }

    async fn is_free(&mut self, lock: u8) -> Result<bool> {
        self.ask(self.is_free, lock).await
    }
}
