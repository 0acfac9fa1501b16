//! From a changed row to the guards that it invalidates.
//!
//! Typed writes and triggers both have the database spell a row's key columns, so both go through
//! here, and a write through one model invalidates what every model of the table caches.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use larder_core::guard::{Guard, GuardsByKey};
use larder_core::model::{Declared, Model, Role};
use larder_core::{KeyKind, KeyText};

use super::cascade::{SideEffects, Sources, wide_guards};
use crate::catalog::Catalog;
use crate::dialect::{Change, Dialect, Image, TriggerStatus, Watched};

#[derive(Debug)]
pub(crate) struct Table {
    pub catalog: Catalog,
    pub whole: Guard,
    pub any_change: Guard,
    pub triggers: TriggerStatus,
    /// Whether every write of a row reaches this cache by capture.
    pub is_captured: bool,
    /// The cause and the cure, if nothing from it may be cached.
    pub uncached_because: Option<String>,
    /// How many changes of the schema this node had met when it was described.
    pub(super) revision: usize,
    pub(super) sources: Sources,
    is_outdated: AtomicBool,
    is_used: AtomicBool,
    /// The positions of the columns that an image holds.
    watched: BTreeSet<usize>,
    /// Deleted by any write of a row: its values in every id and index, and its declared keys.
    by_row: Vec<ByValue>,
    always: Vec<Guard>,
    indexes: Vec<Index>,
    side_effects: SideEffects,
}

/// Guards that are named by the values of some columns.
#[derive(Debug, PartialEq)]
struct ByValue {
    columns: Vec<usize>,
    guards: GuardsByKey,
}

#[derive(Debug, PartialEq)]
struct Index {
    /// The columns that decide whether and where a row is listed.
    placing: Vec<usize>,
    whole: Guard,
    values: Option<ByValue>,
}

impl Table {
    pub(super) fn new<DB: Dialect>(
        catalog: Catalog,
        side_effects: SideEffects,
        sources: Sources,
    ) -> Self {
        let guards = catalog.guards();
        let models: Vec<&Model> = catalog.table_name().models().collect();
        let mut table = Self {
            whole: guards.whole(),
            any_change: guards.any_change(),
            triggers: TriggerStatus::default(),
            is_captured: false,
            uncached_because: None,
            revision: 0,
            sources,
            is_outdated: false.into(),
            is_used: false.into(),
            watched: BTreeSet::new(),
            by_row: Vec::new(),
            always: [&[guards.any_change()], side_effects.of_any_write.as_slice()].concat(),
            indexes: Vec::new(),
            side_effects,
            catalog,
        };
        models.into_iter().for_each(|model| table.watch(model));
        let keys =
            table.side_effects.cascades.iter().filter(|cascade| !cascade.on_update.is_empty());
        let keys = keys.flat_map(|cascade| &cascade.referenced);
        let values = table.by_row.iter().flat_map(|by_value| &by_value.columns);
        table.watched = table
            .indexes
            .iter()
            .flat_map(|index| &index.placing)
            .chain(values)
            .chain(keys)
            .copied()
            .collect();
        table.triggers = DB::check_triggers(table.watched());
        table.always.extend_from_slice(&table.triggers.foreign_families);
        table
    }

