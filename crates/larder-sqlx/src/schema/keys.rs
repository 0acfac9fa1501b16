//! What a table's rows are looked up by, as plain data that programs can share. Format 1.

use std::collections::BTreeSet;

use larder_core::KeyKind;
use larder_core::guard::Guard;
use larder_core::model::{Declared, Index, Model, Role};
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
    /// So has the list of their ids, which changes with the `placing` columns. Without columns, it is
    /// the list of the whole table.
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
    let mut keys = vec![id_of(model), of_rows(model, model.id)];
    for index in model.indexes.iter().filter(|index| !index.columns.is_empty()) {
        keys.extend([of_rows(model, index.columns), of_list(model, index, index.columns)]);
    }
    keys.extend(of_whole_table(model));
    keys.extend(model.invalidates.iter().map(|declared| of_declared(model, declared)));
    keys
}

pub(super) fn of_rows(model: &Model, columns: &[usize]) -> TableKey {
    TableKey::Rows(names(model, columns.iter().copied()))
}

/// The lists of an index, guarded by these of its columns.
pub(super) fn of_list(model: &Model, index: &Index, columns: &[usize]) -> TableKey {
    let order = index.order.iter().map(|order| order.column);
    let placing = index.columns.iter().chain(model.id).copied().chain(order).chain(deletion(model));
    TableKey::Index {
        columns: names(model, columns.iter().copied()),
        placing: names(model, placing),
    }
}

/// `None` if it would add the `soft_delete` column to the images of a model that asks for no list at all.
/// With the triggers of release 0.1, each write would then invalidate all its rows.
pub(super) fn of_whole_table(model: &Model) -> Option<TableKey> {
    let (whole, others) = model.indexes.split_last()?;
    let is_free = deletion(model).is_none() || !others.is_empty() || !whole.order.is_empty();
    is_free.then(|| of_list(model, whole, &[]))
}

fn deletion(model: &Model) -> Option<usize> {
    model.columns.iter().position(|it| matches!(it.role, Role::DeletedAt | Role::DeletedFlag))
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
