//! The guards of an update, named before it runs, on the guess that it changes no key.
//!
//! Nothing rests on the guess: the commit compares it with what the database reported.

use larder_core::Cached;
use larder_core::guard::{Guard, GuardsByKey};
use larder_core::model::{Model, key_of};

use super::catalog::Action;
use super::table::{ByValue, Table};
use crate::dialect::Syntax;

pub(crate) struct Forecast {
    always: Vec<Guard>,
    /// Each with the columns of the model that name it.
    by_row: Vec<(GuardsByKey, Vec<usize>)>,
    /// The columns of the model that an image holds.
    watched: Vec<usize>,
}

impl Forecast {
    /// `None` if the model lacks a key of the table's other models, or if an update may do more
    /// than change its row, which capture reports only to a later statement.
    pub(super) fn new<DB: Syntax>(model: &Model, table: &Table) -> Option<Self> {
        let catalog = &table.catalog;
        let does_more = catalog.has_other_triggers
            || catalog.has_rules
            || !catalog.capture_source.is_empty()
            || !catalog.children.is_empty()
            || catalog.referrers.iter().any(|referrer| referrer.on_update != Action::Nothing);
        if does_more || !DB::INSERTS_IN_WITH {
            return None;
        }
        let in_model = |theirs: usize| {
            model.columns.iter().position(|ours| catalog.find::<DB>(ours.name) == Some(theirs))
        };
        let spelled = |&theirs: &usize| {
            in_model(theirs).filter(|&ours| table.is_exact(theirs, model.columns[ours].kind))
        };
        let by_row = |ByValue { columns, guards }: &ByValue| {
            Some((guards.clone(), columns.iter().map(spelled).collect::<Option<_>>()?))
        };
        Some(Self {
            always: table.always.clone(),
            by_row: table.by_row.iter().map(by_row).collect::<Option<_>>()?,
            watched: table.watched.iter().copied().filter_map(in_model).collect(),
        })
    }

    /// Whether the guess can hold although these columns change.
    pub fn survives(&self, changed: &[usize]) -> bool {
        !changed.iter().any(|column| self.watched.contains(column))
    }

    pub fn guards<M: Cached>(&self, row: &M) -> Vec<Guard> {
        let by_row =
            self.by_row.iter().map(|(guards, columns)| guards.guard(&key_of(row, columns)));
        self.always.iter().cloned().chain(by_row).collect()
    }
}
