//! `derive(KeyPart)`.

mod expand;
mod parse;

use proc_macro2::TokenStream;
use syn::DeriveInput;

use crate::errors::Errors;

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let shape = parse::shape(input, &mut errors);
    errors.before(expand::key_part(input, shape))
}
