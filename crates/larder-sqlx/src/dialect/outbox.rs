//! Outbox rows, format 1, and the SQL for them that all databases share.
//!
//! | `table_name` | `payload` | Meaning |
//! |---|---|---|
//! | NULL | guard names and versions of the record, one a line | what a commit declared |
//! | a table | `{"old": image, "new": image}` | a captured row; either image may be absent or null |
//! | a table | NULL | any of its rows may have changed |

use larder_core::Result;
use larder_core::guard::{Guard, TableGuards};

use super::{Change, Driver, Sql};
use crate::catalog::TableName;

pub(crate) const FORMAT: i64 = 1;

/// From 1,000 on, MariaDB makes a join of the list, which may scan the table.
pub(crate) const IDS_PER_STATEMENT: usize = 512;

/// What [`Record::from_row`] reads.
pub(crate) const RECORD_COLUMNS: &str = "format, table_schema, table_name, payload";

/// The version of a table's record that a commit followed. Release 0.1 takes its line for a guard.
#[derive(Debug)]
pub struct Written {
    pub table: TableGuards,
    pub version: u64,
}

impl Written {
    fn line(&self) -> String {
        format!("w:{}:{:x}", self.table.spelling(), self.version)
    }

    fn parse(line: &str) -> Option<Self> {
        let (table, version) = line.strip_prefix("w:")?.split_once(':')?;
        let version = u64::from_str_radix(version, 16).ok()?;
        Some(Self { table: TableGuards::spelled(table), version })
    }
}

#[derive(Debug)]
pub enum Record {
    Guards(Vec<Guard>, Vec<Written>),
    /// A change with no image stands for the whole table.
    Captured(TableName, Change),
    /// From a later release: it could mean anything.
    Unknown,
}

impl Record {
    pub fn parse(
        format: i64,
        schema: Option<String>,
        table: Option<String>,
        payload: Option<String>,
    ) -> Self {
        match (format, table, payload) {
            (FORMAT, None, Some(lines)) => Self::Guards(
                lines.lines().filter(|line| !line.starts_with("w:")).map(Guard::named).collect(),
                lines.lines().filter_map(Written::parse).collect(),
            ),
            (FORMAT, Some(name), payload) => {
                let change = payload.and_then(|payload| serde_json::from_str(&payload).ok());
                Self::Captured(TableName { schema, name }, change.unwrap_or_default())
            }
            _ => Self::Unknown,
        }
    }

    pub fn from_row<DB: Driver>(row: &DB::Row) -> Result<Self> {
        Ok(Self::parse(
            DB::integer(row, 0)?,
            DB::text(row, 1)?,
            DB::text(row, 2)?,
            DB::text(row, 3)?,
        ))
    }
}

/// Where the outbox's ids have got to, and which lower ones may still appear.
#[derive(Debug)]
pub struct OutboxEnd {
    /// Above every id that had been given out.
    pub id: i64,
    pub uncommitted: Uncommitted,
}

/// What a database tells about outbox rows that have not been committed.
#[derive(Debug)]
pub enum Uncommitted {
    /// The transactions that may have some. An empty name stands for any of them.
    Writers(Vec<String>),
    /// The lowest id of any row, committed or not.
    From(Option<i64>),
}

pub(crate) fn guards_payload(guards: &[Guard], written: &[Written]) -> String {
    let written = Vec::from_iter(written.iter().map(Written::line));
    Vec::from_iter(guards.iter().map(Guard::name).chain(written.iter().map(String::as_str)))
        .join("\n")
}

pub(crate) fn insert_guards<DB: Driver>(outbox: &str, payload: &str) -> Result<Sql<DB>> {
    let mut sql = Sql::new(format!("INSERT INTO {outbox} (format, payload) VALUES ({FORMAT}, "));
    sql.bind_text(payload)?.push(")");
    Ok(sql)
}

/// Ends a statement on the outbox with the condition that picks these rows.
pub(crate) fn with_ids<DB: Driver>(statement: String, ids: &[i64]) -> Result<Sql<DB>> {
    let mut sql = Sql::new(statement + " WHERE id IN ");
    sql.bind_list(ids.len(), &|at, arguments| DB::add_integer(arguments, ids[at]))?;
    Ok(sql)
}
