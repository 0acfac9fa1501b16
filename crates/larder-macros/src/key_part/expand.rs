//! `impl KeyPart`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{DeriveInput, parse_quote};

use super::parse::Shape;

/// Without a shape the build has already failed, and the impl only keeps further errors away.
pub(super) fn key_part(input: &DeriveInput, shape: Option<Shape<'_>>) -> TokenStream {
    let mut generics = input.generics.clone();
    let (constants, spell) = match shape {
        Some(Shape::Newtype { field, ty, transparent }) => {
            if generics.type_params().next().is_some() {
                generics.make_where_clause().predicates.push(parse_quote!(#ty: ::larder::KeyPart));
            }
            let part = quote!(<#ty as ::larder::KeyPart>);
            let kind = transparent
                .then(|| quote!(const KIND: ::larder::__private::KeyKind = #part::KIND;));
            (
                quote!(#kind const NULLABLE: ::core::primitive::bool = #part::NULLABLE;),
                quote!(#part::spell(&self.#field, __out);),
            )
        }
        Some(Shape::Enum(variants)) => {
            let names = variants.iter().map(|variant| variant.unraw().to_string());
            let all = quote!(
                fn __variants() -> ::std::vec::Vec<Self> {
                    ::std::vec![#(Self::#variants {}),*]
                }
            );
            (all, quote!(match *self { #(Self::#variants { .. } => __out.text(#names),)* }))
        }
        None => (quote!(), quote!()),
    };
    let name = &input.ident;
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote! {
        #[automatically_derived]
        impl #parameters ::larder::KeyPart for #name #arguments #bounds {
            #constants

            #[inline]
            fn spell(&self, __out: &mut ::larder::KeyText) {
                #spell
            }
        }
    }
}
