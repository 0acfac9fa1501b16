//! The types that can be part of a key, and how each is spelled.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use super::KeyText;

/// How SQL must spell a column for the result to equal the Rust spelling of its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// Decimal digits. Booleans are 0 and 1.
    Integer,
    /// The text itself.
    Text,
    /// Lower-case hex. UUIDs are their 16 bytes.
    Bytes,
    /// The two sides might differ, so the value gets no guard of its own.
    Opaque,
}

/// A value that can be an id, an indexed column, or an argument of a key or a query.
///
/// Derive it for newtypes and enums. Implement it by hand for anything else:
///
/// ```
/// # use larder::{KeyPart, KeyText};
/// struct Point { x: i32, y: i32 }
///
/// impl KeyPart for Point {
///     fn spell(&self, out: &mut KeyText) {
///         out.display(format_args!("{},{}", self.x, self.y));
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be used as a key",
    note = "for a newtype or an enum, add `#[derive(larder::KeyPart)]`",
    note = "for a type of uuid, chrono, time or rust_decimal, turn on the larder feature of that name"
)]
pub trait KeyPart {
    #[doc(hidden)]
    const KIND: KeyKind = KeyKind::Opaque;

    #[doc(hidden)]
    const NULLABLE: bool = false;

    /// Appends exactly one part. Values that differ must append different text.
    fn spell(&self, out: &mut KeyText);

    /// Every value, if it is an enum.
    #[doc(hidden)]
    fn __variants() -> Vec<Self>
    where
        Self: Sized,
    {
        Vec::new()
    }

    /// Lets `[u8]` be bytes while other slices are lists.
    #[doc(hidden)]
    const SLICE_KIND: KeyKind = KeyKind::Opaque;

    #[doc(hidden)]
    fn spell_slice(items: &[Self], out: &mut KeyText)
    where
        Self: Sized,
    {
        out.group(|out| items.iter().for_each(|item| item.spell(out)));
    }
}

macro_rules! integers {
    ($($integer:ty)+) => {$(
        impl KeyPart for $integer {
            const KIND: KeyKind = KeyKind::Integer;

            #[inline]
            fn spell(&self, out: &mut KeyText) {
                out.integer(*self);
            }
        }
    )+};
}

integers!(i8 i16 i32 i64 i128 isize u16 u32 u64 u128 usize);

impl KeyPart for u8 {
    const KIND: KeyKind = KeyKind::Integer;
    const SLICE_KIND: KeyKind = KeyKind::Bytes;

    fn spell(&self, out: &mut KeyText) {
        out.integer(*self);
    }

    fn spell_slice(items: &[u8], out: &mut KeyText) {
        out.bytes(items);
    }
}

impl KeyPart for bool {
    const KIND: KeyKind = KeyKind::Integer;

    fn spell(&self, out: &mut KeyText) {
        out.integer(u8::from(*self));
    }
}

impl KeyPart for str {
    const KIND: KeyKind = KeyKind::Text;

    fn spell(&self, out: &mut KeyText) {
        out.text(self);
    }
}

impl<T: KeyPart> KeyPart for [T] {
    const KIND: KeyKind = T::SLICE_KIND;

    fn spell(&self, out: &mut KeyText) {
        T::spell_slice(self, out);
    }
}

impl<T: KeyPart> KeyPart for Option<T> {
    const KIND: KeyKind = if T::NULLABLE { KeyKind::Opaque } else { T::KIND };
    const NULLABLE: bool = true;

    fn spell(&self, out: &mut KeyText) {
        match self {
            None => out.null(),
            // `Some(None)` must differ from `None`.
            Some(value) if T::NULLABLE => out.group(|out| value.spell(out)),
            Some(value) => value.spell(out),
        }
    }

    fn __variants() -> Vec<Self> {
        T::__variants().into_iter().map(Some).collect()
    }
}

macro_rules! containers {
    ($([$($generics:tt)*] $container:ty => $content:ty;)+) => {$(
        impl<$($generics)*> KeyPart for $container {
            const KIND: KeyKind = <$content>::KIND;
            const NULLABLE: bool = <$content>::NULLABLE;

            #[inline]
            fn spell(&self, out: &mut KeyText) {
                <$content>::spell(self, out);
            }
        }
    )+};
}

containers! {
    [] String => str;
    [] Cow<'_, str> => str;
    [T: KeyPart] Vec<T> => [T];
    [T: KeyPart, const N: usize] [T; N] => [T];
    [T: KeyPart + ?Sized] &T => T;
    [T: KeyPart + ?Sized] Box<T> => T;
    [T: KeyPart + ?Sized] Arc<T> => T;
}

/// For types whose `Debug` is complete and the same in every release.
macro_rules! spelled_by_debug {
    ($($opaque:ty),+) => {$(
        impl KeyPart for $opaque {
            fn spell(&self, out: &mut KeyText) {
                out.display(format_args!("{self:?}"));
            }
        }
    )+};
}

spelled_by_debug!(char, f32, f64, Duration, IpAddr, Ipv4Addr, Ipv6Addr);
