//! Replicas on MySQL and MariaDB, by their GTIDs.

use std::collections::BTreeMap;

use async_trait::async_trait;
use larder_core::{ErrorKind, Result};
use sqlx::{MySql, MySqlConnection};

use crate::dialect::{Driver, Position, Sessions, Sql, Syntax};

/// Each server runs one of the two comments.
const POSITION: &str = "SELECT CAST(DATABASE() AS CHAR), CAST(
    /*M! IF(@@log_bin, @@gtid_binlog_pos, '') */
    /*!80000 IF(@@gtid_mode = 'ON', @@global.gtid_executed, '') */ AS CHAR)";

/// NULL if a filter may leave rows out.
const REPLAYED: &str = "SELECT CAST(DATABASE() AS CHAR), CAST(
    /*M! IF(CONCAT_WS('', @@replicate_do_db, @@replicate_ignore_db, @@replicate_do_table, @@replicate_ignore_table,
                      @@replicate_wild_do_table, @@replicate_wild_ignore_table) = '', @@gtid_slave_pos, NULL) */
    /*!80000 IF(EXISTS (SELECT 1 FROM performance_schema.replication_applier_filters), NULL, @@global.gtid_executed) */
    AS CHAR)";

#[async_trait]
impl Sessions for MySql {
    /// InnoDB takes the snapshot at the first read of a table.
    const BEGIN_ON_REPLICA: Option<&'static str> = Some(Self::BEGIN_SNAPSHOT);

    async fn position(connection: &mut MySqlConnection) -> Result<Position> {
        let position = ask(connection, POSITION, Gaps::Skip).await?;
        let no_gtids = "the primary logs no GTIDs; turn on `log_bin`, and on MySQL `gtid_mode`";
        if position.streams.is_empty() {
            Err(ErrorKind::Setup.error(no_gtids))
        } else {
            Ok(position)
        }
    }

    async fn replayed(connection: &mut MySqlConnection) -> Result<Position> {
        ask(connection, REPLAYED, Gaps::Stop).await
    }
}

/// A replica that applies transactions in parallel has gaps for a while.
#[derive(Clone, Copy, PartialEq)]
enum Gaps {
    Skip,
    Stop,
}

async fn ask(
    connection: &mut MySqlConnection,
    query: &'static str,
    gaps: Gaps,
) -> Result<Position> {
    let row =
        MySql::fetch(connection, Sql::new(query)).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
    let gtids = MySql::text(&row, 1)?
        .ok_or_else(|| ErrorKind::Setup.error("it has replication filters"))?;
    let unreadable = || ErrorKind::Setup.error("its GTIDs have an unknown form");
    Ok(Position {
        history: vec![("database", MySql::text(&row, 0)?.unwrap_or_default())],
        streams: streams(&gtids, gaps).ok_or_else(unreadable)?,
        horizon: None,
    })
}

/// From MariaDB's `domain-server-number`, or MySQL's `uuid:1-5:7:tag:1-2`.
fn streams(gtids: &str, gaps: Gaps) -> Option<BTreeMap<String, u64>> {
    let mut streams = BTreeMap::new();
    for gtid in gtids.split(',').map(str::trim).filter(|gtid| !gtid.is_empty()) {
        let Some((server, parts)) = gtid.split_once(':') else {
            let (stream, number) = gtid.rsplit_once('-')?;
            streams.insert(stream.to_owned(), number.parse().ok()?);
            continue;
        };
        let mut stream = server.to_owned();
        for part in parts.split(':') {
            if !part.starts_with(|c: char| c.is_ascii_digit()) {
                stream = format!("{server}:{part}");
                continue;
            }
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            if gaps == Gaps::Skip || first == "1" {
                streams.insert(stream.clone(), last.parse().ok()?);
            }
        }
    }
    Some(streams)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_has_come_as_far_as_its_first_gap() {
        let listed = |gtids, gaps| {
            Vec::from_iter(
                streams(gtids, gaps).unwrap().into_iter().map(|(it, n)| format!("{it}={n}")),
            )
        };
        let of_mysql = "a-b:1-5:7-9:nightly:2,\nc-d:1";
        assert_eq!(listed(of_mysql, Gaps::Skip), ["a-b=9", "a-b:nightly=2", "c-d=1"]);
        assert_eq!(listed(of_mysql, Gaps::Stop), ["a-b=5", "c-d=1"]);
        assert_eq!(listed("0-1-100,2-7-3", Gaps::Stop), ["0-1=100", "2-7=3"]);
    }
}
