//! The program's write-behind fields, without their types.
//!
//! A node must flush what a dead one left even if it never uses the model, so the derive lists
//! each field for every database that can store the model.

use std::any::Any;
use std::marker::PhantomData;

use async_trait::async_trait;
use larder_core::codec::decode;
use larder_core::model::Model;
use larder_core::write_behind::{Field, Write};
use larder_core::{Error, KeyText, Result, inventory};
use xxhash_rust::xxh3::xxh3_64;

use crate::dialect::Dialect;
use crate::repo::Stored;
use crate::tx::Tx;

#[async_trait]
pub(super) trait Column<DB: Dialect>: Send + Sync {
    /// Such as `Product.views`.
    fn name(&self) -> &'static str;

    fn model(&self) -> &'static Model;

    /// Comes from the table and its columns, never from the Rust type. Part of format 1.
    fn buffer_name(&self) -> String;

    /// An encoded id as guards spell it.
    fn spell(&self, id: &[u8]) -> Option<KeyText>;

    /// Makes a write. After the inner error, nothing was written and the transaction can go on.
    async fn apply(&self, tx: &mut Tx<'_, DB>, id: &[u8], write: &Write) -> Result<Result<()>>;
}

enum Failure {
    OfRow(Error),
    OfTransaction(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is_not_found() { Self::OfRow(error) } else { Self::OfTransaction(error) }
    }
}

#[async_trait]
impl<M: Stored<DB>, T: 'static, DB: Dialect> Column<DB> for Field<M, T> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn model(&self) -> &'static Model {
        M::model()
    }

    fn buffer_name(&self) -> String {
        let Model { schema, table, columns, id, .. } = M::model();
        let column = columns[self.column].name;
        let kind = if self.is_counter() { "add" } else { "set" };
        let mut parts = vec![kind, schema.unwrap_or_default(), table, column];
        parts.extend(id.iter().map(|&part| columns[part].name));
        format!("{table}.{column}:{:016x}", xxh3_64(parts.join("\0").as_bytes()))
    }

    fn spell(&self, id: &[u8]) -> Option<KeyText> {
        decode::<M::Id>(id).map(|id| KeyText::of(&id))
    }

    async fn apply(&self, tx: &mut Tx<'_, DB>, id: &[u8], write: &Write) -> Result<Result<()>> {
        let unreadable = |what: &str| {
            let cause = format!("{what} of `{}` does not deserialize in this release", self.name);
            Error::from(sqlx::Error::Decode(cause.into()))
        };
        let id = decode::<M::Id>(id).ok_or_else(|| unreadable("an id"))?;
        let fail = |error| match write {
            Write::Add(_) => Failure::OfRow(error),
            Write::Set { .. } => Failure::OfTransaction(unreadable("a value")),
        };
        let change = |row: &mut M| {
            *(self.get_mut)(row) = self.after((self.get)(row), write).map_err(fail)?;
            Ok(())
        };
        match tx.try_modify::<M, Failure>(&id, change).await {
            Ok(_) => Ok(Ok(())),
            Err(Failure::OfRow(error)) => Ok(Err(error)),
            Err(Failure::OfTransaction(error)) => Err(error),
        }
    }
}

/// Lists a field for the whole program. The function calls [`Register`] for each of [`dialects`].
#[derive(Debug)]
pub struct BufferedField(pub fn(&mut dyn Any));

inventory::collect!(BufferedField);

type List<DB> = Vec<&'static dyn Column<DB>>;

pub(super) fn all<DB: Dialect>() -> List<DB> {
    let mut list = List::<DB>::new();
    inventory::iter::<BufferedField>().for_each(|field| (field.0)(&mut list));
    list
}

/// `Register::<M, DB>::register` is the method below if `DB` can store `M`, and else [`Unsupported`]'s.
#[derive(Debug)]
pub struct Register<M, DB>(PhantomData<(M, DB)>);

impl<M: Stored<DB>, DB: Dialect> Register<M, DB> {
    /// Adds the field to `list`, if that is for this database.
    pub fn register<T>(field: &'static Field<M, T>, list: &mut dyn Any) {
        if let Some(list) = list.downcast_mut::<List<DB>>() {
            list.push(field);
        }
    }
}

/// See [`Register`].
pub trait Unsupported {
    /// Does nothing.
    fn register<F>(_field: &F, _list: &mut dyn Any) {}
}

impl<M, DB> Unsupported for Register<M, DB> {}

/// Each database, or a type that is no dialect if its feature is off.
pub mod dialects {
    #[cfg(not(feature = "mysql"))]
    pub use std::convert::Infallible as MySql;
    #[cfg(not(feature = "postgres"))]
    pub use std::convert::Infallible as Postgres;
    #[cfg(not(feature = "sqlite"))]
    pub use std::convert::Infallible as Sqlite;

    #[cfg(feature = "mysql")]
    pub use sqlx::MySql;
    #[cfg(feature = "postgres")]
    pub use sqlx::Postgres;
    #[cfg(feature = "sqlite")]
    pub use sqlx::Sqlite;
}
