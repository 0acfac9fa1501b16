//! Checks the declarations of `cache_key!`, each alone and against the others.

use syn::ext::IdentExt;
use syn::{Type, parse_quote};

use super::parse::{Argument, Declaration};
use super::template::Template;
use crate::errors::{Errors, refusal, suggestion};
use crate::policy::{self, Policy};
use crate::setting;
use crate::types::MOST_PARTS;

pub(super) struct Family {
    pub declaration: Declaration,
    /// Blanked. Empty after an error.
    pub template: String,
    /// The argument that fills each placeholder.
    pub fields: Vec<usize>,
    pub policy: Policy,
}

pub(super) fn families(declarations: Vec<Declaration>, errors: &mut Errors) -> Vec<Family> {
    let mut families = Vec::<Family>::new();
    for mut declaration in declarations {
        declaration.arguments.iter_mut().for_each(|argument| check_owned(argument, errors));
        let (template, fields) = errors.keep(placeholders(&declaration)).unwrap_or_default();
        // Under `cfg`, two declarations may never be compiled together.
        let unconditional = |declaration: &Declaration| declaration.conditions().next().is_none();
        let mut rivals = families
            .iter()
            .filter(|earlier| unconditional(&earlier.declaration) && unconditional(&declaration));
        let name = &declaration.name;
        if rivals.clone().any(|earlier| earlier.declaration.name == *name) {
            errors.at(name, format!("`{name}` is declared twice; rename one"));
            continue;
        }
        if let Some(earlier) = rivals.find(|it| it.template == template && !template.is_empty()) {
            let earlier = &earlier.declaration.name;
            let message =
                format!("`{earlier}` has the same text around its placeholders; change one");
            errors.at(&declaration.template, message);
        }
        let policy = options(&declaration, errors);
        families.push(Family { declaration, template, fields, policy });
    }
    families
}

fn check_owned(argument: &mut Argument, errors: &mut Errors) {
    if let Type::Reference(reference) = &mut argument.ty
        && reference.lifetime.as_ref().is_none_or(|lifetime| lifetime.ident != "static")
    {
        errors.at(&reference, "a key owns its arguments; use an owned type, such as `String`");
        reference.lifetime = Some(parse_quote!('static));
    }
}

fn placeholders(declaration: &Declaration) -> syn::Result<(String, Vec<usize>)> {
    let Declaration { arguments, template: Some(text), .. } = declaration else {
        return Ok(Default::default());
    };
    if let Some(extra) = arguments.get(MOST_PARTS) {
        let message = format!("a key has at most {MOST_PARTS} arguments; join some in one type");
        return Err(refusal(&extra.name, message));
    }
    let names = Vec::from_iter(arguments.iter().map(|argument| argument.name.unraw().to_string()));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    if let Some(again) = (0..names.len()).find(|&at| names[..at].contains(&names[at])) {
        return Err(refusal(&arguments[again].name, "two arguments have this name; rename one"));
    }

    let template = Template::parse(&text.value()).map_err(|message| refusal(text, message))?;
    let mut fields = Vec::new();
    for placeholder in &template.placeholders {
        let Some(field) = names.iter().position(|name| name == placeholder) else {
            let fix = if names.is_empty() {
                format!("declare it, as in `{}({placeholder}: i64)`", declaration.name)
            } else {
                suggestion(placeholder, &names)
            };
            return Err(refusal(text, format!("`{{{placeholder}}}` is not an argument; {fix}")));
        };
        if fields.contains(&field) {
            return Err(refusal(text, format!("`{{{placeholder}}}` appears twice; remove one")));
        }
        fields.push(field);
    }
    if let Some(unused) = (0..names.len()).find(|field| !fields.contains(field)) {
        let message =
            format!("add `{{{}}}` to the template, or remove this argument", names[unused]);
        return Err(refusal(&arguments[unused].name, message));
    }
    Ok((template.blanked, fields))
}

fn options(declaration: &Declaration, errors: &mut Errors) -> Policy {
    let mut policy = Policy::default();
    for given in &declaration.options {
        if declaration.value.is_none() {
            errors.at(given, "a tag holds no value and takes no options; add `-> Value` for a key");
            break;
        } else if given.path().is_ident("write_through") {
            errors.at(given, "`write_through` is for models; remove it from this key");
        } else if let Some(option) = setting::recognize(given, policy::OPTIONS, errors) {
            errors.keep(policy.set(option, given));
        }
    }
    policy
}
