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
use sqlx::Connection;

use super::{Changes, Schema, Table, Versions};
use crate::catalog::{TableName, Version};
use crate::dialect::{Dialect, in_time};

/// A transaction that outlasts more changes invalidates the namespace.
const MOST_REMEMBERED: usize = 64;

/// A migration may hold its lock for long. The other tables must not wait, so everything is invalidated then.
const PATIENCE: Duration = Duration::from_secs(2);

/// Describing more in one look would hold up the next, as when every tenant's schema is migrated.
const MOST_COMPARED: usize = 200;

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
        self.by_scope.forget_past_limit();
        let scoped = self.by_scope.all();
        let scopes = Vec::from_iter(scoped.iter().flat_map(|it| &it.scoped).map(|it| &it.kind));
        let paths = if scopes.is_empty() {
            Vec::new()
        } else {
            DB::search_paths(connection, &scopes).await?
        };
        let of_scopes =
            scoped.iter().zip(paths).map(|(schema, path)| InUse::of(schema, Some(path)));
        let in_use = Vec::from_iter([InUse::of(self, None)].into_iter().chain(of_scopes));
        let seen = versions.tables();
        let names = in_use.iter().flat_map(InUse::names).chain(seen.iter().cloned());
        let names = Vec::from_iter(HashSet::<TableName>::from_iter(names));
        if names.is_empty() {
            return Ok(());
        }
        let found = DB::versions(connection, &names).await?;
        let found: Found<'_> = names.iter().zip(found).collect();
        let now = |name: &TableName| found.get(name).and_then(Option::as_ref);
        versions.note(&Vec::from_iter(seen.iter().filter_map(now)), &self.record).await;
        for dropped in seen.iter().filter(|name| now(name).is_none()) {
            versions.note_dropped(dropped).await;
        }
        let changed = Vec::from_iter(in_use.iter().flat_map(|it| it.changed(&found)));
        if changed.len() > MOST_COMPARED {
            let forget =
                || changed.iter().for_each(|(schema, _, table)| schema.forget_table(table));
            self.heal(vec![Guard::namespace()], forget).await;
        } else {
            for (schema, name, table) in changed {
                let replaced = schema.replace::<DB>(connection, name, table).await;
                schema.retired.lock().retain(|_, it| !Arc::ptr_eq(it, table));
                replaced?;
            }
        }
        for InUse { schema, retired, .. } in &in_use {
            schema.retired.lock().retain(|name, _| !retired.contains_key(name));
        }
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
        let described = in_time(PATIENCE, self.describe_in_scope::<DB>(connection, name)).await;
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
        self.heal(missed.guards(), || self.forget_table(old)).await;
        outcome
    }

    async fn describe_in_scope<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        name: &TableName,
    ) -> Result<Option<Table>> {
        let Some(scoped) = &self.scoped else { return self.describe::<DB>(connection, name).await };
        let mut transaction = connection.begin().await?;
        let described = match DB::enter(&mut transaction, &scoped.for_catalogue).await {
            Ok(_) => self.describe::<DB>(&mut transaction, name).await?,
            // Its role is gone, so nobody reads or writes in it any more.
            Err(error) if matches!(error.downcast_ref(), Some(sqlx::Error::Database(_))) => None,
            Err(error) => return Err(error),
        };
        transaction.rollback().await?;
        Ok(described)
    }

    /// Forgets descriptions, and invalidates what reads and writes may have missed under them.
    async fn heal(&self, missed: Vec<Guard>, forget: impl FnOnce()) {
        {
            // Under this lock, so that a transaction with the new revision cannot get an old table.
            let mut history = self.history.write();
            forget();
            if !missed.is_empty() {
                history.count += 1;
                history.missed.push_back(missed.clone());
                if history.missed.len() > MOST_REMEMBERED {
                    history.missed.pop_front();
                }
            }
        }
        self.invalidate_to_end(missed).await;
    }
}

type Found<'n> = HashMap<&'n TableName, Option<Version>>;

/// The tables of one schema as a look begins.
struct InUse<'s> {
    schema: &'s Schema,
    /// Where it looks for a name, if not where the connection that asks does.
    path: Option<Vec<String>>,
    tables: HashMap<TableName, Arc<Table>>,
    retired: HashMap<TableName, Arc<Table>>,
}

impl<'s> InUse<'s> {
    fn of(schema: &'s Schema, path: Option<Vec<String>>) -> Self {
        // In this order, so that a table which is retired meanwhile is not missed.
        let tables = schema.tables.read().clone();
        Self { schema, path, tables, retired: schema.retired.lock().clone() }
    }

    fn all(&self) -> impl Iterator<Item = (&TableName, &Arc<Table>)> {
        self.tables.iter().chain(&self.retired)
    }

    /// What a name could mean, in order.
    fn meanings(&self, name: &TableName) -> Vec<TableName> {
        match self.path.as_ref().filter(|_| name.schema.is_none()) {
            Some(path) => {
                let schemas = path
                    .iter()
                    .map(String::as_str)
                    .chain(name.name.starts_with("pg_").then_some("pg_catalog"));
                schemas.map(|schema| TableName::new(Some(schema), &name.name)).collect()
            }
            None => vec![name.clone()],
        }
    }

    fn names(&self) -> impl Iterator<Item = TableName> {
        let names = self.all().flat_map(|(name, table)| table.sources.keys().chain([name]));
        names.flat_map(|name| self.meanings(name))
    }

    fn changed(&self, found: &Found<'_>) -> Vec<(&Schema, &TableName, &Arc<Table>)> {
        let now =
            |name: &TableName| self.meanings(name).iter().find_map(|it| found.get(it)?.as_ref());
        let has_changed = |(name, table): &(&TableName, &Arc<Table>)| {
            now(name).is_some_and(|it| it.table != table.catalog.table_name())
                || table.sources.iter().any(|(source, then)| now(source) != then.as_ref())
        };
        self.all().filter(has_changed).map(|(name, table)| (self.schema, name, table)).collect()
    }
}
