//! Capture on Postgres.
//!
//! Besides the outbox, the trigger appends each change to a transaction-local setting, which
//! savepoints roll back. `commit()` reads that and not the table, where a scan would make all
//! SERIALIZABLE transactions conflict.
//!
//! Each append copies the setting, so a long log goes on in further ones of a few rows each.

use std::collections::HashSet;

use async_trait::async_trait;
use larder_core::Result;
use sqlx::{PgConnection, Postgres};

use super::status::{Expected, object_name, signature};
use crate::catalog::Catalog;
use crate::dialect::outbox::{FORMAT, Record, insert_guards};
use crate::dialect::postgres::trigger_on;
use crate::dialect::{Driver, Saved, Sql, Syntax, TriggerStatus, Triggers, Watched};
use crate::schema::MOST_ROWS;

const READ_LOG: &str = "current_setting('larder.captured', true)";

/// A few hundred rows. Past this, the log gets only one line for each table, with the id [`CONTINUED`].
const LONGEST_LOG: usize = 65_536;

/// Says that the table's further rows are in other settings. Release 0.1 reads it as all of its rows.
const CONTINUED: i64 = 0;

/// Counts the further rows. Followed by `_` and a number, it names each setting that holds some.
const FURTHER: &str = "larder.further";
const ROWS_PER_SETTING: usize = 64;

const ROWS: &str = "larder_capture";
const TRUNCATE: &str = "larder_capture_truncate";

#[async_trait]
impl Triggers for Postgres {
    const LEAVES_CAPTURED_ROWS: bool = true;

    fn create_triggers(table: Watched<'_>, outbox: &str) -> String {
        triggers(table, outbox)
    }

    fn check_triggers(table: Watched<'_>) -> TriggerStatus {
        let if_patient = Some(FURTHER.to_owned());
        Expected { if_patient, ..Expected::new(signs(table.catalog)) }.check::<Self>(table)
    }

    async fn save_to_outbox(
        connection: &mut PgConnection,
        outbox: Option<&str>,
        guards: Option<&str>,
    ) -> Result<Saved> {
        let mut sql = match outbox.zip(guards) {
            Some((outbox, guards)) => insert_guards::<Self>(outbox, guards)?,
            None => Sql::new(""),
        };
        let wrote_row = !sql.text.is_empty();
        sql.push(if wrote_row { " RETURNING id, " } else { "SELECT 0::bigint, " }).push(READ_LOG);
        // COMMIT would report success after a failed statement. This one does not.
        let rows = Self::fetch(connection, sql).await?;
        let mut saved = Saved::default();
        for row in &rows {
            if outbox.is_some() && read_log(&Self::text(row, 1)?.unwrap_or_default(), &mut saved) {
                read_further_rows(connection, &mut saved).await?;
            }
            if wrote_row {
                saved.ids.push(Self::integer(row, 0)?);
            }
        }
        Ok(saved)
    }
}

