//! Reads a table from SQLite's catalogue.

use larder_core::{KeyKind, Result};
use sqlx::{AssertSqlSafe, Row, Sqlite, SqliteConnection};

use crate::catalog::{
    Action, Catalog, CatalogColumn, ForeignKey, Routine, TableName, Unique, may_skip_row,
};
use crate::dialect::Syntax;

const TABLE: &str = "
SELECT schema, name, type FROM pragma_table_list
WHERE name = ?1 COLLATE NOCASE AND schema = coalesce(?2, schema) COLLATE NOCASE AND schema <> 'temp'
ORDER BY schema <> 'main'";

/// The last column is whether it is generated.
const COLUMNS: &str =
    "SELECT name, upper(type), pk, hidden > 1 FROM pragma_table_xinfo(?1, ?2) ORDER BY cid";

/// The column is NULL where the index has an expression.
const UNIQUES: &str = r#"
SELECT i.name, i.partial, c.name, c.coll
FROM pragma_index_list(?1, ?2) i, pragma_index_xinfo(i.name, ?2) c
WHERE i."unique" AND c.key ORDER BY i.name, c.seqno"#;

const INDEXED: &str = r#"
SELECT c.name FROM pragma_index_list(?1, ?2) i, pragma_index_info(i.name, ?2) c
WHERE c.seqno = 0 AND c.name IS NOT NULL
UNION SELECT name FROM pragma_table_info(?1, ?2) WHERE pk = 1
UNION SELECT "from" FROM pragma_foreign_key_list(?1, ?2)"#;

/// The column is NULL where the key refers to the primary key.
const REFERRERS: &str = r#"
SELECT t.name, k.on_delete, k.on_update, k."to"
FROM pragma_table_list t, pragma_foreign_key_list(t.name, t.schema) k
WHERE t.schema = ?2 AND t.type = 'table' AND k."table" = ?1 COLLATE NOCASE"#;

pub(super) async fn describe(
    connection: &mut SqliteConnection,
    table: &TableName,
) -> Result<Option<Catalog>> {
    let found: Vec<(String, String, String)> = sqlx::query_as(TABLE)
        .bind(&table.name)
        .bind(&table.schema)
        .fetch_all(&mut *connection)
        .await?;
    let Some((schema, name, kind)) = found.into_iter().next() else { return Ok(None) };
    let mut catalog = Catalog::new(schema.clone(), name.clone(), Sqlite::FOLDS_CASE);
    catalog.is_view = kind != "table";
    catalog.written_elsewhere = name.starts_with("sqlite_").then_some("a system table");
    catalog.indexed =
        sqlx::query_scalar(INDEXED).bind(&name).bind(&schema).fetch_all(&mut *connection).await?;

    let columns: Vec<(String, String, i64, bool)> =
        sqlx::query_as(COLUMNS).bind(&name).bind(&schema).fetch_all(&mut *connection).await?;
    let primary: Vec<String> =
        columns.iter().filter(|column| column.2 > 0).map(|column| column.0.clone()).collect();
    let generated: Vec<String> =
        columns.iter().filter(|column| column.3).map(|column| column.0.clone()).collect();
    for (name, type_name, ..) in columns {
        let kind = match kind_of(&type_name) {
            KeyKind::Text if !compares_bytes(connection, &catalog, &name).await? => KeyKind::Opaque,
            kind => kind,
        };
        catalog.columns.push(CatalogColumn::new(name, type_name, kind));
    }

    let objects = format!(
        "SELECT type, name, sql FROM {}.sqlite_master WHERE tbl_name = ?1 COLLATE NOCASE",
        Sqlite::quote(&schema)
    );
    let objects: Vec<(String, String, Option<String>)> =
        sqlx::query_as(AssertSqlSafe(objects)).bind(&name).fetch_all(&mut *connection).await?;
    for (_, trigger, sql) in objects.iter().filter(|object| object.0 == "trigger") {
        if trigger.starts_with("larder_") {
            catalog.capture_source.extend(sql.clone());
        } else {
            let sql = sql.clone().unwrap_or_default();
            catalog.diverts_inserts |= may_skip_row(&sql) && Unique::mentions(&sql, "insert");
            catalog.triggers.push(Routine {
                name: trigger.clone(),
                body: sql,
                ..Routine::default()
            });
        }
    }
    catalog.view_definition =
        objects.iter().find(|object| object.0 == "view").and_then(|it| it.2.clone());
    let definition = objects.iter().find(|object| object.0 == "table");
    let definition = definition.and_then(|object| object.2.as_deref()).unwrap_or_default();
    catalog.replaces_on_conflict = definition
        .to_lowercase()
        .split_whitespace()
        .collect::<String>()
        .contains("conflictreplace");

    let keys: Vec<KeyColumn> =
        sqlx::query_as(UNIQUES).bind(&name).bind(&schema).fetch_all(&mut *connection).await?;
    for index in keys.chunk_by(|a, b| a.0 == b.0) {
        let sql = objects
            .iter()
            .find(|object| object.1 == index[0].0)
            .and_then(|object| object.2.as_deref());
        add_unique(&mut catalog, index, sql.unwrap_or_default());
    }
    if !primary.is_empty() && !catalog.uniques.iter().any(|unique| unique.columns == primary) {
        // An INTEGER PRIMARY KEY has no index.
        let key: Vec<KeyColumn> = primary
            .iter()
            .map(|column| (String::new(), false, Some(column.clone()), "BINARY".into()))
            .collect();
        add_unique(&mut catalog, &key, "");
    }

    if catalog.uniques.iter().flat_map(|unique| &unique.columns).any(|it| generated.contains(it)) {
        // Only the definition tells which columns an expression uses: it names those twice. A name
        // that is not found at all is spelled with escapes.
        let names = catalog.columns.iter().map(|column| column.name.clone());
        let used = names.filter(|name| Unique::mentions_of(definition, name) != 1);
        catalog.generated_key_inputs = used.collect();
    }

    let foreign_keys: Vec<(String, String, String, Option<String>)> =
        sqlx::query_as(REFERRERS).bind(&name).bind(&schema).fetch_all(connection).await?;
    for (child, on_delete, on_update, column) in foreign_keys {
        catalog.foreign_keys.push(ForeignKey {
            table: TableName::new(Some(&schema), &child),
            referenced: column.map_or_else(|| primary.clone(), |column| vec![column]),
            on_delete: Action::named(&on_delete),
            on_update: Action::named(&on_update),
        });
    }
    Ok(Some(catalog))
}

