//! The tables that a text may read, judged by its words: through views and routines, at any depth.
//!
//! This holds for SQL that no parser knows. It tells whether a result depends on the connection, and
//! which changes of the schema concern it.

use std::collections::HashSet;
use std::sync::Arc;

use larder_core::Result;
use larder_core::guard::Guard;
use larder_core::model::Model;
use larder_sql::{Effects, Mentions, Name};
use sqlx::Pool;

use super::{Schema, Table};
use crate::catalog::TableName;
use crate::dialect::{Dialect, Pooled};

#[derive(Default)]
pub(crate) struct Reads {
    pub tables: Vec<Arc<Table>>,
    pub uncached_because: Option<String>,
    pub calls_writer: bool,
}

impl Schema {
    /// The tables of the models that declare a family of keys, which its loaders read by their own SQL.
    pub async fn reads_of_family<DB: Dialect>(
        &self,
        pool: &Pool<DB>,
        family: &Guard,
    ) -> Result<Arc<Reads>> {
        if let Some(reads) = self.known_reads(family) {
            return Ok(reads);
        }
        let declares =
            |model: &&Model| model.invalidates.iter().any(|it| (it.family)().guard() == *family);
        let table = |model: &Model| Name {
            schema: model.schema.map(str::to_owned),
            name: model.table.into(),
        };
        let tables = Vec::from_iter(Model::all().filter(declares).map(table));
        let mut reads = Reads::default();
        if !tables.is_empty() {
            let mut connection = Pooled::acquire(pool).await?;
            let _first = self.describing.lock().await;
            if let Some(reads) = self.known_reads(family) {
                return connection.release(Ok(reads));
            }
            let mentions = Mentions { tables, ..Mentions::default() };
            let found = Box::pin(self.follow::<DB>(&mut connection, mentions)).await;
            reads = connection.release(found)?;
        }
        let reads = Arc::new(reads);
        self.families.write().insert(family.clone(), reads.clone());
        Ok(reads)
    }

    fn known_reads(&self, family: &Guard) -> Option<Arc<Reads>> {
        let known = self.families.read().get(family).cloned();
        known.filter(|reads| !reads.tables.iter().any(|it| it.is_outdated()))
    }

    pub(super) async fn follow<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        mentions: Mentions,
    ) -> Result<Reads> {
        let (mut reads, mut tables, mut calls) = (Reads::default(), HashSet::new(), HashSet::new());
        // Each text comes with the view or routine that it is of, unless it is the query's own.
        let mut next: Vec<(Mentions, Option<TableName>)> = vec![(mentions, None)];
        while let Some((mentions, owner)) = next.pop() {
            let is_indirect = owner.is_some();
            if mentions.reads_session && !self.is_single_tenant {
                reads.uncached_because = Some(self.note_session_reader(owner));
            }
            let names =
                mentions.tables.into_iter().filter(|it| tables.insert((it.clone(), is_indirect)));
            for table in
                self.existing::<DB>(connection, names.map(TableName::from).collect()).await?
            {
                let (catalog, name) = (&table.catalog, table.catalog.table_name());
                // A view or a routine may run as its owner, to whom the policies could apply.
                if (is_indirect && catalog.has_row_security
                    || self.report.row_security_applies(catalog))
                    && let Some(cause) = self.row_security_cause(catalog)
                {
                    self.report.note_cause(name.plain(), Some(&cause));
                    reads.uncached_because = Some(cause);
                }
                next.extend(
                    catalog.view_definition.as_ref().map(|it| (mentions_in::<DB>(it), Some(name))),
                );
                reads.tables.push(table);
            }
            let called =
                Vec::from_iter(mentions.calls.into_iter().filter(|it| calls.insert(it.clone())));
            for routine in self.routines::<DB>(connection, called).await? {
                reads.calls_writer |=
                    !Effects::of_routine(DB::SQL, &routine.body).writes.is_empty();
                let mut mentions = mentions_in::<DB>(&routine.body);
                let in_own_path =
                    mentions.tables.iter().filter(|it| it.schema.is_none()).flat_map(|it| {
                        let schemas = routine.schemas.iter().flatten().cloned();
                        schemas.map(|schema| Name { schema, name: it.name.clone() })
                    });
                mentions.tables.extend(Vec::from_iter(in_own_path));
                next.push((mentions, Some(TableName::new(None, &routine.name))));
            }
        }
        Ok(reads)
    }

    /// Most of the names are no tables, which one query tells.
    async fn existing<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        mut names: Vec<TableName>,
    ) -> Result<Vec<Arc<Table>>> {
        let mut tables = Vec::new();
        names.retain(|name| self.known_table(name).map(|table| tables.push(table)).is_none());
        if !names.is_empty() {
            for (name, found) in names.iter().zip(DB::versions(connection, &names).await?) {
                if found.is_some() {
                    tables.extend(self.find_table::<DB>(connection, name).await?);
                }
            }
        }
        Ok(tables)
    }

    pub(super) fn note_session_reader(&self, owner: Option<TableName>) -> String {
        let subject = match &owner {
            Some(name) => {
                format!("queries that use {name} are not cached, since its text is hidden or")
            }
            None => "a query is not cached, since it".to_owned(),
        };
        let cause = format!(
            "{subject} reads the session's user or settings; if those are the same for every caller, \
             set `Db::builder(..).single_tenant(true)`"
        );
        self.report.note_cause(owner.map(|name| name.plain()).unwrap_or_default(), Some(&cause));
        cause
    }
}

/// MySQL gives an empty text to a user who may not see it.
fn mentions_in<DB: Dialect>(definition: &str) -> Mentions {
    let mentions = Mentions::of(DB::SQL, definition);
    Mentions { reads_session: mentions.reads_session || definition.is_empty(), ..mentions }
}
