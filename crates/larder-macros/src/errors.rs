//! Collects mistakes, so that a macro reports them all and still expands.

use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::ToTokens;

/// Every mistake in one invocation.
#[derive(Default)]
pub(crate) struct Errors(Vec<syn::Error>);

impl Errors {
    pub fn at(&mut self, tokens: impl ToTokens, message: impl Display) {
        self.0.push(refusal(tokens, message));
    }

    /// The value, or `None` once the error is recorded.
    pub fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The errors, followed by what could be expanded in spite of them.
    pub fn before(self, expansion: TokenStream) -> TokenStream {
        self.0.into_iter().map(syn::Error::into_compile_error).chain([expansion]).collect()
    }
}

pub(crate) fn refusal(tokens: impl ToTokens, message: impl Display) -> syn::Error {
    syn::Error::new_spanned(tokens, message)
}

/// The known word that a mistyped one most likely stands for.
pub(crate) fn nearest<'a>(typed: &str, known: &[&'a str]) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    known
        .iter()
        .map(|&word| (strsim::osa_distance(&typed, &word.to_lowercase()), word))
        .filter(|&(distance, word)| distance <= (word.len() / 3).max(1))
        .min()
        .map(|(_, word)| word)
}

/// Suggests the nearest known word, or else lists them all.
pub(crate) fn suggestion(typed: &str, known: &[&str]) -> String {
    match nearest(typed, known) {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("expected one of `{}`", known.join("`, `")),
    }
}
