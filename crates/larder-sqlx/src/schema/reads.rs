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
use crate::catalog::{Catalog, TableName};
use crate::dialect::Dialect;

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
            let mut connection = self.connect(pool).await?;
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
            if let Some(cause) = self.session_cause(mentions.reads_session, &mentions, owner) {
                reads.uncached_because = Some(cause);
            }
            let names =
                mentions.tables.into_iter().filter(|it| tables.insert((it.clone(), is_indirect)));
            for table in
                self.existing::<DB>(connection, names.map(TableName::from).collect()).await?
            {
                let (catalog, name) = (&table.catalog, table.catalog.table_name());
                if self.scoped.is_some() {
                    let policies =
                        policies_of(&table, is_indirect).map(|it| mentions_in::<DB>(&it));
                    next.extend(policies.map(|mentions| (mentions, Some(name.clone()))));
                } else if (is_indirect && catalog.has_row_security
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

    /// The cause and the cure, if a text reads what may differ among those who would share its entries.
    pub(super) fn session_cause(
        &self,
        reads_session: bool,
        mentions: &Mentions,
        owner: Option<TableName>,
    ) -> Option<String> {
        let Some(scoped) = self.scoped.as_ref().filter(|_| !self.is_single_tenant) else {
            return (reads_session && !self.is_single_tenant)
                .then(|| self.note_session_reader(owner));
        };
        let is_set =
            |name: &Option<String>| name.as_ref().is_some_and(|name| scoped.kind.has(name));
        let what = match mentions.settings.iter().find(|name| !is_set(name))? {
            Some(name) => format!("the setting `{name}`; add that to the `Scope`"),
            None => "a setting whose name it computes; spell the name out".to_owned(),
        };
        let subject =
            owner.as_ref().map_or("it".to_owned(), |name| format!("{name}, or its policy,"));
        let cause = format!("a read in a scope is not cached, since {subject} reads {what}");
        let name = owner.map(|name| name.plain()).unwrap_or_default();
        self.report.note_cause(format!("{name} in a scope"), Some(&cause));
        Some(cause)
    }

    fn note_session_reader(&self, owner: Option<TableName>) -> String {
        let subject = match &owner {
            Some(name) => {
                format!("queries that use {name} are not cached, since its text is hidden or")
            }
            None => "a query is not cached, since it".to_owned(),
        };
        let cause = format!(
            "{subject} reads the session's user or settings; use `Db::scoped`, or if those are the same for every caller, \
             set `Db::builder(..).single_tenant(true)`"
        );
        self.report.note_cause(owner.map(|name| name.plain()).unwrap_or_default(), Some(&cause));
        cause
    }
}

/// A scope's read of the table depends on this too. A view or a routine may run as its owner, to whom the policies
/// could apply.
pub(super) fn policies_of(table: &Table, is_indirect: bool) -> Option<String> {
    let Catalog { has_row_security, row_security_applies, policies, .. } = &table.catalog;
    let applies = table.is_scoped && (*row_security_applies || *has_row_security && is_indirect);
    (applies && !policies.is_empty()).then(|| format!("SELECT {}", policies.join(", ")))
}

/// MySQL gives an empty text to a user who may not see it.
fn mentions_in<DB: Dialect>(definition: &str) -> Mentions {
    let mentions = Mentions::of(DB::SQL, definition);
    Mentions { reads_session: mentions.reads_session || definition.is_empty(), ..mentions }
}
