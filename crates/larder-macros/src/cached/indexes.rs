//! Checks an index and names its finders.

use heck::{ToSnakeCase, ToUpperCamelCase};
use proc_macro2::Span;
use quote::{ToTokens, format_ident};
use syn::Ident;
use syn::ext::IdentExt;

use super::model::{Index, Model};
use super::parse;
use super::validate::{find_column, key_column};
use crate::errors::{Errors, refusal};
use crate::types::MOST_PARTS;

/// Methods that every repository has. A finder may hide any other, as it did before that was added.
const RESERVED: &[&str] = &[
    "get",
    "get_many",
    "insert",
    "update",
    "delete",
    "invalidate",
    "modify",
    "upsert",
    "explain",
    "explain_lookup",
    "clone",
];

pub(super) fn index(given: &parse::Index, model: &Model<'_>, errors: &mut Errors) -> Option<Index> {
    let columns = errors.keep(columns(given, model))?;
    let order = errors.keep(order(&given.order, model)).unwrap_or_default();
    let finder = errors.keep(finder(given))?;
    let suffix = finder.unraw().to_string().to_upper_camel_case();
    let index = Index {
        lookup: format_ident!("{}{suffix}", model.name, span = Span::call_site()),
        batch_finder: format_ident!("{}_many", finder),
        finder,
        unique: given.unique,
        columns,
        order,
    };
    errors.keep(check_names(&index, given, model))?;
    if model.id.len() == 1 && index.columns == model.id {
        errors.at(&given.written, "`get` already finds a row by its id; remove this index");
    }
    Some(index)
}

fn columns(given: &parse::Index, model: &Model<'_>) -> syn::Result<Vec<usize>> {
    if let Some(extra) = given.fields.get(MOST_PARTS) {
        return Err(refusal(extra, format!("an index has at most {MOST_PARTS} fields; use fewer")));
    }
    let mut columns = Vec::new();
    for field in &given.fields {
        let column = key_column(field, model)?;
        if columns.contains(&column) {
            return Err(listed_twice(field));
        }
        columns.push(column);
    }
    Ok(columns)
}

pub(super) fn order(given: &[(Ident, bool)], model: &Model<'_>) -> syn::Result<Vec<(usize, bool)>> {
    let mut order = Vec::new();
    for (field, descending) in given {
        let column = find_column(field, model)?;
        if order.iter().any(|&(earlier, _)| earlier == column) {
            return Err(listed_twice(field));
        }
        order.push((column, *descending));
    }
    Ok(order)
}

fn listed_twice(field: &Ident) -> syn::Error {
    refusal(field, format!("`{field}` is listed twice; remove one"))
}

fn finder(given: &parse::Index) -> syn::Result<Ident> {
    let Some(name) = &given.name else {
        let fields = given.fields.iter().map(|field| field.unraw().to_string().to_snake_case());
        return Ok(format_ident!("by_{}", Vec::from_iter(fields).join("_and_")));
    };
    syn::parse_str::<Ident>(&name.value())
        .ok()
        .filter(|finder| finder.to_string().contains(char::is_alphabetic))
        .ok_or_else(|| refusal(name, "expected the name of a method, such as \"by_owner\""))
}

fn check_names(index: &Index, given: &parse::Index, model: &Model<'_>) -> syn::Result<()> {
    let methods = model.methods();
    let method_taken =
        |method: &&Ident| RESERVED.iter().any(|name| method == name) || methods.contains(method);
    let lookup = &index.lookup;
    let type_taken = *lookup == model.repo() || model.indexes.iter().any(|it| it.lookup == *lookup);
    let taken = [&index.finder, &index.batch_finder].into_iter().find(method_taken);
    let Some(taken) = taken.or(type_taken.then_some(lookup)) else { return Ok(()) };
    let at: &dyn ToTokens = given.name.as_ref().map_or(&given.written, |name| name);
    Err(refusal(at, format!("`{taken}` is taken; give this index another `name = \"..\"`")))
}
