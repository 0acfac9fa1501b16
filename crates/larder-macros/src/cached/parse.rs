//! Reads the attributes. Names of fields stay as they were written.

use syn::{Data, DataStruct, DeriveInput, Fields, Ident, LitStr, Meta, Path, Type, Visibility};

use super::model::{Behind, Insertable};
use super::relations;
use crate::errors::{Errors, refusal};
use crate::policy::{self, Policy};
use crate::setting;
use crate::sqlx_attributes::SqlxAttributes;

const ON_STRUCT: &[&str] = &[
    "table",
    "schema",
    "unique",
    "index",
    "order_by",
    "invalidates",
    "insertable",
    "belongs_to",
    "has_one",
    "has_many",
    "many_to_many",
    "write_through",
];
const ON_FIELD: &[&str] =
    &["id", "generated", "unique", "index", "version", "soft_delete", "write_behind", "with"];

pub(super) struct Input<'a> {
    pub item: &'a DeriveInput,
    pub sqlx: SqlxAttributes,
    pub table: Option<LitStr>,
    pub schema: Option<LitStr>,
    pub policy: Policy,
    pub fields: Vec<Field<'a>>,
    /// Those on fields, then those on the struct.
    pub indexes: Vec<Index>,
    /// Of the whole table.
    pub order: Option<Vec<(Ident, bool)>>,
    pub invalidates: Vec<Declared>,
    pub insertable: Option<Insertable>,
    pub relations: Vec<relations::Given>,
}

/// Each mark is kept as it was written, for errors to point at.
pub(super) struct Field<'a> {
    pub name: &'a Ident,
    pub ty: &'a Type,
    pub sqlx: SqlxAttributes,
    pub id: Option<Meta>,
    pub generated: Option<Meta>,
    pub version: Option<Meta>,
    pub soft_delete: Option<Meta>,
    pub write_behind: Option<(Meta, Behind)>,
    pub with: Option<Path>,
    pub visibility: &'a Visibility,
}

pub(super) struct Index {
    pub written: Meta,
    pub unique: bool,
    pub fields: Vec<Ident>,
    /// Each field, and whether it descends.
    pub order: Vec<(Ident, bool)>,
    pub name: Option<LitStr>,
}

pub(super) struct Declared {
    pub key: Path,
    pub fields: Vec<Ident>,
}

pub(super) fn input<'a>(item: &'a DeriveInput, errors: &mut Errors) -> Option<Input<'a>> {
    let Data::Struct(DataStruct { fields: Fields::Named(fields), .. }) = &item.data else {
        errors.at(&item.ident, "a model is a struct with named fields, one for each column");
        return None;
    };
    if !item.generics.params.is_empty() {
        errors.at(
            &item.generics,
            "a model cannot be generic; give each field a concrete, owned type",
        );
        return None;
    }
    let mut input = Input {
        item,
        sqlx: SqlxAttributes::of(&item.attrs),
        table: None,
        schema: None,
        policy: Policy::default(),
        fields: Vec::new(),
        indexes: Vec::new(),
        order: None,
        invalidates: Vec::new(),
        insertable: None,
        relations: Vec::new(),
    };
    for declared in &fields.named {
        input.read_field(declared.ident.as_ref()?, declared, errors);
    }
    for given in setting::all(&item.attrs, "cache", errors) {
        let read = input.read_setting(&given, errors);
        errors.keep(read);
    }
    Some(input)
}

impl<'a> Input<'a> {
    fn read_setting(&mut self, given: &Meta, errors: &mut Errors) -> syn::Result<()> {
        let known = [ON_STRUCT, policy::OPTIONS].concat();
        check_place(given, &known, ON_FIELD, "a field")?;
        match setting::recognize(given, &known, errors) {
            Some("table") => {
                setting::once(&mut self.table, setting::string(given, "products")?.clone(), given)?;
            }
            Some("schema") => {
                setting::once(&mut self.schema, setting::string(given, "shop")?.clone(), given)?;
            }
            Some(kind @ ("unique" | "index")) => {
                self.indexes.push(index(kind, given, None, errors)?)
            }
            Some("invalidates") => {
                let keys = setting::list(given, "Key, OtherKey(field)")?;
                self.invalidates.extend(keys.iter().filter_map(|key| errors.keep(declared(key))));
            }
            Some("order_by") => setting::once(&mut self.order, order(given)?, given)?,
            Some("insertable") => setting::once(&mut self.insertable, insertable(given)?, given)?,
            Some(kind @ ("belongs_to" | "has_one" | "has_many" | "many_to_many")) => {
                self.relations.push(relations::parse(kind, given, errors)?);
            }
            Some(option) => self.policy.set(option, given)?,
            None => {}
        }
        Ok(())
    }

    fn read_field(&mut self, name: &'a Ident, declared: &'a syn::Field, errors: &mut Errors) {
        let mut field = Field {
            name,
            ty: &declared.ty,
            sqlx: SqlxAttributes::of(&declared.attrs),
            id: None,
            generated: None,
            version: None,
            soft_delete: None,
            write_behind: None,
            with: None,
            visibility: &declared.vis,
        };
        for given in setting::all(&declared.attrs, "cache", errors) {
            let read = self.read_mark(&mut field, &given, errors);
            errors.keep(read);
        }
        self.fields.push(field);
    }

