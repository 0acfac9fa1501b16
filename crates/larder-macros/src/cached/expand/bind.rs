//! `Stored`, `Insertable` and `StoredLookup`: hands values to sqlx the way that it reads them back.

use std::collections::BTreeMap;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Ident, Type};

use crate::cached::model::{Column, DefaultOf, Index, Insertable, Json, Model, Role};
use crate::types;

/// How one value is handed to sqlx.
struct Binding {
    /// The types that `call` binds. They may borrow for `'__a`.
    types: Vec<TokenStream>,
    call: TokenStream,
}

/// What is done with the value.
#[derive(Clone, Copy)]
enum Use {
    /// Adds it to `__arguments`.
    Bind,
    /// Gives the bytes that the database would receive.
    Encode,
}

pub(super) fn stored(model: &Model<'_>) -> TokenStream {
    let (name, repo) = (model.name, model.repo());
    let id = model.id.iter().map(|&column| model.columns[column].ty);
    let id = key_bindings(model, &model.id, &Vec::from_iter(id));
    let bind_id = method(quote!(bind_id), quote!(__key: &Self::Id), id.iter().enumerate());
    let optional = (0..model.columns.len()).filter(|&column| model.is_optional(column));
    let defaults = optional.map(|column| (column, default(model, &model.columns[column])));
    let encode_default = encoder(quote!(encode_default), quote!(), defaults);
    let (insertable, bounds) = insertable(model, name, |_| true);
    quote! {
        #insertable

        #[automatically_derived]
        impl<DB: ::larder::Dialect> ::larder::Stored<DB> for #name
        where
            Self: for<'__r> ::larder::__private::sqlx::FromRow<'__r, DB::Row>,
            #bounds
        {
            type Repo = #repo<DB>;

            #bind_id
            #encode_default
        }
    }
}

