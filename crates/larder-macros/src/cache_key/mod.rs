//! `cache_key!`.

mod expand;
mod parse;
mod template;
mod validate;

use proc_macro2::TokenStream;

use crate::errors::Errors;

pub(crate) fn declare(input: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let declarations = parse::declarations(input, &mut errors);
    let families = validate::families(declarations, &mut errors);
    errors.before(families.iter().map(expand::family).collect())
}
