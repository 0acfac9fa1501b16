//! Reads `#[sqlx(..)]`. What is malformed is passed over, since sqlx's own derive reports it.

use heck::{ToKebabCase, ToLowerCamelCase, ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};
use syn::{Attribute, LitStr, Meta, Type};

use crate::errors::Errors;
use crate::setting;

pub(crate) struct SqlxAttributes(Vec<Meta>);

impl SqlxAttributes {
    pub fn of(attributes: &[Attribute]) -> Self {
        Self(setting::all(attributes, "sqlx", &mut Errors::default()))
    }

    pub fn get(&self, name: &str) -> Option<&Meta> {
        self.0.iter().find(|given| given.path().is_ident(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn string(&self, name: &str) -> Option<&LitStr> {
        setting::string(self.get(name)?, "").ok()
    }

    pub fn try_from(&self) -> Option<Type> {
        self.string("try_from")?.parse().ok()
    }

    /// The column that a struct with these attributes reads a field from.
    pub fn column_name(&self, field: &str) -> String {
        match self.string("rename_all").map(LitStr::value).as_deref() {
            Some("lowercase") => field.to_lowercase(),
            Some("UPPERCASE") => field.to_uppercase(),
            Some("snake_case") => field.to_snake_case(),
            Some("SCREAMING_SNAKE_CASE") => field.to_shouty_snake_case(),
            Some("kebab-case") => field.to_kebab_case(),
            Some("camelCase") => field.to_lower_camel_case(),
            Some("PascalCase") => field.to_upper_camel_case(),
            _ => field.to_owned(),
        }
    }
}
