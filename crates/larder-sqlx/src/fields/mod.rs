//! How a model's field travels through Redis: by serde, or for a type of sqlx's that has none, in a
//! form that does.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;

use std::marker::PhantomData;

use larder_core::model::macro_support::{
    next_column, next_nullable, serialize_column, serialize_nullable,
};
use serde::de::{self, DeserializeOwned, SeqAccess};
use serde::{Serialize, Serializer};

/// A type of sqlx's, and a form that holds all of it.
pub trait HasForm: Sized {
    type Form: Serialize + DeserializeOwned;

    fn to_form(&self) -> Self::Form;

    fn of_form(form: Self::Form) -> Option<Self>;
}

impl<T: HasForm> HasForm for Vec<T> {
    type Form = Vec<T::Form>;

    fn to_form(&self) -> Self::Form {
        self.iter().map(T::to_form).collect()
    }

    fn of_form(form: Self::Form) -> Option<Self> {
        form.into_iter().map(T::of_form).collect()
    }
}

impl<T: HasForm> HasForm for Option<T> {
    type Form = Option<T::Form>;

    fn to_form(&self) -> Self::Form {
        self.as_ref().map(T::to_form)
    }

    fn of_form(form: Self::Form) -> Option<Self> {
        form.map_or(Some(None), |form| T::of_form(form).map(Some))
    }
}

/// Tells whether a type has a form. If not, the item is that of [`NoForm`].
#[derive(Debug)]
pub struct FormOf<T>(PhantomData<T>);

impl<T: HasForm> FormOf<T> {
    /// True.
    pub const EXISTS: bool = true;
}

/// See [`FormOf`].
pub trait NoForm {
    /// False.
    const EXISTS: bool = false;
}

impl<T> NoForm for FormOf<T> {}

/// The type of a column. One trait for both directions, so that rustc reports a missing one once.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "needs `serde::Serialize` and `serde::Deserialize`",
    note = "derive both for a type of your own, or turn on the `serde` feature of its crate",
    note = "or name a module that serializes the field: `#[cache(with = module)]`"
)]
pub trait Cacheable<const BY_FORM: bool>: Sized {
    /// Writes a column.
    fn write<S: Serializer>(column: &Self, out: S) -> Result<S::Ok, S::Error>;

    /// Writes a column that may be NULL.
    fn write_nullable<S: Serializer>(column: &Option<Self>, out: S) -> Result<S::Ok, S::Error>;

    /// Reads the next column.
    fn read<'de, A: SeqAccess<'de>>(columns: &mut A) -> Result<Self, A::Error>;

    /// Reads the next column, which may be NULL.
    fn read_nullable<'de, A: SeqAccess<'de>>(columns: &mut A) -> Result<Option<Self>, A::Error>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Cacheable<false> for T {
    fn write<S: Serializer>(column: &Self, out: S) -> Result<S::Ok, S::Error> {
        serialize_column(column, out)
    }

    fn write_nullable<S: Serializer>(column: &Option<Self>, out: S) -> Result<S::Ok, S::Error> {
        serialize_nullable(column, out)
    }

    fn read<'de, A: SeqAccess<'de>>(columns: &mut A) -> Result<Self, A::Error> {
        next_column(columns)
    }

    fn read_nullable<'de, A: SeqAccess<'de>>(columns: &mut A) -> Result<Option<Self>, A::Error> {
        next_nullable(columns)
    }
}

#[diagnostic::do_not_recommend]
impl<T: HasForm> Cacheable<true> for T {
    fn write<S: Serializer>(column: &T, out: S) -> Result<S::Ok, S::Error> {
        serialize_column(&column.to_form(), out)
    }

    fn write_nullable<S: Serializer>(column: &Option<T>, out: S) -> Result<S::Ok, S::Error> {
        serialize_nullable(&column.to_form(), out)
    }

    fn read<'de, A: SeqAccess<'de>>(columns: &mut A) -> Result<T, A::Error> {
        T::of_form(next_column(columns)?).ok_or_else(misfit)
    }

    fn read_nullable<'de, A: SeqAccess<'de>>(columns: &mut A) -> Result<Option<T>, A::Error> {
        Option::of_form(next_nullable(columns)?).ok_or_else(misfit)
    }
}

fn misfit<E: de::Error>() -> E {
    E::custom("a column is no value of its type")
}
