//! Checks the table, the columns, the id and the declared keys.

use heck::ToSnakeCase;
use syn::ext::IdentExt;
use syn::{Ident, LitStr, Meta};

use super::model::{Column, Declared, DefaultOf, Json, Model, Role};
use super::parse::{Field, Input};
use super::{indexes, relations};
use crate::errors::{Errors, refusal, suggestion};
use crate::setting;
use crate::types::{self, MOST_PARTS};

/// `None` if there is too little to expand.
pub(super) fn model<'a>(input: Input<'a>, errors: &mut Errors) -> Option<Model<'a>> {
    // What seems to be missing may be in an attribute that could not be read.
    let all_read = errors.is_empty();
    let name = &input.item.ident;
    if input.table.is_none() && all_read {
        let table = name.unraw().to_string().to_snake_case();
        errors.at(name, format!("name the table, as in `#[cache(table = \"{table}\")]`"));
    }
    if let Some(table) = &input.table
        && let Some((schema, bare)) = table.value().split_once('.')
    {
        errors.at(table, format!("give the schema apart: `schema = {schema:?}, table = {bare:?}`"));
    }

    let (skipped, fields): (Vec<_>, Vec<_>) =
        input.fields.iter().partition(|field| field.sqlx.has("skip") || field.sqlx.has("flatten"));
    let (skipped, flattened): (Vec<_>, Vec<&Field<'_>>) =
        skipped.into_iter().partition(|field| field.sqlx.has("skip"));
    for flatten in flattened.iter().filter_map(|field| field.sqlx.get("flatten")) {
        errors.at(flatten, "`flatten` is not supported; list the columns as fields of the model");
    }
    let mut columns = Vec::new();
    for field in &fields {
        columns.push(column(field, &input, &columns, errors));
    }
    let mut id = id(&fields, errors);
    if id.is_empty() {
        if all_read && fields.iter().all(|field| field.id.is_none()) {
            errors.at(name, "mark the field of the primary key with `#[cache(id)]`");
        }
        let likely = |column: &Column<'_>| column.field == "id" || types::is_integer(column.ty);
        id.push(columns.iter().position(likely)?);
    }

    let mut model = Model {
        name,
        visibility: &input.item.vis,
        table: input.table.as_ref().map(|table| sql_name(table, errors)).unwrap_or_default(),
        schema: input.schema.as_ref().map(|schema| sql_name(schema, errors)),
        policy: input.policy,
        columns,
        skipped: skipped.iter().map(|field| (field.name, field.ty)).collect(),
        flattened: flattened.iter().map(|field| field.name).collect(),
        id,
        indexes: Vec::new(),
        order: Vec::new(),
        invalidates: Vec::new(),
        insertable: input.insertable,
        relations: Vec::new(),
    };
    let order = indexes::order(&input.order.unwrap_or_default(), &model);
    model.order = errors.keep(order).unwrap_or_default();
    for (mark, _) in fields
        .iter()
        .filter_map(|it| it.write_behind.as_ref())
        .filter(|_| model.policy.is_local_only())
    {
        errors.at(mark, "buffered writes wait in Redis; remove this or `local_only`");
    }
    for index in &input.indexes {
        let index = indexes::index(index, &model, errors);
        model.indexes.extend(index);
    }
    for given in input.relations {
        let relation = errors.keep(relations::check(given, &model));
        model.relations.extend(relation);
    }
    for declared in input.invalidates {
        let fields = declared.fields.into_iter();
        let fields = fields.map(|field| key_column(&field, &model).map(|column| (field, column)));
        if let Some(fields) = errors.keep(fields.collect()) {
            model.invalidates.push(Declared { key: declared.key, fields });
        }
    }
    Some(model)
}

fn sql_name(written: &LitStr, errors: &mut Errors) -> String {
    let name = written.value();
    let quoted = |(open, close)| name.starts_with(open) && name.ends_with(close);
    if name.trim().is_empty() || name.contains('\0') {
        errors.at(written, "expected a name, as the database spells it");
    } else if name.trim() != name {
        errors.at(written, "remove the white space around this name");
    } else if !name.contains('.') && [('"', '"'), ('`', '`'), ('[', ']')].into_iter().any(quoted) {
        errors.at(written, "write the name without SQL quotes; Larder quotes it");
    }
    name
}

