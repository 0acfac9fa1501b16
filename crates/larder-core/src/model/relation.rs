//! What the code for a relation calls, so that keys which do not fit get a compile error that says so.

use super::Lookup;

/// A field, or a part of an index, that holds the id of another row.
#[diagnostic::on_unimplemented(
    message = "a `{Self}` cannot refer to an id of type `{Id}`",
    label = "the key of this relation must be `{Id}` or `Option<{Id}>`",
    note = "name other fields in `key(..)`, or another index"
)]
pub trait RefersTo<Id>: Sized {
    /// `None` if no row can have that id.
    fn to_id(&self) -> Option<Id>;

    /// `None` if no row can refer to it.
    fn of_id(id: &Id) -> Option<Self>;
}

#[diagnostic::do_not_recommend]
impl<Id: Clone> RefersTo<Id> for Id {
    fn to_id(&self) -> Option<Id> {
        Some(self.clone())
    }

    fn of_id(id: &Id) -> Option<Self> {
        Some(id.clone())
    }
}

#[diagnostic::do_not_recommend]
impl<Id: Clone> RefersTo<Id> for Option<Id> {
    fn to_id(&self) -> Option<Id> {
        self.clone()
    }

    fn of_id(id: &Id) -> Option<Self> {
        Some(Some(id.clone()))
    }
}

/// A foreign key may be an integer of another width than its id.
macro_rules! widths {
    ($($id:ty: $($key:ty)+;)+) => {$($(
        #[diagnostic::do_not_recommend]
        impl RefersTo<$id> for $key {
            fn to_id(&self) -> Option<$id> {
                (*self).try_into().ok()
            }

            fn of_id(id: &$id) -> Option<Self> {
                (*id).try_into().ok()
            }
        }

        #[diagnostic::do_not_recommend]
        impl RefersTo<$id> for Option<$key> {
            fn to_id(&self) -> Option<$id> {
                self.as_ref().and_then(<$key as RefersTo<$id>>::to_id)
            }

            fn of_id(id: &$id) -> Option<Self> {
                <$key as RefersTo<$id>>::of_id(id).map(Some)
            }
        }
    )+)+};
}

widths! {
    i16: i32 i64;
    i32: i16 i64;
    i64: i16 i32;
    u16: u32 u64;
    u32: u16 u64;
    u64: u16 u32;
}

/// What a unique index finds.
#[diagnostic::on_unimplemented(
    message = "this index may find several rows",
    label = "`has_one` needs a `unique` index",
    note = "write `has_many`, or make the index `unique`"
)]
pub trait AtMostOne {}

#[diagnostic::do_not_recommend]
impl AtMostOne for Option<()> {}

/// What any other index finds.
#[diagnostic::on_unimplemented(
    message = "this index finds one row at most",
    label = "`has_many` needs an `index` that is not `unique`",
    note = "write `has_one`"
)]
pub trait AnyNumber {}

#[diagnostic::do_not_recommend]
impl AnyNumber for Vec<()> {}

/// Compiles if the lookup is unique.
pub const fn check_has_one<L: Lookup<Found<()>: AtMostOne>>() {}

/// Compiles if it is not.
pub const fn check_has_many<L: Lookup<Found<()>: AnyNumber>>() {}
