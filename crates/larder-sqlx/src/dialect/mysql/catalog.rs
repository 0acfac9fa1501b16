//! Reads a table from MySQL's catalogue.

use std::collections::{BTreeMap, HashSet};

use larder_core::{ErrorKind, KeyKind, Result};
use sqlx::{AssertSqlSafe, MySql, MySqlConnection};

use crate::catalog::{Action, Catalog, CatalogColumn, ForeignKey, Routine, TableName, Unique};
use crate::dialect::Driver;
use crate::dialect::Syntax;

/// MariaDB and MySQL name the isolation level differently.
const SESSION: &str = "
SHOW SESSION VARIABLES
WHERE Variable_name IN ('autocommit', 'completion_type', 'tx_isolation', 'transaction_isolation')";

const TABLE: &str = "
SELECT t.TABLE_SCHEMA, t.TABLE_NAME, t.ENGINE, e.TRANSACTIONS, t.TABLE_TYPE
FROM information_schema.TABLES t LEFT JOIN information_schema.ENGINES e ON e.ENGINE = t.ENGINE
WHERE t.TABLE_SCHEMA = ? AND t.TABLE_NAME = ?";

const COLUMNS: &str = "
SELECT COLUMN_NAME, DATA_TYPE, COLLATION_NAME, EXTRA, GENERATION_EXPRESSION, PRIVILEGES, COLUMN_TYPE
FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION";

/// The column is NULL where the index has an expression.
const UNIQUES: &str = "
SELECT INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND NON_UNIQUE = 0 ORDER BY INDEX_NAME, SEQ_IN_INDEX";

/// An index on a prefix or on words may be on long texts, which no image should hold.
const INDEXED: &str = "
SELECT COLUMN_NAME FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND SEQ_IN_INDEX = 1 AND SUB_PART IS NULL AND INDEX_TYPE = 'BTREE'
UNION SELECT COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE
WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND REFERENCED_TABLE_NAME IS NOT NULL";

const COLUMN_GRANTS: &str = "
SELECT COLUMN_NAME FROM information_schema.COLUMN_PRIVILEGES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? LIMIT 1";

const SYSTEM: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

/// MariaDB opens every table to answer this, so the system's own are left out.
const REFERRERS: &str = "
SELECT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, REFERENCED_COLUMN_NAME
FROM information_schema.KEY_COLUMN_USAGE
WHERE REFERENCED_TABLE_SCHEMA = ? AND REFERENCED_TABLE_NAME = ?
  AND TABLE_SCHEMA NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')";

const FOREIGN_KEYS: &str = "
SELECT CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE, UNIQUE_CONSTRAINT_SCHEMA, REFERENCED_TABLE_NAME
FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = ? AND TABLE_NAME = ?";

const TRIGGERS: &str = "
SELECT TRIGGER_NAME, EVENT_MANIPULATION, ACTION_STATEMENT FROM information_schema.TRIGGERS
WHERE EVENT_OBJECT_SCHEMA = ? AND EVENT_OBJECT_TABLE = ?";

const VIEW: &str = "
SELECT VIEW_DEFINITION FROM information_schema.VIEWS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";

pub(super) async fn describe(
    connection: &mut MySqlConnection,
    table: &TableName,
) -> Result<Option<Catalog>> {
    let schema = match &table.schema {
        Some(schema) => Some([schema.clone()]),
        None => ask(connection, "SELECT DATABASE()", &[]).await?.pop(),
    };
    let [schema] = schema.unwrap_or_default();
    let found = ask(connection, TABLE, &[&schema, &table.name]).await?.pop();
    let Some([schema, name, engine, transactions, kind]) = found else { return Ok(None) };
    let this = [schema.as_str(), name.as_str()];
    let mut catalog = Catalog::new(schema.clone(), name.clone(), MySql::FOLDS_CASE);
    catalog.is_view = engine.is_empty();
    catalog.engine_without_transactions =
        (!engine.is_empty() && transactions != "YES").then_some(engine);

    catalog.written_elsewhere = match &*kind {
        _ if SYSTEM.contains(&&*schema.to_lowercase()) => Some("a system table"),
        "SEQUENCE" => Some("a sequence"),
        "TEMPORARY" => Some("a temporary table"),
        _ => None,
    };
    catalog.may_hide_columns = !ask::<1>(connection, COLUMN_GRANTS, &this).await?.is_empty();
    catalog.indexed = ask::<1>(connection, INDEXED, &this.repeat(2)).await?.into_flattened();

    let mut expressions: Vec<(String, String)> = Vec::new();
    for [name, type_name, collation, extra, expression, rights, declared_type] in
        ask(connection, COLUMNS, &this).await?
    {
        if extra.contains("auto_increment") {
            catalog.auto_increment = Some(catalog.columns.len());
        }
        if extra.contains("VIRTUAL") {
            catalog.computed_on_read.push(expression.clone());
        }
        expressions.extend((!expression.is_empty()).then(|| (name.clone(), expression)));
        let kind = kind_of(&type_name, &collation);
        let is_hidden = catalog.may_hide_columns && !rights.contains("select");
        let labels = (type_name == "enum").then(|| labels(&declared_type, &collation));
        let column = CatalogColumn::new(name, type_name, kind);
        catalog.columns.push(CatalogColumn { is_hidden, declared_type, labels, ..column });
    }

    let keys: Vec<[String; 2]> = ask(connection, UNIQUES, &this).await?;
    for index in keys.chunk_by(|a, b| a[0] == b[0]) {
        let columns = index.iter().map(|[_, column]| column.clone()).collect();
        add_unique(&mut catalog, columns, &expressions);
    }

    for [schema, child, key, column] in ask(connection, REFERRERS, &this).await? {
        let keys: Vec<[String; 3]> = ask(connection, FOREIGN_KEYS, &[&schema, &child]).await?;
        // The rules are hidden from a user who may only read the child.
        let (on_delete, on_update) = keys
            .iter()
            .find(|rules| rules[0] == key)
            .map_or((Action::Cascade, Action::Cascade), |[_, on_delete, on_update]| {
                (Action::named(on_delete), Action::named(on_update))
            });
        let table = TableName::new(Some(&schema), &child);
        catalog.foreign_keys.push(ForeignKey {
            table,
            referenced: vec![column],
            on_delete,
            on_update,
        });
    }

    for [_, on_delete, on_update, schema, parent] in ask(connection, FOREIGN_KEYS, &this).await? {
        if [on_delete, on_update].iter().any(|rule| Action::named(rule) != Action::Nothing) {
            catalog.silent_writers.push(TableName::new(Some(&schema), &parent));
        }
    }

    for [trigger, event, body] in ask(connection, TRIGGERS, &this).await? {
        if trigger.starts_with("larder_") {
            catalog.hides_capture |= body.is_empty();
            catalog.capture_source.extend([trigger_for(&event), body]);
            catalog.capture_triggers.push(trigger);
        } else {
            catalog.triggers.push(Routine { name: trigger, body, ..Routine::default() });
        }
    }
    if catalog.is_view {
        catalog.view_definition = ask(connection, VIEW, &this).await?.pop().map(|[text]| text);
    }
    Ok(Some(catalog))
}

