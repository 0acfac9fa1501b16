//! `query_as!` and `query_scalar!`.
//!
//! sqlx's macro is expanded twice. With the real arguments it is never run, and checks them. With
//! stand-ins it decodes rows, and borrows nothing, so a background refresh can use it too.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Expr, ExprCast, LitStr, Path, Token, Type};

pub struct Statement {
    sql: LitStr,
    arguments: Vec<Expr>,
}

pub struct WithRecord(pub Path, pub Statement);

impl Parse for Statement {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let span = input.span();
        let pieces = Punctuated::<LitStr, Token![+]>::parse_separated_nonempty(input)?;
        let sql = LitStr::new(&pieces.iter().map(LitStr::value).collect::<String>(), span);
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        let arguments = Punctuated::<Expr, Token![,]>::parse_terminated(input)?;
        Ok(Self { sql, arguments: arguments.into_iter().collect() })
    }
}

impl Parse for WithRecord {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let record = input.parse()?;
        input.parse::<Token![,]>()?;
        Ok(Self(record, input.parse()?))
    }
}

/// The value of an argument, and whether it has a cast, which tells sqlx not to check its type.
fn split_cast(argument: &Expr) -> (&Expr, bool) {
    match argument {
        Expr::Group(group) => split_cast(&group.expr),
        Expr::Cast(ExprCast { expr, ty, .. }) if matches!(**ty, Type::Infer(_)) => (expr, true),
        _ => (argument, matches!(argument, Expr::Cast(_))),
    }
}

pub fn expand(record: Option<&Path>, Statement { sql, arguments }: &Statement) -> TokenStream {
    let call = |arguments: Vec<TokenStream>| match record {
        Some(record) => quote!(::sqlx::query_as!(#record, #sql #(, #arguments)*)),
        None => quote!(::sqlx::query_scalar!(#sql #(, #arguments)*)),
    };
    let name = |(at, it): (usize, &Expr)| {
        format_ident!("argument{at}", span = Span::mixed_site().located_at(it.span()))
    };
    let names = Vec::from_iter(arguments.iter().enumerate().map(name));
    let (values, casts): (Vec<&Expr>, Vec<bool>) = arguments.iter().map(split_cast).unzip();
    let checked = names.iter().zip(casts).map(|(name, has_cast)| {
        let cast = has_cast.then(|| quote!(as _));
        quote_spanned!(name.span()=> *#name #cast)
    });
    let checked = call(checked.collect());
    let decoding = call(vec![quote!(0_i64 as _); names.len()]);
    quote! {
        match (#(&(#values),)*) {
            (#(#names,)*) => ::larder::query::CheckedQuery::__new(
                #sql,
                || #checked,
                |rows| ::std::boxed::Box::pin(#decoding.fetch_all(rows)),
            )#(.__bind(#names))*,
        }
    }
}
