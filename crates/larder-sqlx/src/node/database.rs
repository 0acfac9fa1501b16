//! Where the statements of a handle run.

use std::sync::Arc;

use larder_core::Result;
use sqlx::Pool;

use crate::dialect::{Dialect, Pooled};
use crate::replicas::Replicas;
use crate::schema::Schema;
use crate::scope::Scope;

/// A pool, and what is known of its tables.
pub(crate) struct Database<DB: Dialect> {
    pub pool: Pool<DB>,
    pub schema: Arc<Schema>,
    pub scope: Option<Arc<Scope>>,
    pub replicas: Option<Arc<Replicas<DB>>>,
}

/// What a load needs of its connection.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    pub primary: bool,
    /// That all its statements see the same commits.
    pub snapshot: bool,
}

impl<DB: Dialect> Database<DB> {
    pub fn in_scope(&self, scope: &Arc<Scope>) -> Self {
        Self {
            pool: self.pool.clone(),
            schema: self.schema.in_scope(scope),
            scope: Some(scope.clone()),
            replicas: self.replicas.clone(),
        }
    }

    /// On the primary.
    pub async fn connect(&self) -> Result<Pooled<DB>> {
        Pooled::acquire_in(&self.pool, self.scope.as_deref()).await
    }

    /// Gives `load` a connection that sees every commit which has returned. It may be run twice.
    pub async fn load<T, F: Future<Output = Result<T>>>(
        &self,
        needs: Needs,
        load: impl Fn(Pooled<DB>) -> F,
    ) -> Result<T> {
        let scope = self.scope.as_deref();
        let on_primary = async {
            let connection = match needs.snapshot {
                true => Pooled::begin(&self.pool, DB::BEGIN_SNAPSHOT).await?.enter(scope).await?,
                false => self.connect().await?,
            };
            load(connection).await
        };
        match self.replicas.as_ref().filter(|_| !needs.primary) {
            Some(replicas) => {
                Box::pin(replicas.load((scope, needs.snapshot), &load, on_primary)).await
            }
            None => on_primary.await,
        }
    }
}
