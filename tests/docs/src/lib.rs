//! What the examples in the guides and the API docs start from: the table and model of
//! `docs/guide.md`, in a database of their own.

use larder::Db;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{Sqlite, SqlitePool};

include!(concat!(env!("OUT_DIR"), "/model.rs"));

const SCHEMA: &str = include_str!(concat!(env!("OUT_DIR"), "/schema.sql"));

/// Runs an example, and panics if it fails.
pub fn run(example: impl AsyncFnOnce(Db<Sqlite>) -> larder::Result<()>) {
    let folder = tempfile::tempdir().unwrap();
    let options = SqliteConnectOptions::new()
        .filename(folder.path().join("shop.db"))
        .journal_mode(SqliteJournalMode::Wal)
        .create_if_missing(true);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let outcome = runtime.block_on(async {
        let pool = SqlitePool::connect_with(options).await?;
        sqlx::raw_sql(SCHEMA).execute(&pool).await?;
        larder::migrate(&pool).await?;
        example(larder::testing::db(pool).await?).await
    });
    outcome.unwrap();
}

#[cfg(test)]
#[allow(dead_code, unused_variables, reason = "an example may only show a value's type")]
mod pages {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}
