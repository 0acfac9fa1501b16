//! What MySQL and MariaDB tell about a session and about changes of the schema.

use std::collections::{BTreeMap, HashSet};

use async_trait::async_trait;
use larder_core::Result;
use larder_sql::Name;
use sqlx::{MySql, MySqlConnection, MySqlPool};

use super::catalog::ask;
use crate::catalog::{Routine, TableName, Version};
use crate::dialect::inspect::AdvisoryLocks;
use crate::dialect::{Inspect, ProcessLocks, Session, outside_pool};

const SESSION: &str = "
SELECT DATABASE(), CAST(@@lower_case_table_names AS CHAR), CAST(@@global.read_only AS CHAR),
       CAST(@@global.innodb_read_only AS CHAR)";

/// Only MariaDB has it. A replica of MySQL's is known by being read-only.
const REPLICATION: &str = "SHOW GLOBAL STATUS LIKE 'Slave_running'";

/// Each takes a schema, and `{}` stands for a list of its tables. `CREATE_TIME` changes with ALTER TABLE.
const TABLES: &str = "
SELECT TABLE_NAME, TABLE_SCHEMA, CONCAT_WS(' ', CREATE_TIME, ENGINE) FROM information_schema.TABLES
WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN ({})";

/// These give a table, `rows` if the fact bears on what it holds, and the fact. No table stands for all.
const FACTS: [&str; 6] = [
    "SELECT TABLE_NAME, 'rows', CONCAT_WS(' ', ORDINAL_POSITION, COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME)
     FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN ({})",
    "SELECT TABLE_NAME, 'rows', VIEW_DEFINITION
     FROM information_schema.VIEWS WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN ({})",
    "SELECT EVENT_OBJECT_TABLE, IF(LEFT(TRIGGER_NAME, 7) = 'larder_', 'rows', ''), CONCAT_WS(' ', TRIGGER_NAME, CREATED)
     FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = ? AND EVENT_OBJECT_TABLE IN ({})",
    "SELECT TABLE_NAME, '', CONCAT_WS(' ', INDEX_NAME, COLUMN_NAME, NON_UNIQUE)
     FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN ({})",
    "SELECT REFERENCED_TABLE_NAME, '', CONCAT_WS(' ', TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE)
     FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = ? AND REFERENCED_TABLE_NAME IN ({})",
    "SELECT '', '', CONCAT_WS(' ', ROUTINE_NAME, CRC32(ROUTINE_DEFINITION))
     FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = ?",
];

/// TRUNCATE gives a table or partition a new id. MariaDB has the first of these, and MySQL the second.
const STORAGE_IDS: [&str; 2] = [
    "SELECT NAME, CAST(TABLE_ID AS CHAR) FROM information_schema.INNODB_SYS_TABLES WHERE NAME LIKE CONCAT(?, '/%')",
    "SELECT NAME, CAST(TABLE_ID AS CHAR) FROM information_schema.INNODB_TABLES WHERE NAME LIKE CONCAT(?, '/%')",
];

/// Those ids take the PROCESS privilege. Without them, any such statement on the server counts.
const STATEMENT_COUNTS: &str =
    "SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_truncate', 'Com_alter_table')";

const ALL_TABLES: &str = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? ORDER BY 2";

const ROUTINES: &str = "
SELECT ROUTINE_NAME, ROUTINE_DEFINITION, ROUTINE_SCHEMA FROM information_schema.ROUTINES
WHERE ROUTINE_SCHEMA = COALESCE(NULLIF(?, ''), DATABASE()) AND ROUTINE_NAME IN ({})";

/// Names of locks hold for the whole server, and have at most 64 characters.
macro_rules! on_lock {
    ($function:literal, $more:literal) => {
        concat!(
            "SELECT CAST(COALESCE(",
            $function,
            "(CONCAT('larder{}', SHA2(COALESCE(DATABASE(), ''), 224))",
            $more,
            "), 0) AS SIGNED)"
        )
    };
}

#[async_trait]
impl Inspect for MySql {
    const SQL: larder_sql::Dialect = larder_sql::Dialect::MySql;

    async fn session(connection: &mut MySqlConnection) -> Result<Session> {
        let [database, _, flags @ ..]: [String; 4] =
            ask(connection, SESSION, &[]).await?.pop().unwrap_or_default();
        let replication: Vec<[String; 2]> = ask(connection, REPLICATION, &[]).await?;
        let mut flags = flags.iter().chain(replication.iter().map(|[_, running]| running));
        let is_standby = flags.any(|flag| !["0", "OFF"].contains(&flag.as_str()));
        Ok(Session { schemas: vec![database], is_standby, ..Session::default() })
    }

