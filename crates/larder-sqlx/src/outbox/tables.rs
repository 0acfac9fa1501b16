//! Larder's own tables: installing them, finding them, and claiming them for a cache.

use larder_core::{Engine, ErrorKind, Result};
use sqlx::{Connection, Pool};

use crate::catalog::TableName;
use crate::dialect::Dialect;
use crate::dialect::Sql;
use crate::dialect::outbox::insert_guards;
use larder_core::guard::Guard;

const IN_PROCESS: &str = "in-process:";

/// Creates Larder's own tables, unless they exist. Safe to call on every start, on many nodes.
///
/// It leaves the application's `_sqlx_migrations` alone. To manage the tables yourself, copy the
/// SQL from Larder's `migrations` folder instead.
///
/// ```
/// # use larder_docs::*; run(async |db| { let pool = db.pool().clone();
/// larder::migrate(&pool).await?;
/// # Ok(()) });
/// ```
pub async fn migrate<DB: Dialect>(pool: &Pool<DB>) -> Result<()> {
    run_setup(pool, DB::MIGRATION.to_owned()).await
}

pub(crate) async fn run_setup<DB: Dialect>(pool: &Pool<DB>, script: String) -> Result<()> {
    let mut transaction = pool.begin_with(DB::begin(None)).await?;
    if let Some(lock) = DB::LOCK_SETUP {
        DB::script(&mut transaction, lock.to_owned()).await?;
    }
    DB::script(&mut transaction, script).await?;
    Ok(transaction.commit().await?)
}

/// Qualified and quoted, so that a later `search_path` does not matter.
pub(crate) struct Tables {
    pub outbox: String,
    meta: String,
}

impl Tables {
    pub async fn find<DB: Dialect>(connection: &mut DB::Connection) -> Result<Option<Self>> {
        let mut found = Vec::new();
        for name in ["larder_outbox", "larder_meta"] {
            let catalog = DB::describe(connection, &TableName::new(None, name)).await?;
            found.extend(catalog.map(|catalog| catalog.table_name().quoted::<DB>()));
        }
        Ok(<[String; 2]>::try_from(found).ok().map(|[outbox, meta]| Self { outbox, meta }))
    }

    pub async fn require<DB: Dialect>(connection: &mut DB::Connection) -> Result<Self> {
        Self::find::<DB>(connection).await?.ok_or_else(|| {
            ErrorKind::Setup.error(
                "the tables `larder_outbox` and `larder_meta` are missing; call `larder::migrate(&pool)`, \
                 copy Larder's SQL into your migrations, or do without them by `Db::builder(..).outbox(false)`",
            )
        })
    }

    /// The cache that the outbox's rows are meant for. Empty if none has claimed it.
    pub async fn owner<DB: Dialect>(&self, connection: &mut DB::Connection) -> Result<String> {
        let rows = DB::fetch(
            connection,
            Sql::new(format!("SELECT value FROM {} WHERE name = 'cache'", self.meta)),
        )
        .await?;
        let missing = || {
            ErrorKind::Setup.error("`larder_meta` has lost its row; call `larder::migrate(&pool)`")
        };
        DB::text(rows.first().ok_or_else(missing)?, 0).map(Option::unwrap_or_default)
    }

    /// Records that the database serves this cache, and returns the cache's name. An in-process
    /// cache ends with its process, so any cache may follow one.
    pub async fn claim<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        engine: &Engine,
        take_over: bool,
    ) -> Result<String> {
        let store = if engine.uses_redis() { "redis:" } else { IN_PROCESS };
        let ours = format!("{store}{}", engine.settings().namespace);
        let mut owner = self.owner::<DB>(connection).await?;
        if owner != ours && (take_over || owner.is_empty() || owner.starts_with(IN_PROCESS)) {
            let mut update = Sql::new(format!("UPDATE {} SET value = ", self.meta));
            update
                .bind_text(&ours)?
                .push(" WHERE name = 'cache' AND value = ")
                .bind_text(&owner)?;
            let mut claim = connection.begin().await?;
            DB::execute(&mut claim, update).await?;
            // Whatever this cache holds from an earlier time has missed the writes since.
            let everything = Guard::namespace();
            DB::execute(&mut claim, insert_guards(&self.outbox, everything.name())?).await?;
            claim.commit().await?;
            owner = self.owner::<DB>(connection).await?;
        }
        if owner != ours {
            return Err(ErrorKind::Setup.error(format!(
                "this database serves the cache `{owner}`, which writes through `{ours}` would leave stale; \
                 use that cache, or stop its nodes and start once with `Db::builder(..).take_over(true)`"
            )));
        }
        Ok(ours)
    }
}
