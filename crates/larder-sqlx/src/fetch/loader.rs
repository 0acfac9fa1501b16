use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use larder_core::codec::{Fetched, Value};
use larder_core::guard::{Guard, Guards};
use larder_core::read::{Call, Partial, Read, Scope, Source};
use larder_core::{ErrorKind, Expiry, KeyText, Result, Space};
use parking_lot::Mutex;

use crate::db::Db;
use crate::dialect::Dialect;

/// What a loader is given. It dereferences to the [`Db`].
///
/// The loader's value is invalidated with every cached read that it makes. In its own task that
/// holds for any handle; in a task that it spawns, only for a clone of this one.
pub struct Cx<DB: Dialect> {
    db: Db<DB>,
    scope: Arc<Scope>,
}

impl<DB: Dialect> Cx<DB> {
    /// Expires the value this long after the load, whatever the policy says. It still expires with
    /// the first of the cached reads that it was built from.
    pub fn expire_after(&self, lifetime: Duration) {
        self.scope.expire(Expiry::After(lifetime));
    }

    /// Like [`expire_after`](Self::expire_after), at a point in time.
    pub fn expire_at(&self, time: SystemTime) {
        self.scope.expire(Expiry::At(time));
    }

    /// Keeps the value out of the cache, and every value that is built from it.
    pub fn do_not_cache(&self) {
        self.scope.spoil();
    }
}

impl<DB: Dialect> Deref for Cx<DB> {
    type Target = Db<DB>;

    fn deref(&self) -> &Db<DB> {
        &self.db
    }
}

impl<DB: Dialect> Clone for Cx<DB> {
    fn clone(&self) -> Self {
        Self { db: self.db.clone(), scope: self.scope.clone() }
    }
}

impl<DB: Dialect> fmt::Debug for Cx<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cx").field(&self.db).finish()
    }
}

pub(super) type Loader<DB> =
    Box<dyn FnOnce(Cx<DB>) -> BoxFuture<'static, Result<Option<Fetched>>> + Send>;

/// The source of one value.
pub(super) struct LoaderSource<DB: Dialect> {
    db: Db<DB>,
    space: Space,
    guards: Guards,
    loader: Mutex<Option<Loader<DB>>>,
    is_statement: bool,
}

impl<DB: Dialect> LoaderSource<DB> {
    pub fn new(db: &Db<DB>, space: Space, guards: Vec<Guard>, loader: Loader<DB>) -> Self {
        // The call's policy is for this value, not for the ones that its loader reads.
        let db = db.with_call(Call::default());
        Self {
            db,
            space,
            guards: Guards { common: guards.into(), by_key: None },
            loader: Mutex::new(Some(loader)),
            is_statement: false,
        }
    }

    /// Says that the loader only runs a statement of Larder's.
    pub fn of_statement(self) -> Self {
        Self { is_statement: true, ..self }
    }

    pub async fn read(self, read: &Read<'_>, key: KeyText) -> Result<Option<Value>> {
        Ok(read.many(Arc::new(self), Partial::new([key])).await?.pop().flatten())
    }
}

impl<DB: Dialect> Source for LoaderSource<DB> {
    fn space(&self) -> &Space {
        &self.space
    }

    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn is_loader(&self) -> bool {
        !self.is_statement
    }

    fn load(
        &self,
        _: Vec<usize>,
        scope: Arc<Scope>,
    ) -> BoxFuture<'_, Result<Vec<Option<Fetched>>>> {
        let loader = self.loader.lock().take();
        let cx = Cx {
            db: self.db.with_call(Call { scope: Some(scope.clone()), ..Call::default() }),
            scope,
        };
        Box::pin(async move {
            let loader =
                loader.ok_or_else(|| ErrorKind::Other.error("a loader was asked to run twice"))?;
            Ok(vec![loader(cx).await?])
        })
    }
}
