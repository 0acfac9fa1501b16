//! Larder's own tables: installing them, finding them, and claiming them for a cache.

use larder_core::guard::Guard;
use larder_core::{Engine, ErrorKind, Result};
use sqlx::{Connection, Pool};

use crate::catalog::TableName;
use crate::dialect::Dialect;
use crate::dialect::Sql;
use crate::dialect::outbox::insert_guards;
use crate::schema::insert_rows;

const IN_PROCESS: &str = "in-process:";
const REDIS: &str = "redis:";

/// Takes the place of [`REDIS`] once all writers follow the record. Release 0.1 takes it for another cache.
const UPGRADED: &str = "redis/2:";

/// Ends the name of a cache whose guards have other keys in Redis.
const HASHED: &str = " with hashed keys";

/// The cache that a database serves.
#[derive(Clone, PartialEq)]
pub(crate) struct Owner {
    /// Empty if none has claimed it.
    pub cache: String,
    pub is_upgraded: bool,
}

impl Owner {
    pub fn of(engine: &Engine) -> Self {
        let store = if engine.uses_redis() { REDIS } else { IN_PROCESS };
        let settings = engine.settings();
        let hashed = if settings.hash_keys && engine.uses_redis() { HASHED } else { "" };
        Self {
            cache: format!("{store}{}{hashed}", settings.namespace),
            is_upgraded: engine.uses_redis(),
        }
    }

    /// Whether nodes of release 0.1 may be writing.
    pub fn awaits_upgrade(&self) -> bool {
        self.cache.starts_with(REDIS) && !self.is_upgraded
    }

    fn parse(text: String) -> Self {
        match text.strip_prefix(UPGRADED) {
            Some(namespace) => Self { cache: format!("{REDIS}{namespace}"), is_upgraded: true },
            None => Self { cache: text, is_upgraded: false },
        }
    }

    fn text(&self) -> String {
        if self.is_upgraded { self.cache.replacen(REDIS, UPGRADED, 1) } else { self.cache.clone() }
    }
}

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

/// Says that no node of release 0.1 uses this database any more, and refuses those that start later.
///
/// Call it once, after the last such node has stopped. Running nodes notice within seconds. Until
/// then, any write to a table invalidates every query that uses it, and a new index needs two deploys.
/// It does nothing to a database that 0.1 has never used, or that serves a cache without Redis.
///
/// ```
/// # use larder_docs::*; run(async |db| { let pool = db.pool().clone();
/// larder::upgrade(&pool).await?;
/// # Ok(()) });
/// ```
pub async fn upgrade<DB: Dialect>(pool: &Pool<DB>) -> Result<()> {
    let connection = &mut *pool.acquire().await?;
    let Some(tables) = Tables::find::<DB>(connection).await? else { return Ok(()) };
    let owner = tables.owner::<DB>(connection).await?;
    if owner.awaits_upgrade() {
        let upgraded = Owner { is_upgraded: true, ..owner.clone() };
        tables.replace_owner::<DB>(connection, &owner, &upgraded).await?;
    }
    Ok(())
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
    pub meta: String,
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

    /// The cache that the outbox's rows are meant for.
    pub async fn owner<DB: Dialect>(&self, connection: &mut DB::Connection) -> Result<Owner> {
        let rows = DB::fetch(
            connection,
            Sql::new(format!("SELECT value FROM {} WHERE name = 'cache'", self.meta)),
        )
        .await?;
        let missing = || {
            ErrorKind::Setup.error("`larder_meta` has lost its row; call `larder::migrate(&pool)`")
        };
        DB::text(rows.first().ok_or_else(missing)?, 0)
            .map(|it| Owner::parse(it.unwrap_or_default()))
    }

    /// Records that the database serves this cache. An in-process cache ends with its process, so any
    /// cache may follow one.
    pub async fn claim<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        engine: &Engine,
        take_over: bool,
    ) -> Result<Owner> {
        let (mut ours, mut owner) = (Owner::of(engine), self.owner::<DB>(connection).await?);
        let is_free = owner.cache.is_empty() || owner.cache.starts_with(IN_PROCESS);
        if owner.cache != ours.cache && (take_over || is_free) {
            ours.is_upgraded = ours.is_upgraded && self.may_record::<DB>(connection).await?;
            self.replace_owner::<DB>(connection, &owner, &ours).await?;
            owner = self.owner::<DB>(connection).await?;
        }
        if owner.cache != ours.cache {
            return Err(ErrorKind::Setup.error(format!(
                "this database serves the cache `{}`, which writes through `{}` would leave stale; \
                 use that cache, or stop its nodes and start once with `Db::builder(..).take_over(true)`",
                owner.cache, ours.cache
            )));
        }
        Ok(owner)
    }

    /// Release 0.1 needed no right to add rows.
    async fn may_record<DB: Dialect>(&self, connection: &mut DB::Connection) -> Result<bool> {
        let unchanged = insert_rows(&self.meta, &[("cache".into(), String::new())])?;
        match DB::execute(connection, unchanged).await {
            Err(error) if error.is_retryable() => Err(error),
            Err(error) if matches!(error.downcast_ref(), Some(sqlx::Error::Database(_))) => {
                tracing::warn!(%error, "any write to a table will invalidate every query that uses it; grant INSERT on `larder_meta` and call `larder::upgrade`");
                Ok(false)
            }
            inserted => inserted.map(|_| true),
        }
    }

    async fn replace_owner<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        old: &Owner,
        new: &Owner,
    ) -> Result<()> {
        let mut update = Sql::new(format!("UPDATE {} SET value = ", self.meta));
        update
            .bind_text(&new.text())?
            .push(" WHERE name = 'cache' AND value = ")
            .bind_text(&old.text())?;
        let mut claim = connection.begin().await?;
        DB::execute(&mut claim, update).await?;
        // Whatever this cache holds from an earlier time may have missed writes since.
        DB::execute(&mut claim, insert_guards(&self.outbox, Guard::namespace().name())?).await?;
        Ok(claim.commit().await?)
    }
}
