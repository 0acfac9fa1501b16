//! Outbox rows, format 1.
//!
//! | `table_name` | `payload` | Meaning |
//! |---|---|---|
//! | NULL | guard names, one a line | what a commit declared |
//! | a table | `{"old": image, "new": image}` | a captured row; either image may be absent or null |
//! | a table | NULL | any of its rows may have changed |

use larder_core::Result;
use larder_core::guard::Guard;

use crate::dialect::Driver;
use crate::schema::{Change, TableName};
use crate::sql::Sql;

pub(crate) const FORMAT: i64 = 1;

/// What [`Record::from_row`] reads.
pub(crate) const RECORD_COLUMNS: &str = "format, table_schema, table_name, payload";

#[derive(Debug)]
pub enum Record {
    Guards(Vec<Guard>),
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
            (FORMAT, None, Some(names)) => Self::Guards(names.lines().map(Guard::named).collect()),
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

pub(crate) fn guards_payload(guards: &[Guard]) -> String {
    guards.iter().map(Guard::name).collect::<Vec<_>>().join("\n")
}

pub(crate) fn insert_guards<DB: Driver>(outbox: &str, payload: &str) -> Result<Sql<DB>> {
    let mut sql = Sql::new("");
    push_insert_guards(&mut sql, outbox, payload)?;
    Ok(sql)
}

pub(crate) fn push_insert_guards<DB: Driver>(
    sql: &mut Sql<DB>,
    outbox: &str,
    payload: &str,
) -> Result<()> {
    sql.push(&format!("INSERT INTO {outbox} (format, payload) VALUES ({FORMAT}, "));
    sql.bind_text(payload)?.push(")");
    Ok(())
}

/// Ends a statement on the outbox with the condition that picks these rows.
pub(crate) fn with_ids<DB: Driver>(statement: String, ids: &[i64]) -> Result<Sql<DB>> {
    let mut sql = Sql::new(statement + " WHERE id IN ");
    sql.bind_list(ids.len(), &|at, arguments| DB::add_integer(arguments, ids[at]))?;
    Ok(sql)
}
