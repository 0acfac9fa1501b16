//! What ties a model to a database. `derive(Cached)` implements these.

use std::fmt::Debug;
use std::ops::Deref;

use larder_core::{Cached, Lookup};
use sqlx::error::BoxDynError;
use sqlx::{Arguments, Encode, FromRow, Type};

use super::Repo;
use crate::dialect::{Dialect, Sent};

/// A model whose fields this database can store. Name it in code that is generic over databases.
///
/// Only `derive(Cached)` implements it.
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// use larder::{Db, Dialect, Result, Stored};
///
/// async fn has_tea<DB: Dialect>(db: &Db<DB>) -> Result<bool> where Product: Stored<DB> {
///     Ok(db.repo::<Product>().get(1).await?.is_some())
/// }
/// assert!(has_tea(&db).await?);
/// # Ok(()) });
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a model that `{DB}` can store",
    note = "it needs `#[derive(sqlx::FromRow, larder::Cached)]`, and fields that sqlx can encode and decode for this database"
)]
pub trait Stored<DB: Dialect>:
    Cached + Insertable<Self, DB> + for<'r> FromRow<'r, DB::Row>
{
    /// The repository with the model's finders, such as `ProductRepo<DB>`.
    type Repo: From<Repo<Self, DB>>
        + Deref<Target = Repo<Self, DB>>
        + Clone
        + Debug
        + Send
        + Sync
        + 'static;

    #[doc(hidden)]
    fn bind_id(
        id: &Self::Id,
        part: usize,
        arguments: &mut DB::Arguments,
    ) -> Result<(), BoxDynError>;

    /// What is sent for the default that an optional field holds while the table lacks its column.
    #[doc(hidden)]
    fn encode_default(column: usize) -> Sent;
}

/// What can be inserted as a row of `M`: the model, or the struct that its `insertable(..)` declares.
///
/// Only `derive(Cached)` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be inserted as a `{M}`",
    note = "pass the model, or the struct that its `#[cache(insertable(..))]` declares"
)]
pub trait Insertable<M, DB: Dialect>: Sync {
    #[doc(hidden)]
    fn bind_column(&self, column: usize, arguments: &mut DB::Arguments) -> Result<(), BoxDynError>;

    #[doc(hidden)]
    fn encode_column(&self, column: usize) -> Sent;
}

/// Whether the database would receive the same for both. In doubt it would not.
pub(crate) fn is_same(one: &Sent, other: &Sent) -> bool {
    matches!((one, other), (Ok(one), Ok(other)) if one == other)
}

/// A [`Lookup`] that this database can run. Only `derive(Cached)` implements it.
pub trait StoredLookup<DB: Dialect>: Lookup<Model: Stored<DB>> {
    #[doc(hidden)]
    fn bind_key(
        key: &Self::Key,
        part: usize,
        arguments: &mut DB::Arguments,
    ) -> Result<(), BoxDynError>;
}

/// A field that sqlx can encode.
pub trait Bind<DB: Dialect> {
    /// Adds the field to the arguments of a statement.
    fn bind(&self, arguments: &mut DB::Arguments) -> Result<(), BoxDynError>;

    /// What the database would receive for it.
    fn sent(&self) -> Sent;
}

impl<DB: Dialect, T: for<'q> Encode<'q, DB> + Type<DB>> Bind<DB> for T {
    fn bind(&self, arguments: &mut DB::Arguments) -> Result<(), BoxDynError> {
        arguments.add(self)
    }

    fn sent(&self) -> Sent {
        let mut buffer = DB::new_buffer();
        let is_null = self.encode_by_ref(&mut buffer)?.is_null();
        let mut bytes = DB::buffered(buffer);
        bytes.push(is_null.into());
        Ok(bytes)
    }
}
