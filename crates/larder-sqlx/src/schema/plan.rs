//! A model fitted to its table: checked against the catalogue, with its SQL and guards chosen.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use larder_core::guard::Guard;
use larder_core::model::{Model, Role};
use larder_core::{ErrorKind, KeyText, Result};
use sqlx::error::BoxDynError;

use super::access::Access;
use super::keys::{self, TableKey};
use super::table::Table;
use crate::catalog::CatalogColumn;
use crate::dialect::Dialect;
use crate::dialect::Sql;

pub(crate) struct Plan {
    pub model: &'static Model,
    pub table: Arc<Table>,
    pub quoted_table: String,
    /// The quoted name of each of the model's columns. `None` for an optional one that the table lacks.
    columns: Vec<Option<String>>,
    pub select_list: String,
    /// The name of each column of the row's image, and its SQL.
    pub image: Vec<(Arc<str>, String)>,
    /// Whether the image holds nothing but the id, as Rust spells it.
    pub image_is_id: bool,
    /// With soft delete, the condition that live rows meet.
    pub live: Option<String>,
    pub by_id: Access,
    pub indexes: Vec<Access>,
    /// Each load of its rows holds a clone.
    pub row_loads: Arc<()>,
    /// What merges the loads of its rows, whose type depends on the database. Made on first use.
    pub row_batcher: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl Plan {
    pub(super) fn new<DB: Dialect>(model: &'static Model, table: Arc<Table>) -> Result<Self> {
        let catalog = &table.catalog;
        let mut columns = Vec::new();
        let mut select_list = Vec::new();
        // SQLite takes a bare name in quotes for a string, once a migration has renamed its column.
        let qualifier = DB::quote(&catalog.name);
        for column in model.columns {
            let quoted =
                catalog.find(column.name).map(|found| DB::quote(&catalog.columns[found].name));
            match &quoted {
                Some(quoted) => {
                    select_list.push(format!("{qualifier}.{quoted} AS {}", DB::quote(column.name)))
                }
                None if column.optional => {}
                None => return Err(missing_column(model, &table, column.name)),
            }
            columns.push(quoted);
        }
        let live =
            model.columns.iter().zip(&columns).find_map(|(column, quoted)| match column.role {
                Role::DeletedAt => Some(format!("{} IS NULL", quoted.as_ref()?)),
                Role::DeletedFlag => Some(format!("{} = FALSE", quoted.as_ref()?)),
                _ => None,
            });
        let access = |key, unique, order| Access::new::<DB>(model, &table, key, unique, order);
        let by_id = access(model.id, true, None)?;
        let id = table.locate(model, model.id).unwrap_or_default();
        Ok(Self {
            model,
            quoted_table: catalog.table_name().quoted::<DB>(),
            columns,
            // A prepared statement fails for good once a column's type has changed, so the text must be new.
            select_list: match table.revision {
                0 => select_list.join(", "),
                revision => format!("/* {revision} */ {}", select_list.join(", ")),
            },
            image: table.watched().values_sql::<DB>(),
            image_is_id: by_id.exact && table.watches_only(&id),
            live,
            by_id,
            indexes: model
                .indexes
                .iter()
                .map(|index| access(index.columns, index.unique, Some(index.order)))
                .collect::<Result<_>>()?,
            table,
            row_loads: Arc::default(),
            row_batcher: OnceLock::new(),
        })
    }

    /// The quoted name of a column that the table has.
    pub fn column(&self, column: usize) -> &str {
        self.columns[column].as_deref().unwrap_or_default()
    }

    /// The same with the table's name, so that no alias in the select list can be taken for it.
    pub fn qualified<DB: Dialect>(&self, column: usize) -> String {
        format!("{}.{}", DB::quote(&self.table.catalog.name), self.column(column))
    }

    /// Appends `column = value`, by the equality of the column's own type.
    pub fn push_equals<DB: Dialect>(
        &self,
        sql: &mut Sql<DB>,
        column: usize,
        value: impl FnOnce(&mut DB::Arguments) -> Result<(), BoxDynError>,
    ) -> Result<()> {
        sql.push(self.column(column)).push(" = ").bind(value)?;
        sql.push(self.described(column).map_or("", |column| &column.cast));
        Ok(())
    }

    /// A column of the model as the catalogue has it.
    pub fn described(&self, column: usize) -> Option<&CatalogColumn> {
        let catalog = &self.table.catalog;
        catalog.columns.get(catalog.find(self.model.columns[column].name)?)
    }

    /// The model's optional columns that the table did not have.
    pub fn lacking_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&column| self.columns[column].is_none())
    }

    /// The model's columns that the table has and whose role passes the test.
    pub fn columns_where(&self, test: impl Fn(Role) -> bool) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(move |&column| {
            self.columns[column].is_some() && test(self.model.columns[column].role)
        })
    }

    /// The columns of the id that the database fills in.
    pub fn generated_id(&self) -> impl Iterator<Item = usize> {
        self.columns_where(|role| role == Role::Generated)
            .filter(|column| self.model.id.contains(column))
    }

    /// What to invalidate when a row has changed in ways that nobody saw. Other rows stay cached,
    /// provided that every model of the table names them as this one does.
    pub fn guards_of_unseen_change(&self, id: &KeyText) -> Vec<Guard> {
        let own = keys::id_of(self.model);
        let is_other_id = |key: &TableKey| matches!(key, TableKey::Id(_)) && *key != own;
        let mut guards = self.table.wide_guards();
        if let Some(rows) = &self.by_id.guards.by_key
            && self.by_id.exact
            && !self.table.keys.iter().any(is_other_id)
            && let Some(whole) = guards.first_mut()
        {
            *whole = self.table.catalog.guards().lookups();
            guards.push(rows.guard(id));
        }
        guards
    }
}

fn missing_column(model: &Model, table: &Table, column: &str) -> larder_core::Error {
    let present: Vec<&str> =
        table.catalog.columns.iter().map(|column| column.name.as_str()).collect();
    ErrorKind::Setup.error(format!(
        "`{}` reads the column `{column}`, but {} has only {}; use `#[sqlx(rename = \"..\")]` or `#[sqlx(skip)]`",
        model.name,
        table.catalog.table_name(),
        present.join(", "),
    ))
}
