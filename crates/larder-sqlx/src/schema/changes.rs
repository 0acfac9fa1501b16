//! The guards that a transaction, or a round of the relay, has to delete.
//!
//! It is bounded by growing coarser. A guard is never dropped unless a wider one stands in for it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use larder_core::Result;
use larder_core::guard::{Guard, TableGuards};

use super::keys::TableKeys;
use super::{Schema, Table};
use crate::dialect::outbox::{Record, Written};
use crate::dialect::{Change, Dialect};

/// Past this many rows of a table or keys of a family, its wide guard stands in for the rest.
pub(crate) const MOST_ROWS: usize = 5_000;

/// Past this many guards, the namespace's stands in for all.
const MOST_GUARDS: usize = 50_000;

/// Past this many, tables and families stand in for further rows and keys, which spares the namespace.
const MOST_NARROW_GUARDS: usize = 40_000;

/// Stands among guards for a write whose tables have yet to be found out. No guard has this name, and
/// if nobody finds them, it becomes the namespace's.
pub(super) fn unknown_tables() -> Guard {
    UNKNOWN_TABLES.clone()
}

static UNKNOWN_TABLES: LazyLock<Guard> = LazyLock::new(|| Guard::named("?"));

/// Which keys the guards of a table's rows were named for.
#[derive(Clone, PartialEq)]
pub(super) enum Followed {
    Keys(Arc<TableKeys>),
    /// Those of this version of the record.
    Version(u64),
    /// Those of its writer's models, as in release 0.1.
    OwnModels,
}

#[derive(Default)]
pub(crate) struct Changes {
    followed: HashMap<TableGuards, Vec<Followed>, RandomState>,
    guards: HashSet<Guard, RandomState>,
    /// How many rows or keys have been counted under each wide guard.
    counts: HashMap<Guard, usize, RandomState>,
    everything: bool,
}

impl Changes {
    pub fn add(&mut self, guards: impl IntoIterator<Item = Guard>) {
        if !self.everything {
            self.guards.extend(guards);
        }
        if self.guards.len() > MOST_GUARDS {
            *self = Self {
                guards: HashSet::from_iter([Guard::namespace()]),
                everything: true,
                ..Self::default()
            };
        }
    }

    pub fn add_row(&mut self, table: &Table, change: &Change) {
        self.add_within(table, || table.guards_of(change));
    }

    /// Adds the guards of one row, or the table's wide ones if those are unknown or too many.
    pub fn add_within(&mut self, table: &Table, of_row: impl FnOnce() -> Option<Vec<Guard>>) {
        self.follow(&table.guards, Followed::Keys(table.keys.clone()));
        match self.count(&table.whole) {
            count if self.has_room(count) => {
                self.add(of_row().unwrap_or_else(|| table.wide_guards()))
            }
            count if count <= MOST_ROWS + 1 => self.add(table.wide_guards()),
            _ => {}
        }
    }

    pub fn add_key(&mut self, family: Guard, key: Guard) {
        let count = self.count(&family);
        self.add([if self.has_room(count) { key } else { family }]);
    }

    pub async fn add_records<DB: Dialect>(
        &mut self,
        records: Vec<Record>,
        schema: &Schema,
        connection: &mut DB::Connection,
    ) -> Result<()> {
        for record in records {
            match record {
                Record::Guards(guards, written) => self.add_saved(guards, &written),
                Record::Unknown => self.add([Guard::namespace()]),
                Record::Captured(name, change) => {
                    match Box::pin(schema.find_table::<DB>(connection, &name)).await? {
                        Some(table) => self.add_captured(&table, &change, schema),
                        None => self.add(name.wide_guards()),
                    }
                }
            }
        }
        Ok(())
    }

    fn add_saved(&mut self, guards: Vec<Guard>, written: &[Written]) {
        for table in guards.iter().filter_map(TableGuards::changed_by) {
            let version = written.iter().find(|it| it.table == table).map(|it| it.version);
            self.follow(&table, version.map_or(Followed::OwnModels, Followed::Version));
        }
        self.add(guards);
    }

    /// Any node may come upon the row. Without the record, one that has no model of the table cannot name
    /// the guards that other programs read through, but they carry the table's or are named in its triggers.
    fn add_captured(&mut self, table: &Table, change: &Change, schema: &Schema) {
        if !self.counts.contains_key(&table.whole)
            && !schema.record.is_followed()
            && table.catalog.table_name().models().next().is_none()
        {
            self.add([table.whole.clone()]);
        }
        let is_understood = !table.triggers.is_imprecise && table.has_columns_of(change);
        self.add_within(table, || table.guards_of(change).filter(|_| is_understood));
    }

    /// For a savepoint: none of the guards, but it counts on towards the same limits.
    pub fn branch(&self) -> Self {
        Self { counts: self.counts.clone(), everything: self.everything, ..Self::default() }
    }

    /// Takes over what was added to a [`branch`](Self::branch).
    pub fn merge(&mut self, branch: Self) {
        self.counts = branch.counts;
        self.add(branch.guards);
        for (table, followed) in branch.followed {
            followed.into_iter().for_each(|followed| self.follow(&table, followed));
        }
    }

    pub fn add_unknown(&mut self) {
        self.add([unknown_tables()]);
    }

    pub fn has_unknown(&self) -> bool {
        self.guards.contains(&UNKNOWN_TABLES) && !self.guards.contains(&Guard::namespace())
    }

    /// For whoever has added the tables that were unknown.
    pub fn take_unknown(&mut self) {
        self.guards.remove(&UNKNOWN_TABLES);
    }

    pub fn guards(&self) -> Vec<Guard> {
        let known = self.guards.iter().filter(|guard| **guard != *UNKNOWN_TABLES).cloned();
        known.chain(self.has_unknown().then(Guard::namespace)).collect()
    }

    pub fn len(&self) -> usize {
        self.guards.len()
    }

    pub fn is_within(&self, others: &Self) -> bool {
        self.guards.is_subset(&others.guards)
    }

    pub(super) fn has(&self, guard: &Guard) -> bool {
        self.guards.contains(guard)
    }

    /// Those that have been written.
    pub(super) fn tables(&self) -> impl Iterator<Item = TableGuards> {
        self.guards.iter().filter_map(TableGuards::changed_by)
    }

    pub(super) fn followed(&self, table: &TableGuards) -> impl Iterator<Item = &Followed> {
        self.followed.get(table).into_iter().flatten()
    }

    fn follow(&mut self, table: &TableGuards, followed: Followed) {
        let all = self.followed.entry(table.clone()).or_default();
        if !all.contains(&followed) {
            all.push(followed);
        }
    }

    fn has_room(&self, count: usize) -> bool {
        count <= MOST_ROWS && self.guards.len() < MOST_NARROW_GUARDS
    }

    fn count(&mut self, wide: &Guard) -> usize {
        let count = self.counts.entry(wide.clone()).or_default();
        *count += 1;
        *count
    }
}
