//! What Postgres tells about a session, a transaction and changes of the schema.

use async_trait::async_trait;
use larder_core::{ErrorKind, Result};
use larder_sql::Name;
use sqlx::{PgConnection, PgPool, Postgres};

use crate::catalog::{Function, Routine, TableName, Version};
use crate::dialect::inspect::AdvisoryLocks;
use crate::dialect::{Inspect, ProcessLocks, Session, WrittenTable, outside_pool};

const SESSION: &str = "
SELECT current_schemas(false)::text[], pg_is_in_recovery(),
       (SELECT coalesce(string_agg(oid::text, ',' ORDER BY oid), '') FROM pg_class
        WHERE CASE WHEN relrowsecurity THEN row_security_active(oid) END),
       session_user || ' ' || current_user";

/// Holds only in a transaction that consists of this one statement, sent as text.
const HAS_ENDED: &str = "SELECT 1 WHERE transaction_timestamp() = statement_timestamp()";

/// A catalogue row's `xmin` changes whenever the row does, and `relfilenode` with each rewrite and
/// TRUNCATE. Foreign keys show as triggers. Objects from 16384 on are the application's.
const VERSIONS: &str = "
SELECT wanted.place, n.nspname::text, c.relname::text,
       concat_ws(' ',
           (SELECT sum(oid::int8 + xmin::text::int8 + relfilenode::int8) FROM pg_class WHERE oid = ANY (members)),
           (SELECT sum(oid::int8 + xmin::text::int8) FROM pg_trigger
            WHERE tgrelid = ANY (members) AND starts_with(tgname, 'larder_')),
           (SELECT string_agg(concat_ws(',', attname, atttypid, atttypmod, attcollation,
                       (SELECT sum(xmin::text::int8) FROM pg_enum WHERE enumtypid = atttypid)), ';' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
           (SELECT sum(oid::int8 + xmin::text::int8) FROM pg_policy WHERE polrelid = c.oid),
           (SELECT sum(oid::int8 + xmin::text::int8) FROM pg_rewrite WHERE ev_class = c.oid),
           CASE WHEN c.relrowsecurity THEN (
               WITH RECURSIVE roles (oid, version) AS (
                   SELECT unnest(polroles), 0::int8 FROM pg_policy WHERE polrelid = c.oid
                   UNION SELECT member, m.xmin::text::int8 + rolinherit::int
                   FROM pg_auth_members m JOIN roles ON roleid = roles.oid JOIN pg_roles r ON r.oid = member)
               SELECT nullif(sum(oid::int8 + version), 0) FROM roles) END),
       concat_ws(' ',
           (SELECT sum(oid::int8 + xmin::text::int8) FROM pg_trigger WHERE tgrelid = ANY (members)),
           (SELECT sum(indexrelid::int8 + xmin::text::int8) FROM pg_index WHERE indrelid = c.oid),
           (SELECT sum(oid::int8) FROM pg_attrdef WHERE adrelid = c.oid),
           (SELECT sum(inhparent::int8) FROM pg_inherits WHERE inhrelid = c.oid),
           (SELECT sum(oid::int8 + xmin::text::int8) FROM pg_proc WHERE oid >= 16384 AND NOT starts_with(proname, 'larder_')),
           (SELECT sum(p.xmin::text::int8) FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = c.oid),
           (SELECT sum(oid::int8) FROM pg_roles WHERE c.relrowsecurity AND (rolbypassrls OR rolsuper)),
           (SELECT sum(member::int8) FROM pg_auth_members WHERE c.relrowsecurity AND roleid = c.relowner))
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS wanted (schema, name, place)
JOIN pg_class c ON c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.oid = CASE
    WHEN wanted.schema IS NULL THEN to_regclass(quote_ident(wanted.name))::oid
    ELSE (SELECT oid FROM pg_class WHERE relname = wanted.name::name
          AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = wanted.schema::name)) END
JOIN pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL (
    WITH RECURSIVE tree(oid) AS (
        SELECT c.oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
    SELECT array_agg(oid) AS members FROM tree) AS family";

const TABLES: &str = "
SELECT n.nspname::text, c.relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = ANY ($1::text[]::name[]) AND c.relkind IN ('r', 'p') AND NOT c.relispartition
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
ORDER BY 1, 2";

/// Functions in C come with extensions, and write none of the application's tables. The source of one
/// that was given as `BEGIN ATOMIC` is empty.
const ROUTINES: &str = "
SELECT proname::text, CASE prosrc WHEN '' THEN pg_get_functiondef(p.oid) ELSE prosrc END, lanname::text, proconfig
FROM pg_proc p JOIN pg_language l ON l.oid = prolang
WHERE proname = ANY ($1::text[]::name[]) AND prokind IN ('f', 'p') AND lanname NOT IN ('c', 'internal')
  AND pronamespace <> 'pg_catalog'::regnamespace AND prorettype <> 'trigger'::regtype";

/// Every write takes the first of these locks, TRUNCATE and DDL the second, and REFRESH
/// the second or third. A savepoint that
/// rolls back gives its locks up. A table that has been dropped has no name.
const WRITTEN: &str = "
SELECT n.nspname::text, c.relname::text,
       bool_or(l.mode = 'AccessExclusiveLock') OR current_setting('session_replication_role') = 'replica'
FROM pg_locks l
LEFT JOIN pg_class c ON c.oid = coalesce(pg_partition_root(l.relation), l.relation)
LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND (l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') OR l.mode = 'ExclusiveLock' AND c.relkind = 'm')
  AND coalesce(c.relkind IN ('r', 'p', 'm') AND c.relpersistence <> 't' AND n.nspname <> 'pg_catalog',
               l.mode = 'RowExclusiveLock')
GROUP BY 1, 2";

/// A pooler that shares sessions has to rename sqlx's prepared statements, this one included.
const IS_SHARED: &str = "
SELECT EXISTS (SELECT FROM pg_prepared_statements
               WHERE NOT starts_with(name, 'sqlx_s_') AND statement LIKE '%is this session shared%')";

type RoutineRow = (String, String, String, Option<Vec<String>>);

#[async_trait]
impl Inspect for Postgres {
    const SQL: larder_sql::Dialect = larder_sql::Dialect::Postgres;
    const NAMES_WRITES: bool = true;

    async fn session(connection: &mut PgConnection) -> Result<Session> {
        let (schemas, is_standby, secured, user): (Vec<String>, bool, String, String) =
            sqlx::query_as(SESSION).fetch_one(connection).await?;
        Ok(Session { has_usual_schemas: schemas == ["public"], schemas, is_standby, secured, user })
    }

    async fn versions(
        connection: &mut PgConnection,
        names: &[TableName],
    ) -> Result<Vec<Option<Version>>> {
        let (schemas, tables): (Vec<Option<&str>>, Vec<&str>) =
            names.iter().map(|it| (it.schema.as_deref(), it.name.as_str())).unzip();
        let found: Vec<(i64, String, String, String, String)> =
            sqlx::query_as(VERSIONS).bind(schemas).bind(tables).fetch_all(connection).await?;
        let mut versions = vec![None; names.len()];
        for (place, schema, name, of_rows, of_definition) in found {
            let mut version = Version::new(&schema, &name);
            version.add(true, &of_rows);
            version.add(false, &of_definition);
            if let Some(slot) = versions.get_mut(place as usize - 1) {
                *slot = Some(version);
            }
        }
        Ok(versions)
    }

    async fn tables(connection: &mut PgConnection, schemas: &[String]) -> Result<Vec<TableName>> {
        let tables: Vec<(String, String)> =
            sqlx::query_as(TABLES).bind(schemas).fetch_all(connection).await?;
        Ok(tables.iter().map(|(schema, name)| TableName::new(Some(schema), name)).collect())
    }

    async fn routines(connection: &mut PgConnection, names: &[Name]) -> Result<Vec<Routine>> {
        let names = Vec::from_iter(names.iter().map(|it| it.name.as_str()));
        let rows: Vec<RoutineRow> =
            sqlx::query_as(ROUTINES).bind(names).fetch_all(connection).await?;
        Ok(rows
            .into_iter()
            .map(|(name, body, language, settings)| routine(name, body, &language, settings))
            .collect())
    }

    async fn functions(connection: &mut PgConnection, names: &[String]) -> Result<Vec<Function>> {
        super::functions::named(connection, names).await
    }

    async fn written_tables(connection: &mut PgConnection) -> Result<Vec<WrittenTable>> {
        // After a raw COMMIT the locks are gone.
        if !sqlx::raw_sql(HAS_ENDED).fetch_all(&mut *connection).await?.is_empty() {
            return Ok(vec![WrittenTable { name: None, evades_triggers: true }]);
        }
        let rows: Vec<(Option<String>, Option<String>, bool)> =
            sqlx::query_as(WRITTEN).fetch_all(connection).await?;
        let written = |(schema, name, evades_triggers): (_, Option<String>, bool)| WrittenTable {
            name: name.map(|name| TableName { schema, name }),
            evades_triggers,
        };
        Ok(rows.into_iter().map(written).collect())
    }

    async fn process_locks(pool: &PgPool) -> Result<Option<Box<dyn ProcessLocks>>> {
        let mut connection = outside_pool(pool).await?;
        if sqlx::query_scalar(IS_SHARED).fetch_one(&mut connection).await? {
            return Err(ErrorKind::Setup
                .error("a pooler shares the sessions that would hold advisory locks"));
        }
        // The first number is "lard" in ASCII.
        Ok(Some(Box::new(AdvisoryLocks::<Self> {
            connection,
            try_lock: "SELECT pg_try_advisory_lock(1818325604, {})::int::int8",
            unlock: "SELECT pg_advisory_unlock(1818325604, {})::int::int8",
            is_free: "SELECT pg_try_advisory_xact_lock(1818325604, {})::int::int8",
        })))
    }
}

pub(super) fn routine(
    name: String,
    body: String,
    language: &str,
    settings: Option<Vec<String>>,
) -> Routine {
    let settings = settings.unwrap_or_default();
    let path = settings.iter().find_map(|setting| setting.strip_prefix("search_path="));
    // The session's own path stands in for `$user`.
    let schema = |item: &str| {
        let name = item.trim_matches('"').replace("\"\"", "\"");
        (name != "$user").then_some(name)
    };
    let schemas = path.map(|path| path.split(", ").map(schema).collect());
    Routine { name, body, is_opaque: !["sql", "plpgsql"].contains(&language), schemas }
}
