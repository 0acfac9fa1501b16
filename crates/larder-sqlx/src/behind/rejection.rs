//! Tells a write that the database will never take from a failure that may pass.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use larder_core::Error;
use sqlx::error::{DatabaseError, ErrorKind};

use super::Buffer;
use crate::db::Db;
use crate::dialect::Dialect;

/// The classes of SQLSTATE that blame the data: truncation, a trigger (09, 27, 45 and P0), a bad
/// value, a constraint, a view's check and a value too large to index.
const BAD_DATA: [&str; 9] = ["01", "09", "27", "45", "P0", "22", "23", "44", "54"];

/// SQLite's TOOBIG, CONSTRAINT and MISMATCH.
const BAD_DATA_IN_SQLITE: [u32; 3] = [18, 19, 20];

/// A buffered write that was dropped. See
/// [`DbBuilder::on_rejected_write`](crate::DbBuilder::on_rejected_write).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RejectedWrite {
    /// The model and the field, such as `Product.views`.
    pub cache: &'static str,
    /// The row's id, as the names of guards spell it. Empty if this release cannot read it.
    pub key: String,
    /// The cause. `is_not_found` is true if there is no such row.
    pub error: Error,
}

pub(crate) type OnRejected = Box<dyn Fn(RejectedWrite) + Send + Sync>;

/// When in doubt it is not, so that the write is kept.
pub(super) fn is_rejection<DB: Dialect>(error: &Error) -> bool {
    if error.is_setup() || error.is_aborted() || error.is_unknown_commit() || error.is_overloaded()
    {
        return false;
    }
    match error.downcast_ref::<sqlx::Error>() {
        Some(sqlx::Error::Database(error)) => blames_data::<DB>(&**error),
        // Without a cause, a trigger or a policy has dropped the write.
        Some(sqlx::Error::Encode(_)) | None => true,
        Some(_) => false,
    }
}

/// Whether this release cannot read the row or the write, as another might.
pub(super) fn is_unreadable(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. }))
}

fn blames_data<DB: Dialect>(error: &dyn DatabaseError) -> bool {
    // "Incorrect string value", which has no class of its own.
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>()
        && error.number() == 1366
    {
        return true;
    }
    let code = error.code().unwrap_or_default();
    match DB::NAME {
        _ if error.kind() != ErrorKind::Other => true,
        "SQLite" => code.parse().is_ok_and(|code: u32| BAD_DATA_IN_SQLITE.contains(&(code & 0xff))),
        _ => BAD_DATA.iter().any(|class| code.starts_with(class)),
    }
}

impl<DB: Dialect> Db<DB> {
    pub(super) fn report_rejected(&self, buffer: &Buffer<DB>, id: &[u8], error: Error) {
        let (behind, cache) = (&self.shared.behind, buffer.column.name());
        // The database's message may quote the value.
        let cause = match error.downcast_ref::<sqlx::Error>().map(sqlx::Error::as_database_error) {
            Some(Some(cause)) => format!("database error {}", cause.code().unwrap_or_default()),
            Some(None) => "the row or the value does not convert".into(),
            None => error.to_string(),
        };
        tracing::error!(cache, cause, "a buffered write was rejected, and is dropped");
        behind.rejected.fetch_add(1, Relaxed);
        self.count_writes(buffer, "rejected", 1);

        let Some(hook) = &behind.on_rejected else { return };
        let key = buffer.column.spell(id);
        let key = key.map(|key| key.as_str().trim_start_matches(':').to_owned());
        let write = RejectedWrite { cache, key: key.unwrap_or_default(), error };
        if catch_unwind(AssertUnwindSafe(|| hook(write))).is_err() {
            tracing::error!("the `on_rejected_write` hook panicked");
        }
    }
}
