//! Capture on SQLite.
//!
//! REPLACE deletes the rows in its way without firing their triggers, so BEFORE triggers report
//! every row that the new one could replace.

use async_trait::async_trait;
use larder_core::Result;
use sqlx::{Sqlite, SqliteConnection};

use super::status::{Expected, object_name, signature};
use crate::catalog::Catalog;
use crate::dialect::outbox::{FORMAT, RECORD_COLUMNS, Record, insert_guards};
use crate::dialect::{Driver, Saved, Sql, Syntax, TriggerStatus, Triggers, Watched};
use crate::schema::MOST_ROWS;

const EVENTS: [&str; 5] =
    ["AFTER INSERT", "AFTER UPDATE", "AFTER DELETE", "BEFORE INSERT", "BEFORE UPDATE"];

#[async_trait]
impl Triggers for Sqlite {
    const CAPTURES_ONLY_IN: Option<&'static str> = Some("main");

    fn create_triggers(table: Watched<'_>, _outbox: &str) -> String {
        triggers(table)
    }

    fn check_triggers(table: Watched<'_>) -> TriggerStatus {
        let if_precise = read_inputs(table.catalog);
        Expected { if_precise, ..Expected::new(signs(table.catalog)) }.check::<Self>(table)
    }

    /// There is one writer at a time, so each captured row is this transaction's or committed.
    /// Taking over the committed ones only brings their invalidation forward.
    async fn take_captured(connection: &mut SqliteConnection, outbox: &str) -> Result<Vec<Record>> {
        let captured = format!("FROM {outbox} WHERE table_name IS NOT NULL");
        let some = format!("SELECT {RECORD_COLUMNS} {captured} LIMIT {}", MOST_ROWS + 1);
        let mut rows = Self::fetch(connection, Sql::new(some)).await?;
        if rows.len() > MOST_ROWS {
            let tables =
                format!("SELECT DISTINCT format, table_schema, table_name, NULL {captured}");
            rows = Self::fetch(connection, Sql::new(tables)).await?;
        }
        if !rows.is_empty() {
            Self::execute(connection, Sql::new(format!("DELETE {captured}"))).await?;
        }
        rows.iter().map(Record::from_row::<Self>).collect()
    }

    async fn save_to_outbox(
        connection: &mut SqliteConnection,
        outbox: Option<&str>,
        guards: Option<&str>,
    ) -> Result<Saved> {
        let mut saved = Saved::default();
        if let Some((outbox, guards)) = outbox.zip(guards) {
            saved.ids.extend(
                Self::execute(connection, insert_guards(outbox, guards)?).await?.inserted_id,
            );
        }
        Ok(saved)
    }
}

fn triggers(table: Watched<'_>) -> String {
    let catalog = table.catalog;
    let (on, signature) = (Sqlite::quote(&catalog.name), signature(catalog));
    let (old, new) = (table.image_sql::<Sqlite>("OLD."), table.image_sql::<Sqlite>("NEW."));
    let in_the_way = |condition: &str| match conflict(catalog) {
        Some(rows) => {
            let image = table.image_sql::<Sqlite>("existing.");
            format!("json_object('old', {image})\n    FROM ({rows}) AS existing{condition}")
        }
        None => "NULL".to_owned(),
    };
    let payloads = [
        format!("json_object('new', {new})"),
        format!("json_object('old', {old}, 'new', {new})"),
        format!("json_object('old', {old})"),
        in_the_way(""),
        in_the_way(&format!(" WHERE NOT ({})", same_row(catalog)))
            + &read_inputs(catalog).unwrap_or_default(),
    ];
    let mut sql = String::new();
    for (event, payload) in EVENTS.iter().zip(payloads) {
        let trigger =
            format!("{}.{}", Sqlite::quote(&catalog.schema), trigger_name(catalog, event));
        sql += &format!(
            "DROP TRIGGER IF EXISTS {trigger};\n\
             CREATE TRIGGER {trigger} {event} ON {on} BEGIN\n    \
                 -- {signature}\n    \
                 INSERT INTO larder_outbox (format, table_schema, table_name, payload)\n    \
                 SELECT {FORMAT}, {}, {}, {payload};\n\
             END;\n",
            Sqlite::literal(&catalog.schema),
            Sqlite::literal(&catalog.name),
        );
    }
    sql
}

/// Ends a statement, and begins one that does nothing. Before an update, SQLite computes `NEW`'s
/// generated columns from NULL in place of each column that is not assigned and no trigger reads.
fn read_inputs(catalog: &Catalog) -> Option<String> {
    let inputs = catalog.generated_key_inputs.iter();
    let inputs: Vec<String> = inputs.map(|name| format!("NEW.{}", Sqlite::quote(name))).collect();
    (!inputs.is_empty()).then(|| format!(";\n    SELECT {}", inputs.join(", ")))
}

fn trigger_name(catalog: &Catalog, event: &str) -> String {
    format!("{}_{}", object_name(catalog), event.to_lowercase().replace(' ', "_"))
}

/// Selects the rows that a new one could replace. `None` if an index on an expression makes that any
/// row. It is a union because SQLite uses no index for an OR of terms that have COLLATE.
fn conflict(catalog: &Catalog) -> Option<String> {
    let select = format!("SELECT * FROM {} AS existing WHERE", Sqlite::quote(&catalog.name));
    let equal = |(column, collation): &(String, String)| {
        let (column, collation) = (Sqlite::quote(column), Sqlite::quote(collation));
        format!("existing.{column} = NEW.{column} COLLATE {collation}")
    };
    let by_index = |index: &Option<Vec<_>>| {
        let terms: Vec<String> = index.as_ref()?.iter().map(equal).collect();
        Some(format!("{select} {}", terms.join(" AND ")))
    };
    let conflicts: Vec<String> = catalog.replaced_by.iter().map(by_index).collect::<Option<_>>()?;
    Some(if conflicts.is_empty() { format!("{select} 0") } else { conflicts.join(" UNION ALL ") })
}

/// Tells the row that is being updated from the others.
fn same_row(catalog: &Catalog) -> String {
    let same = |(column, _): &(String, String)| {
        format!("existing.{0} IS OLD.{0} COLLATE BINARY", Sqlite::quote(column))
    };
    let whole = catalog
        .uniques
        .iter()
        .zip(&catalog.replaced_by)
        .filter(|(unique, _)| unique.predicate.is_none());
    let columns: Vec<String> =
        whole.filter_map(|(_, index)| index.as_ref()).flatten().map(same).collect();
    if columns.is_empty() { "0".to_owned() } else { columns.join(" AND ") }
}

fn signs(catalog: &Catalog) -> Vec<String> {
    let mut signs: Vec<String> = EVENTS.iter().map(|event| trigger_name(catalog, event)).collect();
    signs.push(conflict(catalog).unwrap_or_else(|| ", NULL;".to_owned()));
    signs
}
