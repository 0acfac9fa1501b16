//! Turns a declaration into its struct and the description of its family.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Index, LitStr};

use super::parse::Declaration;
use super::validate::Family;
use crate::{tuple_struct, types};

pub(super) fn family(family: &Family) -> TokenStream {
    let Family { declaration, template, fields, policy } = family;
    let Declaration { name, arguments, value, .. } = declaration;
    let label = name.unraw().to_string();
    let types = Vec::from_iter(arguments.iter().map(|argument| &argument.ty));
    let count = types.len();
    let parts = fields.iter().map(|&field| types[field]);
    let parts = Vec::from_iter(parts.map(|ty| quote!(<#ty as ::larder::KeyPart>)));
    let positions = fields.iter().copied().map(Index::from);
    let policy = policy.fields();

    let definition = definition(declaration);
    let conditions = declaration.conditions();
    let clone = (!derives(declaration, "Clone")).then(|| tuple_struct::clone(name, &types));
    let debug = (!derives(declaration, "Debug")).then(|| tuple_struct::debug(name, &types));
    let key = value.as_ref().map(|value| {
        let comparer = types::comparer(value);
        quote! {
            #[automatically_derived]
            impl ::larder::CacheKey for #name {
                type Value = #value;
                type HasSerde = ::larder::__private::HasSerde<{
                    use ::larder::__private::WithoutTraits as _;
                    ::larder::__private::Traits::<#value>::HAS_SERDE
                }>;

                const COMPARER: ::larder::__private::Comparer<#value> = #comparer;
            }
        }
    });
    quote! {
        #definition

        #(#conditions)*
        const _: () = {
            static __FAMILY: ::larder::__private::Family = ::larder::__private::Family {
                name: #label,
                template: #template,
                arguments: &[#(::larder::__private::Argument { field: #fields, kind: #parts::KIND }),*],
                #policy,
                keyspace: ::std::sync::OnceLock::new(),
            };

            #[automatically_derived]
            impl ::larder::Tag for #name {
                #[inline]
                fn family() -> &'static ::larder::__private::Family {
                    &__FAMILY
                }

                #[inline]
                fn spell_arguments(&self, __out: &mut ::larder::KeyText) {
                    #(#parts::spell(&self.#positions, __out);)*
                }
            }

            #[automatically_derived]
            impl ::larder::__private::Takes<#count, (#(#types,)*)> for #name {}

            #key
            #clone
            #debug
        };
    }
}

fn definition(declaration: &Declaration) -> TokenStream {
    let Declaration { attributes, visibility, name, arguments, value, template, .. } = declaration;
    let kind = if value.is_some() { "key" } else { "tag" };
    let template = template.as_ref().map(LitStr::value).unwrap_or_default();
    let doc = format!(" The {kind} `{}`.", template.escape_debug());
    let fields = arguments.iter().map(|argument| {
        let (doc, ty) = (format!(" `{}`", argument.name.unraw()), &argument.ty);
        quote!(#[doc = #doc] pub #ty)
    });
    let fields = (!arguments.is_empty()).then(|| quote!((#(#fields),*)));
    quote! {
        #(#attributes)*
        #[doc = ""]
        #[doc = #doc]
        #visibility struct #name #fields;
    }
}

/// Whether the user derives this trait, in which case a second impl would conflict.
fn derives(declaration: &Declaration, name: &str) -> bool {
    let attributes = declaration.attributes.iter();
    attributes.filter(|it| it.path().is_ident("derive") || it.path().is_ident("cfg_attr")).any(
        |it| {
            let text = it.to_token_stream().to_string();
            text.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == name)
        },
    )
}
