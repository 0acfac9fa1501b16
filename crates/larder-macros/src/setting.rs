//! One item of an attribute: `name`, `name = value` or `name(..)`.

use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Ident, Lit, LitStr, Meta, MetaList, Path, Token};

use crate::errors::{Errors, nearest, refusal, suggestion};

/// The items of every attribute of this name.
pub(crate) fn all(attributes: &[Attribute], name: &str, errors: &mut Errors) -> Vec<Meta> {
    let named = attributes.iter().filter(|attribute| attribute.path().is_ident(name));
    named
        .filter_map(|attribute| errors.keep(attribute.meta.require_list().and_then(items)))
        .flatten()
        .collect()
}

pub(crate) fn items(list: &MetaList) -> syn::Result<Vec<Meta>> {
    Ok(list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?.into_iter().collect())
}

pub(crate) fn name(setting: &Meta) -> String {
    setting.path().to_token_stream().to_string()
}

/// Which of the known settings this is. A typo is reported, then read as what it resembles.
pub(crate) fn recognize<'a>(
    setting: &Meta,
    known: &[&'a str],
    errors: &mut Errors,
) -> Option<&'a str> {
    let name = name(setting);
    if !known.contains(&name.as_str()) {
        errors.at(setting.path(), format!("unknown option `{name}`; {}", suggestion(&name, known)));
    }
    nearest(&name, known)
}

/// Fills a slot that may be filled once.
pub(crate) fn once<T>(slot: &mut Option<T>, value: T, setting: &Meta) -> syn::Result<()> {
    if slot.is_some() {
        return Err(repeated(setting));
    }
    *slot = Some(value);
    Ok(())
}

pub(crate) fn repeated(setting: &Meta) -> syn::Error {
    refusal(setting, format!("`{}` is given twice; remove one", name(setting)))
}

/// Shows how the setting is written. `example` is what follows its name.
pub(crate) fn expected(setting: &Meta, example: &str) -> syn::Error {
    refusal(setting, format!("write this as `{}{example}`", name(setting)))
}

fn value(setting: &Meta) -> Option<&Expr> {
    let mut value = &setting.require_name_value().ok()?.value;
    // What `macro_rules!` passes on arrives in invisible groups.
    while let Expr::Group(group) = value {
        value = &group.expr;
    }
    Some(value)
}

pub(crate) fn literal(setting: &Meta) -> Option<&Lit> {
    match value(setting)? {
        Expr::Lit(value) => Some(&value.lit),
        _ => None,
    }
}

/// `name = some::path`, or the same in quotes as serde has it.
pub(crate) fn path(setting: &Meta, example: &str) -> syn::Result<Path> {
    match (value(setting), literal(setting)) {
        (Some(Expr::Path(value)), _) if value.qself.is_none() => Some(value.path.clone()),
        (_, Some(Lit::Str(text))) => text.parse().ok(),
        _ => None,
    }
    .ok_or_else(|| expected(setting, &format!(" = {example}")))
}

pub(crate) fn string<'a>(setting: &'a Meta, example: &str) -> syn::Result<&'a LitStr> {
    match literal(setting) {
        Some(Lit::Str(text)) => Ok(text),
        _ => Err(expected(setting, &format!(" = \"{example}\""))),
    }
}

/// `name`, `name = true` or `name = false`.
pub(crate) fn switch(setting: &Meta) -> syn::Result<bool> {
    match (setting, literal(setting)) {
        (Meta::Path(_), _) => Ok(true),
        (_, Some(Lit::Bool(on))) => Ok(on.value),
        _ => Err(expected(setting, &format!(" = true` or `{} = false", name(setting)))),
    }
}

/// The items of `name(..)`, of which there is at least one.
pub(crate) fn list(setting: &Meta, example: &str) -> syn::Result<Vec<Meta>> {
    match setting {
        Meta::List(list) if !list.tokens.is_empty() => items(list),
        _ => Err(expected(setting, &format!("({example})"))),
    }
}

pub(crate) fn field_name(item: &Meta) -> syn::Result<Ident> {
    let name = item.require_path_only().ok().and_then(|path| path.get_ident());
    name.cloned().ok_or_else(|| refusal(item, "expected the name of a field"))
}
