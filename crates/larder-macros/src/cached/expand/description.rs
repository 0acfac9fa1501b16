//! The static `Model`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;

use crate::cached::model::{Column, Declared, Index, Json, Model, Role};
use crate::types;

pub(super) fn statics(model: &Model<'_>) -> TokenStream {
    let Model { table, id, .. } = model;
    let label = model.label();
    let schema = match &model.schema {
        Some(schema) => quote!(::core::option::Option::Some(#schema)),
        None => quote!(::core::option::Option::None),
    };
    let columns = (0..model.columns.len()).map(|position| column(model, position));
    let indexes = model.indexes.iter().map(|Index { finder, columns, unique, order, .. }| {
        index(format!("{label}.{}", finder.unraw()), columns, *unique, order)
    });
    let indexes = indexes.chain([index(format!("{label}.all"), &[], false, &model.order)]);
    let index_count = model.indexes.len() + 1;
    let variants = (0..model.columns.len()).filter_map(|column| variants(model, column));
    let invalidates = model.invalidates.iter().map(|key| declared(model, key));
    let policy = model.policy.fields();
    let version = model.columns.iter().filter(|column| column.role == Role::Version);
    let version = version.map(|column| column.try_from.as_ref().unwrap_or(column.ty));
    quote! {
        // Apart, because a static cannot borrow a temporary that holds a `OnceLock`.
        static __INDEXES: [::larder::__private::Index; #index_count] = [#(#indexes),*];

        static __MODEL: ::larder::__private::Model = ::larder::__private::Model {
            name: #label,
            schema: #schema,
            table: #table,
            columns: &[#(#columns),*],
            id: &[#(#id),*],
            indexes: &__INDEXES,
            variants: |__list| { #(#variants)* },
            invalidates: &[#(#invalidates),*],
            #policy,
            keyspace: ::std::sync::OnceLock::new(),
        };

        ::larder::__private::inventory::submit! { ::larder::__private::Registered(&__MODEL) }

        #(const _: () = <#version as ::larder::__private::VersionNumber>::CHECK;)*
    }
}

fn column(model: &Model<'_>, position: usize) -> TokenStream {
    let column @ Column { name, ty, .. } = &model.columns[position];
    let shape = shape(column);
    let role = format_ident!("{}", format!("{:?}", column.role));
    // Any conversion but one between integers may change how the value is spelled.
    let stored_as_is = column
        .try_from
        .as_ref()
        .is_none_or(|stored| types::is_integer(stored) && types::is_integer(ty));
    let kind = if model.is_key(position) && stored_as_is {
        types::key_field(ty, quote!(KIND))
    } else {
        quote!(::larder::__private::KeyKind::Opaque)
    };
    let (optional, nullable) = (model.is_optional(position), types::optional(ty).is_some());
    let has_module = column.with.is_some();
    quote! {
        ::larder::__private::Column {
            name: #name,
            shape: #shape,
            kind: #kind,
            role: ::larder::__private::Role::#role,
            optional: #optional,
            nullable: #nullable,
            has_module: #has_module,
        }
    }
}

fn shape(column: &Column<'_>) -> String {
    let json = match column.json {
        Some(Json::Always) => " json",
        Some(Json::Nullable) => " json(nullable)",
        None => "",
    };
    let stored = column.try_from.as_ref().map(|ty| format!(" try_from({})", types::written(ty)));
    let with = column.with.as_ref().map(|module| format!(" with({})", types::written(module)));
    format!(
        "{}{json}{}{}",
        types::written(column.ty),
        stored.unwrap_or_default(),
        with.unwrap_or_default()
    )
}

/// Lists those of a key's field, in case it is an enum.
fn variants(model: &Model<'_>, position: usize) -> Option<TokenStream> {
    let Column { ty, try_from, .. } = &model.columns[position];
    let (stored, private) = (try_from.as_ref().unwrap_or(ty), quote!(::larder::__private));
    let databases = ["Postgres", "MySql", "Sqlite"].map(|name| format_ident!("{name}"));
    (model.is_key(position) && !types::is_integer(ty) && !types::is(ty, "String")).then(|| {
        quote!({
            use #private::NoVariants as _;
            #(#private::Variants::<#ty, #stored, #private::dialects::#databases>::list(#position, __list);)*
        })
    })
}

fn index(name: String, columns: &[usize], unique: bool, order: &[(usize, bool)]) -> TokenStream {
    let order = order.iter().map(|(column, descending)| {
        quote!(::larder::__private::Order { column: #column, descending: #descending })
    });
    quote! {
        ::larder::__private::Index {
            name: #name,
            columns: &[#(#columns),*],
            unique: #unique,
            order: &[#(#order),*],
            keyspaces: [const { ::std::sync::OnceLock::new() }; 4],
        }
    }
}

fn declared(model: &Model<'_>, Declared { key, fields }: &Declared) -> TokenStream {
    let name = model.name;
    let count = fields.len();
    let arguments = Vec::from_iter((0..count).map(|at| format_ident!("__argument{at}")));
    let checks = fields.iter().zip(&arguments).map(|((field, _), argument)| {
        let span = types::blame(field);
        let field = syn::Ident::new_raw(&field.unraw().to_string(), span);
        quote_spanned!(span=> ::larder::__private::check_argument(#argument, &__row.#field);)
    });
    let columns = fields.iter().map(|(_, column)| column);
    quote! {
        ::larder::__private::Declared {
            family: || ::larder::__private::declared_family::<#key, #count, #name, _>(
                |__row, (#(#arguments,)*)| { #(#checks)* }
            ),
            columns: &[#(#columns),*],
        }
    }
}
