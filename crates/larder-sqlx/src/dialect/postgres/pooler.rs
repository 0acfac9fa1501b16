//! Refusing a pooler that mixes up prepared statements.
//!
//! sqlx numbers its statements from one on every connection. Where clients take turns on a session
//! and nothing renames those, one client's number runs another's query, whose rows would be cached.

use larder_core::{ErrorKind, Result};
use sqlx::{ConnectOptions, Connection, PgPool};

const OF_OTHERS: &str = "SELECT 1 FROM pg_prepared_statements WHERE starts_with(name, 'sqlx_s_')";

/// A duplicate statement, an unknown one, and one that takes other arguments.
const MIX_UPS: [&str; 3] = ["42P05", "26000", "08P01"];

/// A pooler may hand out its sessions in turn.
const LOOKS: usize = 4;

pub(super) async fn check(pool: &PgPool) -> Result<()> {
    let is_mixed_up = match sqlx::query("SELECT 'larder'").execute(pool).await {
        Ok(_) => newcomer_finds_statements(pool).await.unwrap_or_else(|error| {
            tracing::debug!(%error, "could not check for a pooler");
            false
        }),
        Err(error) if super::code(&error).is_some_and(|code| MIX_UPS.contains(&&*code)) => true,
        Err(error) => return Err(error.into()),
    };
    if is_mixed_up {
        return Err(ErrorKind::Setup.error(
            "a pooler shares prepared statements between this pool's connections, so a query could get \
             another's rows; use pgbouncer 1.21 or later with `max_prepared_statements` above zero, \
             `pool_mode = session`, or a direct connection",
        ));
    }
    Ok(())
}

async fn newcomer_finds_statements(pool: &PgPool) -> sqlx::Result<bool> {
    let look = async {
        let mut newcomer = pool.connect_options().connect().await?;
        let mut found = false;
        for _ in 0..LOOKS {
            found |= !sqlx::raw_sql(OF_OTHERS).fetch_all(&mut newcomer).await?.is_empty();
        }
        let _ = newcomer.close().await;
        Ok(found)
    };
    let timeout = pool.options().get_acquire_timeout();
    tokio::time::timeout(timeout, look).await.unwrap_or(Err(sqlx::Error::PoolTimedOut))
}