    async fn versions(
        connection: &mut MySqlConnection,
        names: &[TableName],
    ) -> Result<Vec<Option<Version>>> {
        let [database, case_rule] = ask(connection, SESSION, &[]).await?.pop().unwrap_or_default();
        let mut by_schema: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (place, name) in names.iter().enumerate() {
            by_schema.entry(name.schema.as_deref().unwrap_or(&database)).or_default().push(place);
        }
        let mut versions = vec![None; names.len()];
        for (schema, places) in by_schema {
            let tables = Vec::from_iter(places.iter().map(|&place| names[place].name.as_str()));
            let found = versions_in(connection, schema, &tables).await?;
            for (place, name) in places.into_iter().zip(tables) {
                let is_it = |it: &&Version| {
                    it.table.name == name
                        || case_rule != "0" && it.table.name.to_lowercase() == name.to_lowercase()
                };
                versions[place] = found.iter().find(is_it).cloned();
            }
        }
        Ok(versions)
    }

    async fn tables(
        connection: &mut MySqlConnection,
        schemas: &[String],
    ) -> Result<Vec<TableName>> {
        let mut tables = Vec::new();
        for schema in schemas {
            let rows: Vec<[String; 2]> = ask(connection, ALL_TABLES, &[schema]).await?;
            tables.extend(rows.iter().map(|[schema, name]| TableName::new(Some(schema), name)));
        }
        Ok(tables)
    }

    async fn routines(connection: &mut MySqlConnection, names: &[Name]) -> Result<Vec<Routine>> {
        let mut by_schema: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for Name { schema, name } in names {
            by_schema.entry(schema.as_deref().unwrap_or_default()).or_default().push(name);
        }
        let mut routines = Vec::new();
        for (schema, names) in by_schema {
            for [name, body, schema] in ask_about(connection, ROUTINES, schema, &names).await? {
                routines.push(Routine {
                    name,
                    body,
                    is_opaque: false,
                    schemas: Some(vec![Some(schema)]),
                });
            }
        }
        Ok(routines)
    }

    async fn process_locks(pool: &MySqlPool) -> Result<Option<Box<dyn ProcessLocks>>> {
        Ok(Some(Box::new(AdvisoryLocks::<Self> {
            connection: outside_pool(pool).await?,
            try_lock: on_lock!("GET_LOCK", ", 0"),
            unlock: on_lock!("RELEASE_LOCK", ""),
            is_free: on_lock!("IS_FREE_LOCK", ""),
        })))
    }
}

async fn versions_in(
    connection: &mut MySqlConnection,
    schema: &str,
    tables: &[&str],
) -> Result<Vec<Version>> {
    let mut versions = Vec::new();
    for [name, schema, fact] in ask_about(connection, TABLES, schema, tables).await? {
        let mut version = Version::new(&schema, &name);
        version.add(true, &fact);
        versions.push(version);
    }
    if versions.is_empty() {
        return Ok(versions);
    }
    let mut views = HashSet::new();
    for query in FACTS {
        for [table, bears_on, fact] in ask_about(connection, query, schema, tables).await? {
            let concerned =
                versions.iter_mut().filter(|it| table.is_empty() || it.table.name == table);
            concerned.for_each(|version| version.add(bears_on == "rows", &fact));
            views.extend(query.contains(".VIEWS").then_some(table));
        }
    }
    let stored = versions.iter_mut().filter(|version| !views.contains(&version.table.name));
    add_truncations(connection, schema, stored.collect()).await?;
    Ok(versions)
}

async fn add_truncations(
    connection: &mut MySqlConnection,
    schema: &str,
    versions: Vec<&mut Version>,
) -> Result<()> {
    let mut ids: Vec<[String; 2]> = Vec::new();
    for query in STORAGE_IDS {
        match ask(connection, query, &[schema]).await {
            Ok(found) => {
                ids = found;
                break;
            }
            Err(error) if error.downcast_ref().and_then(super::number).is_some() => {}
            Err(error) => return Err(error),
        }
    }
    let mut without_id = Vec::new();
    for version in versions {
        // A name with unusual characters is stored escaped, and is not found.
        let file = format!("{schema}/{}", version.table.name);
        let own = ids.iter().filter(|[name, _]| name.split('#').next() == Some(&file));
        if own.map(|[_, id]| version.add(true, id)).count() == 0 {
            without_id.push(version);
        }
    }
    if !without_id.is_empty() {
        let counts: Vec<[String; 2]> = ask(connection, STATEMENT_COUNTS, &[]).await?;
        without_id
            .into_iter()
            .for_each(|version| version.add(true, &counts.as_flattened().join(" ")));
    }
    Ok(())
}

async fn ask_about<const N: usize>(
    connection: &mut MySqlConnection,
    query: &str,
    schema: &str,
    names: &[&str],
) -> Result<Vec<[String; N]>> {
    let names = if query.contains("{}") { names } else { &[] };
    let query = query.replace("{}", &vec!["?"; names.len()].join(", "));
    ask(connection, &query, &[&[schema], names].concat()).await
}
