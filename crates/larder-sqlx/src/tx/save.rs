//! Saving a transaction's guards to the outbox.
//!
//! That takes a statement before COMMIT, unless the transaction is one UPDATE whose guards were
//! forecast and saved within it.

use larder_core::guard::Guard;
use larder_core::{Closure, Result};

use super::work::Work;
use super::{Tx, statements};
use crate::db::Shared;
use crate::dialect::Dialect;
use crate::outbox::guards_payload;
use crate::schema::Plan;
use crate::sql::Sql;
use crate::stored::Stored;

/// Whether a write saves the outbox row along with itself.
#[derive(Default)]
pub(super) enum EarlySave {
    /// Other statements may follow. Only a last one can tell what they captured, or that one failed.
    #[default]
    Forbidden,
    Allowed,
    Saved {
        id: i64,
        guards: Vec<Guard>,
    },
}

impl<DB: Dialect> Tx<'_, DB> {
    /// Runs an UPDATE that writes `row`. It returns the row, then `also`, then the row's image.
    pub(super) async fn fetch_updated<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        mut update: Sql<DB>,
        row: &M,
        also: Option<&str>,
    ) -> Result<Vec<DB::Row>> {
        let Shared { engine, relay, .. } = &*self.db.shared;
        let is_wanted = matches!(self.work.early_save, EarlySave::Allowed) && engine.uses_redis();
        let (true, Some(forecast), Some(relay)) = (is_wanted, &plan.forecast, relay) else {
            statements::push_returning(&mut update, plan, also.as_slice());
            return DB::fetch(self, update).await;
        };
        let guards = forecast.guards(row);
        statements::save_guards(&mut update, &relay.tables.outbox, &guards_payload(&guards))?;
        let also: Vec<&str> = [statements::SAVED_ID].into_iter().chain(also).collect();
        statements::push_returning(&mut update, plan, &also);
        let rows = DB::fetch(self, update).await?;
        if let Some(returned) = rows.first() {
            let id = DB::integer(returned, plan.columns_where(|_| true).count())?;
            self.work.early_save = EarlySave::Saved { id, guards };
        }
        Ok(rows)
    }
}

/// Completes `work.changes` and saves them to the outbox. Returns the transaction's rows there.
pub(super) async fn save<DB: Dialect>(
    shared: &Shared<DB>,
    connection: &mut DB::Connection,
    work: &mut Work<DB>,
) -> Result<Vec<i64>> {
    // Named in any case, since raw SQL that followed a rollback has committed by itself.
    let named = work.name_guards(&shared.schema, connection).await;
    work.check_open(connection, shared.patience()).await?;
    named?;
    let early_id = match &work.early_save {
        EarlySave::Saved { id, guards } if work.changes.are_among(guards) => return Ok(vec![*id]),
        EarlySave::Saved { id, .. } => Some(*id),
        _ => None,
    };
    let outbox = shared.relay.as_ref().map(|relay| relay.tables.outbox.as_str());
    // The rows of a retired node may be meant for another cache, so it leaves them in place.
    let retired = shared.engine.gate().has(Closure::Retired);
    if let Some(outbox) = outbox.filter(|_| !retired) {
        let captured = DB::take_captured(connection, outbox).await?;
        work.changes.add_records::<DB>(captured, &shared.schema, connection).await?;
    }
    // An in-process cache dies with its writer, and has nothing to catch up on.
    let guards =
        if shared.engine.uses_redis() || retired { work.changes.guards() } else { Vec::new() };
    let payload = (!guards.is_empty()).then(|| guards_payload(&guards));
    let mut saved = DB::save_to_outbox(connection, outbox, payload.as_deref()).await?;
    work.changes.add_records::<DB>(saved.captured, &shared.schema, connection).await?;
    saved.ids.extend(early_id);
    Ok(saved.ids)
}
