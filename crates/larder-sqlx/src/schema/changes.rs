//! The guards that a transaction, or a round of the relay, has to delete.
//!
//! It is bounded by growing coarser. A guard is never dropped unless a wider one stands in for it.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use larder_core::Result;
use larder_core::guard::Guard;

use super::{Schema, Table};
use crate::dialect::outbox::Record;
use crate::dialect::{Change, Dialect};

/// Past this many rows of a table or keys of a family, its wide guard stands in for the rest.
pub(crate) const MOST_ROWS: usize = 1_000;

/// Past this many guards, the namespace's stands in for all.
const MOST_GUARDS: usize = 50_000;

/// Stands among guards for a write whose tables have yet to be found out. No guard has this name, and
/// if nobody finds them, it becomes the namespace's.
pub(super) fn unknown_tables() -> Guard {
    UNKNOWN_TABLES.clone()
}

static UNKNOWN_TABLES: LazyLock<Guard> = LazyLock::new(|| Guard::named("?"));

#[derive(Default)]
pub(crate) struct Changes {
    guards: HashSet<Guard>,
    /// How many rows or keys have been counted under each wide guard.
    counts: HashMap<Guard, usize>,
    everything: bool,
}

impl Changes {
    pub fn add(&mut self, guards: impl IntoIterator<Item = Guard>) {
        if !self.everything {
            self.guards.extend(guards);
        }
        if self.guards.len() > MOST_GUARDS {
            *self = Self {
                guards: [Guard::namespace()].into(),
                counts: HashMap::new(),
                everything: true,
            };
        }
    }

    pub fn add_row(&mut self, table: &Table, change: &Change) {
        self.add_within(table, || table.guards_of(change));
    }

    /// Adds the guards of one row, or the table's wide ones if those are unknown or too many.
    pub fn add_within(&mut self, table: &Table, of_row: impl FnOnce() -> Option<Vec<Guard>>) {
        match self.count(&table.whole) {
            ..=MOST_ROWS => self.add(of_row().unwrap_or_else(|| table.wide_guards())),
            count if count == MOST_ROWS + 1 => self.add(table.wide_guards()),
            _ => {}
        }
    }

    pub fn add_key(&mut self, family: Guard, key: Guard) {
        let guard = if self.count(&family) > MOST_ROWS { family } else { key };
        self.add([guard]);
    }

    pub async fn add_records<DB: Dialect>(
        &mut self,
        records: Vec<Record>,
        schema: &Schema,
        connection: &mut DB::Connection,
    ) -> Result<()> {
        for record in records {
            match record {
                Record::Guards(guards) => self.add(guards),
                Record::Unknown => self.add([Guard::namespace()]),
                Record::Captured(name, change) => {
                    match Box::pin(schema.find_table::<DB>(connection, &name)).await? {
                        Some(table) => self.add_captured(&table, &change),
                        None => self.add(name.wide_guards()),
                    }
                }
            }
        }
        Ok(())
    }

    /// Any node may come upon the row. One that has no model of the table cannot name the guards
    /// that other programs read through, but they carry the table's or are named in its triggers.
    fn add_captured(&mut self, table: &Table, change: &Change) {
        if !self.counts.contains_key(&table.whole)
            && table.catalog.table_name().models().next().is_none()
        {
            self.add([table.whole.clone()]);
        }
        self.add_within(table, || table.guards_of(change).filter(|_| !table.triggers.is_imprecise));
    }

    /// For a savepoint: none of the guards, but it counts on towards the same limits.
    pub fn branch(&self) -> Self {
        Self { guards: HashSet::new(), counts: self.counts.clone(), everything: self.everything }
    }

    /// Takes over what was added to a [`branch`](Self::branch).
    pub fn merge(&mut self, branch: Self) {
        self.counts = branch.counts;
        self.add(branch.guards);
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

    fn count(&mut self, wide: &Guard) -> usize {
        let count = self.counts.entry(wide.clone()).or_default();
        *count += 1;
        *count
    }
}
