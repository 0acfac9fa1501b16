//! Notices changes of the schema, and heals what was cached or written under the old one.
//!
//! A table whose guards have changed is outdated and forgotten before it is invalidated for that. A load
//! or a commit that still uses it looks after its stamp or its COMMIT, so one of the two sees the other.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use larder_core::Result;
use larder_core::guard::Guard;
use larder_core::model::Model;

use super::{Changes, Schema, Table, Versions};
use crate::catalog::{TableName, Version};
use crate::dialect::{Dialect, in_time};

/// A transaction that outlasts more changes invalidates the namespace.
const MOST_REMEMBERED: usize = 64;

/// A migration may hold its lock for long. The other tables must not wait, so everything is invalidated then.
const PATIENCE: Duration = Duration::from_secs(2);

/// The changes that have altered which guards a write deletes.
#[derive(Default)]
pub(super) struct History {
    pub count: usize,
    /// For each of the latest, what a write under the old description may have missed.
    missed: VecDeque<Vec<Guard>>,
}

impl Schema {
    /// Invalidates the tables of this program's models that were migrated while no node ran. Values
    /// that were built from them can be hits without the tables ever being described.
    pub async fn check_models<DB: Dialect>(&self, connection: &mut DB::Connection) -> Result<()> {
        let names: HashSet<TableName> = Model::all().map(TableName::of).collect();
        let found = DB::versions(connection, &Vec::from_iter(names)).await?;
        self.note_versions(&Vec::from_iter(found.iter().flatten())).await;
        Ok(())
    }

    /// Looks once at every table in use.
    pub async fn refresh<DB: Dialect>(&self, connection: &mut DB::Connection) -> Result<()> {
        let Some(versions) = &self.versions else { return Ok(()) };
        self.built_in.lock().clear();
        self.refresh_tables::<DB>(connection, versions).await?;
        self.refresh_functions::<DB>(connection).await?;
        self.refresh_record::<DB>(connection).await
    }

    async fn refresh_tables<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        versions: &Versions,
    ) -> Result<()> {
        // In this order, so that a table which is retired meanwhile is not missed.
        let mut tables = Vec::from_iter(self.tables.read().clone());
        let retired = self.retired.lock().clone();
        tables.extend(retired.clone());
        let seen = versions.tables();
        let sources = tables.iter().flat_map(|(_, table)| table.sources.keys());
        let names = Vec::from_iter(
            HashSet::<&TableName>::from_iter(sources.chain(&seen)).into_iter().cloned(),
        );
        if names.is_empty() {
            return Ok(());
        }
        let found = DB::versions(connection, &names).await?;
        let found: HashMap<&TableName, Option<Version>> = names.iter().zip(found).collect();
        let now = |name: &TableName| found.get(name).and_then(Option::as_ref);
        versions.note(&Vec::from_iter(seen.iter().filter_map(now)), &self.record).await;
        for dropped in seen.iter().filter(|name| now(name).is_none()) {
            versions.note_dropped(dropped).await;
        }
        for (name, table) in tables {
            if table.sources.iter().any(|(source, then)| now(source) != then.as_ref()) {
                let replaced = self.replace::<DB>(connection, &name, &table).await;
                self.retired.lock().retain(|_, it| !Arc::ptr_eq(it, &table));
                replaced?;
            }
        }
        self.retired.lock().retain(|name, _| !retired.contains_key(name));
        Ok(())
    }

    /// Where a transaction begins in the history of changes.
    pub fn revision(&self) -> usize {
        self.history.read().count
    }

    /// What a transaction that began then, and has committed, may have failed to invalidate.
    pub fn missed_since(&self, revision: usize) -> Vec<Guard> {
        let History { count, missed } = &*self.history.read();
        match missed.len().checked_sub(count - revision) {
            Some(older) => missed.iter().skip(older).flatten().cloned().collect(),
            None => vec![Guard::namespace()],
        }
    }

    /// The next use describes the table again, on a connection of the application's.
    async fn replace<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        name: &TableName,
        old: &Arc<Table>,
    ) -> Result<()> {
        let described = in_time(PATIENCE, self.describe::<DB>(connection, name)).await;
        let mut missed = Changes::default();
        let (new, outcome) = match described {
            Ok(new) => (new, Ok(())),
            Err(error) => {
                missed.add_unknown();
                (None, Err(error))
            }
        };
        self.report.replace(old, new.as_ref());
        if new.as_ref().is_none_or(|new| !new.has_same_guards(old)) {
            for table in [&**old].into_iter().chain(&new) {
                missed.add(
                    table.wide_guards().into_iter().chain([table.catalog.guards().definition()]),
                );
            }
        }
        let missed = missed.guards();
        if !missed.is_empty() {
            let mut history = self.history.write();
            // Under this lock, so that a transaction with the new revision cannot get the old table.
            self.forget_table(old);
            history.count += 1;
            history.missed.push_back(missed.clone());
            if history.missed.len() > MOST_REMEMBERED {
                history.missed.pop_front();
            }
        }
        self.forget_table(old);
        self.invalidate_to_end(missed).await;
        outcome
    }
}
