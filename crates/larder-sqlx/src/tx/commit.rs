//! From the last statement to a fresh cache. This runs in a task of its own, which no caller can cut
//! short.
//!
//! The guards are saved to the outbox inside the transaction, so that they outlive this process
//! exactly if the writes do.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use larder_core::{Disabled, Error, ErrorKind, Result};
use metrics::{SharedString, counter};
use tracing::Instrument;

use super::state::TxState;
use crate::dialect::outbox::guards_payload;
use crate::dialect::{Dialect, OpenTransaction};
use crate::node::{Client, Committed, Node};

/// The commit has succeeded by then, and must not wait long for a connection to read it back.
const WRITE_THROUGH_TIMEOUT: Duration = Duration::from_secs(2);

/// The whole commit, counted and traced. Made in the caller's task, so that the span is a child of
/// the caller's.
pub(super) fn run<DB: Dialect>(
    client: Client<DB>,
    transaction: OpenTransaction<DB>,
    state: TxState<DB>,
) -> impl Future<Output = Result<Committed>> {
    let namespace = client.node.engine.label();
    let commit = async move {
        // Boxed, since spawning copies the future several times.
        let committed = Box::pin(commit(client, transaction, state)).await;
        count(namespace, &committed);
        committed
    };
    commit.instrument(tracing::debug_span!("larder.commit"))
}

async fn commit<DB: Dialect>(
    client: Client<DB>,
    mut open: OpenTransaction<DB>,
    mut state: TxState<DB>,
) -> Result<Committed> {
    let node @ Node { engine, relay, .. } = &*client.node;
    let saved = save_to_outbox(node, &mut open.transaction, &mut state).await;
    let guards = state.invalidations.changes.guards();
    let outcome = match saved {
        Ok(outbox_ids) => {
            open.into_inner()?.commit().await.map(|()| outbox_ids).map_err(commit_error::<DB>)
        }
        Err(error) => {
            // Dropping it rolls it back too, if this fails.
            let _ = open.rollback().await;
            Err(error)
        }
    };
    // Commit-first: a load between an earlier delete and COMMIT would cache the old row under a new
    // token. A failed commit invalidates too, since statements that followed a silent rollback were
    // committed one by one.
    let delivered = engine.invalidate(&guards).await;
    if outcome.as_ref().is_err_and(Error::is_unknown_commit) {
        // With Redis and the outbox, the row appears exactly if the commit lands.
        if !(engine.uses_redis() && relay.is_some()) {
            engine.hold_unknown_commit(guards);
        }
        return outcome.map(|_| Committed::default());
    }
    let outbox_ids = outcome?;
    if delivered
        && let Some(relay) = relay.as_ref().filter(|_| !engine.status().has(Disabled::Stopped))
    {
        relay.finish(outbox_ids);
    }
    let committed = node.settle(guards, delivered).await;
    let may_fill = |_: &_| delivered && engine.status().is_enabled();
    for rows in state.write_through.into_values().filter(may_fill) {
        let filled = tokio::time::timeout(WRITE_THROUGH_TIMEOUT, rows.run(&client)).await;
        if !matches!(filled, Ok(Ok(()))) {
            tracing::warn!("write-through failed; the next read will load the row");
        }
    }
    for hook in state.hooks {
        if AssertUnwindSafe(hook).catch_unwind().await.is_err() {
            tracing::error!("an after_commit hook panicked; the commit stands");
        }
    }
    Ok(committed)
}

/// Completes the transaction's changes and saves them. Returns the ids of its outbox rows.
async fn save_to_outbox<DB: Dialect>(
    node: &Node<DB>,
    connection: &mut DB::Connection,
    state: &mut TxState<DB>,
) -> Result<Vec<i64>> {
    // Even if the transaction has ended, its guards are needed: raw SQL that followed a rollback has
    // committed by itself.
    let named = state.invalidations.name_guards::<DB>(&node.database.schema, connection).await;
    state.check_open(connection, node.acquire_timeout()).await?;
    named?;
    let changes = &mut state.invalidations.changes;
    let outbox = node.relay.as_ref().map(|relay| relay.tables.outbox.as_str());
    // The rows of a stopped node may be meant for another cache, so it leaves them in place.
    let is_stopped = node.engine.status().has(Disabled::Stopped);
    if let Some(outbox) = outbox.filter(|_| !is_stopped) {
        let captured = DB::take_captured(connection, outbox).await?;
        changes.add_records::<DB>(captured, &node.database.schema, connection).await?;
    }
    // An in-process cache dies with its writer, and has nothing to catch up on.
    let guards = if node.engine.uses_redis() || is_stopped { changes.guards() } else { Vec::new() };
    let payload = (!guards.is_empty()).then(|| guards_payload(&guards));
    let saved = DB::save_to_outbox(connection, outbox, payload.as_deref()).await?;
    changes.add_records::<DB>(saved.captured, &node.database.schema, connection).await?;
    Ok(saved.ids)
}

fn commit_error<DB: Dialect>(error: sqlx::Error) -> Error {
    if DB::refused_commit(&error) {
        error.into()
    } else {
        ErrorKind::UnknownCommit
            .caused_by("it is unknown whether the transaction was committed", error)
    }
}

fn count(namespace: SharedString, committed: &Result<Committed>) {
    let outcome = match committed {
        Ok(committed) if committed.is_deferred() => "deferred",
        Ok(_) => "invalidated",
        Err(error) if error.is_unknown_commit() => "unknown",
        Err(_) => "failed",
    };
    tracing::debug!(
        outcome,
        guards = committed.as_ref().map_or(0, |committed| committed.guards().len()),
        "committed"
    );
    counter!("larder_commits_total", "namespace" => namespace, "outcome" => outcome).increment(1);
}
