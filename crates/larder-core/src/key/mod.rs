//! Values that identify an entry, and how they are spelled in names.

mod borrowed;
mod foreign;
mod part;
mod text;

pub use borrowed::AsKey;
pub use part::{KeyKind, KeyPart};
pub use text::KeyText;
pub(crate) use text::NULL;

/// A whole key: one [`KeyPart`], or a tuple of up to eight.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be used as a key",
    note = "for a newtype or an enum, add `#[derive(larder::KeyPart)]`",
    note = "for a type of uuid, chrono, time or rust_decimal, turn on the larder feature of that name"
)]
pub trait Key: Clone + Send + Sync + 'static + sealed::Sealed {
    #[doc(hidden)]
    fn spell_parts(&self, out: &mut KeyText);
}

mod sealed {
    pub trait Sealed {}
}

impl<T: KeyPart> sealed::Sealed for T {}

impl<T: KeyPart + Clone + Send + Sync + 'static> Key for T {
    #[inline]
    fn spell_parts(&self, out: &mut KeyText) {
        self.spell(out);
    }
}

macro_rules! tuple_keys {
    ($(($($part:ident $given:ident $at:tt),+))+) => {$(
        impl<$($part),+> sealed::Sealed for ($($part,)+) {}

        impl<$($part: KeyPart + Clone + Send + Sync + 'static),+> Key for ($($part,)+) {
            #[inline]
            fn spell_parts(&self, out: &mut KeyText) {
                $(self.$at.spell(out);)+
            }
        }

        impl<$($part, $given: AsKey<$part>),+> AsKey<($($part,)+)> for ($($given,)+) {
            #[inline]
            fn spell_key(&self, out: &mut KeyText) {
                $(self.$at.spell_key(out);)+
            }

            fn into_key(self) -> ($($part,)+) {
                ($(self.$at.into_key(),)+)
            }
        }
    )+};
}

tuple_keys! {
    (A GA 0, B GB 1)
    (A GA 0, B GB 1, C GC 2)
    (A GA 0, B GB 1, C GC 2, D GD 3)
    (A GA 0, B GB 1, C GC 2, D GD 3, E GE 4)
    (A GA 0, B GB 1, C GC 2, D GD 3, E GE 4, F GF 5)
    (A GA 0, B GB 1, C GC 2, D GD 3, E GE 4, F GF 5, G GG 6)
    (A GA 0, B GB 1, C GC 2, D GD 3, E GE 4, F GF 5, G GG 6, H GH 7)
}