pub(super) async fn column_names(
    connection: &mut SqliteConnection,
    catalog: &Catalog,
) -> Result<Vec<String>> {
    let names = sqlx::query_scalar(COLUMNS).bind(&catalog.name).bind(&catalog.schema);
    Ok(names.fetch_all(connection).await?)
}

/// The index, whether it is partial, the column and its collation.
type KeyColumn = (String, bool, Option<String>, String);

fn add_unique(catalog: &mut Catalog, index: &[KeyColumn], sql: &str) {
    // Only the statement that created an index tells its expressions and its condition.
    let sql = sql.to_lowercase();
    let definition = sql.split_once('(').map_or("", |(_, definition)| definition);
    let (key, predicate) = match definition.rsplit_once("where") {
        Some((key, predicate)) if index[0].1 => (key, Some(predicate.to_owned())),
        _ => (definition, None),
    };
    let plain: Option<Vec<(String, String)>> =
        index.iter().map(|part| Some((part.2.clone()?, part.3.clone()))).collect();
    let columns = match &plain {
        Some(plain) => plain.iter().map(|(column, _)| column.clone()).collect(),
        None => catalog
            .columns
            .iter()
            .map(|column| column.name.clone())
            .filter(|name| Unique::mentions(key, name))
            .collect(),
    };
    catalog.uniques.push(Unique { columns, predicate });
    catalog.replaced_by.push(plain);
}

/// Follows SQLite's rules for affinity, but for two names that sqlx users give their columns.
fn kind_of(type_name: &str) -> KeyKind {
    let has = |names: &[&str]| names.iter().any(|name| type_name.contains(name));
    if has(&["INT", "BOOL"]) {
        KeyKind::Integer
    } else if has(&["CHAR", "CLOB", "TEXT"]) {
        KeyKind::Text
    } else if has(&["BLOB", "UUID"]) {
        KeyKind::Bytes
    } else {
        KeyKind::Opaque
    }
}

/// No pragma gives a column's collation, but the program of a comparison names it. If that ever
/// changes, the answer is no, which is the safe one.
async fn compares_bytes(
    connection: &mut SqliteConnection,
    catalog: &Catalog,
    column: &str,
) -> Result<bool> {
    let explain = format!(
        "EXPLAIN SELECT {} = '' FROM {}",
        Sqlite::quote(column),
        catalog.table_name().quoted::<Sqlite>()
    );
    let program =
        sqlx::query(AssertSqlSafe(explain)).persistent(false).fetch_all(connection).await?;
    let field = |step: &sqlx::sqlite::SqliteRow, name: &str| {
        step.try_get_unchecked::<String, _>(name).unwrap_or_default()
    };
    let mut comparisons = program.iter().filter(|step| field(step, "opcode") == "Eq").peekable();
    Ok(comparisons.peek().is_some()
        && comparisons.all(|step| field(step, "p4").starts_with("BINARY")))
}
