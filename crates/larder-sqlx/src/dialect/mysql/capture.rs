//! Capture on MySQL and MariaDB.
//!
//! The triggers list the ids of their outbox rows in a session variable, which `begin()` empties.
//! `commit()` reads those rows by id, so that it locks no range and skips what a savepoint undid.

use larder_core::Result;
use sqlx::{MySql, MySqlConnection};
use xxhash_rust::xxh3::xxh3_64;

use crate::changes::MOST_ROWS;
use crate::dialect::{Driver, Saved, Syntax};
use crate::outbox::{FORMAT, IDS_PER_STATEMENT, RECORD_COLUMNS, Record};
use crate::schema::signature::{object_name, signature};
use crate::schema::{Catalog, Table};
use crate::sql::Sql;

/// A few thousand ids. Past this the list names only tables, as `schema.table` in hex.
const LONGEST_LIST: usize = 32_768;

const EVENTS: [&str; 3] = ["INSERT", "UPDATE", "DELETE"];

/// DDL is not transactional here. So a trigger is named after its text, and is created before the
/// one that it replaces is dropped.
pub(super) fn triggers(table: &Table, outbox: &str) -> String {
    let catalog = &table.catalog;
    let schema = format!("{}.", MySql::quote(&catalog.schema));
    // A database has other names in development and in production, so it is named only if it must be.
    let (schema, outbox) =
        outbox.strip_prefix(&schema).map_or((schema.as_str(), outbox), |outbox| ("", outbox));
    let old = format!("'old', {}", table.image_sql::<MySql>("OLD."));
    let new = format!("'new', {}", table.image_sql::<MySql>("NEW."));
    let both = format!("{old}, {new}");
    let (mut sql, mut obsolete) = (String::new(), catalog.capture_triggers.clone());
    for (event, images) in EVENTS.into_iter().zip([new, both, old]) {
        let body = body(catalog, outbox, &images);
        let name = format!(
            "{}_{}_{:08x}",
            object_name(catalog),
            event.to_lowercase(),
            xxh3_64(body.as_bytes()) as u32
        );
        sql += &format!(
            "CREATE TRIGGER IF NOT EXISTS {schema}{name} AFTER {event} ON {schema}{} FOR EACH ROW {body};\n",
            MySql::quote(&catalog.name)
        );
        obsolete.retain(|trigger| *trigger != name);
    }
    for trigger in obsolete {
        sql += &format!("DROP TRIGGER IF EXISTS {schema}{};\n", MySql::quote(&trigger));
    }
    sql
}

/// A statement that writes many rows gets one outbox row that stands for the rest. Variables outlive
/// a rollback, so the count starts again with each statement, which its start time tells from the
/// last. A time in whole seconds has been fixed by `SET timestamp`, and tells nothing.
///
/// The signature is no comment, since clients strip those.
fn body(catalog: &Catalog, outbox: &str, images: &str) -> String {
    let state = format!("@{}", object_name(catalog));
    let (signature, source) = (signature(catalog), source(catalog));
    let table = format!("CONCAT(' ', HEX(DATABASE()), '.{} ')", hex::encode(&catalog.name));
    format!(
        "BEGIN
    DO '{signature}';
    SET {state}_rows = IF({state}_of <=> CONCAT(DATABASE(), NOW(6)) AND MICROSECOND(NOW(6)) > 0, {state}_rows + 1, 0);
    SET {state}_of = CONCAT(DATABASE(), NOW(6));
    IF {state}_rows <= {MOST_ROWS} THEN
        INSERT INTO {outbox} (format, table_schema, table_name, payload)
        VALUES ({FORMAT}, {source}, IF({state}_rows < {MOST_ROWS}, JSON_OBJECT({images}), NULL));
        IF LENGTH(@larder_captured) <= {LONGEST_LIST} THEN
            SET @larder_captured = CONCAT(@larder_captured, LAST_INSERT_ID(), ' ');
        ELSEIF LOCATE({table}, @larder_captured) = 0 THEN
            SET @larder_captured = CONCAT(@larder_captured, {table});
        END IF;
    END IF;
END"
    )
}

/// In a trigger, `DATABASE()` is that of its table.
fn source(catalog: &Catalog) -> String {
    format!("DATABASE(), {}", MySql::literal(&catalog.name))
}

pub(super) fn trigger_for(event: &str) -> String {
    format!("AFTER {event};")
}

pub(super) fn signs(catalog: &Catalog) -> Vec<String> {
    // A renamed table keeps triggers that report its old name.
    EVENTS.into_iter().map(trigger_for).chain([source(catalog)]).collect()
}

/// What triggers have written to the outbox in this transaction.
pub(super) async fn collect(connection: &mut MySqlConnection, outbox: &str) -> Result<Saved> {
    let rows = MySql::fetch(connection, Sql::new("SELECT CAST(@larder_captured AS CHAR)")).await?;
    let list = rows.first().map(|row| MySql::text(row, 0)).transpose()?.flatten();
    let list = list.unwrap_or_default();
    let ids: Vec<i64> = list.split(' ').filter_map(|id| id.parse().ok()).collect();
    let mut saved =
        Saved { ids: Vec::new(), captured: list.split(' ').filter_map(whole_table).collect() };
    for ids in ids.chunks(IDS_PER_STATEMENT) {
        let select = on_rows(&format!("SELECT {RECORD_COLUMNS}, id"), outbox, ids)?;
        for row in MySql::fetch(connection, select).await? {
            saved.captured.push(Record::from_row::<MySql>(&row)?);
            saved.ids.push(MySql::integer(&row, 4)?);
        }
    }
    Ok(saved)
}

/// Ends a statement with a join that reaches only these rows. For `id IN (..)` MariaDB scans a small
/// table even under FORCE INDEX, and a scan that locks would wait for every open transaction.
pub(super) fn on_rows(statement: &str, outbox: &str, ids: &[i64]) -> Result<Sql<MySql>> {
    let mut sql = Sql::new(format!("{statement} FROM ("));
    // Lists of all lengths share a few prepared statements.
    for (at, &id) in ids.iter().cycle().take(ids.len().next_power_of_two()).enumerate() {
        sql.separate(at, " UNION ").push("SELECT CAST(");
        sql.bind(|arguments| MySql::add_integer(arguments, id))?.push(" AS SIGNED) AS wanted");
    }
    sql.push(&format!(") AS listed STRAIGHT_JOIN {outbox} FORCE INDEX (PRIMARY) ON id = wanted"));
    Ok(sql)
}

fn whole_table(item: &str) -> Option<Record> {
    let text = |digits| String::from_utf8(hex::decode(digits).ok()?).ok();
    let (schema, table) = item.split_once('.')?;
    Some(Record::parse(FORMAT, text(schema), text(table), None))
}
