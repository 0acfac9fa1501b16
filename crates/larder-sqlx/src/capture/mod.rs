//! Capture: triggers that write every change of a table to the outbox, whoever makes it.
//!
//! Each database has a file with its triggers, and with the way in which a commit finds the rows that
//! they wrote in its own transaction. Their text is a stored format: see `status`.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
mod status;

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;

use larder_core::{Cached, ErrorKind, Result};
use sqlx::Pool;

use crate::catalog::{Catalog, TableName};
use crate::dialect::Dialect;
use crate::outbox::{Tables, run_setup};
use crate::schema::{KeyRecord, Schema, Table};

/// The tables whose every write Larder sees, through triggers.
///
/// On a captured table, raw SQL in a [`Tx`](crate::Tx) invalidates only the rows that it changed,
/// and SQL from anywhere else is seen within a second. Put [`sql`](Self::sql) in a migration or call
/// [`install`](Self::install), and give the same list to [`DbBuilder::capture`](crate::DbBuilder::capture)
/// so that start-up notices triggers that are missing or out of date.
///
/// ```
/// # use larder_docs::*; run(async |db| { let pool = db.pool().clone();
/// let capture = larder::Capture::new().model::<Product>();
/// capture.install(&pool).await?;
/// let cache = larder::Cache::builder("shop").build().await?;
/// let db = larder::Db::builder(pool, cache).capture(capture).build().await?;
/// # Ok(()) });
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Capture {
    tables: Vec<TableName>,
    /// `None` is the one where the pool creates tables.
    schemas: Vec<Option<String>>,
}

impl Capture {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds every table that the pool's default schema has when the list is used. Install the triggers
    /// after each migration that adds one.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| { let pool = db.pool().clone();
    /// larder::Capture::new().all_tables().install(&pool).await?;
    /// # Ok(()) });
    /// ```
    pub fn all_tables(mut self) -> Self {
        self.schemas.push(None);
        self
    }

    /// Like [`all_tables`](Self::all_tables), in another schema.
    pub fn all_tables_in(mut self, schema: &str) -> Self {
        self.schemas.push(Some(schema.to_owned()));
        self
    }

    /// Adds the table of a model. The triggers serve all the program's models of that table.
    pub fn model<M: Cached>(self) -> Self {
        self.with(TableName::of(M::model()))
    }

    /// Adds a table that has no model, such as a link table that queries depend on.
    pub fn table(self, table: &str) -> Self {
        self.with(TableName::new(None, table))
    }

    /// Like [`table`](Self::table), in another schema.
    pub fn table_in(self, schema: &str, table: &str) -> Self {
        self.with(TableName::new(Some(schema), table))
    }

    /// The SQL that creates or replaces the triggers. The tables, and Larder's own, must exist.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| { let pool = db.pool().clone();
    /// println!("{}", larder::Capture::new().table("products").sql(&pool).await?);
    /// # Ok(()) });
    /// ```
    pub async fn sql<DB: Dialect>(&self, pool: &Pool<DB>) -> Result<String> {
        script(pool, &self.describe(&schema_of(pool).await?, pool).await?).await
    }

    /// Creates the triggers that are missing or out of date. Safe to call on every start.
    pub async fn install<DB: Dialect>(&self, pool: &Pool<DB>) -> Result<()> {
        let mut outdated = self.describe(&schema_of(pool).await?, pool).await?;
        outdated.retain(|table| {
            table.has_old_triggers
                || table.triggers.gives_up_early
                || table.triggers.fault.is_some()
        });
        if outdated.is_empty() {
            return Ok(());
        }
        if let Err(error) = run_setup(pool, script(pool, &outdated).await?).await
            && !error.downcast_ref().is_some_and(DB::is_trigger_taken)
        {
            return Err(error);
        }
        let fix =
            "a table that had this name before may still hold them; drop its `larder_` triggers";
        self.require(&schema_of(pool).await?, pool, fix).await
    }

