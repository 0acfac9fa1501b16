//! What generated code calls. Most of these traits exist so that a field of the wrong type gets
//! a compile error that names the fix.

use std::marker::PhantomData;

pub use super::family::HasSerde;
use super::family::{Family, Tag};
pub use super::repository::Forwards;
pub use super::row::{next_column, next_nullable, serialize_column, serialize_nullable};
use crate::key::{KeyKind, KeyPart, KeyText};

type BoxDynError = Box<dyn std::error::Error + Send + Sync>;

/// The [`KeyPart`] of a field's type. For a type that is none, the items are those of [`NotKey`].
#[derive(Debug)]
pub struct KeyField<T>(PhantomData<T>);

impl<T: KeyPart> KeyField<T> {
    /// See [`KeyPart::KIND`].
    pub const KIND: KeyKind = T::KIND;
    /// See [`KeyPart::spell`].
    pub const SPELL: fn(&T, &mut KeyText) = T::spell;
}

/// Never runs: the bound on the id, lookup or key has failed the build. This keeps rustc from
/// reporting the same mistake at each use of the field.
pub trait NotKey<T> {
    /// A placeholder.
    const KIND: KeyKind = KeyKind::Opaque;
    /// A placeholder.
    const SPELL: fn(&T, &mut KeyText) = |_, _| {};
}

impl<T> NotKey<T> for KeyField<T> {}

/// A key or tag with `N` arguments, whose types are the tuple `A`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key or tag with {N} argument(s)",
    label = "does not match a declaration in `larder::cache_key!`",
    note = "name one field for each argument, as in `invalidates(Bestsellers, Stats(category_id))`"
)]
pub trait Takes<const N: usize, A>: Tag {}

/// A field that can stand for an argument of type `A`.
#[diagnostic::on_unimplemented(
    message = "this field is `{Self}`, but the key's argument is `{A}`",
    label = "must be `{A}` or `Option<{A}>`",
    note = "name another field, or change the argument's type in `larder::cache_key!`"
)]
pub trait Fills<A> {}

#[diagnostic::do_not_recommend]
impl<A> Fills<A> for A {}

#[diagnostic::do_not_recommend]
impl<A> Fills<A> for Option<A> {}

/// The family of a key in `invalidates(..)`. The closure is only there to be type-checked.
pub fn declared_family<K: Takes<N, A>, const N: usize, M, A>(_: fn(&M, A)) -> &'static Family {
    K::family()
}

/// Compiles if the field can stand for the argument.
pub fn check_argument<A, F: Fills<A>>(_argument: A, _field: &F) {}

/// The type of a `#[cache(version)]` column.
#[diagnostic::on_unimplemented(
    message = "a `version` field must be an integer, not `{Self}`",
    label = "use a NOT NULL integer column, such as `i64`"
)]
pub trait VersionNumber {
    /// Compiles if the type is one.
    const CHECK: () = ();
}

macro_rules! version_numbers {
    ($($integer:ty)+) => {$(
        #[diagnostic::do_not_recommend]
        impl VersionNumber for $integer {}
    )+};
}

version_numbers!(i8 i16 i32 i64 u8 u16 u32 u64);

/// A field with `#[sqlx(try_from = "T")]`, which is converted back to be written.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be converted back to `{T}` to be written",
    label = "needs `Clone`, and `From<{Self}>` or `TryFrom<{Self}>` for `{T}`"
)]
pub trait StoredAs<T> {
    /// The value to bind. `field` names it in the error.
    fn stored(&self, field: &'static str) -> Result<T, BoxDynError>;
}

#[diagnostic::do_not_recommend]
impl<F: Clone, T: TryFrom<F>> StoredAs<T> for F {
    fn stored(&self, field: &'static str) -> Result<T, BoxDynError> {
        // The conversion's own error might quote the value, which must not reach a log.
        T::try_from(self.clone()).map_err(|_| {
            format!("`{field}` cannot be converted to `{}`", std::any::type_name::<T>()).into()
        })
    }
}

/// The error for a position past the last column, or past the last part of a key.
pub fn no_such_column(position: usize) -> BoxDynError {
    format!("there is no column at position {position}").into()
}