    /// Whether the schema has changed since it was described.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated.load(SeqCst)
    }

    pub(super) fn outdate(&self) {
        self.is_outdated.store(true, SeqCst);
    }

    pub(super) fn is_first_use(&self) -> bool {
        !self.is_used.load(SeqCst) && !self.is_used.swap(true, SeqCst)
    }

    /// Whether reads and writes under one description are right under the other.
    pub(super) fn has_same_guards(&self, other: &Self) -> bool {
        let of_reads = |it: &'_ Self| {
            let Catalog { has_row_security, row_security_applies, view_definition, .. } =
                &it.catalog;
            (
                it.whole.clone(),
                it.uncached_because.clone(),
                *has_row_security,
                *row_security_applies,
                view_definition.clone(),
            )
        };
        of_reads(self) == of_reads(other)
            && (self.is_captured, self.triggers.is_imprecise)
                == (other.is_captured, other.triggers.is_imprecise)
            && self.catalog.has_other_triggers == other.catalog.has_other_triggers
            && self.catalog.columns == other.catalog.columns
            && (&self.by_row, &self.always, &self.indexes)
                == (&other.by_row, &other.always, &other.indexes)
            && self.side_effects == other.side_effects
    }

    pub fn watched(&self) -> Watched<'_> {
        Watched { catalog: &self.catalog, columns: &self.watched }
    }

    fn watch(&mut self, model: &Model) {
        let guards = self.catalog.guards();
        for key in model.indexes.iter().map(|index| index.columns).chain([model.id]) {
            let rows = self
                .locate(model, key)
                .and_then(|columns| self.by_value(columns, |names| guards.rows(names)));
            self.by_row.extend(rows.filter(|rows| !self.by_row.contains(rows)));
        }
        let is_deletion = |&column: &usize| {
            matches!(model.columns[column].role, Role::DeletedAt | Role::DeletedFlag)
        };
        for index in model.indexes {
            let mut placing = [index.columns, model.id].concat();
            placing.extend(
                index
                    .order
                    .iter()
                    .map(|order| order.column)
                    .chain((0..model.columns.len()).filter(is_deletion)),
            );
            if let Some((columns, placing)) =
                self.locate(model, index.columns).zip(self.locate(model, &placing))
            {
                let whole = guards.whole_index(&self.names(&columns));
                self.indexes.push(Index {
                    placing,
                    whole,
                    values: self.by_value(columns, |names| guards.index_values(names)),
                });
            }
        }
        for declared in model.invalidates {
            match self.declared_keys(model, declared) {
                Some(keys) => self.by_row.push(keys),
                None => self.always.push((declared.family)().guard()),
            }
        }
    }

    /// `None` if SQL and Rust might spell an argument differently.
    fn declared_keys(&self, model: &Model, declared: &Declared) -> Option<ByValue> {
        let family = (declared.family)();
        let fields = self.locate(model, declared.columns)?;
        let column = |argument: &larder_core::model::family::Argument| {
            let column = *fields.get(argument.field)?;
            // The field's own kind is opaque if sqlx converts it.
            let of_field = model.columns[declared.columns[argument.field]].kind;
            (self.is_exact(column, argument.kind) && self.is_exact(column, of_field))
                .then_some(column)
        };
        Some(ByValue {
            columns: family.arguments.iter().map(column).collect::<Option<_>>()?,
            guards: family.key_guards(),
        })
    }

    fn by_value(
        &self,
        columns: Vec<usize>,
        name: impl Fn(&[&str]) -> GuardsByKey,
    ) -> Option<ByValue> {
        let exact =
            columns.iter().all(|&column| self.catalog.columns[column].kind != KeyKind::Opaque);
        exact.then(|| ByValue { guards: name(&self.names(&columns)), columns })
    }

    /// The positions in the table of some columns of a model.
    pub(super) fn locate(&self, model: &Model, columns: &[usize]) -> Option<Vec<usize>> {
        columns.iter().map(|&column| self.catalog.find(model.columns[column].name)).collect()
    }

    pub(super) fn names(&self, columns: &[usize]) -> Vec<&str> {
        columns.iter().map(|&column| self.catalog.columns[column].name.as_str()).collect()
    }

    /// Whether a Rust value of this kind names the same guard as the column's values that equal it.
    pub(super) fn is_exact(&self, column: usize, kind: KeyKind) -> bool {
        kind != KeyKind::Opaque && kind == self.catalog.columns[column].kind
    }

    /// Whether an image holds no columns but these.
    pub(super) fn watches_only(&self, columns: &[usize]) -> bool {
        self.watched.iter().all(|column| columns.contains(column))
    }

    /// What a change invalidates. `None` if an image lacks a column, so that anything may be.
    pub fn guards_of(&self, change: &Change) -> Option<Vec<Guard>> {
        let images = || change.old.iter().chain(&change.new);
        let is_complete =
            |image: &Image| self.watched.iter().all(|&column| self.value(image, column).is_some());
        if images().next().is_none() || !images().all(is_complete) {
            return None;
        }
        let differs = |columns: &[usize]| match (&change.old, &change.new) {
            (Some(old), Some(new)) => {
                columns.iter().any(|&column| self.value(old, column) != self.value(new, column))
            }
            _ => true,
        };
        let mut guards = self.always.clone();
        let mut by_value: Vec<&ByValue> = self.by_row.iter().collect();
        for index in self.indexes.iter().filter(|index| differs(&index.placing)) {
            guards.push(index.whole.clone());
            by_value.extend(&index.values);
        }
        for by_value in by_value {
            guards.extend(
                images().map(|image| by_value.guards.guard(&self.key(image, &by_value.columns))),
            );
        }
        for cascade in self.side_effects.cascades.iter().filter(|_| change.old.is_some()) {
            if change.new.is_none() {
                guards.extend_from_slice(&cascade.on_delete);
            } else if differs(&cascade.referenced) {
                guards.extend_from_slice(&cascade.on_update);
            }
        }
        Some(guards)
    }

    /// What its triggers and rules write, on any statement.
    pub fn guards_of_triggers(&self) -> &[Guard] {
        &self.side_effects.of_any_write
    }

    /// What a change to unknown rows invalidates. The first is the table's own wide guard.
    pub fn wide_guards(&self) -> Vec<Guard> {
        let SideEffects { cascades, of_any_write } = &self.side_effects;
        let cascades =
            cascades.iter().flat_map(|cascade| cascade.on_delete.iter().chain(&cascade.on_update));
        wide_guards(&self.catalog, &self.triggers)
            .into_iter()
            .chain(cascades.chain(of_any_write).cloned())
            .collect()
    }

    fn value<'a>(&self, image: &'a Image, column: usize) -> Option<&'a Option<String>> {
        image.get(&self.catalog.columns[column].name)
    }

    fn key(&self, image: &Image, columns: &[usize]) -> KeyText {
        KeyText::spelled(|out| {
            for &column in columns {
                match self.value(image, column) {
                    Some(Some(text)) => out.text(text),
                    _ => out.null(),
                }
            }
        })
    }
}
