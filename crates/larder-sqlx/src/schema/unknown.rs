//! Writes whose tables no text has told: raw SQL that was not seen, and triggers that are not understood.
//!
//! Postgres names them. Elsewhere every table counts as written, unless capture or the application
//! speaks for it.

use std::collections::HashSet;
use std::sync::Arc;

use larder_core::Result;
use larder_core::guard::Guard;
use larder_sql::Name;

use super::cascade::wide_guards;
use super::{Changes, Schema, Table};
use crate::catalog::{Routine, TableName};
use crate::dialect::{Dialect, WrittenTable};

/// With more tables than this, the namespace stands in for them.
const MOST_TABLES: usize = 1_000;

/// Past this many, names are looked up each time.
const MOST_BUILT_IN: usize = 10_000;

impl Schema {
    /// Adds what the open transaction may have written, but for the tables with these wide guards.
    pub async fn add_written<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        changes: &mut Changes,
        declared: &HashSet<Guard>,
    ) -> Result<()> {
        if !DB::NAMES_WRITES {
            return self.add_uncaptured::<DB>(connection, changes, declared).await;
        }
        for WrittenTable { name, evades_triggers } in DB::written_tables(connection).await? {
            let Some(name) = name else {
                changes.add([Guard::namespace()]);
                continue;
            };
            for table in self.roots::<DB>(connection, name).await? {
                if (evades_triggers || !table.is_captured) && !declared.contains(&table.whole) {
                    self.advise_capture(&table);
                    // What it has set off is in the list too, unless that waits for COMMIT.
                    changes.add(match table.catalog.has_deferred_triggers {
                        true => table.wide_guards(),
                        false => wide_guards(&table.catalog, &table.triggers),
                    });
                }
            }
        }
        changes.take_unknown();
        Ok(())
    }

    /// Adds every table that is neither captured nor declared, in the schemas that are in use.
    pub async fn add_uncaptured<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        changes: &mut Changes,
        declared: &HashSet<Guard>,
    ) -> Result<()> {
        let in_use =
            HashSet::<TableName>::from_iter(self.versions.iter().flat_map(|it| it.tables()));
        let schemas = in_use.iter().flat_map(|table| table.schema.clone());
        let schemas =
            HashSet::<String>::from_iter(schemas.chain(self.schemas.read().iter().cloned()));
        let mut names = DB::tables(connection, &Vec::from_iter(schemas)).await?;
        names.retain(|name| !name.is_bookkeeping() && !declared.contains(&name.guards().whole()));
        if names.len() > MOST_TABLES {
            changes.add([Guard::namespace()]);
            names.clear();
        }
        let mut has_added = false;
        for name in names {
            let table = match in_use.contains(&name) {
                true => self.find_table::<DB>(connection, &name).await?,
                false => None,
            };
            match table {
                Some(table) if self.sees_cascades_too::<DB>(connection, &table).await? => continue,
                Some(table) if table.is_captured => changes.add(table.wide_guards()),
                _ => changes.add(name.wide_guards()),
            }
            has_added = true;
        }
        if has_added && self.report.is_first("unknown", "") {
            tracing::warn!(
                "a write to unknown tables has invalidated all that are not captured; run raw SQL on `&mut tx` \
                 and not `&mut *tx`, or install `Capture::new().all_tables()`"
            );
        }
        changes.take_unknown();
        Ok(())
    }

    /// On MySQL, a cascade from a table without capture fires no trigger at all.
    async fn sees_cascades_too<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        table: &Table,
    ) -> Result<bool> {
        for parent in table.catalog.silent_writers.iter().filter(|_| table.is_captured) {
            if !self.find_table::<DB>(connection, parent).await?.is_some_and(|it| it.is_captured) {
                return Ok(false);
            }
        }
        Ok(table.is_captured)
    }

    /// The table, or those that it is a part of. None of Larder's own.
    pub async fn roots<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        name: TableName,
    ) -> Result<Vec<Arc<Table>>> {
        let (mut next, mut roots) = (vec![name], Vec::new());
        while let Some(name) = next.pop() {
            if !name.is_bookkeeping()
                && let Some(table) = self.find_table::<DB>(connection, &name).await?
            {
                next.extend(table.catalog.parents.iter().cloned());
                roots.extend(table.catalog.parents.is_empty().then_some(table));
            }
        }
        Ok(roots)
    }

    /// The application's routines among these names.
    pub async fn routines<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        mut names: Vec<Name>,
    ) -> Result<Vec<Routine>> {
        names.retain(|name| !self.built_in.lock().contains(name));
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let routines = DB::routines(connection, &names).await?;
        names.retain(|it| {
            !routines.iter().any(|routine| routine.name.to_lowercase() == it.name.to_lowercase())
        });
        let mut built_in = self.built_in.lock();
        if built_in.len() < MOST_BUILT_IN {
            built_in.extend(names);
        }
        Ok(routines)
    }

    pub fn advise_capture(&self, table: &Table) {
        let name = table.catalog.table_name();
        if !table.is_captured && self.report.is_first("undeclared", &name.plain()) {
            tracing::warn!(table = %name, "a write that nothing declared has invalidated the whole table; with `Capture`, only its changed rows would be");
        }
    }
}
