//! What the errors of the databases mean. Go by codes: messages follow the server's language.

use larder_core::{Error, RetryableErrors, inventory};
use sqlx::error::DatabaseError;

inventory::submit!(RetryableErrors(is_retryable));

pub(crate) fn is_retryable(error: &dyn DatabaseError) -> bool {
    const SQLITE_BUSY: u8 = 5;
    const SQLITE_LOCKED: u8 = 6;
    // Most of these share one SQLSTATE with unrelated errors.
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        // A row that changed under a snapshot, a lock timeout, three kinds of deadlock, a
        // conflict in group replication, and NOWAIT.
        const CONFLICTS: [u16; 7] = [1020, 1205, 1213, 1614, 3058, 3101, 3572];
        return CONFLICTS.contains(&error.number());
    }
    match error.code().as_deref() {
        // A serialization failure, a deadlock and a lock timeout.
        Some("40001" | "40P01" | "55P03") => true,
        // Shorter than any SQLSTATE. The low byte is SQLite's primary code.
        Some(code) if code.len() < 5 => {
            matches!(code.parse::<u16>().map(|code| code as u8), Ok(SQLITE_BUSY | SQLITE_LOCKED))
        }
        _ => false,
    }
}

pub(super) fn is_of_bad_data_class(error: &dyn DatabaseError) -> bool {
    // SQLSTATEs of truncation, a trigger (09, 27, 45 and P0), a bad value, a constraint, a view's
    // check and a value too large to index.
    let classes = ["01", "09", "27", "45", "P0", "22", "23", "44", "54"];
    error.code().is_some_and(|code| classes.iter().any(|class| code.starts_with(class)))
}

/// An error as a log may hold it. The messages of the database and of sqlx can quote a value.
pub(crate) fn without_values(error: &Error) -> String {
    use sqlx::Error::{ColumnDecode, Database, Decode, Encode};
    match error.downcast_ref() {
        Some(Database(cause)) => format!("database error {}", cause.code().unwrap_or_default()),
        Some(ColumnDecode { index, .. }) => format!("the column {index} does not convert"),
        Some(Decode(_) | Encode(_)) => "a value does not convert".into(),
        _ => error.to_string(),
    }
}

/// Whether the database refused a value as not of its type.
pub(crate) fn is_bad_data(error: &Error) -> bool {
    let code =
        error.downcast_ref().and_then(sqlx::Error::as_database_error).and_then(|it| it.code());
    code.is_some_and(|code| code.len() == 5 && (code.starts_with("22") || code.starts_with("23")))
}

/// By the codes of Postgres and MySQL. SQLite has none for it.
pub(crate) fn is_unknown_column(error: &Error) -> bool {
    let code =
        error.downcast_ref().and_then(sqlx::Error::as_database_error).and_then(|it| it.code());
    code.is_some_and(|code| code == "42703" || code == "42S22")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_does_not_decode_stays_out_of_the_log() {
        let source = "invalid value \"secret\" for enum".into();
        let error = sqlx::Error::ColumnDecode { index: "state".into(), source };
        assert_eq!(without_values(&error.into()), "the column state does not convert");
    }
}
