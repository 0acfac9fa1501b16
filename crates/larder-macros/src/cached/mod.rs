//! `derive(Cached)`.

mod expand;
mod fallback;
mod indexes;
mod model;
mod parse;
mod relations;
mod validate;

use proc_macro2::TokenStream;
use syn::DeriveInput;

use crate::errors::Errors;

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let model = parse::input(input, &mut errors).and_then(|it| validate::model(it, &mut errors));
    errors.before(model.map_or_else(|| fallback::stubs(input), |model| expand::model(&model)))
}
