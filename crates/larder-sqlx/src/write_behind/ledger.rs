//! What the database records: how far each buffer has been applied, and which rows were set
//! directly while an older value may have been waiting.

use std::collections::HashMap;

use larder_core::write_behind::BatchId;
use larder_core::{ErrorKind, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::catalog::TableName;
use crate::dialect::Dialect;
use crate::dialect::Sql;

const FORMAT: i64 = 1;

/// A stream lasts until Redis restarts or fails over, so this covers any snapshot worth loading.
const MOST_STREAMS: usize = 100;

/// The names of the two tables, qualified and quoted.
pub(super) struct Ledger {
    flushes: String,
    direct_writes: String,
}

/// The last batch of each stream, latest first.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Applied(Vec<Progress>);

#[derive(Deserialize, Serialize)]
struct Progress {
    stream: u64,
    batch: u64,
    /// The last encoded id that has been dealt with, unless that is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    through: Option<Vec<u8>>,
}

impl Applied {
    pub fn covers(&self, batch: BatchId, id: &[u8]) -> bool {
        self.0.iter().find(|last| last.stream == batch.stream).is_some_and(|last| {
            batch.number < last.batch
                || batch.number == last.batch
                    && last.through.as_deref().is_none_or(|through| id <= through)
        })
    }

    pub fn advance(&mut self, batch: BatchId, through: Option<Vec<u8>>) {
        self.0.retain(|last| last.stream != batch.stream);
        self.0.insert(0, Progress { stream: batch.stream, batch: batch.number, through });
        self.0.truncate(MOST_STREAMS);
    }
}

/// When each of some rows was last set directly.
#[derive(Default)]
pub(super) struct DirectWrites(HashMap<String, i64>);

impl DirectWrites {
    pub fn supersede(&self, id: &[u8], at: i64) -> bool {
        self.0.get(&row_key(id)).is_some_and(|&direct| at <= direct)
    }
}

fn row_key(id: &[u8]) -> String {
    format!("{:032x}", xxh3_128(id))
}

impl Ledger {
    pub async fn find<DB: Dialect>(connection: &mut DB::Connection) -> Result<Self> {
        Ok(Self {
            flushes: find_table::<DB>(connection, "larder_flushes").await?,
            direct_writes: find_table::<DB>(connection, "larder_direct_writes").await?,
        })
    }

    /// Makes the flushers of a buffer take turns.
    pub async fn lock<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        buffer: &str,
    ) -> Result<Applied> {
        let mut insert =
            Sql::new(format!("INSERT INTO {} (buffer, format, applied) VALUES (", self.flushes));
        insert.bind_text(buffer)?.push(&format!(", {FORMAT}, '[]')"));
        insert.push(&DB::unless_taken(&["buffer"]));
        DB::execute(connection, insert).await?;
        self.read::<DB>(connection, buffer, DB::FOR_UPDATE).await
    }

    pub async fn read<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        buffer: &str,
        locking: &str,
    ) -> Result<Applied> {
        let mut select =
            Sql::new(format!("SELECT format, applied FROM {} WHERE buffer = ", self.flushes));
        select.bind_text(buffer)?.push(locking);
        let rows = DB::fetch(connection, select).await?;
        let Some(row) = rows.first() else { return Ok(Applied::default()) };
        let is_known = DB::integer(row, 0)? == FORMAT;
        let applied = DB::text(row, 1)?.filter(|_| is_known);
        applied.and_then(|json| serde_json::from_str(&json).ok()).ok_or_else(|| {
            ErrorKind::Setup.error(format!(
                "this release cannot read the row of `{buffer}` in `larder_flushes`"
            ))
        })
    }

    pub async fn save<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        buffer: &str,
        applied: &Applied,
    ) -> Result<()> {
        let json = serde_json::to_string(applied).map_err(larder_core::Error::other)?;
        let mut update = Sql::new(format!("UPDATE {} SET applied = ", self.flushes));
        update.bind_text(&json)?.push(" WHERE buffer = ").bind_text(buffer)?;
        DB::execute(connection, update).await.map(drop)
    }

    /// To be called under the lock of the row.
    pub async fn note_direct_write<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        buffer: &str,
        id: &[u8],
        at: i64,
    ) -> Result<()> {
        let (table, key) = (&self.direct_writes, row_key(id));
        let mut insert =
            Sql::new(format!("INSERT INTO {table} (buffer, row_key, written_at) VALUES ("));
        insert.bind_text(buffer)?.push(", ").bind_text(&key)?.push(", 0)");
        insert.push(&DB::unless_taken(&["buffer", "row_key"]));
        DB::execute(connection, insert).await?;

        let time = |arguments: &mut DB::Arguments| DB::add_integer(arguments, at);
        let mut update = Sql::new(format!("UPDATE {table} SET written_at = "));
        update.bind(time)?.push(" WHERE buffer = ").bind_text(buffer)?;
        update.push(" AND row_key = ").bind_text(&key)?.push(" AND written_at < ").bind(time)?;
        DB::execute(connection, update).await.map(drop)
    }

    pub async fn direct_writes<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        buffer: &str,
        ids: &[&[u8]],
    ) -> Result<DirectWrites> {
        if ids.is_empty() {
            return Ok(DirectWrites::default());
        }
        let table = &self.direct_writes;
        let mut select =
            Sql::new(format!("SELECT row_key, written_at FROM {table} WHERE buffer = "));
        select.bind_text(buffer)?.push(" AND row_key IN ");
        select.bind_list(ids.len(), &|at, arguments| DB::add_text(arguments, &row_key(ids[at])))?;
        let rows = DB::fetch(connection, select).await?;
        let parse = |row| Ok((DB::text(row, 0)?.unwrap_or_default(), DB::integer(row, 1)?));
        rows.iter().map(parse).collect::<Result<_>>().map(DirectWrites)
    }

    pub async fn forget_direct_writes<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        buffer: &str,
        before: i64,
    ) -> Result<()> {
        let mut delete = Sql::new(format!("DELETE FROM {} WHERE buffer = ", self.direct_writes));
        delete.bind_text(buffer)?.push(" AND written_at < ");
        delete.bind(|arguments| DB::add_integer(arguments, before))?;
        DB::execute(connection, delete).await.map(drop)
    }
}

async fn find_table<DB: Dialect>(connection: &mut DB::Connection, name: &str) -> Result<String> {
    let catalog = DB::describe(connection, &TableName::new(None, name)).await?;
    catalog.map(|catalog| catalog.table_name().quoted::<DB>()).ok_or_else(|| {
        ErrorKind::Setup.error(format!(
            "write-behind needs the table `{name}`; call `larder::migrate(&pool)`, or copy Larder's SQL into your migrations"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_is_the_released_json_and_keeps_the_latest_streams() {
        let batch = |stream, number| BatchId { stream, number };
        let mut applied = Applied::default();
        applied.advance(batch(7, 1), None);
        applied.advance(batch(8, 3), Some(vec![5]));
        assert_eq!(
            serde_json::to_string(&applied).unwrap(),
            r#"[{"stream":8,"batch":3,"through":[5]},{"stream":7,"batch":1}]"#
        );
        assert!(applied.covers(batch(8, 2), &[9]) && applied.covers(batch(8, 3), &[5]));
        assert!(!applied.covers(batch(8, 3), &[6]) && !applied.covers(batch(7, 2), &[0]));

        (100..199).for_each(|stream| applied.advance(batch(stream, 1), None));
        assert!(applied.covers(batch(8, 2), &[0]) && !applied.covers(batch(7, 1), &[0]));
    }
}
