//! A method on the repository for each relation. Keys are built outside it, where a type that does not fit
//! is an error at once and not at the first call.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Ident, Path};

use crate::cached::model::{Model, Relation, RelationKind};
use crate::types;

pub(super) fn relation(
    model: &Model<'_>,
    Relation { name, loader, kind }: &Relation,
) -> TokenStream {
    let (own, repo) = (model.name, model.repo());
    let (option, vec, arc) =
        (quote!(::core::option::Option), quote!(::std::vec::Vec), quote!(::std::sync::Arc));
    let model_of =
        |lookup: &Path| quote_spanned!(types::blame(lookup)=> <#lookup as ::larder::Lookup>::Model);
    let stored =
        |lookup: &Path| quote_spanned!(types::blame(lookup)=> #lookup: ::larder::StoredLookup<DB>,);
    let (keys, bounds, found, load) = match kind {
        RelationKind::BelongsTo { model: other, key } => (
            id_in(quote!(__key), quote!(#own), key, other),
            quote!(#other: ::larder::Stored<DB>),
            quote!(#option<#arc<#other>>),
            quote!(__load_by_id::<#other>(__keys)),
        ),
        RelationKind::HasOne { lookup } | RelationKind::HasMany { lookup } => {
            let check = match kind {
                RelationKind::HasOne { .. } => {
                    quote_spanned!(types::blame(lookup)=> check_has_one::<#lookup>())
                }
                _ => quote_spanned!(types::blame(lookup)=> check_has_many::<#lookup>()),
            };
            let (key, other) = (lookup_of(model, lookup), model_of(lookup));
            (
                quote!(#key const _: () = ::larder::__private::#check;),
                stored(lookup),
                quote!(<#lookup as ::larder::Lookup>::Found<#arc<#other>>),
                quote!(__load_by_lookup::<#lookup>(__keys)),
            )
        }
        RelationKind::ManyToMany { model: other, through, key } => (
            [lookup_of(model, through), id_in(quote!(__target), model_of(through), key, other)]
                .into_iter()
                .collect(),
            [stored(through), quote!(#other: ::larder::Stored<DB>)].into_iter().collect(),
            quote!(#vec<#arc<#other>>),
            quote!(__load_through::<#through, #other>(__keys, __target)),
        ),
    };
    let doc = format!(
        " The `{}` of each of these rows, in the same order. The misses are loaded together.",
        name.unraw()
    );
    quote! {
        const _: () = {
            #keys

            impl<DB: ::larder::Dialect> #repo<DB> where #own: ::larder::Stored<DB> {
                #[doc = #doc]
                pub fn #loader<'__r, __R: ::core::borrow::Borrow<#own> + '__r>(
                    &self,
                    rows: impl ::core::iter::IntoIterator<Item = &'__r __R>,
                ) -> impl ::core::future::Future<Output = ::larder::Result<#vec<#found>>>
                where
                    #bounds
                {
                    let mut __keys = #vec::new();
                    for __row in rows {
                        __keys.push(__key(<__R as ::core::borrow::Borrow<#own>>::borrow(__row)));
                    }
                    self.0.#load
                }
            }
        };
    }
}

/// A function that gives the id of `other` which these fields of a row hold.
fn id_in(function: TokenStream, row: TokenStream, fields: &[Ident], other: &Path) -> TokenStream {
    let parts = fields.iter().map(|field| {
        let span = types::blame(field);
        let field = Ident::new_raw(&field.unraw().to_string(), span);
        quote_spanned!(span=> ::larder::__private::RefersTo::to_id(&__row.#field)?)
    });
    let (id, span) = (types::one_or_tuple(parts), types::blame(other));
    quote_spanned! {span=>
        fn #function(__row: &#row) -> ::core::option::Option<<#other as ::larder::Cached>::Id> {
            let __id: <#other as ::larder::Cached>::Id = #id;
            ::core::option::Option::Some(__id)
        }
    }
}

/// A function that gives the lookup for the id of a row.
fn lookup_of(model: &Model<'_>, lookup: &Path) -> TokenStream {
    let (own, span) = (model.name, types::blame(lookup));
    let parts = model.id.iter().enumerate().map(|(at, &column)| {
        let (at, field) = (syn::Index { index: at as u32, span }, model.columns[column].field);
        let field = Ident::new_raw(&field.unraw().to_string(), span);
        quote_spanned!(span=> #at: ::larder::__private::RefersTo::of_id(&__row.#field)?)
    });
    quote_spanned! {span=>
        fn __key(__row: &#own) -> ::core::option::Option<#lookup> {
            ::core::option::Option::Some(#lookup { #(#parts),* })
        }
    }
}
