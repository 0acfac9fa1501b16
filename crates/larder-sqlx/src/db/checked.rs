//! What `query_as!` and `query_scalar!` give.

use std::fmt;
use std::sync::Arc;

use larder_core::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{Encode, Execute, SqlStr, Type};

use super::Db;
use crate::dialect::Dialect;
use crate::query::{Bound, Checked, Decoded, Fetched, Query, Undeclared};

/// A query that sqlx has checked at compile time, with its arguments.
///
/// Fetch it from a [`Db`], or make it a [`Query`] by [`on`](Self::on).
#[must_use]
pub struct CheckedQuery<T, DB: Dialect> {
    bound: Bound<DB>,
    decoder: Checked<T, DB>,
}

impl<T, DB: Dialect> CheckedQuery<T, DB> {
    /// `checked` is never called. Its type tells the database.
    #[doc(hidden)]
    #[track_caller]
    pub fn __new<'q, E: Execute<'q, DB>>(
        sql: &'static str,
        _checked: impl FnOnce() -> E,
        decode: fn(Fetched<DB>) -> Decoded<T>,
    ) -> Self {
        Self { bound: Bound::new(SqlStr::from_static(sql)), decoder: Checked(decode) }
    }

    #[doc(hidden)]
    pub fn __bind<'q>(mut self, argument: impl Encode<'q, DB> + Type<DB>) -> Self {
        self.bound.bind(argument);
        self
    }

    /// The query on this database, which can declare dependencies and be explained.
    pub fn on(self, db: &Db<DB>) -> Query<'_, T, DB, Undeclared, Checked<T, DB>> {
        Query::new(&db.client, self.bound, self.decoder)
    }
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static, DB: Dialect> CheckedQuery<T, DB> {
    /// All the rows.
    pub fn fetch_all(self, db: &Db<DB>) -> impl Future<Output = Result<Arc<Vec<T>>>> + Send {
        self.on(db).fetch_all()
    }

    /// The first row, if there is one.
    pub fn fetch_optional(
        self,
        db: &Db<DB>,
    ) -> impl Future<Output = Result<Option<Arc<T>>>> + Send {
        self.on(db).fetch_optional()
    }

    /// The first row, or an error for which `is_not_found` is true.
    pub fn fetch_one(self, db: &Db<DB>) -> impl Future<Output = Result<Arc<T>>> + Send {
        self.on(db).fetch_one()
    }
}

impl<T, DB: Dialect> fmt::Debug for CheckedQuery<T, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CheckedQuery").field(&self.bound.sql.as_str()).finish()
    }
}
