//! Turns a model into its description and thin typed wrappers.

mod behind;
mod bind;
mod description;
mod lookup;
mod relations;
mod repo;
mod row;

use proc_macro2::TokenStream;
use quote::quote;

use super::model::Model;

pub(super) fn model(model: &Model<'_>) -> TokenStream {
    let repo = repo::repo(model);
    let lookups = (0..model.indexes.len()).map(|position| lookup::lookup(model, position));
    let description = description::statics(model);
    let cached = row::cached(model);
    let stored = bind::stored(model);
    let behind = behind::fields(model);
    let insertable = bind::insertable_struct(model);
    let relations = model.relations.iter().map(|relation| relations::relation(model, relation));
    quote! {
        #repo
        #insertable
        #(#relations)*
        #(#lookups)*

        const _: () = {
            #description
            #cached
            #stored
            #behind
        };
    }
}