pub(super) async fn column_names(
    connection: &mut MySqlConnection,
    catalog: &Catalog,
) -> Result<Vec<String>> {
    let names: Vec<[String; 1]> =
        ask(connection, COLUMNS, &[&catalog.schema, &catalog.name]).await?;
    Ok(names.into_flattened())
}

/// A load must see everything that has been committed, and nothing else.
pub(super) async fn check_session(connection: &mut MySqlConnection) -> Result<()> {
    for [name, value] in ask(connection, SESSION, &[]).await? {
        if ["OFF", "CHAIN", "READ-UNCOMMITTED"].contains(&value.as_str()) {
            return Err(ErrorKind::Setup.error(format!(
                "`{name}` is {value} on this pool, so a load could cache an old or uncommitted row; \
                 change it in the pool's `after_connect`"
            )));
        }
    }
    Ok(())
}

/// The first columns of each row, with NULL as empty text. Their types differ between servers.
pub(super) async fn ask<const N: usize>(
    connection: &mut MySqlConnection,
    sql: &str,
    arguments: &[&str],
) -> Result<Vec<[String; N]>> {
    // Seldom asked, so not worth a place among the prepared statements.
    let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
    let query = arguments.iter().fold(query, |query, &argument| query.bind(argument));
    let texts = |row: &sqlx::mysql::MySqlRow| {
        std::array::from_fn(|column| MySql::text(row, column).ok().flatten().unwrap_or_default())
    };
    Ok(query.fetch_all(connection).await?.iter().map(texts).collect())
}

/// Generated columns stand in for indexes on expressions and for partial ones, so an index that has
/// some also counts for the columns that they use.
fn add_unique(catalog: &mut Catalog, columns: Vec<String>, expressions: &[(String, String)]) {
    let (generated, mut used): (Vec<String>, Vec<String>) = columns
        .iter()
        .cloned()
        .partition(|column| expressions.iter().any(|(name, _)| name == column));
    catalog.uniques.push(Unique { columns, predicate: None });
    if generated.is_empty() {
        return;
    }
    let theirs = expressions.iter().filter(|(name, _)| generated.contains(name));
    let sql: String = theirs.map(|(_, expression)| format!("{expression} ")).collect();
    let names = catalog.columns.iter().map(|column| column.name.clone());
    used.extend(names.filter(|name| Unique::mentions(&sql, name)));
    catalog.uniques.push(Unique { columns: used.clone(), predicate: None });
    catalog.uniques.push(Unique { columns: used, predicate: Some(sql) });
}

fn kind_of(type_name: &str, collation: &str) -> KeyKind {
    match (type_name, collation) {
        ("tinyint" | "smallint" | "mediumint" | "int" | "bigint", _) => KeyKind::Integer,
        ("binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", _) => {
            KeyKind::Bytes
        }
        // Every other collation, `utf8mb4_bin` too, ignores trailing spaces or more.
        (
            "varchar" | "tinytext" | "text" | "mediumtext" | "longtext",
            "utf8mb4_nopad_bin" | "utf8mb4_0900_bin",
        ) => KeyKind::Text,
        _ => KeyKind::Opaque,
    }
}

/// None, unless the labels are plain enough to be sure of their bytes, and that no two are equal.
fn labels(declared_type: &str, collation: &str) -> BTreeMap<String, String> {
    let list = declared_type.strip_prefix("enum('").and_then(|it| it.strip_suffix("')"));
    let labels = Vec::from_iter(list.into_iter().flat_map(|list| list.split("','")));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " _-.".contains(c);
    let distinct = HashSet::<_>::from_iter(labels.iter().map(|it| it.to_ascii_lowercase()));
    let are_known = ["utf8", "latin1", "ascii"].iter().any(|it| collation.starts_with(it))
        && labels.iter().all(|label| !label.is_empty() && label.chars().all(is_plain))
        && distinct.len() == labels.len();
    let known = labels.into_iter().filter(|_| are_known);
    known.map(|label| (label.to_owned(), hex::encode_upper(label))).collect()
}

/// How [`Catalog::capture_source`] lists a trigger of Larder's.
pub(crate) fn trigger_for(event: &str) -> String {
    format!("AFTER {event};")
}