fn column<'a>(
    field: &Field<'a>,
    input: &Input<'_>,
    earlier: &[Column<'_>],
    errors: &mut Errors,
) -> Column<'a> {
    let renamed = field.sqlx.string("rename");
    let name = renamed
        .map_or_else(|| input.sqlx.column_name(&field.name.unraw().to_string()), LitStr::value);
    if let Some(Column { field: other, .. }) = earlier.iter().find(|column| column.name == name) {
        let message =
            format!("`{other}` already has the column `{name}`; rename or skip one field");
        match renamed {
            Some(renamed) => errors.at(renamed, message),
            None => errors.at(field.name, message),
        }
    }
    let json = field.sqlx.get("json").map(|json| match json {
        Meta::List(_) if types::optional(field.ty).is_some() => Json::Nullable,
        Meta::List(_) => {
            errors.at(field.ty, "with `json(nullable)`, write this type as `Option<..>`");
            Json::Always
        }
        _ => Json::Always,
    });
    Column {
        field: field.name,
        ty: field.ty,
        visibility: field.visibility,
        with: field.with.clone(),
        name,
        role: errors.keep(role(field, earlier)).unwrap_or(Role::Plain),
        behind: field.write_behind.as_ref().map(|(_, kind)| *kind),
        json,
        try_from: field.sqlx.try_from(),
        default: [(&field.sqlx, DefaultOf::Field), (&input.sqlx, DefaultOf::Struct)]
            .into_iter()
            .find_map(|(attributes, of)| attributes.has("default").then_some(of)),
    }
}

fn role(field: &Field<'_>, earlier: &[Column<'_>]) -> syn::Result<Role> {
    if let Some((mark, _)) = &field.write_behind {
        let rivals = [&field.id, &field.generated, &field.version, &field.soft_delete];
        let Some(rival) = rivals.into_iter().flatten().next().map(setting::name) else {
            return Ok(Role::Buffered);
        };
        let message = format!("a field cannot be both `write_behind` and `{rival}`; remove one");
        return Err(refusal(mark, message));
    }
    let Some(mark) = field.version.as_ref().or(field.soft_delete.as_ref()) else {
        return Ok(if field.generated.is_some() { Role::Generated } else { Role::Plain });
    };
    let name = setting::name(mark);
    let both = field.version.as_ref().and(field.soft_delete.as_ref());
    let rivals = [field.id.as_ref(), field.generated.as_ref(), both, field.sqlx.get("json")];
    if let Some(rival) = rivals.into_iter().flatten().next().map(setting::name) {
        return Err(refusal(
            mark,
            format!("a field cannot be both `{name}` and `{rival}`; remove one"),
        ));
    }
    let role = match types::optional(field.ty) {
        _ if field.version.is_some() => Role::Version,
        None if types::is(field.ty, "bool") => Role::DeletedFlag,
        Some(time) if !types::is(time, "bool") => Role::DeletedAt,
        _ => {
            let message =
                "a `soft_delete` field is a `bool`, or an `Option` of the time of deletion";
            return Err(refusal(field.ty, message));
        }
    };
    let same_job: &[Role] = match role {
        Role::Version => &[Role::Version],
        _ => &[Role::DeletedAt, Role::DeletedFlag],
    };
    match earlier.iter().find(|column| same_job.contains(&column.role)) {
        Some(Column { field: other, .. }) => {
            Err(refusal(mark, format!("`{other}` is already the `{name}` field; keep one")))
        }
        None => Ok(role),
    }
}

const JSON_KEY: &str = "a `json` field cannot be a key; give the value a column of its own";

fn id(fields: &[&Field<'_>], errors: &mut Errors) -> Vec<usize> {
    let mut id = Vec::new();
    for (column, field) in fields.iter().enumerate() {
        let Some(mark) = &field.id else { continue };
        if id.len() == MOST_PARTS {
            errors.at(
                mark,
                format!("an id has at most {MOST_PARTS} fields; use a shorter unique key"),
            );
            break;
        } else if field.sqlx.has("json") {
            errors.at(mark, JSON_KEY);
            continue;
        } else if types::optional(field.ty).is_some() {
            let fix = "remove the `Option`, and add `generated` if the database assigns it";
            errors.at(field.ty, format!("an id is never NULL; {fix}"));
        }
        id.push(column);
    }
    id
}

/// The column of a field that an attribute names.
pub(super) fn find_column(field: &Ident, model: &Model<'_>) -> syn::Result<usize> {
    let name = field.unraw().to_string();
    let fields = Vec::from_iter(model.columns.iter().map(|it| it.field.unraw().to_string()));
    fields.iter().position(|field| *field == name).ok_or_else(|| {
        if model.skipped.iter().any(|(skipped, _)| skipped.unraw() == name) {
            return refusal(
                field,
                format!("sqlx reads no column into `{name}`; name another field"),
            );
        }
        let fix = if let Some(column) = model.columns.iter().find(|column| column.name == name) {
            format!("name the field, `{}`, rather than its column", column.field)
        } else {
            suggestion(&name, &Vec::from_iter(fields.iter().map(String::as_str)))
        };
        refusal(field, format!("`{}` has no field `{name}`; {fix}", model.name))
    })
}

/// The column of a field whose value becomes part of a key.
pub(super) fn key_column(field: &Ident, model: &Model<'_>) -> syn::Result<usize> {
    let column = find_column(field, model)?;
    match model.columns[column].json {
        Some(_) => Err(refusal(field, JSON_KEY)),
        None => Ok(column),
    }
}
