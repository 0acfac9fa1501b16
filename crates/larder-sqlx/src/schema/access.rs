//! One of a model's keys fitted to its table: the order of its rows, and the guards of its entries.

use larder_core::guard::{ExactPart, Guard, Guards, GuardsByKey, TableGuards};
use larder_core::model::{Model, Order, Role};
use larder_core::read::MergedLookups;
use larder_core::{ErrorKind, Result};

use super::table::Table;
use super::{exact, keys};
use crate::catalog::Unique;
use crate::dialect::Dialect;

/// A way to look rows up: by id, by an index, or as the whole table.
pub(crate) struct Access {
    /// Columns of the model.
    pub columns: &'static [usize],
    pub unique: bool,
    /// Whether the database finds a row for exactly the key that is spelled like the row's.
    pub exact: bool,
    /// Each column that sorts its rows, and whether it descends. The id's are among them.
    pub order: Vec<(usize, bool)>,
    pub order_by: String,
    /// Carried by the entries.
    pub guards: Guards,
    /// Carried by whatever depends on the content of the rows that a key finds.
    pub content_guards: Guards,
    pub lookups: MergedLookups,
}

impl Access {
    /// `order` is `None` for the id.
    pub(super) fn new<DB: Dialect>(
        model: &Model,
        table: &Table,
        columns: &'static [usize],
        unique: bool,
        order: Option<&[Order]>,
    ) -> Result<Self> {
        let names = table.names(&table.locate(model, columns).unwrap_or_default());
        if unique {
            check_unique(model, table, &names, order.is_none())?;
        }
        let mut parts = exact::parts::<DB>(&table.catalog, model, columns);
        let exact = parts.len() == columns.len() && parts.iter().all(|it| it.labels.is_none());
        if !exact && !table.follows_record {
            parts.clear();
        }
        if parts.len() < columns.len() {
            let exact = Vec::from_iter(parts.iter().map(|part| names[part.at]));
            tracing::info!(model = model.name, columns = ?names, ?exact, "equality here is not byte equality, so values share one guard unless an exact column differs");
        }
        let naming = table.catalog.guards();
        // A row that is invalidated by its id alone has only a wholly exact guard deleted.
        let is_lookup = order.is_some() || !(exact || parts.is_empty());
        let mut common =
            Vec::from_iter([naming.whole()].into_iter().chain(is_lookup.then(|| naming.lookups())));
        // A node that does without some columns caches rows with defaults in them. One more guard,
        // named after those columns, makes its entries a miss for a node that has found them.
        let all = model.columns.iter().map(|column| column.name);
        let lacking = Vec::from_iter(all.filter(|name| table.catalog.find(name).is_none()));
        common.extend((!lacking.is_empty()).then(|| naming.whole_index(&lacking)));

        let choice = Choice { naming: &naming, common, names: &names, parts, exact };
        let content_guards = choice.of(TableGuards::rows, naming.any_change());
        let has_lists =
            !columns.is_empty() || table.follows_record && keys::of_whole_table(model).is_some();
        let guards = match order {
            Some(_) if has_lists => {
                choice.of(TableGuards::index_values, naming.whole_index(&names))
            }
            _ => content_guards.clone(),
        };
        let order = terms(model, order.unwrap_or_default());
        Ok(Self {
            columns,
            unique,
            exact,
            order_by: if unique { String::new() } else { order_by::<DB>(model, table, &order) },
            order,
            guards,
            content_guards,
            lookups: MergedLookups::default(),
        })
    }
}

/// Between a guard for each value, one for each value of the exact parts, and one for all.
struct Choice<'a> {
    naming: &'a TableGuards,
    common: Vec<Guard>,
    names: &'a [&'a str],
    parts: Vec<ExactPart>,
    exact: bool,
}

impl Choice<'_> {
    fn of(&self, by_value: fn(&TableGuards, &[&str]) -> GuardsByKey, coarse: Guard) -> Guards {
        let common = self.common.iter().cloned();
        if self.parts.is_empty() {
            return Guards { common: common.chain([coarse]).collect(), by_key: None };
        }
        let by_key =
            by_value(self.naming, &Vec::from_iter(self.parts.iter().map(|it| self.names[it.at])));
        let by_key = if self.exact { by_key } else { by_key.by_parts(&self.parts, coarse) };
        Guards { common: common.collect(), by_key: Some(by_key) }
    }
}

fn terms(model: &Model, order: &[Order]) -> Vec<(usize, bool)> {
    let ties = model.id.iter().filter(|&&column| order.iter().all(|it| it.column != column));
    order.iter().map(|it| (it.column, it.descending)).chain(ties.map(|&it| (it, false))).collect()
}

/// Names are qualified, so that no alias in the select list can be taken for them.
fn order_by<DB: Dialect>(model: &Model, table: &Table, order: &[(usize, bool)]) -> String {
    let table = DB::quote(&table.catalog.name);
    let term = |&(column, descending): &(usize, bool)| {
        let direction = if descending { " DESC" } else { "" };
        format!("{table}.{}{direction}", DB::quote(model.columns[column].name))
    };
    format!(" ORDER BY {}", Vec::from_iter(order.iter().map(term)).join(", "))
}

fn check_unique(model: &Model, table: &Table, names: &[&str], is_id: bool) -> Result<()> {
    // A write by id reaches hidden rows too, so an id must be unique among them as well.
    let counts =
        |index: &Unique| !(is_id && index.predicate.is_some()) && enforces(index, names, model);
    if table.catalog.uniques.iter().any(counts) {
        return Ok(());
    }
    Err(ErrorKind::Setup.error(format!(
        "`{}` takes ({}) to be unique, but no primary key or unique index of {} makes it so; add one{}",
        model.name,
        names.join(", "),
        table.catalog.table_name(),
        if is_id { "" } else { ", or declare it as `index`" },
    )))
}

/// A partial index counts if it can be taken to cover the rows that a lookup finds. Should it
/// not, a lookup that finds two rows fails.
fn enforces(index: &Unique, columns: &[&str], model: &Model) -> bool {
    let deletion = model
        .columns
        .iter()
        .find(|column| matches!(column.role, Role::DeletedAt | Role::DeletedFlag));
    let live_only = index
        .predicate
        .as_ref()
        .zip(deletion)
        .filter(|(predicate, column)| Unique::mentions(predicate, column.name));
    let skips_nulls = |predicate: &String| {
        predicate.to_lowercase().contains("is not null")
            && columns.iter().any(|column| Unique::mentions(predicate, column))
    };
    let is_given = |name: &String| {
        columns.contains(&name.as_str()) || live_only.is_some_and(|(_, column)| column.name == name)
    };
    (live_only.is_some() || index.predicate.as_ref().is_none_or(skips_nulls))
        && index.columns.iter().all(is_given)
}
