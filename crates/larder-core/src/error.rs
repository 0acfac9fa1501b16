//! The one error type. Its text holds no password and no cached value.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

/// The result of any Larder call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn StdError + Send + Sync>;

/// Why a call failed.
///
/// Clones are cheap, so all who wait for one load share its failure. Ask what happened with the
/// `is_*` methods, or reach the underlying error with [`downcast_ref`](Self::downcast_ref).
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// let error = db.repo::<Product>().modify(9, |it| it.price_cents = 0).await.unwrap_err();
/// assert!(error.is_not_found());
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    message: Option<String>,
    cause: Option<Cause>,
}

/// What the `is_*` methods of [`Error`] tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An error of the database or of a loader.
    Other,
    /// A wrong setting, or a model that does not fit its table.
    Setup,
    /// A cursor is damaged, or a page's limit is out of range.
    InvalidInput,
    /// A write named a row that does not exist.
    NotFound,
    /// The row's version moved on.
    Conflict,
    /// The transaction had ended before it was committed.
    Aborted,
    /// The connection died during COMMIT.
    UnknownCommit,
    /// A cached-only read missed.
    NotCached,
    /// A key reads itself.
    Cycle,
    /// A queue was full, or a wait passed its deadline.
    Overloaded,
}

impl ErrorKind {
    /// An error of this kind.
    pub fn error(self, message: impl Into<String>) -> Error {
        Error::new(self, Some(message.into()), None)
    }

    /// An error of this kind that another error led to.
    pub fn caused_by(self, message: impl Into<String>, cause: impl Into<Cause>) -> Error {
        Error::new(self, Some(message.into()), Some(cause.into()))
    }
}

impl Error {
    fn new(kind: ErrorKind, message: Option<String>, cause: Option<Cause>) -> Self {
        Self(Arc::new(Inner { kind, message, cause }))
    }

    /// Wraps an error of your own, to return it from a loader.
    ///
    /// ```
    /// # use larder::Error;
    /// let error = Error::other("x".parse::<u8>().unwrap_err());
    /// assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
    /// ```
    pub fn other(error: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        match error.into().downcast::<Self>() {
            Ok(ours) => *ours,
            Err(theirs) => Self::new(ErrorKind::Other, None, Some(theirs)),
        }
    }

    /// The underlying error, if it is an `E`: a `sqlx::Error`, or what a loader returned.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        let cause = self.0.cause.as_ref()?;
        cause.downcast_ref().or_else(|| cause.downcast_ref::<Self>()?.downcast_ref())
    }

    /// A setting is wrong, or a model does not fit its table. Retrying will not help.
    pub fn is_setup(&self) -> bool {
        self.0.kind == ErrorKind::Setup
    }

    /// A page's cursor is damaged or of another list, or its limit is out of range. A handler can
    /// answer 400 with the error's text.
    pub fn is_invalid_input(&self) -> bool {
        self.0.kind == ErrorKind::InvalidInput
    }

    /// A write named a row that does not exist, or `fetch_one` found none.
    pub fn is_not_found(&self) -> bool {
        self.0.kind == ErrorKind::NotFound
    }

    /// Another write changed the row's version since this copy was read.
    pub fn is_conflict(&self) -> bool {
        self.0.kind == ErrorKind::Conflict
    }

    /// The transaction had already failed, so it was not committed and no hook ran.
    pub fn is_aborted(&self) -> bool {
        self.0.kind == ErrorKind::Aborted
    }

    /// The connection died during COMMIT, or Redis was lost during a buffered write. The cache is
    /// right whether or not it landed, but a retry may apply it twice.
    pub fn is_unknown_commit(&self) -> bool {
        self.0.kind == ErrorKind::UnknownCommit
    }

    /// A cached-only read would have had to ask the database.
    pub fn is_not_cached(&self) -> bool {
        self.0.kind == ErrorKind::NotCached
    }

    /// A loader read the key that it was loading, or loaders were nested more than 256 deep.
    pub fn is_cycle(&self) -> bool {
        self.0.kind == ErrorKind::Cycle
    }

    /// A queue was full or a wait passed its deadline. Trying later may help.
    pub fn is_overloaded(&self) -> bool {
        self.0.kind == ErrorKind::Overloaded
    }

    /// The database refused a duplicate in a unique column.
    #[cfg(feature = "sqlx-error")]
    pub fn is_unique_violation(&self) -> bool {
        self.of_database().is_some_and(|error| error.is_unique_violation())
    }

    /// The database refused a row that refers to a missing one, or the loss of one that is
    /// referred to.
    #[cfg(feature = "sqlx-error")]
    pub fn is_foreign_key_violation(&self) -> bool {
        self.of_database().is_some_and(|error| error.is_foreign_key_violation())
    }

    /// The transaction lost to another: in a deadlock, a serialization failure, or a wait for a
    /// lock or a busy SQLite. Starting it again from `begin()` may help. This leaves out
    /// [`is_overloaded`](Self::is_overloaded), which calls for a pause first.
    #[cfg(feature = "sqlx-error")]
    pub fn is_retryable(&self) -> bool {
        let Some(error) = self.of_database() else { return false };
        inventory::iter::<RetryableErrors>().any(|is_retryable| (is_retryable.0)(error))
    }

    /// Whether it is sqlx's own error for a pool with no free connection, as yet unexplained.
    pub(crate) fn is_pool_timeout(&self) -> bool {
        #[cfg(feature = "sqlx-error")]
        if let Some(sqlx::Error::PoolTimedOut) = self.downcast_ref() {
            return self.0.message.is_none();
        }
        false
    }

    #[cfg(feature = "sqlx-error")]
    fn of_database(&self) -> Option<&dyn sqlx::error::DatabaseError> {
        self.downcast_ref::<sqlx::Error>()?.as_database_error()
    }
}

/// How the crate that knows the databases tells [`Error::is_retryable`] their codes.
#[cfg(feature = "sqlx-error")]
#[derive(Debug)]
pub struct RetryableErrors(pub fn(&dyn sqlx::error::DatabaseError) -> bool);

#[cfg(feature = "sqlx-error")]
inventory::collect!(RetryableErrors);

#[cfg(feature = "sqlx-error")]
impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let kind = match error {
            sqlx::Error::RowNotFound => ErrorKind::NotFound,
            _ => ErrorKind::Other,
        };
        Self::new(kind, None, Some(error.into()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.message, &self.0.cause) {
            (Some(message), Some(cause)) => write!(f, "{message}: {cause}"),
            (Some(message), None) => f.write_str(message),
            (None, Some(cause)) => cause.fmt(f),
            (None, None) => Ok(()),
        }
    }
}

// Not derived: the `Debug` of a database error can quote the values of a row.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_underlying_error_is_found_behind_an_explanation() {
        let explained = ErrorKind::Aborted.caused_by("why", Error::other(fmt::Error));
        assert_eq!(explained.downcast_ref(), Some(&fmt::Error));
    }
}
