//! From a changed row to the guards that it invalidates.
//!
//! Typed writes and triggers both have the database spell a row's key columns, so both go through
//! here, and a write through one model invalidates what every model of the table caches.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use larder_core::KeyText;
use larder_core::guard::{Guard, GuardsByKey, TableGuards};
use larder_core::model::Model;

use super::cascade::{SideEffects, Sources, wide_guards};
use super::exact;
use super::keys::{self, TableKey, TableKeys, kind_name};
use super::rely::{Needed, UNRECORDED};
use crate::catalog::Catalog;
use crate::dialect::{Change, Dialect, Image, TriggerStatus, Watched};

/// The catalogue's indexes add no column to an image that has this many. Postgres allows it 50.
const MOST_COLUMNS: usize = 32;

#[derive(Debug)]
pub(crate) struct Table {
    pub catalog: Catalog,
    pub guards: TableGuards,
    pub whole: Guard,
    pub any_change: Guard,
    pub triggers: TriggerStatus,
    /// Whether every write of a row reaches this cache by capture.
    pub is_captured: bool,
    /// Whether it was described for a scope, whose reads follow its policies.
    pub is_scoped: bool,
    /// Whether one of its models keeps it out of Redis.
    pub is_local_only: bool,
    /// The cause and the cure, if nothing from it may be cached.
    pub(super) cause: Option<String>,
    /// All that its writes follow: those of the models, the catalogue and the record.
    pub(super) keys: Arc<TableKeys>,
    /// What reads through this program's models rely on.
    pub model_keys: Needed,
    /// What bounded queries rely on.
    pub column_keys: Needed,
    /// How many changes of the schema this node had met when it was described.
    pub(super) revision: usize,
    pub(super) sources: Sources,
    is_outdated: AtomicBool,
    is_used: AtomicBool,
    /// The positions of the columns that an image holds.
    watched: BTreeSet<usize>,
    /// Those that new triggers would report.
    to_capture: BTreeSet<usize>,
    /// Whether its triggers lack some of those, or report one that is gone.
    pub has_old_triggers: bool,
    /// Whether all writers do. Otherwise no reader relies on a guard that release 0.1 does not delete.
    pub(super) follows_record: bool,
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
        recorded: TableKeys,
        follows_record: bool,
    ) -> Self {
        let guards = catalog.guards();
        let of_models = keys::of_models(&catalog.table_name());
        let mut relied_on = of_models.clone();
        if follows_record {
            relied_on.extend(exact::partial_keys::<DB>(&catalog));
        }
        let mut table = Self {
            whole: guards.whole(),
            any_change: guards.any_change(),
            triggers: TriggerStatus::default(),
            is_captured: false,
            is_scoped: false,
            is_local_only: catalog.table_name().models().any(|model| model.policy.is_local_only()),
            cause: None,
            keys: Arc::default(),
            model_keys: Needed::new(relied_on.clone()),
            column_keys: Needed::default(),
            revision: 0,
            sources,
            is_outdated: false.into(),
            is_used: false.into(),
            watched: side_effects.referenced_columns().collect(),
            to_capture: BTreeSet::new(),
            has_old_triggers: false,
            follows_record,
            by_row: Vec::new(),
            always: [&[guards.any_change()], side_effects.of_any_write.as_slice()].concat(),
            indexes: Vec::new(),
            side_effects,
            catalog,
            guards,
        };
        table.watch(of_models);
        let required = Watched { catalog: &table.catalog, columns: &table.required_columns() };
        let fault = DB::check_triggers(required).fault;
        table.watch(relied_on);
        table.watch(recorded);
        table.to_capture = table.watched.clone();
        if follows_record {
            table.watch_indexed::<DB>();
        }
        table.triggers = TriggerStatus { fault, ..DB::check_triggers(table.watched()) };
        table.has_old_triggers =
            table.triggers_lack::<DB>(&table.to_capture) || table.triggers.names_dropped_column;
        table.always.extend_from_slice(&table.triggers.foreign_families);
        let columns = table.catalog.columns.iter().enumerate();
        let guarded = columns.filter(|(at, _)| table.guards_by(*at).is_some());
        table.column_keys =
            Needed::new(guarded.map(|(_, it)| TableKey::of_column(&it.name)).collect());
        table.watch(table.column_keys.keys.clone());
        table
    }

    /// The cause and the cure, if nothing from it may be cached.
    pub fn uncached_because(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// The same, for reads through the keys of its models.
    pub fn keys_uncached_because(&self) -> Option<&str> {
        self.uncached_because().or(self.model_keys.is_refused().then_some(UNRECORDED))
    }

    /// Whether the guards of its models' keys will do for a load.
    pub fn has_reliable_keys(&self) -> bool {
        !self.is_outdated() && self.model_keys.is_reliable()
    }

    /// The guards of a column's values, if it is guarded.
    pub fn guards_by(&self, column: usize) -> Option<&GuardsByKey> {
        self.catalog.columns[column].exact_kind()?;
        let rows = self.guards.rows(&self.names(&[column]));
        self.by_row.iter().map(|by_value| &by_value.guards).find(|guards| **guards == rows)
    }

    /// Whether new triggers would make the column a guarded one.
    pub fn awaits_triggers(&self, column: usize) -> bool {
        self.has_old_triggers && self.to_capture.contains(&column)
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
                it.cause.clone(),
                *has_row_security,
                *row_security_applies,
                view_definition.clone(),
            )
        };
        of_reads(self) == of_reads(other)
            && (self.is_captured, self.triggers.is_imprecise)
                == (other.is_captured, other.triggers.is_imprecise)
            && self.catalog.has_other_triggers() == other.catalog.has_other_triggers()
            && self.catalog.policies == other.catalog.policies
            && self.catalog.columns == other.catalog.columns
            && (&self.by_row, &self.always, &self.indexes)
                == (&other.by_row, &other.always, &other.indexes)
            && self.side_effects == other.side_effects
    }

    pub fn watched(&self) -> Watched<'_> {
        Watched { catalog: &self.catalog, columns: &self.watched }
    }

    pub fn to_capture(&self) -> Watched<'_> {
        Watched { catalog: &self.catalog, columns: &self.to_capture }
    }

    /// Triggers that report these are no fault, whatever else they lack: it is what release 0.1 asked for
    /// this program's models.
    fn required_columns(&self) -> BTreeSet<usize> {
        let is_exact = |by_value: &&ByValue| {
            by_value.columns.iter().all(|&at| self.catalog.columns[at].exact_kind().is_some())
        };
        let by_row = self.by_row.iter().filter(is_exact).flat_map(|it| &it.columns);
        let of_whole_table = self.guards.whole_index(&[]);
        let placing =
            self.indexes.iter().filter(|it| it.whole != of_whole_table).flat_map(|it| &it.placing);
        by_row.chain(placing).copied().chain(self.side_effects.referenced_columns()).collect()
    }

    fn triggers_lack<DB: Dialect>(&self, columns: &BTreeSet<usize>) -> bool {
        let status = DB::check_triggers(Watched { catalog: &self.catalog, columns });
        status.lacks_column || status.is_imprecise
    }

    /// Guards the exact columns that begin an index or are in a foreign key, if capture reports them.
    fn watch_indexed<DB: Dialect>(&mut self) {
        let first = |model: &'static Model| {
            let keys = model.indexes.iter().map(|index| index.columns).chain([model.id]);
            keys.filter_map(|columns| Some(model.columns[*columns.first()?].name))
        };
        let of_models = self.catalog.table_name().models().flat_map(first);
        let names = of_models.chain(self.catalog.indexed.iter().map(String::as_str));
        let mut columns = BTreeSet::from_iter(names.filter_map(|name| self.catalog.find(name)));
        columns.retain(|&at| self.catalog.columns[at].can_be_guarded() && !self.catalog.is_view);
        for column in columns {
            if self.to_capture.len() < MOST_COLUMNS {
                self.to_capture.insert(column);
            }
            let is_reported = !self.triggers_lack::<DB>(&[column].into());
            if is_reported && self.to_capture.contains(&column) {
                self.watch([TableKey::of_column(&self.catalog.columns[column].name)].into());
            }
        }
    }

    /// A key on a column that the table lacks has no reader, unless only this user cannot see it.
    fn watch(&mut self, keys: TableKeys) {
        for key in keys {
            if !self.keys.contains(&key) {
                if self.watch_key(&key).is_none() && self.catalog.may_hide_columns {
                    self.always.push(self.whole.clone());
                }
                Arc::make_mut(&mut self.keys).insert(key);
            }
        }
        let values = self.by_row.iter().flat_map(|by_value| &by_value.columns);
        self.watched.extend(self.indexes.iter().flat_map(|index| &index.placing).chain(values));
    }

    fn watch_key(&mut self, key: &TableKey) -> Option<()> {
        let (guards, catalog) = (self.guards.clone(), &self.catalog);
        let find =
            |names: &[String]| names.iter().map(|it| catalog.find(it)).collect::<Option<Vec<_>>>();
        let is_readable =
            |columns: &[usize]| columns.iter().all(|&at| !catalog.columns[at].is_hidden);
        match key {
            TableKey::Id(_) => {}
            TableKey::Rows(columns) if is_readable(&find(columns)?) => {
                let rows = self.by_value(find(columns)?, |names| guards.rows(names));
                self.by_row.extend(rows.filter(|rows| !self.by_row.contains(rows)));
            }
            TableKey::Index { columns, placing } if is_readable(&find(placing)?) => {
                let (columns, placing) = (find(columns)?, find(placing)?);
                let whole = guards.whole_index(&self.names(&columns));
                let values = self.by_value(columns, |names| guards.index_values(names));
                self.indexes.push(Index { placing, whole, values });
            }
            TableKey::Declared { template, arguments } => {
                // The family stands in if SQL and Rust might spell an argument differently.
                let exact = |(name, kind): &(String, String)| {
                    let column = catalog.find(name)?;
                    let found = &catalog.columns[column];
                    (found.can_be_guarded() && kind_name(found.kind) == kind).then_some(column)
                };
                match arguments.iter().map(exact).collect() {
                    Some(columns) => {
                        self.by_row
                            .push(ByValue { columns, guards: GuardsByKey::of_family(template) });
                    }
                    None => self.always.extend(key.family()),
                }
            }
            TableKey::Rows(_) | TableKey::Index { .. } | TableKey::Unknown(_) => {
                self.always.push(self.whole.clone());
            }
        }
        Some(())
    }

    fn by_value(
        &self,
        columns: Vec<usize>,
        name: impl Fn(&[&str]) -> GuardsByKey,
    ) -> Option<ByValue> {
        let exact = !columns.is_empty()
            && columns.iter().all(|&at| self.catalog.columns[at].names_guards());
        exact.then(|| ByValue { guards: name(&self.names(&columns)), columns })
    }

    /// The positions in the table of some columns of a model.
    pub(super) fn locate(&self, model: &Model, columns: &[usize]) -> Option<Vec<usize>> {
        columns.iter().map(|&column| self.catalog.find(model.columns[column].name)).collect()
    }

    pub(super) fn names(&self, columns: &[usize]) -> Vec<&str> {
        columns.iter().map(|&column| self.catalog.columns[column].name.as_str()).collect()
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
        let mut guards =
            Vec::with_capacity(self.always.len() + 2 * self.by_row.len() + 3 * self.indexes.len());
        guards.extend_from_slice(&self.always);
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

    /// If not, a migration is still to be noticed, and other nodes may read by the new column already.
    pub(super) fn has_columns_of(&self, change: &Change) -> bool {
        let mut columns = change.old.iter().chain(&change.new).flat_map(|image| &image.0);
        columns.all(|(name, _)| self.catalog.find(name).is_some())
    }

    /// What its triggers and rules write, on any statement.
    pub fn guards_of_triggers(&self) -> &[Guard] {
        &self.side_effects.of_any_write
    }

    /// Whether a write to it can change other rows.
    pub fn has_side_effects(&self) -> bool {
        !self.side_effects.cascades.is_empty() || !self.side_effects.of_any_write.is_empty()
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
