//! Asks sqlx what it sends for each variant of an enum, which no attribute tells for certain.

use std::marker::PhantomData;

use larder_core::model::Variant;
use larder_core::model::macro_support::StoredAs;
use larder_core::{KeyKind, KeyPart, KeyText};
use larder_sql::analysis::Scalar;
use sqlx::{Encode, Type, TypeInfo};

use crate::dialect::{Argument, Dialect};

/// Of a field of type `T` that is written as an `S`. If the database cannot store it, the item is that
/// of [`NoVariants`].
#[derive(Debug)]
pub struct Variants<T, S, DB>(PhantomData<(T, S, DB)>);

impl<T, S, DB: Dialect> Variants<T, S, DB>
where
    T: KeyPart + StoredAs<S>,
    S: for<'q> Encode<'q, DB> + Type<DB>,
{
    /// Adds them to `list`.
    pub fn list(column: usize, list: &mut Vec<Variant>) {
        list.extend(T::__variants().iter().filter_map(|value| {
            let (kind, sent) = match Self::sent(&value.stored("").ok()?)? {
                Argument::One(Scalar::Integer(number)) => (KeyKind::Integer, number.to_string()),
                Argument::One(Scalar::Text(text)) => (KeyKind::Text, text),
                _ => return None,
            };
            let spelled = KeyText::spelled(|out| value.spell(out));
            Some(Variant { database: DB::NAME, column, spelled, kind, sent })
        }));
    }

    fn sent(value: &S) -> Option<Argument> {
        let (type_info, mut buffer) =
            (value.produces().unwrap_or_else(S::type_info), DB::new_buffer());
        let is_null = value.encode_by_ref(&mut buffer).ok()?.is_null();
        DB::variant(type_info.name(), &DB::buffered(buffer)).filter(|_| !is_null)
    }
}

/// See [`Variants`].
pub trait NoVariants {
    /// Adds none.
    fn list(_column: usize, _list: &mut Vec<Variant>) {}
}

impl<T, S, DB> NoVariants for Variants<T, S, DB> {}
