//! Running a transaction again when it has lost to another.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use larder_core::{Error, Result};

use super::Tx;
use crate::dialect::{Dialect, Isolation, is_retryable};
use crate::node::Client;

/// Between ten tries. Jitter makes each up to twice as long.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(500))
    .with_jitter()
    .with_max_times(9);

/// Whether a try has lost to another transaction. The application's error type may not tell.
#[derive(Clone, Default)]
pub(super) struct Conflicts(Option<Arc<Seen>>);

#[derive(Default)]
struct Seen {
    conflict: AtomicBool,
    /// Whether SQL has followed that, and may have committed by itself.
    later_sql: AtomicBool,
}

impl Conflicts {
    pub fn note<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome
            .inspect_err(|error| error.downcast_ref().into_iter().for_each(|it| self.note_raw(it)))
    }

    pub fn note_raw(&self, error: &sqlx::Error) {
        if let Some(seen) = self.0.as_ref().filter(|_| is_conflict(error)) {
            seen.conflict.store(true, Relaxed);
        }
    }

    /// Precedes SQL of the application's. After a failure Postgres refuses that, and the others run it.
    pub fn note_sql<DB: Dialect>(&self) {
        if let Some(seen) =
            self.0.as_ref().filter(|it| !DB::NAMES_WRITES && it.conflict.load(Relaxed))
        {
            seen.later_sql.store(true, Relaxed);
        }
    }
}

fn is_conflict(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(is_retryable)
}

/// For SQL on the bare connection, whose errors no `Tx` sees.
fn tells_of_conflict(error: &dyn Any) -> bool {
    error.downcast_ref().is_some_and(Error::is_retryable)
        || error.downcast_ref().is_some_and(is_conflict)
}

impl<DB: Dialect> Tx<'static, DB> {
    pub(crate) async fn retried<T, E: From<Error> + 'static>(
        client: &Client<DB>,
        isolation: Option<Isolation>,
        // With `AsyncFnMut`, rustc cannot show that a handler which borrows is `Send`.
        work: impl AsyncFnOnce(&mut Tx<'_, DB>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let mut pauses = PAUSES.build();
        loop {
            let of_larder = |error: Error| (error.is_retryable(), E::from(error));
            let (has_lost, error) = match Self::begin(client, isolation).await {
                Err(error) => of_larder(error),
                Ok(mut tx) => {
                    let seen = Arc::new(Seen::default());
                    tx.state.conflicts = Conflicts(Some(seen.clone()));
                    match work.clone()(&mut tx).await {
                        Ok(value) => match tx.commit().await {
                            Ok(_) => return Ok(value),
                            Err(error) if error.is_unknown_commit() => (false, error.into()),
                            Err(error) => of_larder(error),
                        },
                        Err(error) => {
                            // Dropping it rolls it back too, if this fails.
                            let _ = tx.rollback().await;
                            let has_lost = seen.conflict.load(Relaxed) || tells_of_conflict(&error);
                            (has_lost && !seen.later_sql.load(Relaxed), error)
                        }
                    }
                }
            };
            let Some(pause) = pauses.next().filter(|_| has_lost) else { return Err(error) };
            tracing::debug!(?pause, "a transaction lost to another, and is run again");
            tokio::time::sleep(pause).await;
        }
    }
}
