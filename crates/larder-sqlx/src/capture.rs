use larder_core::{Cached, ErrorKind, Result};
use sqlx::Pool;

use crate::dialect::Dialect;
use crate::outbox::{Tables, run_setup};
use crate::schema::{Catalog, Schema, TableName};

/// In the text of every trigger. The number is the format of the triggers.
pub(crate) const MARK: &str = "larder capture 1";

/// The tables whose every write Larder sees, through triggers.
///
/// On a captured table, raw SQL in a [`Tx`](crate::Tx) is invalidated before `commit()` returns,
/// and SQL from anywhere else within a second. Put [`sql`](Self::sql) in a migration or call
/// [`install`](Self::install), and give the same list to [`DbBuilder::capture`](crate::DbBuilder::capture)
/// so that start-up notices triggers that are missing or out of date.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Capture {
    tables: Vec<TableName>,
}

impl Capture {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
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
    pub async fn sql<DB: Dialect>(&self, pool: &Pool<DB>) -> Result<String> {
        let connection = &mut *pool.acquire().await?;
        let outbox = Tables::require::<DB>(connection).await?.outbox;
        let schema = Schema::new(false);
        let mut scripts = Vec::new();
        for name in &self.tables {
            scripts.push(DB::capture(&*schema.table_on::<DB>(connection, name).await?, &outbox));
        }
        Ok(scripts.join("\n"))
    }

    /// Creates the triggers that are missing or out of date. Safe to call on every start.
    pub async fn install<DB: Dialect>(&self, pool: &Pool<DB>) -> Result<()> {
        let schema = Schema::new(false);
        let mut outdated = Self::new();
        for name in &self.tables {
            if schema.table(pool, name).await?.capture_gap::<DB>().is_some() {
                outdated.tables.push(name.clone());
            }
        }
        if outdated.is_empty() { Ok(()) } else { run_setup(pool, outdated.sql(pool).await?).await }
    }

    pub(crate) async fn verify<DB: Dialect>(&self, schema: &Schema, pool: &Pool<DB>) -> Result<()> {
        for name in &self.tables {
            if let Some(gap) = schema.table(pool, name).await?.capture_gap::<DB>() {
                let fix = "run `Capture::install`, or put `Capture::sql` in a migration";
                return Err(ErrorKind::Setup.error(format!("on {name}, {gap}; {fix}")));
            }
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    fn with(mut self, table: TableName) -> Self {
        self.tables.push(table);
        self
    }
}

/// A name for the table's triggers that needs no quotes and fits every database's limit.
pub(crate) fn object_name(catalog: &Catalog) -> String {
    let legible = catalog.name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(24);
    let hash = xxhash_rust::xxh3::xxh3_64(catalog.name.as_bytes()) as u32;
    format!("larder_{}_{hash:08x}", legible.collect::<String>().to_lowercase())
}
