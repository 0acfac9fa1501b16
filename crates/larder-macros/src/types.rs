//! What can be told about a type from how it is written.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{GenericArgument, PathArguments, PathSegment, Type};

/// The most parts that a key may have: the longest tuple that implements `Key`.
pub(crate) const MOST_PARTS: usize = 8;

/// The last segment of a bare name, or of a path into the standard library.
fn standard(ty: &Type) -> Option<&PathSegment> {
    match ty {
        Type::Group(inner) => standard(&inner.elem),
        Type::Paren(inner) => standard(&inner.elem),
        Type::Path(ty) if ty.qself.is_none() => {
            let segments = &ty.path.segments;
            let root = &segments.first()?.ident;
            let in_std = ["std", "core", "alloc"].iter().any(|name| root == name);
            segments.last().filter(|_| in_std || segments.len() == 1)
        }
        _ => None,
    }
}

fn content<'a>(ty: &'a Type, container: &str) -> Option<&'a Type> {
    let segment = standard(ty).filter(|segment| segment.ident == container)?;
    let PathArguments::AngleBracketed(generics) = &segment.arguments else { return None };
    match generics.args.first()? {
        GenericArgument::Type(content) => Some(content),
        _ => None,
    }
}

pub(crate) fn is(ty: &Type, name: &str) -> bool {
    standard(ty).is_some_and(|segment| segment.ident == name && segment.arguments.is_none())
}

pub(crate) fn is_integer(ty: &Type) -> bool {
    ["i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32", "u64", "u128", "usize"]
        .iter()
        .any(|name| is(ty, name))
}

/// The `T` of `Option<T>`.
pub(crate) fn optional(ty: &Type) -> Option<&Type> {
    content(ty, "Option")
}

/// What a finder takes in place of an owned string or bytes.
pub(crate) fn borrowed(ty: &Type) -> Option<TokenStream> {
    let slice = |ty: &Type| {
        if is(ty, "String") {
            Some(quote!(&::core::primitive::str))
        } else {
            content(ty, "Vec").filter(|item| is(item, "u8")).map(|item| quote!(&[#item]))
        }
    };
    match optional(ty) {
        Some(content) => slice(content).map(|slice| quote!(::core::option::Option<#slice>)),
        None => slice(ty),
    }
}

/// The type without white space, which differs between compilers.
pub(crate) fn written(ty: &impl ToTokens) -> String {
    ty.to_token_stream().to_string().split_whitespace().collect()
}

/// One part as itself, several as a tuple.
pub(crate) fn one_or_tuple(parts: impl IntoIterator<Item: ToTokens>) -> TokenStream {
    match Vec::from_iter(parts).as_slice() {
        [only] => quote!(#only),
        parts => quote!((#(#parts),*)),
    }
}

/// A span whose errors point at the user's tokens, while lints still see generated code.
pub(crate) fn blame(tokens: &impl syn::spanned::Spanned) -> Span {
    Span::call_site().located_at(tokens.span())
}

/// A `Comparer` with whichever of `PartialEq` and `Debug` the type has.
pub(crate) fn comparer(ty: &Type) -> TokenStream {
    quote!({
        use ::larder::__private::WithoutTraits as _;
        ::larder::__private::Comparer {
            equal: ::larder::__private::Traits::<#ty>::EQUAL,
            print_alike: ::larder::__private::Traits::<#ty>::PRINT_ALIKE,
        }
    })
}

/// An item of `KeyField`, which is the type's `KeyPart` without a second error if it has none.
pub(crate) fn key_field(ty: &Type, item: TokenStream) -> TokenStream {
    quote!({
        use ::larder::__private::NotKey as _;
        ::larder::__private::KeyField::<#ty>::#item
    })
}
