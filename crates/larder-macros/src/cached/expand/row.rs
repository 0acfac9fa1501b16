//! `impl Cached`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};

use crate::cached::model::{Column, Model};
use crate::types;

pub(super) fn cached(model: &Model<'_>) -> TokenStream {
    let Model { name, flattened, .. } = model;
    let id = model.id.iter().map(|&column| &model.columns[column]);
    let id_type = types::one_or_tuple(id.clone().map(|column| column.ty));
    let id = types::one_or_tuple(id.map(
        |Column { field, ty, .. }| quote!(<#ty as ::core::clone::Clone>::clone(&self.#field)),
    ));
    let columns = model.columns.iter().enumerate();
    let spellings = columns.clone().filter(|(position, _)| model.is_key(*position)).map(
        |(position, Column { field, ty, .. })| {
            let spell = types::key_field(ty, quote!(SPELL));
            quote!(#position => (#spell)(&self.#field, __out),)
        },
    );
    let (writes, reads): (Vec<_>, Vec<_>) = columns
        .map(|(position, column @ Column { field, .. })| {
            let (write, read) = codec(column);
            (quote!(#position => #write(&self.#field, __out),), quote!(#field: #read,))
        })
        .unzip();
    let skipped = model.skipped.iter();
    let skipped =
        skipped.map(|(field, ty)| quote!(#field: <#ty as ::core::default::Default>::default(),));
    quote! {
        #[automatically_derived]
        impl ::larder::Cached for #name {
            type Id = #id_type;

            #[inline]
            fn id(&self) -> #id_type {
                #id
            }

            #[inline]
            fn model() -> &'static ::larder::__private::Model {
                &__MODEL
            }

            fn spell_column(&self, __column: ::core::primitive::usize, __out: &mut ::larder::KeyText) {
                match __column {
                    #(#spellings)*
                    _ => {}
                }
            }

            fn serialize_column<__S: ::larder::__private::serde::Serializer>(
                &self,
                __column: ::core::primitive::usize,
                __out: __S,
            ) -> ::core::result::Result<__S::Ok, __S::Error> {
                use ::larder::__private::NoForm as _;
                match __column {
                    #(#writes)*
                    _ => ::core::result::Result::Err(::larder::__private::serde::ser::Error::custom(
                        ::larder::__private::no_such_column(__column),
                    )),
                }
            }

            fn deserialize_columns<'__de, __A: ::larder::__private::serde::de::SeqAccess<'__de>>(
                __columns: &mut __A,
            ) -> ::core::result::Result<Self, __A::Error> {
                use ::larder::__private::NoForm as _;
                ::core::result::Result::Ok(Self {
                    #(#reads)*
                    #(#skipped)*
                    #(#flattened: (|| ::core::unreachable!())(),)*
                })
            }
        }
    }
}

/// The function that writes a column, and the expression that reads it from `__columns`.
fn codec(Column { ty, with, .. }: &Column<'_>) -> (TokenStream, TokenStream) {
    if let Some(module) = with {
        let span = types::blame(module);
        let read = quote_spanned! {span=> {
            struct __With(#ty);

            impl<'__de> ::larder::__private::serde::Deserialize<'__de> for __With {
                fn deserialize<__D: ::larder::__private::serde::Deserializer<'__de>>(__input: __D)
                    -> ::core::result::Result<Self, __D::Error>
                {
                    ::core::result::Result::map(#module::deserialize(__input), __With)
                }
            }

            ::larder::__private::next_column::<__With, __A>(__columns)?.0
        }};
        return (quote_spanned!(span=> #module::serialize), read);
    }
    let (ty, write, read) = match types::optional(ty) {
        Some(content) => (content, quote!(write_nullable), quote!(read_nullable)),
        None => (*ty, quote!(write), quote!(read)),
    };
    let codec = quote!(<#ty as ::larder::__private::Cacheable<{ ::larder::__private::FormOf::<#ty>::EXISTS }>>);
    (quote!(#codec::#write), quote!(#codec::#read(__columns)?))
}
