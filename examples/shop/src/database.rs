//! Connects and migrates. Larder's tables come first, since the capture triggers write to them.

use std::fs::File;

use axum::BoxError;
use larder::Dialect;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{Connection, PgConnection, PgPool, Pool, Postgres, Sqlite, SqlitePool};

pub async fn postgres(url: &str) -> Result<PgPool, BoxError> {
    // A pool would retry for 30 seconds, and then report only that it timed out.
    let mut connection = PgConnection::connect(url).await.map_err(cannot_open)?;
    let pool = PgPool::connect_lazy(url)?;
    larder::migrate(&pool).await?;
    sqlx::migrate!("migrations/postgres").run(&mut connection).await?;
    connection.close().await?;
    // Not a new migration, which would keep a node of the last release from starting.
    crate::models::capture().install(&pool).await?;
    Ok(pool)
}

pub async fn sqlite(url: &str) -> Result<SqlitePool, BoxError> {
    let options: SqliteConnectOptions = url.parse().map_err(cannot_open)?;
    let options = options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);

    // On SQLite, sqlx does not keep two processes from migrating at once.
    let lock = File::create(options.get_filename().with_added_extension("lock"));
    let lock = lock.map_err(cannot_open)?;
    let _held = tokio::task::spawn_blocking(|| lock.lock().map(|()| lock)).await??;

    let pool = SqlitePool::connect_with(options).await.map_err(cannot_open)?;
    larder::migrate(&pool).await?;
    sqlx::migrate!("migrations/sqlite").run(&pool).await?;
    Ok(pool)
}

fn cannot_open(cause: impl std::fmt::Display) -> String {
    format!("cannot open the database at DATABASE_URL: {cause}")
}

type Sql = &'static str;

/// The shop's own SQL, on either database. With one, call `sqlx::query` in the handler.
pub trait RawSql: Dialect {
    /// Returns how many rows the statement changed.
    fn execute_with(
        to: &mut larder::Tx<'_, Self>,
        sql: Sql,
        arguments: [i64; 2],
    ) -> impl Future<Output = sqlx::Result<u64>> + Send;

    fn fetch_pairs(
        pool: &Pool<Self>,
        sql: Sql,
    ) -> impl Future<Output = sqlx::Result<Vec<(i64, i64)>>> + Send;
}

impl RawSql for Postgres {
    async fn execute_with(
        to: &mut larder::Tx<'_, Self>,
        sql: Sql,
        [a, b]: [i64; 2],
    ) -> sqlx::Result<u64> {
        Ok(sqlx::query(sql).bind(a).bind(b).execute(to).await?.rows_affected())
    }

    async fn fetch_pairs(pool: &Pool<Self>, sql: Sql) -> sqlx::Result<Vec<(i64, i64)>> {
        sqlx::query_as(sql).fetch_all(pool).await
    }
}

impl RawSql for Sqlite {
    async fn execute_with(
        to: &mut larder::Tx<'_, Self>,
        sql: Sql,
        [a, b]: [i64; 2],
    ) -> sqlx::Result<u64> {
        Ok(sqlx::query(sql).bind(a).bind(b).execute(to).await?.rows_affected())
    }

    async fn fetch_pairs(pool: &Pool<Self>, sql: Sql) -> sqlx::Result<Vec<(i64, i64)>> {
        sqlx::query_as(sql).fetch_all(pool).await
    }
}
