//! From the last statement to a fresh cache. This runs in a task of its own, which no caller can cut
//! short.
//!
//! The guards are saved to the outbox inside the transaction, so that they outlive this process
//! exactly if the writes do.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use larder_core::{Disabled, Error, ErrorKind, Result};
use metrics::{SharedString, counter};
use tracing::Instrument;

use super::state::TxState;
use crate::dialect::{Dialect, OpenTransaction, Saved};
use crate::node::{Client, Committed, Database, Invalidations, Node};
use crate::schema::{Changes, Schema};

/// The commit has succeeded by then, and must not wait long for a connection to read it back.
const WRITE_THROUGH_TIMEOUT: Duration = Duration::from_secs(2);

/// How things stood when the transaction began.
pub(super) struct Start {
    /// Of the schema.
    pub revision: usize,
    pub change_count: Option<i64>,
    /// The pool's role and the scope's, if that has one.
    pub roles: Option<(String, String)>,
    pub _counted: Arc<()>,
}

/// The whole commit, counted and traced. Made in the caller's task, so that the span is a child of
/// the caller's.
pub(super) fn run<DB: Dialect>(
    client: Client<DB>,
    database: Arc<Database<DB>>,
    transaction: OpenTransaction<DB>,
    start: Start,
    state: TxState<DB>,
) -> impl Future<Output = Result<Committed>> {
    let namespace = client.node.engine.label();
    let commit = async move {
        // Boxed, since spawning copies the future several times.
        let committed = Box::pin(commit(client, database, transaction, start, state)).await;
        count(namespace, &committed);
        committed
    };
    commit.instrument(tracing::debug_span!("larder.commit"))
}

async fn commit<DB: Dialect>(
    client: Client<DB>,
    database: Arc<Database<DB>>,
    mut open: OpenTransaction<DB>,
    start: Start,
    mut state: TxState<DB>,
) -> Result<Committed> {
    let node @ Node { engine, relay, .. } = &*client.node;
    let saved =
        save_to_outbox(node, &database.schema, &mut open.transaction, &start, &mut state).await;
    let changes = &mut state.invalidations.changes;
    if saved.is_err() {
        // Except on Postgres, statements that followed a silent rollback were committed one by one.
        match DB::NAMES_WRITES {
            true => changes.take_unknown(),
            false if state.raw.may_have_written() => changes.add_unknown(),
            false => {}
        }
    }
    // It may have taken over captured rows, and leaves none for `catch_up` to find in their place.
    let pending = (DB::ONE_WRITER && relay.is_some() && !engine.uses_redis())
        .then(|| engine.hold(changes.guards()));
    let outcome = match saved {
        Ok(outbox_ids) => {
            open.into_inner()?.commit().await.map(|()| outbox_ids).map_err(commit_error::<DB>)
        }
        Err(error) => {
            // Dropping it rolls it back too, if this fails.
            let _ = open.rollback().await;
            Err(save_error::<DB>(error))
        }
    };
    let missed = node.database.schema.missed_since(start.revision);
    drop(start);
    if !missed.is_empty() && !changes.guards().is_empty() {
        changes.add(missed);
    }
    // Commit-first: a load between an earlier delete and COMMIT would cache the old row under a new
    // token. A failed commit invalidates too, for the statements that committed by themselves.
    let delivered = node.invalidate(changes).await;
    drop(pending);
    let guards = changes.guards();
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
    schema: &Schema,
    connection: &mut DB::Connection,
    start: &Start,
    state: &mut TxState<DB>,
) -> Result<Vec<i64>> {
    // Even if the transaction has ended, its guards are needed: raw SQL that followed a rollback has
    // committed by itself.
    let named = state.invalidations.name_guards::<DB>(schema, connection).await;
    state.check_open(connection, node.acquire_timeout()).await?;
    named?;
    let has_unknown_sql = state.raw.may_have_written()
        && Box::pin(name_raw_writes(schema, connection, start, state)).await?;
    let Invalidations { changes, declared, .. } = &mut state.invalidations;
    let outbox = node.relay.as_ref().map(|relay| relay.tables.outbox.as_str());
    // The rows of a stopped node may be meant for another cache, so it leaves them in place.
    let is_stopped = node.engine.status().has(Disabled::Stopped);
    if let Some(outbox) = outbox.filter(|_| !is_stopped) {
        let captured = DB::take_captured(connection, outbox).await?;
        changes.add_records::<DB>(captured, schema, connection).await?;
    }
    // A declaration speaks for the application's own SQL, and not for what a trigger does.
    if changes.has_unknown() {
        declared.clear();
    } else if has_unknown_sql {
        changes.add_unknown();
    }
    let has_asked = changes.has_unknown();
    if has_asked {
        Box::pin(schema.add_written::<DB>(connection, changes, declared)).await?;
    }
    // An in-process cache dies with its writer, and has nothing to catch up on.
    let is_saved = node.engine.uses_redis() || is_stopped;
    let payload = is_saved.then(|| schema.record.payload(changes)).flatten();
    // The triggers' rows stay in the outbox. If they lead to all of the guards, they need no second one.
    let may_be_captured = DB::LEAVES_CAPTURED_ROWS
        && !has_asked
        && !state.has_uncaptured_write
        && !state.raw.may_have_written()
        && schema.record.is_followed()
        && changes.len() <= state.typed_guards;
    let of_triggers = match payload.is_some() && may_be_captured {
        true => covering_rows::<DB>(connection, outbox, schema, changes).await?,
        false => None,
    };
    let ids = match of_triggers {
        Some(ids) => ids,
        None => {
            let saved = save_as_pool::<DB>(connection, outbox, payload.as_deref(), start).await?;
            changes.add_records::<DB>(saved.captured, schema, connection).await?;
            saved.ids
        }
    };
    if has_asked {
        changes.take_unknown();
    } else if changes.has_unknown() {
        // A captured row has led to this, and the relay would find the same from its outbox row.
        Box::pin(schema.add_written::<DB>(connection, changes, &HashSet::new())).await?;
    }
    Ok(ids)
}

