//! The type that stands for a value of an index.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;

use super::bind;
use crate::cached::model::Model;
use crate::{tuple_struct, types};

pub(super) fn lookup(model: &Model<'_>, position: usize) -> TokenStream {
    let Model { name, visibility, .. } = model;
    let index = &model.indexes[position];
    let lookup = &index.lookup;
    let doc = format!(" A value of the index behind `{}::{}`.", model.repo(), index.finder);
    let field_docs =
        index.columns.iter().map(|&it| format!(" `{}`", model.columns[it].field.unraw()));
    let parts = model.key_types(index);
    let key_type = types::one_or_tuple(&parts);
    let key =
        types::one_or_tuple((0..parts.len()).map(syn::Index::from).map(|at| quote!(self.#at)));
    let (container, found) = if index.unique {
        let rows = quote!(::core::iter::IntoIterator::into_iter(__rows));
        (quote!(::core::option::Option), quote!(::core::iter::Iterator::next(&mut #rows)))
    } else {
        (quote!(::std::vec::Vec), quote!(__rows))
    };
    let clone = tuple_struct::clone(lookup, &parts);
    let debug = tuple_struct::debug(lookup, &parts);
    let stored = bind::stored_lookup(model, index);
    quote! {
        #[doc = #doc]
        #visibility struct #lookup(#(#[doc = #field_docs] pub #parts),*);

        #[automatically_derived]
        impl ::larder::Lookup for #lookup {
            type Model = #name;
            type Key = #key_type;
            type Found<__T> = #container<__T>;

            const INDEX: ::core::primitive::usize = #position;

            #[inline]
            fn into_key(self) -> #key_type {
                #key
            }

            #[inline]
            fn found<__T>(__rows: ::std::vec::Vec<__T>) -> #container<__T> {
                #found
            }
        }

        #stored
        #clone
        #debug
    }
}