    pub(crate) async fn verify<DB: Dialect>(&self, schema: &Schema, pool: &Pool<DB>) -> Result<()> {
        self.require(schema, pool, "run `Capture::install`, or put `Capture::sql` in a migration")
            .await
    }

    async fn require<DB: Dialect>(
        &self,
        schema: &Schema,
        pool: &Pool<DB>,
        fix: &str,
    ) -> Result<()> {
        for table in self.describe(schema, pool).await? {
            if let Some(fault) = &table.triggers.fault {
                let name = table.catalog.table_name();
                return Err(ErrorKind::Setup.error(format!("on {name}, {fault}; {fix}")));
            }
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.schemas.is_empty()
    }

    /// The listed tables, and those whose cascades would get past their triggers.
    async fn describe<DB: Dialect>(
        &self,
        schema: &Schema,
        pool: &Pool<DB>,
    ) -> Result<Vec<Arc<Table>>> {
        let mut names: VecDeque<TableName> = self.tables.iter().cloned().collect();
        for name in &self.schemas {
            names.extend(tables_of(schema, pool, name.as_deref()).await?);
        }
        let mut tables: Vec<Arc<Table>> = Vec::new();
        while let Some(name) = names.pop_front() {
            let table = schema.table(pool, &name).await?;
            if let Some(only) = DB::CAPTURES_ONLY_IN.filter(|only| table.catalog.schema != *only) {
                return Err(ErrorKind::Setup.error(format!(
                    "{name} cannot be captured, since only triggers in `{only}` reach the outbox; \
                     write it in a `Tx`, where `Tx::invalidate_table_in` can name it"
                )));
            }
            if tables.iter().all(|known| known.catalog.table_name() != table.catalog.table_name()) {
                names.extend(table.catalog.silent_writers.iter().cloned());
                tables.push(table);
            }
        }
        Ok(tables)
    }

    fn with(mut self, table: TableName) -> Self {
        self.tables.push(table);
        self
    }
}

/// Triggers report the keys of other programs too, if this user may read the record.
async fn schema_of<DB: Dialect>(pool: &Pool<DB>) -> Result<Schema> {
    let connection = &mut *pool.acquire().await?;
    let recorded = async {
        let tables = Tables::find::<DB>(connection).await.ok()??;
        let record = KeyRecord::open::<DB>(connection, &tables.meta).await.ok()?;
        if !tables.owner::<DB>(connection).await.ok()?.awaits_upgrade() {
            record.set_followed();
        }
        Some(record)
    };
    Ok(Schema::without_cache(recorded.await.unwrap_or_else(|| KeyRecord::in_memory(true))))
}

/// Those that can be cached.
async fn tables_of<DB: Dialect>(
    schema: &Schema,
    pool: &Pool<DB>,
    name: Option<&str>,
) -> Result<Vec<TableName>> {
    let connection = &mut *pool.acquire().await?;
    let name = match name {
        Some(name) => name.to_owned(),
        None => DB::session(connection).await?.schemas.into_iter().next().unwrap_or_default(),
    };
    let listed = DB::tables(connection, slice::from_ref(&name)).await?;
    if listed.is_empty() {
        return Err(ErrorKind::Setup.error(format!(
            "the schema `{name}` has no tables to capture; check the name and its case, and that migrations have run"
        )));
    }
    let mut tables = Vec::new();
    for name in listed.into_iter().filter(|name| !name.is_bookkeeping()) {
        let Some(table) = schema.find_table::<DB>(connection, &name).await? else { continue };
        let Catalog { is_view, parents, engine_without_transactions, .. } = &table.catalog;
        if !is_view && parents.is_empty() && engine_without_transactions.is_none() {
            tables.push(name);
        }
    }
    Ok(tables)
}

async fn script<DB: Dialect>(pool: &Pool<DB>, tables: &[Arc<Table>]) -> Result<String> {
    let outbox = Tables::require::<DB>(&mut *pool.acquire().await?).await?.outbox;
    Ok(tables
        .iter()
        .map(|table| DB::create_triggers(table.to_capture(), &outbox))
        .collect::<Vec<_>>()
        .join("\n"))
}
