//! Says in plain words what invalidates a query, and what would let less do so.

use larder_core::TableExplanation;
use larder_sql::analysis::{Condition, Equals};

use super::bounds::{MOST_VALUES, Use, Witness, values_of};
use super::select::SelectSource;
use crate::dialect::Dialect;
use crate::schema::{Schema, Table};

fn column_name(table: &Table, column: usize) -> String {
    format!("`{}.{}`", table.catalog.name, table.catalog.columns[column].name)
}

impl<DB: Dialect> SelectSource<DB> {
    pub fn explain_tables(&self, schema: &Schema) -> Vec<TableExplanation> {
        let explain = |(at, bound): (usize, &Use)| {
            let name = bound.table.catalog.table_name().plain();
            TableExplanation::new(name, self.invalidated_by(bound), self.advice(at, bound, schema))
        };
        self.bounds.uses.iter().enumerate().map(explain).collect()
    }

    fn invalidated_by(&self, Use { table, given, joined }: &Use) -> String {
        let without_joins = match given {
            Some((column, values)) if values.len() == 1 => {
                format!("a write to a row that has the given {}", column_name(table, *column))
            }
            Some((column, values)) => format!(
                "a write to a row that has one of {} given values of {}",
                values.len(),
                column_name(table, *column)
            ),
            None => "any write".to_owned(),
        };
        let Some((column, witness)) = *joined else { return without_joins };
        let Witness { of, column: source } = self.bounds.witnesses[witness];
        let (column, source) =
            (column_name(table, column), column_name(&self.bounds.uses[of].table, source));
        let with_joins =
            format!("a write to a row whose {column} the join reaches through {source}");
        match self.follows_joins() {
            true => format!("{with_joins}; past {MOST_VALUES} values, {without_joins}"),
            false => {
                format!("{without_joins}; once that has caused needless reloads, only {with_joins}")
            }
        }
    }

    fn advice(&self, at: usize, bound: &Use, schema: &Schema) -> Option<String> {
        if bound.given.is_some() || bound.joined.is_some() {
            let capture = "capture the table, or raw SQL on it counts as a write to every row";
            return (!bound.table.is_captured).then(|| capture.to_owned());
        }
        let conditions = self.statement.conditions.iter().filter(|it| it.column.of == at);
        let compare = "compare an indexed integer, text or UUID column with `=` or `IN`, with no cast and between ANDs";
        let mut advice = conditions.clone().filter_map(|it| self.advice_on(it, schema));
        advice
            .next()
            .or_else(|| (conditions.count() == 0 && self.is_inferred()).then(|| compare.to_owned()))
    }

    fn advice_on(&self, condition: &Condition, schema: &Schema) -> Option<String> {
        let (table, column) = self.bounds.locate(&condition.column)?;
        let name = column_name(table, column);
        if table.catalog.is_materialized {
            None
        } else if !schema.record.is_followed() && !schema.record.is_shared() {
            Some("call `larder::migrate`, and use the outbox".into())
        } else if !schema.record.is_followed() {
            Some("call `larder::upgrade` once no node of release 0.1 is left".into())
        } else if table.guards_by(column).is_none() && table.awaits_triggers(column) {
            Some(format!("run `Capture::install`, so that the triggers report {name}"))
        } else if table.guards_by(column).is_none() {
            Some(format!("index {name}"))
        } else if let Equals::Terms(terms) = &condition.equals {
            let values = values_of(terms, &self.call.bound.values);
            match values.filter(|all| all.iter().all(|it| it.kind() == condition.column.kind)) {
                None => Some(format!("compare {name} with a value of its own type")),
                Some(all) => (all.len() > MOST_VALUES)
                    .then(|| format!("give {name} at most {MOST_VALUES} values")),
            }
        } else {
            None
        }
    }
}