fn triggers(table: Watched<'_>, outbox: &str) -> String {
    let catalog = table.catalog;
    let (name, signature) = (object_name(catalog), signature(catalog));
    // Tables of one name in two schemas must not share the setting.
    let setting = format!(
        "larder.{name}_{:08x}",
        xxhash_rust::xxh3::xxh3_64(catalog.schema.as_bytes()) as u32
    );
    let function = format!("{}.{name}", Postgres::quote(&catalog.schema));
    let (schema, table_name) =
        (Postgres::literal(&catalog.schema), Postgres::literal(&catalog.name));
    let (old, new) = (table.image_sql::<Postgres>("OLD."), table.image_sql::<Postgres>("NEW."));
    // The expression of a virtual column may name a column like one of the variables below.
    let has_virtual = catalog.columns.iter().any(|column| column.virtual_expression.is_some());
    let option = if has_virtual { "#variable_conflict use_column\n" } else { "" };
    let body = format!(
        "
-- {signature}
{option}DECLARE
    state text := coalesce(current_setting('{setting}', true), '');
    log_name text := 'larder.captured';
    further integer := 0;
    change text;
    outbox_id bigint;
BEGIN
    IF state = 'whole' THEN
        RETURN NULL;
    END IF;
    IF state <> 'continued' AND octet_length({READ_LOG}) > {LONGEST_LOG} THEN
        state := set_config('{setting}', 'continued', true);
        PERFORM set_config(log_name,
            {READ_LOG} || json_build_array({CONTINUED}, {FORMAT}, {schema}, {table_name}, NULL) || chr(10), true);
    END IF;
    IF state = 'continued' THEN
        further := coalesce(nullif(current_setting('{FURTHER}', true), ''), '0');
        PERFORM set_config('{FURTHER}', (further + 1)::text, true);
        log_name := '{FURTHER}_' || further / {ROWS_PER_SETTING};
    END IF;
    IF TG_OP = 'TRUNCATE' OR further >= {MOST_ROWS} THEN
        PERFORM set_config('{setting}', 'whole', true);
    ELSE
        change := json_build_object(
            'old', CASE WHEN TG_OP <> 'INSERT' THEN {old} END,
            'new', CASE WHEN TG_OP <> 'DELETE' THEN {new} END);
    END IF;
    INSERT INTO {outbox} (format, table_schema, table_name, payload)
        VALUES ({FORMAT}, {schema}, {table_name}, change) RETURNING id INTO outbox_id;
    PERFORM set_config(log_name, coalesce(current_setting(log_name, true), '')
        || json_build_array(outbox_id, {FORMAT}, {schema}, {table_name}, change) || chr(10), true);
    RETURN NULL;
END
"
    );
    let mut fence = "$larder$".to_owned();
    while body.contains(&fence) {
        fence.insert(1, '_');
    }
    // SECURITY DEFINER, so that those who may write the table need no rights on the outbox. Firing
    // takes no EXECUTE, which would let anyone run it, and so their own casts, from their own table.
    let mut sql = format!(
        "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger\n\
         LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {fence}{body}{fence};\n\
         REVOKE EXECUTE ON FUNCTION {function}() FROM PUBLIC;\n"
    );
    for (trigger, on) in needed(catalog) {
        let (events, each) = if trigger == ROWS {
            ("INSERT OR UPDATE OR DELETE", "ROW")
        } else {
            ("TRUNCATE", "STATEMENT")
        };
        sql += &format!(
            "DROP TRIGGER IF EXISTS {trigger} ON {on};\n\
             CREATE TRIGGER {trigger} AFTER {events} ON {on}\n    FOR EACH {each} EXECUTE FUNCTION {function}();\n"
        );
    }
    sql
}

/// Partitions inherit row triggers and nothing else; other children inherit none.
fn needed(catalog: &Catalog) -> Vec<(&'static str, String)> {
    let root = catalog.table_name().quoted::<Postgres>();
    let mut needed = vec![(ROWS, root.clone()), (TRUNCATE, root)];
    for (child, is_partition) in &catalog.children {
        needed.extend((!is_partition).then(|| (ROWS, child.quoted::<Postgres>())));
        needed.push((TRUNCATE, child.quoted::<Postgres>()));
    }
    needed
}

fn signs(catalog: &Catalog) -> Vec<String> {
    // Tools add partitions every day. The TRUNCATE of one is noticed as a change of the schema.
    let partitions = catalog.children.iter().filter(|(_, is_partition)| *is_partition);
    let partitions: HashSet<String> =
        partitions.map(|(name, _)| name.quoted::<Postgres>()).collect();
    let required = needed(catalog).into_iter().filter(|(_, on)| !partitions.contains(on));
    let mut signs: Vec<String> = required.map(|(trigger, on)| trigger_on(trigger, &on)).collect();
    // A renamed table keeps triggers that report its old name.
    signs.push(format!(
        "{}, {}",
        Postgres::literal(&catalog.schema),
        Postgres::literal(&catalog.name)
    ));
    signs
}

/// True if it is continued.
fn read_log(log: &str, saved: &mut Saved) -> bool {
    type Line = (i64, i64, String, String, Option<String>);
    let mut is_continued = false;
    for line in log.lines() {
        match serde_json::from_str::<Line>(line) {
            Ok((CONTINUED, ..)) => is_continued = true,
            Ok((id, format, schema, table, payload)) => {
                saved.ids.push(id);
                saved.captured.push(Record::parse(format, Some(schema), Some(table), payload));
            }
            Err(_) => saved.captured.push(Record::Unknown),
        }
    }
    is_continued
}

async fn read_further_rows(connection: &mut PgConnection, saved: &mut Saved) -> Result<()> {
    let settings = format!(
        "SELECT current_setting('{FURTHER}_' || n)
         FROM generate_series(0, (current_setting('{FURTHER}')::integer - 1) / {ROWS_PER_SETTING}) n"
    );
    for row in Postgres::fetch(connection, Sql::new(settings)).await? {
        read_log(&Postgres::text(&row, 0)?.unwrap_or_default(), saved);
    }
    Ok(())
}
