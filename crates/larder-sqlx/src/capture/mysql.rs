//! Capture on MySQL and MariaDB.
//!
//! The triggers list the ids of their outbox rows in a session variable, which `begin()` empties.
//! `commit()` reads those rows by id, so that it locks no range and skips what a savepoint undid.

use async_trait::async_trait;
use larder_core::Result;
use sqlx::{MySql, MySqlConnection};
use xxhash_rust::xxh3::xxh3_64;

use super::status::{Expected, object_name, signature};
use crate::catalog::Catalog;
use crate::dialect::mysql::{number, on_rows, trigger_for};
use crate::dialect::outbox::{FORMAT, IDS_PER_STATEMENT, RECORD_COLUMNS, Record, insert_guards};
use crate::dialect::{Driver, Saved, Sql, Syntax, TriggerStatus, Triggers, Watched};
use crate::schema::MOST_ROWS;

/// Where MariaDB's `IF NOT EXISTS` does nothing, MySQL's fails.
const TRIGGER_ON_OTHER_TABLE: u16 = 4100;

/// Holds [`MOST_ROWS`] ids of 12 digits. Past this the list names only tables, as `schema.table` in hex.
const LONGEST_LIST: usize = 65_536;

/// Rows of the outbox that an adopted transaction starts with.
const MOST_ADOPTED: usize = 5_000;

const EVENTS: [&str; 3] = ["INSERT", "UPDATE", "DELETE"];

#[async_trait]
impl Triggers for MySql {
    fn create_triggers(table: Watched<'_>, outbox: &str) -> String {
        triggers(table, outbox)
    }

    fn is_trigger_taken(error: &sqlx::Error) -> bool {
        number(error) == Some(TRIGGER_ON_OTHER_TABLE)
    }

    fn check_triggers(table: Watched<'_>) -> TriggerStatus {
        let if_patient = Some(format!("_rows <= {MOST_ROWS}"));
        Expected { reports, if_patient, ..Expected::new(signs(table.catalog)) }.check::<Self>(table)
    }

    /// The list may be left over from earlier transactions, or never have been begun. Then every captured
    /// row that this one can see stands in: any that is not its own has been committed.
    async fn adopt(connection: &mut MySqlConnection, outbox: &str) -> Result<bool> {
        // Not by its length, since the triggers of release 0.1 turn to tables sooner.
        let ids = match list(connection).await?.filter(|list| !list.contains('.')) {
            Some(list) => collect(connection, outbox, &list).await?.ids,
            None => {
                let captured = format!("FROM {outbox} WHERE table_name IS NOT NULL");
                let some = Sql::new(format!("SELECT id {captured} LIMIT {}", MOST_ADOPTED + 1));
                let rows = Self::fetch(connection, some).await?;
                rows.iter().map(|row| Self::integer(row, 0)).collect::<Result<_>>()?
            }
        };
        let list: String = ids.iter().take(MOST_ADOPTED).map(|id| format!("{id} ")).collect();
        Self::script(connection, format!("SET @larder_captured = '{list}'")).await?;
        Ok(ids.len() <= MOST_ADOPTED)
    }

    async fn save_to_outbox(
        connection: &mut MySqlConnection,
        outbox: Option<&str>,
        guards: Option<&str>,
    ) -> Result<Saved> {
        let Some(outbox) = outbox else { return Ok(Saved::default()) };
        let list = list(connection).await?.unwrap_or_default();
        let mut saved = collect(connection, outbox, &list).await?;
        if let Some(guards) = guards {
            let inserted = Self::execute(connection, insert_guards(outbox, guards)?).await?;
            saved.ids.extend(inserted.inserted_id);
        }
        Ok(saved)
    }
}

/// The catalogue garbles a name with a backtick in the text of a trigger.
fn reports(catalog: &Catalog, column: &str, member: &str) -> bool {
    if !column.contains('`') {
        return catalog.capture_has(member);
    }
    member.split(MySql::quote(column).as_str()).all(|part| catalog.capture_has(part))
}

/// DDL is not transactional here. So a trigger is named after its text, and is created before the
/// one that it replaces is dropped.
fn triggers(table: Watched<'_>, outbox: &str) -> String {
    let catalog = table.catalog;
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

fn signs(catalog: &Catalog) -> Vec<String> {
    // A renamed table keeps triggers that report its old name.
    EVENTS.into_iter().map(trigger_for).chain([source(catalog)]).collect()
}

async fn list(connection: &mut MySqlConnection) -> Result<Option<String>> {
    let rows = MySql::fetch(connection, Sql::new("SELECT CAST(@larder_captured AS CHAR)")).await?;
    Ok(rows.first().map(|row| MySql::text(row, 0)).transpose()?.flatten())
}

/// What triggers have written to the outbox in this transaction, by their list.
async fn collect(connection: &mut MySqlConnection, outbox: &str, list: &str) -> Result<Saved> {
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

fn whole_table(item: &str) -> Option<Record> {
    let text = |digits| String::from_utf8(hex::decode(digits).ok()?).ok();
    let (schema, table) = item.split_once('.')?;
    Some(Record::parse(FORMAT, text(schema), text(table), None))
}
