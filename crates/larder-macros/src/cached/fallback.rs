//! Stub impls for a derive that failed, so that its users see one error.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{DeriveInput, parse_quote};

/// Impls for input that is no model at all. The build has already failed, so they never run.
pub(super) fn stubs(input: &DeriveInput) -> TokenStream {
    let name = &input.ident;
    let private = quote!(::larder::__private);
    let (result, position) = (quote!(::core::result::Result), quote!(::core::primitive::usize));

    let mut generics = input.generics.clone();
    generics.make_where_clause().predicates.push(parse_quote! {
        for<'__a> Self: ::core::marker::Send + ::core::marker::Sync + 'static
    });
    let (parameters, arguments, bounds) = generics.split_for_impl();

    let mut stored = generics.clone();
    stored.params.push(parse_quote!(__DB: ::larder::Dialect));
    stored.make_where_clause().predicates.push(parse_quote! {
        Self: for<'__r> #private::sqlx::FromRow<'__r, __DB::Row>
    });
    let (stored_parameters, _, stored_bounds) = stored.split_for_impl();

    quote! {
        #[automatically_derived]
        impl #parameters ::larder::Cached for #name #arguments #bounds {
            type Id = ::core::primitive::i64;

            fn id(&self) -> Self::Id {
                ::core::unreachable!()
            }

            fn model() -> &'static #private::Model {
                ::core::unreachable!()
            }

            fn spell_column(&self, _: #position, _: &mut ::larder::KeyText) {}

            fn serialize_column<__S: #private::serde::Serializer>(&self, _: #position, _: __S)
                -> #result<__S::Ok, __S::Error>
            {
                ::core::unreachable!()
            }

            fn deserialize_columns<'__de, __A: #private::serde::de::SeqAccess<'__de>>(_: &mut __A)
                -> #result<Self, __A::Error>
            {
                ::core::unreachable!()
            }
        }

        #[automatically_derived]
        impl #stored_parameters ::larder::Insertable<Self, __DB> for #name #arguments #stored_bounds {
            fn bind_column(&self, _: #position, _: &mut __DB::Arguments)
                -> #result<(), #private::BoxDynError>
            {
                ::core::unreachable!()
            }

            fn encode_column(&self, _: #position) -> #private::Sent {
                ::core::unreachable!()
            }
        }

        #[automatically_derived]
        impl #stored_parameters ::larder::Stored<__DB> for #name #arguments #stored_bounds {
            type Repo = ::std::boxed::Box<::larder::Repo<Self, __DB>>;

            fn encode_default(_: #position) -> #private::Sent {
                ::core::unreachable!()
            }

            fn bind_id(_: &Self::Id, _: #position, _: &mut __DB::Arguments)
                -> #result<(), #private::BoxDynError>
            {
                ::core::unreachable!()
            }
        }
    }
}
