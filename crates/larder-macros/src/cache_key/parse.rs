//! The syntax of `cache_key!`.

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Ident, LitStr, Meta, Token, Type, Visibility, parenthesized, token};

use crate::errors::Errors;

/// `pub Name(argument: Type) -> Value = "template", option = value`
pub(super) struct Declaration {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub name: Ident,
    pub arguments: Vec<Argument>,
    /// A tag has none.
    pub value: Option<Type>,
    /// `None` after a syntax error.
    pub template: Option<LitStr>,
    pub options: Vec<Meta>,
}

pub(super) struct Argument {
    pub name: Ident,
    pub ty: Type,
}

impl Declaration {
    /// Its `#[cfg(..)]` attributes.
    pub fn conditions(&self) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"))
    }
}

/// Parses up to each `;` apart, so that a syntax error spoils one declaration only.
pub(super) fn declarations(input: TokenStream, errors: &mut Errors) -> Vec<Declaration> {
    let tokens = Vec::from_iter(input);
    let ends = |token: &TokenTree| matches!(token, TokenTree::Punct(end) if end.as_char() == ';');
    let mut declarations = Vec::new();
    for statement in tokens.split_inclusive(ends) {
        let parser = |input: ParseStream<'_>| {
            let mut declaration = head(input)?;
            let rest = tail(input, &mut declaration);
            declarations.push(declaration);
            rest
        };
        errors.keep(parser.parse2(statement.iter().cloned().collect()));
    }
    declarations
}

/// All that the struct and its impls need.
fn head(input: ParseStream<'_>) -> syn::Result<Declaration> {
    let attributes = input.call(Attribute::parse_outer)?;
    let visibility = input.parse()?;
    let name = input.parse().map_err(|error| {
        syn::Error::new(error.span(), "expected a key, as in `pub Name -> Value = \"name\";`")
    })?;
    let mut arguments = Vec::new();
    if input.peek(token::Paren) {
        let list;
        parenthesized!(list in input);
        arguments.extend(list.parse_terminated(argument, Token![,])?);
    }
    let value = input.parse::<Option<Token![->]>>()?.map(|_| input.parse()).transpose()?;
    Ok(Declaration {
        attributes,
        visibility,
        name,
        arguments,
        value,
        template: None,
        options: vec![],
    })
}

fn argument(input: ParseStream<'_>) -> syn::Result<Argument> {
    if !(input.peek(Ident) && input.peek2(Token![:])) || input.peek2(Token![::]) {
        return Err(input.error("expected a name and a type, as in `id: i64`"));
    }
    let name = input.parse()?;
    input.parse::<Token![:]>()?;
    Ok(Argument { name, ty: input.parse()? })
}

fn tail(input: ParseStream<'_>, declaration: &mut Declaration) -> syn::Result<()> {
    if input.parse::<Option<Token![=]>>()?.is_none() || !input.peek(LitStr) {
        return Err(input.error("expected a template, as in `= \"product:{id}\"`"));
    }
    declaration.template = Some(input.parse()?);
    let at_end = || input.is_empty() || input.peek(Token![;]);
    while !at_end() {
        if input.parse::<Option<Token![,]>>()?.is_none() {
            return Err(input.error("expected `,` before an option, or `;` before the next key"));
        }
        if !at_end() {
            declaration.options.push(input.parse()?);
        }
    }
    input.parse::<Option<Token![;]>>().map(drop)
}
