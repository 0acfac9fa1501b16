//! The name of a table, and the guards and models that follow from it alone.

use std::fmt;

use larder_core::guard::{Guard, TableGuards};
use larder_core::model::Model;
use larder_sql::Name;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn new(schema: Option<&str>, name: &str) -> Self {
        Self { schema: schema.map(str::to_owned), name: name.to_owned() }
    }

    pub fn of(model: &Model) -> Self {
        Self::new(model.schema, model.table)
    }

    /// Without quotes.
    pub fn plain(&self) -> String {
        Vec::from_iter(self.schema.iter().chain([&self.name]).map(String::as_str)).join(".")
    }

    /// Whether it is one of Larder's own tables, or sqlx's.
    pub fn is_bookkeeping(&self) -> bool {
        [
            "larder_outbox",
            "larder_meta",
            "larder_flushes",
            "larder_direct_writes",
            "_sqlx_migrations",
        ]
        .contains(&&*self.name)
    }

    /// This and the following are for a name as the catalogue spells it, with its schema.
    pub fn guards(&self) -> TableGuards {
        TableGuards::new(self.schema.as_deref().unwrap_or_default(), &self.name)
    }

    /// Every model in the program that may be of this table. One too many only invalidates more.
    pub fn models(&self) -> impl Iterator<Item = &'static Model> + use<> {
        let (schema, name) =
            (self.schema.as_deref().unwrap_or_default().to_lowercase(), self.name.to_lowercase());
        Model::all().filter(move |model| {
            model.table.to_lowercase() == name
                && model.schema.is_none_or(|it| it.to_lowercase() == schema)
        })
    }

    /// The families of the keys that those models declare.
    pub fn declared_families(&self) -> impl Iterator<Item = Guard> + use<> {
        let declared = self.models().flat_map(|model| model.invalidates);
        declared.map(|declared| (declared.family)().guard())
    }

    /// What a change to unknown rows of this table alone invalidates. The first is its own wide guard.
    pub fn wide_guards(&self) -> Vec<Guard> {
        let guards = self.guards();
        [guards.whole(), guards.any_change()].into_iter().chain(self.declared_families()).collect()
    }

    pub fn guards_of_migration(&self) -> Vec<Guard> {
        [self.wide_guards(), vec![self.guards().definition()]].concat()
    }
}

impl From<Name> for TableName {
    fn from(Name { schema, name }: Name) -> Self {
        Self { schema, name }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "`{schema}`.`{}`", self.name),
            None => write!(f, "`{}`", self.name),
        }
    }
}
