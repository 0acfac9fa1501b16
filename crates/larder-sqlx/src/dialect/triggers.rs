//! What the other layers need from capture. The `capture` module implements it for each database.

use async_trait::async_trait;
use larder_core::Result;
use larder_core::guard::Guard;

use super::outbox::Record;
use super::{Syntax, Watched};

/// The capture triggers of one database.
#[async_trait]
pub trait Triggers: Syntax {
    /// The schema of the outbox, if a trigger cannot write to any but its own.
    const CAPTURES_ONLY_IN: Option<&'static str> = None;

    /// Whether a commit leaves the triggers' rows in the outbox, and does not [take](Self::take_captured) them.
    const LEAVES_CAPTURED_ROWS: bool = false;

    /// The SQL that creates or replaces the triggers of a table.
    fn create_triggers(table: Watched<'_>, outbox: &str) -> String;

    /// Whether this error from creating a trigger says that another table has one of its name.
    fn is_trigger_taken(_error: &sqlx::Error) -> bool {
        false
    }

    /// Judges the triggers that the table has.
    fn check_triggers(table: Watched<'_>) -> TriggerStatus;

    /// Has a transaction that Larder did not begin report what triggers write in it, also before now.
    /// False if that has been too much.
    async fn adopt(_connection: &mut Self::Connection, _outbox: &str) -> Result<bool> {
        Ok(true)
    }

    /// Removes and returns what triggers wrote to the outbox in this transaction, unless
    /// [`save_to_outbox`](Self::save_to_outbox) reports that.
    async fn take_captured(
        _connection: &mut Self::Connection,
        _outbox: &str,
    ) -> Result<Vec<Record>> {
        Ok(Vec::new())
    }

    /// The last step before COMMIT. Writes `guards` to the outbox, and fails
    /// if COMMIT would report success for a transaction that has ended.
    async fn save_to_outbox(
        connection: &mut Self::Connection,
        outbox: Option<&str>,
        guards: Option<&str>,
    ) -> Result<Saved>;
}

/// How far the triggers of a table can be relied on.
#[derive(Debug, Default)]
pub struct TriggerStatus {
    /// Whether no write escapes them.
    pub sees_every_write: bool,
    /// What is wrong with them, if anything.
    pub fault: Option<String>,
    /// Whether they leave out a column that was asked about.
    pub lacks_column: bool,
    /// Whether they report a column that the table has lost, so that writes fail.
    pub names_dropped_column: bool,
    /// Whether, as release 0.1 wrote them, they can hide which rows or keys a write changed.
    pub is_imprecise: bool,
    /// Whether, as release 0.1 wrote them, they give up on single rows sooner than they need to.
    pub gives_up_early: bool,
    /// The key families that only the program which generated them declares.
    pub foreign_families: Vec<Guard>,
}

/// What a transaction leaves in the outbox.
#[derive(Debug, Default)]
pub struct Saved {
    /// Its rows, to remove once they are invalidated.
    pub ids: Vec<i64>,
    /// What triggers wrote among them.
    pub captured: Vec<Record>,
}
