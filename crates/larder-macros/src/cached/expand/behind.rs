//! Write-behind fields: their descriptions, and their methods on the repository.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;

use crate::cached::model::{Behind, Column, Model};
use crate::types;

pub(super) fn fields(model: &Model<'_>) -> TokenStream {
    let columns = model.columns.iter().enumerate();
    columns.filter_map(|(at, column)| Some(field(model, at, column, column.behind?))).collect()
}

fn field(model: &Model<'_>, position: usize, column: &Column<'_>, kind: Behind) -> TokenStream {
    let (name, repo, Column { field, ty, .. }) = (model.name, model.repo(), column);
    let private = quote!(::larder::__private);
    let label = format!("{}.{}", model.label(), field.unraw());
    let described = format_ident!("__FIELD{position}");
    let constructor = match kind {
        Behind::Add => "counter",
        Behind::Set if types::optional(ty).is_some() => "nullable",
        Behind::Set => "latest",
    };
    let span = types::blame(ty);
    let constructor = format_ident!("{constructor}", span = span);
    let constructor = quote_spanned!(span=> ::larder::__private::Field::<#name, #ty>::#constructor);

    let comparer = types::comparer(ty);

    let id = quote!(::larder::AsKey<<#name as ::larder::Cached>::Id>);
    let future = |output| quote!(impl ::core::future::Future<Output = ::larder::Result<#output>>);
    let (done, found) = (future(quote!(())), future(quote!(::core::option::Option<#ty>)));
    let [writer, reader] = kind.methods(field);
    let field_name = field.unraw();
    let (action, parameter, parameter_type, call) = match kind {
        Behind::Add => ("Adds to", quote!(amount), quote!(::core::primitive::i64), "__add_behind"),
        Behind::Set => ("Sets", quote!(value), quote!(#ty), "__set_behind"),
    };
    let call = format_ident!("{call}");
    let writer_doc = format!(" {action} `{field_name}` at the next flush.");
    let reader_doc = format!(" `{field_name}` with the writes that wait, if there is such a row.");
    quote! {
        static #described: #private::Field<#name, #ty> =
            #constructor(#label, #position, |__row| &__row.#field, |__row| &mut __row.#field, #comparer);

        #private::inventory::submit! {
            #private::BufferedField(|__list| {
                use #private::Unsupported as _;
                #private::Register::<#name, #private::dialects::Postgres>::register(&#described, __list);
                #private::Register::<#name, #private::dialects::MySql>::register(&#described, __list);
                #private::Register::<#name, #private::dialects::Sqlite>::register(&#described, __list);
            })
        }

        impl<DB: ::larder::Dialect> #repo<DB> where #name: ::larder::Stored<DB> {
            #[doc = #writer_doc]
            ///
            /// Fails with `is_overloaded` if the buffer is full, and with `is_unknown_commit` if
            /// Redis was lost while it may have taken the write.
            #[inline]
            pub fn #writer(&self, id: impl #id, #parameter: #parameter_type) -> #done {
                self.0.#call(&#described, id, #parameter)
            }

            #[doc = #reader_doc]
            #[inline]
            pub fn #reader(&self, id: impl #id) -> #found {
                self.0.__with_pending(&#described, id)
            }
        }
    }
}
