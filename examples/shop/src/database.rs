//! Connects and migrates. Larder's tables come first, since the capture triggers write to them.

use std::fs::File;

use axum::BoxError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{Connection, PgConnection, PgPool, SqlitePool};

pub async fn postgres(url: &str) -> Result<PgPool, BoxError> {
    // A pool would retry for 30 seconds, and then report only that it timed out.
    let mut connection = PgConnection::connect(url).await.map_err(cannot_open)?;
    let pool = PgPool::connect_lazy(url)?;
    larder::migrate(&pool).await?;
    sqlx::migrate!("migrations/postgres").run(&mut connection).await?;
    connection.close().await?;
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
