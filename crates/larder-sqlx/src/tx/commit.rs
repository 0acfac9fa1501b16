//! From COMMIT to a fresh cache. This runs in a task of its own, which no caller can cut short.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use larder_core::guard::Guard;
use larder_core::{Closure, Error, ErrorKind, Result};
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::save::save;
use super::work::Work;
use crate::connection::Begun;
use crate::db::{Db, Shared};
use crate::dialect::Dialect;
use crate::outbox::{guards_payload, insert_guards};
use crate::telemetry;

/// The commit has succeeded by then, and must not wait long for a connection to read it back.
const WRITE_THROUGH_PATIENCE: Duration = Duration::from_secs(2);

/// What a commit did to the cache.
#[derive(Clone, Debug, Default)]
pub struct Committed {
    guards: Vec<Guard>,
    deferred: bool,
}

impl Committed {
    /// Whether Redis was out of reach. The commit stands: this node sees it at once, and the
    /// others within a second, unless the [outbox](crate::DbBuilder::outbox) is off.
    pub fn is_deferred(&self) -> bool {
        self.deferred
    }

    /// The names of the guards that it deleted, in no order. They hold ids and indexed values.
    pub fn guards(&self) -> impl ExactSizeIterator<Item = &str> {
        self.guards.iter().map(Guard::name)
    }
}

pub(super) async fn join(task: JoinHandle<Result<Committed>>) -> Result<Committed> {
    task.await.map_err(|error| {
        ErrorKind::UnknownCommit.caused_by("the commit was cut short and may have landed", error)
    })?
}

/// Made in the caller's task, so that the span is a child of the caller's.
pub(super) fn measured<DB: Dialect>(
    db: Db<DB>,
    transaction: Begun<DB>,
    work: Work<DB>,
) -> impl Future<Output = Result<Committed>> {
    let namespace = db.shared.engine.label();
    let commit = async move {
        // Boxed, since spawning copies the future several times.
        let committed = Box::pin(run(db, transaction, work)).await;
        telemetry::count_commit(namespace, &committed);
        committed
    };
    commit.instrument(tracing::debug_span!("larder.commit"))
}

async fn run<DB: Dialect>(
    db: Db<DB>,
    mut begun: Begun<DB>,
    mut work: Work<DB>,
) -> Result<Committed> {
    let shared = &*db.shared;
    let saved = save(shared, &mut begun.transaction, &mut work).await;
    let guards = work.changes.guards();
    let outcome = match saved {
        Ok(outbox_ids) => {
            begun.into_inner()?.commit().await.map(|()| outbox_ids).map_err(commit_error::<DB>)
        }
        Err(error) => {
            // Dropping it rolls it back too, if this fails.
            let _ = begun.rollback().await;
            Err(error)
        }
    };
    // Commit-first. A failed commit invalidates too: statements that followed a silent rollback
    // were committed one by one.
    let delivered = shared.engine.invalidate(&guards).await;
    if outcome.as_ref().is_err_and(Error::is_unknown_commit) {
        // With Redis and the outbox, the row appears exactly if the commit lands.
        if !(shared.engine.uses_redis() && shared.relay.is_some()) {
            shared.engine.doubt(guards);
        }
        return outcome.map(|_| Committed::default());
    }
    let outbox_ids = outcome?;
    if delivered
        && let Some(relay) =
            shared.relay.as_ref().filter(|_| !shared.engine.gate().has(Closure::Retired))
    {
        relay.finish(outbox_ids);
    }
    let committed = settle(shared, guards, delivered).await;
    for refill in
        work.write_through.into_values().filter(|_| delivered && shared.engine.gate().is_open())
    {
        if !matches!(
            tokio::time::timeout(WRITE_THROUGH_PATIENCE, refill.run(db.clone())).await,
            Ok(Ok(()))
        ) {
            tracing::warn!("write-through failed; the next read will load the row");
        }
    }
    for hook in work.hooks {
        if AssertUnwindSafe(hook).catch_unwind().await.is_err() {
            tracing::error!("an after_commit hook panicked; the commit stands");
        }
    }
    Ok(committed)
}

fn commit_error<DB: Dialect>(error: sqlx::Error) -> Error {
    if DB::refused_commit(&error) {
        error.into()
    } else {
        ErrorKind::UnknownCommit
            .caused_by("it is unknown whether the transaction was committed", error)
    }
}

async fn settle<DB: Dialect>(
    shared: &Shared<DB>,
    guards: Vec<Guard>,
    delivered: bool,
) -> Committed {
    if delivered && !guards.is_empty() {
        shared.engine.settle().await;
    }
    Committed { guards, deferred: !delivered }
}

impl<DB: Dialect> Db<DB> {
    /// Invalidates with no transaction, so it needs the database only if Redis is out of reach or
    /// a table has not been described yet.
    pub(crate) async fn invalidate_now(
        &self,
        declare: impl FnOnce(&mut Work<DB>),
    ) -> Result<Committed> {
        let mut work = Work::default();
        declare(&mut work);
        let shared = self.shared.clone();
        let task = self.shared.engine.work().spawn(async move {
            if !work.name_known_guards(&shared.schema) {
                work.name_guards(&shared.schema, &mut *shared.pool.acquire().await?).await?;
            }
            let guards = work.changes.guards();
            let delivered = shared.engine.invalidate(&guards).await;
            if let Some(relay) = shared.relay.as_ref().filter(|_| !delivered) {
                let row = insert_guards(&relay.tables.outbox, &guards_payload(&guards))?;
                DB::execute(&mut *shared.pool.acquire().await?, row).await?;
            }
            Ok(settle(&shared, guards, delivered).await)
        });
        join(task).await
    }
}
