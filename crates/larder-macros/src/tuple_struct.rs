//! `Clone` and `Debug` for a generated struct, whether or not its fields have them.
//!
//! A derive would fail on a field that lacks the trait. Under `for<'a>`, a bound that does not
//! hold only switches the impl off.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Ident, Index, Type};

pub(crate) fn clone(name: &Ident, fields: &[&Type]) -> TokenStream {
    let positions = (0..fields.len()).map(Index::from);
    quote! {
        #[automatically_derived]
        impl ::core::clone::Clone for #name where #(for<'__a> #fields: ::core::clone::Clone,)* {
            fn clone(&self) -> Self {
                Self { #(#positions: ::core::clone::Clone::clone(&self.#positions),)* }
            }
        }
    }
}

pub(crate) fn debug(name: &Ident, fields: &[&Type]) -> TokenStream {
    let label = name.unraw().to_string();
    let positions = (0..fields.len()).map(Index::from);
    quote! {
        #[automatically_derived]
        impl ::core::fmt::Debug for #name where #(for<'__a> #fields: ::core::fmt::Debug,)* {
            fn fmt(&self, __out: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                __out.debug_tuple(#label) #(.field(&self.#positions))* .finish()
            }
        }
    }
}