/// The ids of the rows that triggers have written, if those lead to all of `changes`.
async fn covering_rows<DB: Dialect>(
    connection: &mut DB::Connection,
    outbox: Option<&str>,
    schema: &Schema,
    changes: &mut Changes,
) -> Result<Option<Vec<i64>>> {
    let Saved { ids, captured } = DB::save_to_outbox(connection, outbox, None).await?;
    let mut of_triggers = Changes::default();
    of_triggers.add_records::<DB>(captured, schema, connection).await?;
    if !changes.is_within(&of_triggers) {
        return Ok(None);
    }
    changes.merge(of_triggers);
    Ok(Some(ids))
}

/// A scope's role needs no right to the outbox. Deferred triggers run as that role again.
async fn save_as_pool<DB: Dialect>(
    connection: &mut DB::Connection,
    outbox: Option<&str>,
    payload: Option<&str>,
    start: &Start,
) -> Result<Saved> {
    let roles = start.roles.as_ref().filter(|_| outbox.is_some() && payload.is_some());
    if let Some((of_pool, _)) = roles {
        DB::set_role(connection, of_pool).await?;
    }
    let saved = DB::save_to_outbox(connection, outbox, payload).await?;
    if let Some((_, of_scope)) = roles {
        DB::set_role(connection, of_scope).await?;
    }
    Ok(saved)
}

/// Adds the tables that raw SQL is known to have written. True if it may have written others.
async fn name_raw_writes<DB: Dialect>(
    schema: &Schema,
    connection: &mut DB::Connection,
    start: &Start,
    state: &mut TxState<DB>,
) -> Result<bool> {
    if let Some(before) = start.change_count
        && DB::change_count(connection).await? == Some(before + state.typed_rows)
    {
        return Ok(false);
    }
    Ok(!state.raw.name_guards::<DB>(schema, connection, &mut state.invalidations).await?)
}

fn save_error<DB: Dialect>(error: Error) -> Error {
    if !error.downcast_ref().is_some_and(DB::follows_failure) {
        return error;
    }
    ErrorKind::Aborted
        .caused_by("nothing was committed, because an earlier statement failed", error)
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
