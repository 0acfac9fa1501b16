//! The tables behind a cached query, whatever it declares: through views and routines, at any depth.
//!
//! They do not decide which writes invalidate it. They tell whether its rows depend on the connection,
//! and which changes of the schema concern it.

use std::collections::HashSet;
use std::sync::Arc;

use larder_core::Result;
use larder_sql::{Mentions, Name};
use sqlx::Pool;
use xxhash_rust::xxh3::xxh3_128;

use super::{Schema, Table};
use crate::catalog::TableName;
use crate::dialect::{Dialect, Pooled};

/// Past this many, the statements that are used least are looked at again.
pub(super) const MOST_STATEMENTS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Reads {
    pub tables: Vec<Arc<Table>>,
    pub uncached_because: Option<String>,
}

impl Schema {
    pub async fn reads<DB: Dialect>(&self, pool: &Pool<DB>, sql: &str) -> Result<Arc<Reads>> {
        let key = xxh3_128(sql.as_bytes());
        match self.statements.get(&key) {
            Some(reads) if !reads.tables.iter().any(|table| table.is_outdated()) => Ok(reads),
            _ => {
                let mentions = Mentions::of(DB::SQL, sql);
                let reads = Arc::new(Box::pin(self.find_reads(pool, mentions)).await?);
                self.statements.insert(key, reads.clone());
                Ok(reads)
            }
        }
    }

    /// After the statement has failed, perhaps for want of a table that a migration will add.
    pub fn forget_reads(&self, sql: &str) {
        self.statements.remove(&xxh3_128(sql.as_bytes()));
    }

    async fn find_reads<DB: Dialect>(&self, pool: &Pool<DB>, mentions: Mentions) -> Result<Reads> {
        if mentions.tables.is_empty() && mentions.calls.is_empty() {
            return Ok(Reads::default());
        }
        let mut connection = Pooled::acquire(pool).await?;
        let reads = self.follow::<DB>(&mut connection, mentions).await;
        connection.release(reads)
    }

    async fn follow<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        mentions: Mentions,
    ) -> Result<Reads> {
        let (mut reads, mut tables, mut calls) = (Reads::default(), HashSet::new(), HashSet::new());
        let mut next = vec![(mentions, false)];
        while let Some((mentions, is_indirect)) = next.pop() {
            let names =
                mentions.tables.into_iter().filter(|it| tables.insert((it.clone(), is_indirect)));
            for table in
                self.existing::<DB>(connection, names.map(TableName::from).collect()).await?
            {
                let definition =
                    table.catalog.view_definition.as_ref().map(|it| Mentions::of(DB::SQL, it));
                if let Some(cause) =
                    self.depends_on_connection(&table, definition.as_ref(), is_indirect)
                {
                    self.report.note_cause(table.catalog.table_name().plain(), Some(&cause));
                    reads.uncached_because = Some(cause);
                }
                next.extend(definition.map(|definition| (definition, true)));
                reads.tables.push(table);
            }
            let called =
                Vec::from_iter(mentions.calls.into_iter().filter(|it| calls.insert(it.clone())));
            for routine in self.routines::<DB>(connection, called).await? {
                let mut mentions = Mentions::of(DB::SQL, &routine.body);
                let in_own_path =
                    mentions.tables.iter().filter(|it| it.schema.is_none()).flat_map(|it| {
                        let schemas = routine.schemas.iter().flatten().cloned();
                        schemas.map(|schema| Name { schema, name: it.name.clone() })
                    });
                mentions.tables.extend(Vec::from_iter(in_own_path));
                next.push((mentions, true));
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

    /// A view or a routine may run as its owner, to whom the policies could apply.
    fn depends_on_connection(
        &self,
        table: &Table,
        definition: Option<&Mentions>,
        is_indirect: bool,
    ) -> Option<String> {
        let (catalog, name) = (&table.catalog, table.catalog.table_name());
        if definition.is_some_and(|it| it.reads_session) && !self.is_single_tenant {
            return Some(format!(
                "queries on {name} are not cached, since that view reads the session's user or settings; \
                 if those are the same for every caller, set `Db::builder(..).single_tenant(true)`"
            ));
        }
        let applies =
            is_indirect && catalog.has_row_security || self.report.row_security_applies(catalog);
        applies.then(|| self.row_security_cause(catalog)).flatten()
    }
}
