//! Capture on Postgres.
//!
//! Besides the outbox, the trigger appends each change to a transaction-local setting, which
//! savepoints roll back. `commit()` reads that and not the table, where a scan would make all
//! SERIALIZABLE transactions conflict.

use std::collections::HashSet;

use async_trait::async_trait;
use larder_core::Result;
use sqlx::{PgConnection, Postgres};

use super::status::{Expected, object_name, signature};
use crate::catalog::Catalog;
use crate::dialect::outbox::{FORMAT, Record, insert_guards};
use crate::dialect::postgres::trigger_on;
use crate::dialect::{Driver, Saved, Sql, Syntax, TriggerStatus, Triggers, Watched};

const READ_LOG: &str = "current_setting('larder.captured', true)";

/// A few hundred rows. Past this, each table that is written gets one row that stands for all.
const LONGEST_LOG: usize = 65_536;

const ROWS: &str = "larder_capture";
const TRUNCATE: &str = "larder_capture_truncate";

#[async_trait]
impl Triggers for Postgres {
    fn create_triggers(table: Watched<'_>, outbox: &str) -> String {
        triggers(table, outbox)
    }

    fn check_triggers(table: Watched<'_>) -> TriggerStatus {
        Expected::new(signs(table.catalog)).check::<Self>(table)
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
            if outbox.is_some() {
                read_log(&Self::text(row, 1)?.unwrap_or_default(), &mut saved);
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
    captured text;
    change text;
    outbox_id bigint;
BEGIN
    IF current_setting('{setting}', true) = 'whole' THEN
        RETURN NULL;
    END IF;
    captured := coalesce({READ_LOG}, '');
    IF TG_OP = 'TRUNCATE' OR octet_length(captured) > {LONGEST_LOG} THEN
        PERFORM set_config('{setting}', 'whole', true);
    ELSE
        change := json_build_object(
            'old', CASE WHEN TG_OP <> 'INSERT' THEN {old} END,
            'new', CASE WHEN TG_OP <> 'DELETE' THEN {new} END);
    END IF;
    INSERT INTO {outbox} (format, table_schema, table_name, payload)
        VALUES ({FORMAT}, {schema}, {table_name}, change) RETURNING id INTO outbox_id;
    PERFORM set_config('larder.captured',
        captured || json_build_array(outbox_id, {FORMAT}, {schema}, {table_name}, change) || chr(10), true);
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

fn read_log(log: &str, saved: &mut Saved) {
    type Line = (i64, i64, String, String, Option<String>);
    for line in log.lines() {
        let parsed: Result<Line, _> = serde_json::from_str(line);
        saved.captured.push(parsed.map_or(
            Record::Unknown,
            |(id, format, schema, table, payload)| {
                saved.ids.push(id);
                Record::parse(format, Some(schema), Some(table), payload)
            },
        ));
    }
}
