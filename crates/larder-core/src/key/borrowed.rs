//! Passing a key by reference, so that a hit copies nothing.

use super::{Key, KeyPart, KeyText};

/// What may be passed where a key of type `K` is wanted: the key, a reference to it, `&str` for
/// `String`, `&[u8]` for `Vec<u8>`, or a tuple of these. A hit copies nothing.
///
/// Only Larder implements it. For a type of your own, implement [`KeyPart`].
#[diagnostic::on_unimplemented(message = "expected a key of type `{K}`, found `{Self}`")]
pub trait AsKey<K>: Send {
    #[doc(hidden)]
    fn spell_key(&self, out: &mut KeyText);

    #[doc(hidden)]
    fn into_key(self) -> K;
}

impl<K: KeyPart + Send> AsKey<K> for K {
    #[inline]
    fn spell_key(&self, out: &mut KeyText) {
        self.spell(out);
    }

    fn into_key(self) -> K {
        self
    }
}

impl<K: Key> AsKey<K> for &K {
    #[inline]
    fn spell_key(&self, out: &mut KeyText) {
        self.spell_parts(out);
    }

    fn into_key(self) -> K {
        self.clone()
    }
}

macro_rules! borrowed_keys {
    ($($owned:ty: $borrowed:ty),+) => {$(
        impl AsKey<$owned> for &$borrowed {
            #[inline]
            fn spell_key(&self, out: &mut KeyText) {
                self.spell(out);
            }

            fn into_key(self) -> $owned {
                self.to_owned()
            }
        }

        impl AsKey<Option<$owned>> for Option<&$borrowed> {
            #[inline]
            fn spell_key(&self, out: &mut KeyText) {
                self.spell(out);
            }

            fn into_key(self) -> Option<$owned> {
                self.map(ToOwned::to_owned)
            }
        }
    )+};
}

borrowed_keys!(String: str, Vec<u8>: [u8]);
