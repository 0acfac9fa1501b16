//! Tells a write that the database will never take from a failure that may pass.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use larder_core::Error;
use sqlx::error::ErrorKind;

use super::{Buffer, WriteBehind};
use crate::dialect::Dialect;
use crate::dialect::without_values;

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
        Some(sqlx::Error::Database(error)) => {
            error.kind() != ErrorKind::Other || DB::blames_data(&**error)
        }
        // Without a cause, a trigger or a policy has dropped the write.
        Some(sqlx::Error::Encode(_)) | None => true,
        Some(_) => false,
    }
}

/// Whether this release cannot read the row or the write, as another might.
pub(super) fn is_unreadable(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. }))
}

impl<DB: Dialect> WriteBehind<'_, DB> {
    pub(super) fn report_rejected(&self, buffer: &Buffer<DB>, id: &[u8], error: Error) {
        let (state, cache) = (&self.state, buffer.column.name());
        tracing::error!(
            cache,
            cause = without_values(&error),
            "a buffered write was rejected, and is dropped"
        );
        state.rejected.fetch_add(1, Relaxed);
        self.count_writes(buffer, "rejected", 1);

        let Some(hook) = &state.on_rejected else { return };
        let key = buffer.column.spell(id);
        let key = key.map(|key| key.joined_parts().to_owned());
        let write = RejectedWrite { cache, key: key.unwrap_or_default(), error };
        if catch_unwind(AssertUnwindSafe(|| hook(write))).is_err() {
            tracing::error!("the `on_rejected_write` hook panicked");
        }
    }
}
