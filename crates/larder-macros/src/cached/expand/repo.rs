//! The model's own repository type, which gives finders a home that needs no trait import.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::Ident;
use syn::ext::IdentExt;

use crate::cached::model::{Index, Model};
use crate::types;

pub(super) fn repo(model: &Model<'_>) -> TokenStream {
    let Model { name, visibility, .. } = model;
    let repo = model.repo();
    let label = repo.to_string();
    let doc = format!(" The cached repository of `{}`.", model.label());
    let inner = quote!(::larder::Repo<#name, DB>);
    let forwarders = forwarders(model);
    let finders = model.indexes.iter().map(|index| finders(model, index));
    quote! {
        #[doc = #doc]
        #visibility struct #repo<DB: ::larder::Dialect>(#inner);

        impl<DB: ::larder::Dialect> #repo<DB> where #name: ::larder::Stored<DB> {
            #forwarders
            #(#finders)*
        }

        #[automatically_derived]
        impl<DB: ::larder::Dialect> ::core::convert::From<#inner> for #repo<DB> {
            #[inline]
            fn from(__repo: #inner) -> Self {
                Self(__repo)
            }
        }

        #[automatically_derived]
        impl<DB: ::larder::Dialect> ::core::ops::Deref for #repo<DB> {
            type Target = #inner;

            #[inline]
            fn deref(&self) -> &#inner {
                &self.0
            }
        }

        #[automatically_derived]
        impl<DB: ::larder::Dialect> ::larder::__private::Forwards for #repo<DB> {}

        #[automatically_derived]
        impl<DB: ::larder::Dialect> ::core::clone::Clone for #repo<DB> {
            fn clone(&self) -> Self {
                Self(::core::clone::Clone::clone(&self.0))
            }
        }

        #[automatically_derived]
        impl<DB: ::larder::Dialect> ::core::fmt::Debug for #repo<DB> {
            fn fmt(&self, __out: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                __out.debug_tuple(#label).field(&self.0).finish()
            }
        }
    }
}

fn future_of(output: impl ToTokens) -> TokenStream {
    quote!(impl ::core::future::Future<Output = ::larder::Result<#output>>)
}

/// Without these, method lookup would find `CachedRepository`'s boxed futures before `Deref`.
fn forwarders(model: &Model<'_>) -> TokenStream {
    let name = model.name;
    let id = quote!(::larder::AsKey<<#name as ::larder::Cached>::Id>);
    let row = quote!(::core::option::Option<::std::sync::Arc<#name>>);
    let found = future_of(&row);
    let all_found = future_of(quote!(::std::vec::Vec<#row>));
    let stored = future_of(name);
    let existed = future_of(quote!(::core::primitive::bool));
    let done = future_of(quote!(::larder::Committed));
    quote! {
        /// The row with this id.
        #[inline]
        pub fn get(&self, id: impl #id) -> #found {
            self.0.get(id)
        }

        /// One answer for each id, in the same order. The misses are loaded together.
        #[inline]
        pub fn get_many(&self, ids: impl ::core::iter::IntoIterator<Item: #id>) -> #all_found {
            self.0.get_many(ids)
        }

        /// Inserts a row and returns it as stored.
        #[inline]
        pub fn insert(&self, row: &#name) -> #stored {
            self.0.insert(row)
        }

        /// Overwrites the row with this id and returns it as stored.
        #[inline]
        pub fn update(&self, row: &#name) -> #stored {
            self.0.update(row)
        }

        /// Deletes a row, and says whether there was one.
        #[inline]
        pub fn delete(&self, id: impl #id) -> #existed {
            self.0.delete(id)
        }

        /// Drops every cached copy of a row that was changed by other means.
        #[inline]
        pub fn invalidate(&self, id: impl #id) -> #done {
            self.0.invalidate(id)
        }
    }
}

fn finders(model: &Model<'_>, index: &Index) -> TokenStream {
    let Index { finder, batch_finder, lookup, .. } = index;
    let name = model.name;
    let fields =
        index.columns.iter().map(|&column| model.columns[column].field.unraw().to_string());
    let fields = Vec::from_iter(fields);
    // Raw, since a field of an older edition may be a keyword in ours.
    let parameters = Vec::from_iter(fields.iter().map(|it| Ident::new_raw(it, Span::call_site())));
    let parts = model.key_types(index);
    let taken = parts.iter().map(|ty| types::borrowed(ty).unwrap_or_else(|| quote!(#ty)));
    let owned = parameters.iter().zip(&parts).map(|(parameter, ty)| match types::borrowed(ty) {
        Some(_) => quote!(::larder::AsKey::<#ty>::into_key(#parameter)),
        None => quote!(#parameter),
    });
    let (key, key_type) = (types::one_or_tuple(owned), types::one_or_tuple(&parts));

    let (rows, found) = if index.unique {
        ("row", quote!(::core::option::Option<::std::sync::Arc<#name>>))
    } else {
        ("rows", quote!(::std::vec::Vec<::std::sync::Arc<#name>>))
    };
    let all_found = future_of(quote!(::std::vec::Vec<#found>));
    let found = future_of(found);
    let doc = format!(" The {rows} with this `{}`.", fields.join("` and `"));
    let batch_doc = format!(" What `{finder}` gives for each key, in the same order.");
    // Only where needed, since an `allow` is an error in a crate that forbids the lint.
    let allow = (parameters.len() > 6).then(|| quote!(#[allow(clippy::too_many_arguments)]));
    quote! {
        #[doc = #doc]
        #allow
        #[inline]
        pub fn #finder(&self, #(#parameters: #taken),*) -> #found
        where
            #lookup: ::larder::StoredLookup<DB>,
        {
            self.0.__find_by::<#lookup>(#key)
        }

        #[doc = #batch_doc]
        #[inline]
        pub fn #batch_finder(
            &self,
            keys: impl ::core::iter::IntoIterator<Item: ::larder::AsKey<#key_type>>,
        ) -> #all_found
        where
            #lookup: ::larder::StoredLookup<DB>,
        {
            self.0.__find_many_by::<#lookup>(keys)
        }
    }
}
