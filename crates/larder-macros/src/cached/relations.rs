//! Reads a relation, and checks what can be told from this model alone.

use heck::ToSnakeCase;
use proc_macro2::Span;
use quote::format_ident;
use syn::ext::IdentExt;
use syn::{Ident, Meta, Path};

use super::model::{Model, Relation, RelationKind};
use super::validate::find_column;
use crate::errors::{Errors, refusal};
use crate::setting;

pub(super) struct Given {
    name: Ident,
    kind: RelationKind,
    /// Whether its `key` is the default.
    is_guessed: bool,
}

pub(super) fn parse(kind: &str, given: &Meta, errors: &mut Errors) -> syn::Result<Given> {
    let (example, options): (&str, &[&str]) = match kind {
        "belongs_to" => ("author = User", &["key"]),
        "has_one" => ("profile = ProfileByUserId", &[]),
        "has_many" => ("comments = CommentByPostId", &[]),
        _ => ("tags = Tag, through = PostTagByPostId", &["through", "key"]),
    };
    let expected = || setting::expected(given, &format!("({example})"));
    let items = setting::list(given, example).map_err(|_| expected())?;
    let (first, items) = items.split_first().ok_or_else(expected)?;
    let name = first.path().get_ident().ok_or_else(expected)?.clone();
    let target = setting::path(first, "").map_err(|_| expected())?;
    let (mut key, mut through) = (None, None);
    for item in items {
        if options.is_empty() {
            return Err(refusal(
                item,
                format!("`{kind}` takes no options: its index has the key and the order"),
            ));
        }
        match setting::recognize(item, options, errors) {
            Some("key") => {
                let fields = setting::list(item, "field")?
                    .iter()
                    .map(setting::field_name)
                    .collect::<syn::Result<_>>()?;
                setting::once(&mut key, fields, item)?;
            }
            Some(_) => setting::once(&mut through, setting::path(item, "PostTagByPostId")?, item)?,
            None => {}
        }
    }
    let is_guessed = key.is_none();
    let kind = match kind {
        "belongs_to" => {
            RelationKind::BelongsTo { model: target, key: key.unwrap_or_else(|| id_field(&name)) }
        }
        "has_one" => RelationKind::HasOne { lookup: target },
        "has_many" => RelationKind::HasMany { lookup: target },
        _ => RelationKind::ManyToMany {
            key: key.or_else(|| last_name(&target).map(id_field)).ok_or_else(expected)?,
            through: through.ok_or_else(expected)?,
            model: target,
        },
    };
    Ok(Given { name, kind, is_guessed })
}

fn last_name(path: &Path) -> Option<&Ident> {
    Some(&path.segments.last()?.ident)
}

fn id_field(of: &Ident) -> Vec<Ident> {
    vec![format_ident!("{}_id", of.unraw().to_string().to_snake_case(), span = of.span())]
}

pub(super) fn check(
    Given { name, kind, is_guessed }: Given,
    model: &Model<'_>,
) -> syn::Result<Relation> {
    if let RelationKind::BelongsTo { key, .. } = &kind {
        for field in key {
            find_column(field, model).map_err(|error| match is_guessed {
                true => refusal(
                    field,
                    format!(
                        "`{}` has no field `{field}`; name the one that holds the id in `key(..)`",
                        model.name
                    ),
                ),
                false => error,
            })?;
        }
    }
    let loader = format_ident!("load_{}", name.unraw(), span = Span::call_site());
    if model.methods().contains(&loader) {
        return Err(refusal(
            &name,
            format!("`{loader}` is taken; give this relation another name"),
        ));
    }
    Ok(Relation { name, loader, kind })
}
