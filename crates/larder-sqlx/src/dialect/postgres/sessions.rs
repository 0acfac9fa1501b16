//! Scopes and replicas on Postgres.

use async_trait::async_trait;
use larder_core::{ErrorKind, Result};
use sqlx::{PgConnection, Postgres};

use crate::catalog::TableName;
use crate::dialect::Syntax;
use crate::dialect::{Driver, Position, Sessions, Sql};
use crate::scope::Scope;

/// As Postgres reads `search_path`, for many scopes in one query.
const SEARCH_PATHS: &str = r#"
SELECT ARRAY(
    SELECT nspname::text
    FROM regexp_matches(coalesce(path, current_setting('search_path')), '"((?:[^"]|"")*)"|([^,[:space:]]+)', 'g')
        WITH ORDINALITY AS listed (item, at)
    CROSS JOIN coalesce(replace(item[1], '""', '"'), lower(item[2] COLLATE "C")) AS spelled
    JOIN pg_namespace n ON nspname = CASE spelled WHEN '$user' THEN rolname ELSE spelled::name END
    WHERE has_schema_privilege(r.oid, n.oid, 'USAGE') ORDER BY at)
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS wanted (role, path, place)
LEFT JOIN pg_roles r ON rolname = coalesce(role::name, current_user)
ORDER BY place"#;

/// Where the log is inserted and not where it is flushed, since an asynchronous commit returns before that.
const POSITION: &str = "
SELECT (pg_current_wal_insert_lsn() - '0/0')::int8, txid_snapshot_xmax(txid_current_snapshot()),
       ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int,
       ARRAY[system_identifier::text, current_database(), current_user, current_setting('search_path')]
FROM pg_control_system()";

/// The control file learns of a new timeline too late, so the receiver is asked.
const REPLAYED: &str = "
SELECT CASE WHEN pg_is_in_recovery() THEN (pg_last_wal_replay_lsn() - '0/0')::int8 END,
       txid_snapshot_xmin(txid_current_snapshot()),
       (SELECT received_tli FROM pg_stat_wal_receiver WHERE status = 'streaming'),
       ARRAY[system_identifier::text, current_database(), current_user, current_setting('search_path')]
FROM pg_control_system()";

const HISTORY: [&str; 5] = ["cluster", "database", "user", "`search_path`", "timeline"];

#[async_trait]
impl Sessions for Postgres {
    const HAS_SCOPES: bool = true;
    const BEGIN_ON_REPLICA: Option<&'static str> =
        Some("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY");
    const KEEP_SNAPSHOT: Option<&'static str> =
        Some("COMMIT AND CHAIN; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ");

    async fn enter(connection: &mut PgConnection, scope: &Scope) -> Result<String> {
        scope.check()?;
        let mut sql = Sql::new("SELECT pg_catalog.current_setting('role')");
        for (name, value) in scope.settings() {
            sql.push(", pg_catalog.set_config(")
                .bind_text(name)?
                .push(", ")
                .bind_text(value)?
                .push(", true)");
        }
        let row = Self::fetch(connection, sql).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        Ok(Self::text(&row, 0)?.unwrap_or_default())
    }

    async fn set_role(connection: &mut PgConnection, role: &str) -> Result<()> {
        sqlx::query("SELECT pg_catalog.set_config('role', $1, true)")
            .bind(role)
            .execute(connection)
            .await?;
        Ok(())
    }

    /// `pg_class` is read in the snapshot, and the two functions answer as of now.
    fn is_rewritten(tables: impl Iterator<Item = TableName>) -> Option<String> {
        let names = Vec::from_iter(tables.map(|table| Self::literal(&table.quoted::<Self>())));
        Some(format!(
            "EXISTS (SELECT FROM unnest(ARRAY[{}]::text[]) AS name WHERE coalesce(pg_relation_filenode(to_regclass(name)), 0::oid)
                IS DISTINCT FROM (SELECT relfilenode FROM pg_catalog.pg_class WHERE oid = to_regclass(name)))",
            names.join(", ")
        ))
    }

    async fn search_paths(
        connection: &mut PgConnection,
        scopes: &[&Scope],
    ) -> Result<Vec<Vec<String>>> {
        let (roles, paths): (Vec<_>, Vec<_>) =
            scopes.iter().map(|it| (it.role_name(), it.path())).unzip();
        Ok(sqlx::query_scalar(SEARCH_PATHS).bind(roles).bind(paths).fetch_all(connection).await?)
    }

    async fn position(connection: &mut PgConnection) -> Result<Position> {
        ask(connection, POSITION).await
    }

    async fn replayed(connection: &mut PgConnection) -> Result<Position> {
        ask(connection, REPLAYED).await
    }
}

async fn ask(connection: &mut PgConnection, query: &'static str) -> Result<Position> {
    let (lsn, horizon, timeline, names): (Option<i64>, i64, Option<i32>, Vec<String>) =
        sqlx::query_as(query).fetch_one(connection).await?;
    let lsn = lsn.ok_or_else(|| ErrorKind::Setup.error("it is not a standby"))?;
    let timeline = timeline.ok_or_else(|| {
        ErrorKind::Setup.error("it is not streaming from a primary, or the pool's user lacks `pg_read_all_stats` to see that")
    })?;
    Ok(Position {
        history: HISTORY.into_iter().zip(names.into_iter().chain([timeline.to_string()])).collect(),
        streams: [(String::new(), lsn.cast_unsigned())].into(),
        horizon: Some(horizon.cast_unsigned()),
    })
}