    fn read_mark(
        &mut self,
        field: &mut Field<'_>,
        given: &Meta,
        errors: &mut Errors,
    ) -> syn::Result<()> {
        check_place(given, ON_FIELD, &[ON_STRUCT, policy::OPTIONS].concat(), "the struct")?;
        if field.sqlx.has("skip") {
            return Err(refusal(given, "this field is no column; remove this or `#[sqlx(skip)]`"));
        }
        let slot = match setting::recognize(given, ON_FIELD, errors) {
            Some("id") => &mut field.id,
            Some("generated") => &mut field.generated,
            Some("version") => &mut field.version,
            Some("soft_delete") => &mut field.soft_delete,
            Some("write_behind") => {
                let mark = (given.clone(), behind(given, field.ty, errors));
                return setting::once(&mut field.write_behind, mark, given);
            }
            Some("with") => {
                return setting::once(&mut field.with, setting::path(given, "module")?, given);
            }
            Some(kind) => {
                self.indexes.push(index(kind, given, Some(field.name), errors)?);
                return Ok(());
            }
            None => return Ok(()),
        };
        setting::once(slot, given.clone(), given)?;
        given.require_path_only().map(drop).map_err(|_| setting::expected(given, ""))
    }
}

/// After a mistake it guesses, so that calls of the field's methods still compile.
fn behind(given: &Meta, ty: &Type, errors: &mut Errors) -> Behind {
    match given.require_list().and_then(|list| list.parse_args::<Ident>()) {
        Ok(kind) if kind == "add" => Behind::Add,
        Ok(kind) if kind == "set" => Behind::Set,
        _ => {
            let fix = "write `write_behind(add)` for a counter, or `write_behind(set)` to keep the last value";
            errors.at(given, fix);
            if crate::types::is_integer(ty) { Behind::Add } else { Behind::Set }
        }
    }
}

fn check_place(given: &Meta, here: &[&str], elsewhere: &[&str], place: &str) -> syn::Result<()> {
    let name = setting::name(given);
    if !here.contains(&name.as_str()) && elsewhere.contains(&name.as_str()) {
        return Err(refusal(given, format!("move `{name}` to a `#[cache(..)]` on {place}")));
    }
    Ok(())
}

/// `on` is the field that carries the attribute, unless the struct does.
fn index(kind: &str, given: &Meta, on: Option<&Ident>, errors: &mut Errors) -> syn::Result<Index> {
    let mut index = Index {
        written: given.clone(),
        unique: kind == "unique",
        fields: on.into_iter().cloned().collect(),
        order: Vec::new(),
        name: None,
    };
    let items = match (given, on) {
        (Meta::List(list), Some(_)) => setting::items(list)?,
        (Meta::Path(_), Some(_)) => Vec::new(),
        (Meta::NameValue(_), Some(_)) => {
            errors.keep::<()>(Err(setting::expected(
                given,
                &format!("` or `{kind}(name = \"by_x\")"),
            )));
            Vec::new()
        }
        (_, None) => setting::list(given, "field, other_field")?,
    };
    for item in &items {
        let read = match (item, on) {
            (Meta::Path(_), None) => setting::field_name(item).map(|name| index.fields.push(name)),
            (Meta::Path(_), Some(on)) => Err(refusal(
                item,
                format!(
                    "an index of several fields goes on the struct: `#[cache({kind}({on}, ..))]`"
                ),
            )),
            _ => index_option(&mut index, item, errors),
        };
        errors.keep(read);
    }
    if index.fields.is_empty() {
        return Err(setting::expected(given, "(field, other_field)"));
    }
    Ok(index)
}

fn index_option(index: &mut Index, given: &Meta, errors: &mut Errors) -> syn::Result<()> {
    match setting::recognize(given, &["order_by", "name"], errors) {
        Some("name") => {
            setting::once(&mut index.name, setting::string(given, "by_x")?.clone(), given)
        }
        Some(_) if index.unique => {
            Err(refusal(given, "a unique index finds one row; remove `order_by`, or use `index`"))
        }
        Some(_) if !index.order.is_empty() => Err(setting::repeated(given)),
        Some(_) => {
            index.order = order(given)?;
            Ok(())
        }
        None => Ok(()),
    }
}

fn order(given: &Meta) -> syn::Result<Vec<(Ident, bool)>> {
    setting::list(given, "field, desc(other_field)")?.iter().map(order_term).collect()
}

fn order_term(term: &Meta) -> syn::Result<(Ident, bool)> {
    let direction = setting::name(term).to_lowercase();
    match term {
        Meta::Path(_) => setting::field_name(term).ok().map(|field| (field, false)),
        Meta::List(list) if direction == "asc" || direction == "desc" => {
            list.parse_args().ok().map(|field| (field, direction == "desc"))
        }
        _ => None,
    }
    .ok_or_else(|| refusal(term, "expected `field` or `desc(field)`"))
}

fn declared(key: &Meta) -> syn::Result<Declared> {
    let fields = match key {
        Meta::Path(_) => Vec::new(),
        Meta::List(list) => setting::items(list)?,
        Meta::NameValue(_) => return Err(setting::expected(key, "(field)")),
    };
    let fields = fields.iter().map(setting::field_name).collect::<syn::Result<_>>()?;
    Ok(Declared { key: key.path().clone(), fields })
}

fn insertable(given: &Meta) -> syn::Result<Insertable> {
    let example = "NewProduct)` or `insertable(NewProduct, derive(Debug)";
    let mut items = setting::list(given, example)?.into_iter();
    let name = items.next().and_then(|first| setting::field_name(&first).ok());
    let name = name.ok_or_else(|| setting::expected(given, &format!("({example})")))?;
    Ok(Insertable { name, attributes: items.collect() })
}
