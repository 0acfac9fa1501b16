//! What a table's rows are looked up by, as plain data that programs can share. Format 1.

use std::collections::BTreeSet;

use larder_core::KeyKind;
use larder_core::guard::Guard;
use larder_core::model::{Declared, Model, Role};
use serde::{Deserialize, Serialize};

use crate::catalog::TableName;

pub(crate) type TableKeys = BTreeSet<TableKey>;

/// Something that reads rely on, so that every write must delete its guards. Columns are sorted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum TableKey {
    /// A model names its rows by these columns.
    Id(Vec<String>),
    /// The rows under each value of these columns have a guard.
    Rows(Vec<String>),
    /// So has the list of their ids, which changes with the `placing` columns.
    Index { columns: Vec<String>, placing: Vec<String> },
    /// A key or tag that a model declares, with the column of each argument and its [`kind_name`].
    Declared { template: String, arguments: Vec<(String, String)> },
    /// From a later release. It could rely on anything.
    #[serde(untagged, skip_deserializing)]
    Unknown(String),
}

impl TableKey {
    pub fn of_column(name: &str) -> Self {
        Self::Rows(vec![name.to_owned()])
    }

    pub fn family(&self) -> Option<Guard> {
        if let Self::Declared { template, .. } = self {
            Some(Guard::family(template))
        } else {
            None
        }
    }
}

/// Those of all this program's models of the table.
pub(super) fn of_models(table: &TableName) -> TableKeys {
    table.models().flat_map(of_model).collect()
}

pub(super) fn id_of(model: &Model) -> TableKey {
    TableKey::Id(names(model, model.id.iter().copied()))
}

fn of_model(model: &Model) -> Vec<TableKey> {
    let mut keys = vec![id_of(model), TableKey::Rows(names(model, model.id.iter().copied()))];
    let is_deletion =
        |&column: &usize| matches!(model.columns[column].role, Role::DeletedAt | Role::DeletedFlag);
    for index in model.indexes {
        let order = index.order.iter().map(|order| order.column);
        let deletion = (0..model.columns.len()).filter(is_deletion);
        let placing = index.columns.iter().chain(model.id).copied().chain(order).chain(deletion);
        let columns = names(model, index.columns.iter().copied());
        keys.push(TableKey::Rows(columns.clone()));
        keys.push(TableKey::Index { columns, placing: names(model, placing) });
    }
    keys.extend(model.invalidates.iter().map(|declared| of_declared(model, declared)));
    keys
}

fn of_declared(model: &Model, declared: &Declared) -> TableKey {
    let family = (declared.family)();
    let arguments = family.arguments.iter().map(|argument| {
        let column = declared.columns.get(argument.field).map(|&column| &model.columns[column]);
        // The field's own kind is opaque if sqlx converts it.
        let kind = column.map(|it| it.kind).filter(|&kind| kind == argument.kind);
        let name = column.map_or("", |column| column.name);
        (name.to_owned(), kind_name(kind.unwrap_or(KeyKind::Opaque)).to_owned())
    });
    TableKey::Declared { template: family.template.to_owned(), arguments: arguments.collect() }
}

pub(super) fn kind_name(kind: KeyKind) -> &'static str {
    match kind {
        KeyKind::Integer => "integer",
        KeyKind::Text => "text",
        KeyKind::Bytes => "bytes",
        KeyKind::Opaque => "opaque",
    }
}

fn names(model: &Model, columns: impl Iterator<Item = usize>) -> Vec<String> {
    let names = BTreeSet::from_iter(columns.map(|column| model.columns[column].name));
    names.into_iter().map(str::to_owned).collect()
}
