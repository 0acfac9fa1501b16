//! A write-behind field of a model, as `derive(Cached)` describes it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{Comparer, decode, encode};
use crate::error::{Error, ErrorKind, Result};
use crate::store::buffers::Write;

/// The type of a `write_behind(add)` field.
#[diagnostic::on_unimplemented(
    message = "a `write_behind(add)` field must be an integer, not `{Self}`",
    label = "use a NOT NULL integer column, or `write_behind(set)`"
)]
pub trait Counter: Serialize + DeserializeOwned {
    /// The sum, if the type can hold it.
    fn plus(&self, amount: i64) -> Option<Self>;
}

macro_rules! counters {
    ($($integer:ty)+) => {$(
        #[diagnostic::do_not_recommend]
        impl Counter for $integer {
            fn plus(&self, amount: i64) -> Option<Self> {
                (i128::from(*self) + i128::from(amount)).try_into().ok()
            }
        }
    )+};
}

counters!(i8 i16 i32 i64 u8 u16 u32 u64);

/// A field of type `T` in the model `M`.
///
/// A value is stored as `[value]`, and NULL as `nil`, so a column may become nullable between
/// two releases.
#[derive(Debug)]
pub struct Field<M, T> {
    /// Such as `Product.views`, for messages and metrics.
    pub name: &'static str,
    /// The position among the model's columns.
    pub column: usize,
    /// Reaches the field.
    pub get: fn(&M) -> &T,
    /// Reaches the field to change it.
    pub get_mut: fn(&mut M) -> &mut T,
    plus: Option<fn(&T, i64) -> Option<T>>,
    encode: fn(&T) -> Option<Vec<u8>>,
    decode: fn(&[u8]) -> Option<T>,
    comparer: Comparer<T>,
    is_copy: fn(&Comparer<T>, &T, &T) -> bool,
}

impl<M, T> Field<M, T> {
    /// A counter.
    pub const fn counter(
        name: &'static str,
        column: usize,
        get: fn(&M) -> &T,
        get_mut: fn(&mut M) -> &mut T,
        comparer: Comparer<T>,
    ) -> Self
    where
        T: Counter,
    {
        Self { plus: Some(T::plus), ..Self::latest(name, column, get, get_mut, comparer) }
    }

    /// A column in which the last write wins.
    pub const fn latest(
        name: &'static str,
        column: usize,
        get: fn(&M) -> &T,
        get_mut: fn(&mut M) -> &mut T,
        comparer: Comparer<T>,
    ) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self {
            name,
            column,
            get,
            get_mut,
            plus: None,
            encode: |value| encode(&(value,)),
            decode: |bytes| decode(bytes).map(|(value,)| value),
            comparer,
            is_copy: |comparer, value, copy| comparer.check(value, copy).is_ok(),
        }
    }

    /// Whether it takes [`Write::Add`].
    pub fn is_counter(&self) -> bool {
        self.plus.is_some()
    }

    /// A value as a buffer holds it, unless it cannot be shown to come back as it is.
    pub fn encode(&self, value: &T) -> Option<Vec<u8>> {
        self.round_trip(value).map(|(bytes, _)| bytes)
    }

    /// A copy of a value, whose type need not be `Clone`, if serde can make one.
    pub fn copy(&self, value: &T) -> Option<T> {
        self.round_trip(value).map(|(_, copy)| copy)
    }

    /// The field of a row. What serde makes of it takes its place, since a model may have a `Drop`.
    pub fn take(&self, mut row: M) -> Result<T> {
        let bytes =
            (self.encode)((self.get)(&row)).ok_or_else(|| self.misfit("does not serialize"))?;
        Ok(std::mem::replace((self.get_mut)(&mut row), self.decode(&bytes)?))
    }

    fn round_trip(&self, value: &T) -> Option<(Vec<u8>, T)> {
        let bytes = (self.encode)(value)?;
        let copy = (self.decode)(&bytes)?;
        (self.is_copy)(&self.comparer, value, &copy).then_some((bytes, copy))
    }

    /// What a write makes of a value.
    pub fn after(&self, value: &T, write: &Write) -> Result<T> {
        match write {
            Write::Add(amount) => self
                .plus
                .and_then(|plus| plus(value, *amount))
                .ok_or_else(|| self.misfit("would be out of the range of its type")),
            Write::Set { value, .. } => self.decode(value),
        }
    }

    fn decode(&self, bytes: &[u8]) -> Result<T> {
        (self.decode)(bytes).ok_or_else(|| self.misfit("does not deserialize in this release"))
    }

    fn misfit(&self, what: &str) -> Error {
        ErrorKind::Other.error(format!("the value of `{}` {what}", self.name))
    }
}

impl<M, T: Serialize + DeserializeOwned> Field<M, Option<T>> {
    /// Like [`latest`](Self::latest), for a column that may be NULL.
    pub const fn nullable(
        name: &'static str,
        column: usize,
        get: fn(&M) -> &Option<T>,
        get_mut: fn(&mut M) -> &mut Option<T>,
        comparer: Comparer<Option<T>>,
    ) -> Self {
        Self {
            encode: |value| encode(&value.as_ref().map(|value| (value,))),
            decode: |bytes| Some(decode::<Option<(T,)>>(bytes)?.map(|(value,)| value)),
            ..Self::latest(name, column, get, get_mut, comparer)
        }
    }
}
