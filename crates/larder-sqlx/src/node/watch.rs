//! Keeps looking at the database: whether the schema has changed, and where the pool leads.

use std::sync::Arc;
use std::time::Duration;

use larder_core::guard::Guard;
use larder_core::{Disabled, Engine, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::Database;
use crate::dialect::{Dialect, Pooled, Session, in_time, outside_pool};

/// Two looks fit in the promised five seconds.
const PERIOD: Duration = Duration::from_secs(2);

/// A connection that takes longer is given up, in case the network has swallowed it.
const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Watcher<DB: Dialect> {
    database: Arc<Database<DB>>,
    engine: Arc<Engine>,
    /// That of the application's connections.
    session: Session,
    /// That of the watcher's own, when it last differed.
    own_session: Option<Session>,
    /// Not the pool's, so that a busy application cannot hold it up.
    connection: Option<DB::Connection>,
}

impl<DB: Dialect> Watcher<DB> {
    /// Takes the first look, before anything is cached.
    pub async fn new(database: Arc<Database<DB>>, engine: Arc<Engine>) -> Result<Self> {
        let mut connection = Pooled::acquire(&database.pool).await?;
        let session = DB::session(&mut connection).await?;
        let checked = database.schema.check_models::<DB>(&mut connection).await;
        connection.release(checked)?;
        let watcher = Self { database, engine, session, own_session: None, connection: None };
        watcher.apply_session();
        Ok(watcher)
    }

    pub fn user(&self) -> String {
        self.session.user.clone()
    }

    pub async fn run(mut self) {
        let (pool, mut is_failing) = (self.database.pool.clone(), false);
        while pool.close_event().do_until(tokio::time::sleep(PERIOD)).await.is_ok()
            && !self.engine.status().has(Disabled::Stopped)
        {
            let looked = in_time(TIMEOUT, self.look()).await;
            if let (Err(error), false) = (&looked, is_failing) {
                tracing::warn!(%error, "cannot look for changes of the schema; it keeps trying");
            }
            is_failing = looked.is_err();
            self.database.schema.report.log_uncaptured();
        }
    }

    async fn look(&mut self) -> Result<()> {
        let database = self.database.clone();
        if DB::ASKS_THROUGH_POOL {
            return database.schema.refresh::<DB>(&mut *database.pool.acquire().await?).await;
        }
        // Taken out, so that a look which fails or is cancelled leaves no doubtful connection.
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => outside_pool(&database.pool).await?,
        };
        let own = DB::session(&mut connection).await?;
        if own != self.session && self.own_session.as_ref() != Some(&own) {
            self.change_session(own).await?;
        }
        database.schema.refresh::<DB>(&mut connection).await?;
        self.connection = Some(connection);
        Ok(())
    }

    /// The application may have set up its connections in a way that a new one does not share, so
    /// one of them is asked too.
    async fn change_session(&mut self, own: Session) -> Result<()> {
        if own.is_standby {
            self.engine.status().set(Disabled::Standby);
        }
        let mut connection = Pooled::acquire(&self.database.pool).await?;
        let session = DB::session(&mut connection).await;
        let mut session = connection.release(session)?;
        session.is_standby |= own.is_standby;
        self.own_session = (session.is_standby == own.is_standby).then_some(own);
        if session != self.session {
            // A standby may have filled the cache with old rows, and one that is promoted may have
            // lost commits. Loads under way across the change die with the second invalidation.
            self.database.schema.outdate_all();
            self.engine.invalidate(&[Guard::namespace()]).await;
            self.session = session;
            self.apply_session();
            self.engine.invalidate(&[Guard::namespace()]).await;
        }
        self.apply_standby();
        Ok(())
    }

    fn apply_session(&self) {
        let Session { schemas, has_usual_schemas, is_standby, secured, .. } = &self.session;
        // The same SQL, or the same loader, reads other rows on a node with other schemas or policies.
        let is_usual = *has_usual_schemas && secured.is_empty();
        let salt = xxh3_64((schemas.join("\0") + secured).as_bytes());
        self.engine.set_salt(if is_usual { 0 } else { salt });
        self.database.schema.set_schemas(schemas.clone());
        self.apply_standby();
        if let Some(cause) = self.engine.status().uncertainty().filter(|_| *is_standby) {
            tracing::warn!("this node does not cache: {cause}");
        }
    }

    fn apply_standby(&self) {
        match self.session.is_standby {
            true => self.engine.status().set(Disabled::Standby),
            false => self.engine.status().clear(Disabled::Standby),
        }
    }
}
