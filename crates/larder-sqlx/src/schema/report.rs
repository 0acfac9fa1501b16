//! Which tables are cached without capture, and which not at all: for `health()` and the log.

use std::collections::{BTreeMap, HashSet};
use std::panic::Location;

use larder_core::guard::Guard;
use parking_lot::Mutex;

use super::Table;
use crate::catalog::Catalog;
use crate::dialect::TriggerStatus;

/// Bounded by the tables in the database, and the names of queries.
#[derive(Default)]
pub(crate) struct Report(Mutex<State>);

#[derive(Default)]
struct State {
    /// Whether each table that values are cached from is captured, by its name.
    cached: BTreeMap<String, bool>,
    /// Why each table or query is not cached, by its name.
    uncached: BTreeMap<String, String>,
    /// Where the application wrote each query, by its name.
    locations: BTreeMap<&'static str, &'static Location<'static>>,
    was_captured: HashSet<Guard>,
    had_row_security: HashSet<Guard>,
    /// What has been logged, and is not to be again.
    logged: HashSet<(&'static str, String)>,
}

impl Report {
    /// The tables whose outside writes go unseen.
    pub fn uncaptured(&self) -> Vec<String> {
        let State { cached, uncached, .. } = &*self.0.lock();
        let is_listed = |(name, is_captured): &(&String, &bool)| {
            !**is_captured && !uncached.contains_key(*name)
        };
        cached.iter().filter(is_listed).map(|(name, _)| name.clone()).collect()
    }

    /// The cause and the cure for each table that is not cached.
    pub fn uncached(&self) -> Vec<String> {
        self.0.lock().uncached.values().cloned().collect()
    }

    /// Logs one line, if there are uncaptured tables that no earlier one has named.
    pub fn log_uncaptured(&self) {
        let mut tables = self.uncaptured();
        tables.retain(|name| self.is_first("uncaptured", name));
        if !tables.is_empty() {
            let tables = tables.join(", ");
            tracing::warn!(%tables, "writes from outside a `Tx` go unseen on these cached tables; install `Capture::new().all_tables()`");
        }
    }

    /// Whether this is the first time that the topic comes up for this name.
    pub fn is_first(&self, topic: &'static str, name: &str) -> bool {
        self.0.lock().logged.insert((topic, name.to_owned()))
    }

    /// Says that reads would cache values from the table.
    pub fn note_use(&self, table: &Table) {
        if table.is_first_use() && !table.catalog.is_view {
            let name = table.catalog.table_name().plain();
            self.0.lock().cached.insert(name.clone(), table.is_captured);
            // That a scope caches it does not mean that other reads do.
            if table.cause.is_some() || !(table.is_scoped && table.catalog.has_row_security) {
                self.note_cause(name, table.cause.as_deref());
            }
        }
    }

    pub fn note_location(&self, name: &'static str, location: &'static Location<'static>) {
        tracing::debug!(name, %location, "query");
        self.0.lock().locations.insert(name, location);
    }

    pub fn location(&self, name: &str) -> Option<&'static Location<'static>> {
        self.0.lock().locations.get(name).copied()
    }

    /// Says why the query of this name is not cached, or that it is.
    pub fn note_query(&self, name: &str, cause: Option<String>) {
        self.note_cause(format!(" {name}"), cause.as_deref());
    }

    pub(super) fn note_cause(&self, table: String, cause: Option<&str>) {
        let uncached = &mut self.0.lock().uncached;
        match cause {
            Some(cause) if uncached.insert(table.clone(), cause.to_owned()).is_none() => {
                tracing::warn!("{cause}")
            }
            Some(_) => {}
            None => drop(uncached.remove(&table)),
        }
    }

    pub(super) fn replace(&self, old: &Table, new: Option<&Table>) {
        let name = old.catalog.table_name().plain();
        let was_used = self.0.lock().cached.remove(&name).is_some();
        match new.filter(|new| was_used && new.whole == old.whole) {
            Some(new) => self.note_use(new),
            None => self.note_cause(name, None),
        }
    }

    /// Whether row-level security has applied on any connection that described the table, since it
    /// was turned on. A pool may switch roles.
    pub(super) fn row_security_applies(&self, catalog: &Catalog) -> bool {
        let (seen, table) = (&mut self.0.lock().had_row_security, catalog.guards().whole());
        if catalog.row_security_applies {
            seen.insert(table.clone());
        } else if !catalog.has_row_security {
            seen.remove(&table);
        }
        seen.contains(&table)
    }

    /// Whether the table has or had capture triggers, which the application relies on, and they miss writes.
    pub(super) fn has_lost_capture(&self, catalog: &Catalog, triggers: &TriggerStatus) -> bool {
        let (seen, table) = (&mut self.0.lock().was_captured, catalog.guards().whole());
        if !catalog.capture_source.is_empty() || catalog.has_disabled_capture {
            seen.insert(table.clone());
        }
        seen.contains(&table) && !triggers.sees_every_write && !catalog.hides_capture
    }
}
