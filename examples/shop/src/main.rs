//! A small shop on Larder. Start reading at `models.rs`, then `app/`.

mod app;
mod assets;
mod config;
mod database;
mod error;
mod headers;
mod input;
mod models;
mod page;
mod server;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use axum::{BoxError, Router};
use larder::{Cache, Db, Dialect};
use sqlx::Pool;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{Config, DatabaseUrl};

#[tokio::main]
async fn main() -> ExitCode {
    // At INFO, sqlx repeats every notice that Postgres gives while migrating.
    let levels = Targets::new().with_default(Level::INFO).with_target("sqlx", Level::WARN);
    tracing_subscriber::fmt().with_writer(std::io::stderr).finish().with(levels).init();
    match start().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("shop: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn start() -> Result<(), BoxError> {
    let config = Config::from_process()?;
    match &config.database {
        DatabaseUrl::Postgres(url) => {
            run(&config, database::postgres(url).await?, app::routes).await
        }
        DatabaseUrl::Sqlite(url) => run(&config, database::sqlite(url).await?, app::routes).await,
    }
}

async fn run<DB: Dialect>(
    config: &Config,
    pool: Pool<DB>,
    routes: fn(Db<DB>) -> Router,
) -> Result<(), BoxError> {
    if config.print_capture {
        print!("{}", models::capture().sql(&pool).await?);
        return Ok(());
    }
    let metrics = server::record_metrics()?;
    let db = with_cache(config, pool).await?;
    let router = server::router(routes(db.clone()), db.clone(), config, metrics);
    server::serve(router, &config.listen).await?;
    db.shutdown().await?;
    db.pool().close().await;
    Ok(())
}

async fn with_cache<DB: Dialect>(config: &Config, pool: Pool<DB>) -> larder::Result<Db<DB>> {
    let mut cache = Cache::builder("shop").freshness(config.freshness);
    if let Some(url) = &config.redis_url {
        cache = cache.redis(url);
    }
    let mut db = Db::builder(pool, cache.build().await?).capture(models::capture());
    if let Some(url) = &config.replica_url {
        // Lazily, since the shop works while it is down.
        let unreadable =
            |_| larder::Error::other("REPLICA_URL is not a URL of the kind of DATABASE_URL");
        db = db.replica(Pool::connect_lazy(url).map_err(unreadable)?);
    }
    let db = db.take_over(config.take_over).build().await?;
    if config.paused {
        db.pause();
    }
    Ok(db)
}
