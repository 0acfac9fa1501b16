//! Which types `derive(KeyPart)` takes.

use syn::{Data, DeriveInput, Ident, Member, Meta, Type};

use crate::errors::Errors;
use crate::setting;
use crate::sqlx_attributes::SqlxAttributes;

pub(super) enum Shape<'a> {
    /// `transparent`: the database stores the field as it is.
    Newtype {
        field: Member,
        ty: &'a Type,
        transparent: bool,
    },
    Enum(Vec<&'a Ident>),
}

const BY_HAND: &str = "implement `larder::KeyPart` by hand";

pub(super) fn shape<'a>(input: &'a DeriveInput, errors: &mut Errors) -> Option<Shape<'a>> {
    let mut marked = None;
    for given in setting::all(&input.attrs, "key", errors) {
        match given {
            Meta::Path(path) if path.is_ident("transparent") => marked = Some(path),
            _ => errors.at(given, "the only option is `#[key(transparent)]`"),
        }
    }
    match &input.data {
        Data::Struct(data) if data.fields.len() == 1 => {
            let (field, declared) = data.fields.members().zip(&data.fields).next()?;
            let sqlx = SqlxAttributes::of(&input.attrs);
            // A named SQL type may be a composite, whose text is not its field's.
            let transparent = sqlx.has("transparent") || marked.is_some() && !sqlx.has("type_name");
            Some(Shape::Newtype { field, ty: &declared.ty, transparent })
        }
        Data::Enum(data) => {
            if let Some(marked) = marked {
                errors.at(marked, "`transparent` is for newtypes; remove it from this enum");
            }
            if let Some(variant) = data.variants.iter().find(|variant| !variant.fields.is_empty()) {
                let message = format!("the variants of a derived key have no fields; {BY_HAND}");
                errors.at(&variant.fields, message);
                return None;
            }
            Some(Shape::Enum(data.variants.iter().map(|variant| &variant.ident).collect()))
        }
        Data::Struct(_) | Data::Union(_) => {
            let derivable = "a struct with one field, or an enum without fields";
            errors.at(&input.ident, format!("`KeyPart` is derived for {derivable}; {BY_HAND}"));
            None
        }
    }
}