/// The struct that `insertable(..)` asks for.
pub(super) fn insertable_struct(model: &Model<'_>) -> Option<TokenStream> {
    let Insertable { name, attributes } = model.insertable.as_ref()?;
    let is_given = |column: &Column<'_>| column.role != Role::Generated;
    let fields = model.columns.iter().filter(|it| is_given(it)).map(
        |Column { visibility, field, ty, .. }| {
            let doc = format!(" `{}`", field.unraw());
            quote!(#[doc = #doc] #visibility #field: #ty)
        },
    );
    let doc =
        format!(" A `{}` to insert, without the fields that the database fills in.", model.label());
    let (visibility, (insertable, _)) = (model.visibility, insertable(model, name, is_given));
    Some(quote! {
        #[doc = #doc]
        #(#[#attributes])*
        #visibility struct #name { #(#fields),* }

        #insertable
    })
}

/// For a struct that has those of the model's fields which pass the test. Also gives its bounds.
fn insertable(
    model: &Model<'_>,
    name: &Ident,
    has: impl Fn(&Column<'_>) -> bool,
) -> (TokenStream, TokenStream) {
    let columns = |used| {
        let own = model.columns.iter().enumerate().filter(|(_, column)| has(column));
        Vec::from_iter(own.map(|(at, column @ Column { field, .. })| {
            (at, binding(model, column, column.ty, quote!(&self.#field), used))
        }))
    };
    let (bindings, model) = (columns(Use::Bind), model.name);
    let bounds = bounds(bindings.iter().map(|(_, binding)| binding));
    let bind_column =
        method(quote!(bind_column), quote!(&self), bindings.iter().map(|(at, it)| (*at, it)));
    let encodings = columns(Use::Encode).into_iter().map(|(at, binding)| (at, binding.call));
    let encode_column = encoder(quote!(encode_column), quote!(&self,), encodings);
    let insertable = quote! {
        #[automatically_derived]
        impl<DB: ::larder::Dialect> ::larder::Insertable<#model, DB> for #name where #bounds {
            #bind_column
            #encode_column
        }
    };
    (insertable, bounds)
}

/// Encodes what sqlx puts in the field while the table lacks its column.
fn default(model: &Model<'_>, column @ Column { field, ty, .. }: &Column<'_>) -> TokenStream {
    let value = match column.default {
        Some(DefaultOf::Struct) => quote!(&<Self as ::core::default::Default>::default().#field),
        _ => quote!(&<#ty as ::core::default::Default>::default()),
    };
    binding(model, column, ty, value, Use::Encode).call
}

fn encoder(
    name: TokenStream,
    subject: TokenStream,
    calls: impl Iterator<Item = (usize, TokenStream)>,
) -> TokenStream {
    let arms = calls.map(|(position, call)| quote!(#position => #call,));
    quote! {
        fn #name(#subject __position: ::core::primitive::usize) -> ::larder::__private::Sent {
            match __position {
                #(#arms)*
                _ => ::core::result::Result::Err(::larder::__private::no_such_column(__position)),
            }
        }
    }
}

pub(super) fn stored_lookup(model: &Model<'_>, index: &Index) -> TokenStream {
    let (name, lookup) = (model.name, &index.lookup);
    let parts = key_bindings(model, &index.columns, &model.key_types(index));
    let bounds = bounds(parts.iter());
    let bind_key = method(quote!(bind_key), quote!(__key: &Self::Key), parts.iter().enumerate());
    quote! {
        #[automatically_derived]
        impl<DB: ::larder::Dialect> ::larder::StoredLookup<DB> for #lookup
        where
            #name: ::larder::Stored<DB>,
            #bounds
        {
            #bind_key
        }
    }
}

fn key_bindings(model: &Model<'_>, columns: &[usize], parts: &[&Type]) -> Vec<Binding> {
    let bindings = columns.iter().zip(parts).enumerate().map(|(at, (&column, ty))| {
        let at = syn::Index::from(at);
        let value = if parts.len() == 1 { quote!(__key) } else { quote!(&__key.#at) };
        binding(model, &model.columns[column], ty, value, Use::Bind)
    });
    bindings.collect()
}

/// `value` refers to a `ty`: the field's type or, in a unique index, what its `Option` holds.
fn binding(
    model: &Model<'_>,
    column: &Column<'_>,
    ty: &Type,
    mut value: TokenStream,
    used: Use,
) -> Binding {
    if let Some(stored) = &column.try_from {
        let field = column.ty;
        if !std::ptr::eq(ty, field) {
            value = quote!(&::core::option::Option::Some(::core::clone::Clone::clone(#value)));
        }
        let label = format!("{}.{}", model.label(), column.field.unraw());
        value =
            quote!(&<#field as ::larder::__private::StoredAs<#stored>>::stored(#value, #label)?);
    }
    let ty = column.try_from.as_ref().unwrap_or(ty);
    let json = quote!(::larder::__private::sqlx::types::Json);
    let option = quote!(::core::option::Option);
    let bind = |value| match used {
        Use::Bind => quote!(::larder::__private::Bind::<DB>::bind(#value, __arguments)),
        Use::Encode => quote!(::larder::__private::Bind::<DB>::sent(#value)),
    };
    let (types, call) = match (column.json, types::optional(ty)) {
        // sqlx cannot encode an `Option` of a borrowed value for every lifetime.
        (Some(Json::Nullable), Some(content)) => {
            let some = bind(quote!(&#json(__value)));
            let none = bind(quote!(&#option::<#json<#content>>::None));
            (
                vec![quote!(#json<&'__a #content>), quote!(#option<#json<#content>>)],
                quote!(match #value { #option::Some(__value) => #some, #option::None => #none }),
            )
        }
        (Some(_), _) => (vec![quote!(#json<&'__a #ty>)], bind(quote!(&#json(#value)))),
        (None, _) => (vec![quote!(#ty)], bind(value)),
    };
    Binding { types, call }
}

fn bounds<'a>(bindings: impl Iterator<Item = &'a Binding>) -> TokenStream {
    let types = bindings.flat_map(|binding| &binding.types);
    let distinct = BTreeMap::from_iter(types.map(|ty| (types::written(ty), ty))).into_values();
    quote!(#(for<'__a> #distinct: ::larder::__private::Bind<DB>,)*)
}

fn method<'a>(
    name: TokenStream,
    subject: TokenStream,
    bindings: impl Iterator<Item = (usize, &'a Binding)>,
) -> TokenStream {
    let (positions, calls): (Vec<_>, Vec<_>) = bindings.map(|(at, it)| (at, &it.call)).unzip();
    quote! {
        fn #name(#subject, __position: ::core::primitive::usize, __arguments: &mut DB::Arguments)
            -> ::core::result::Result<(), ::larder::__private::BoxDynError>
        {
            match __position {
                #(#positions => #calls,)*
                _ => ::core::result::Result::Err(::larder::__private::no_such_column(__position)),
            }
        }
    }
}
