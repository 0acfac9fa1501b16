//! MySQL and MariaDB.

mod catalog;
mod inspect;
mod raw;
mod sessions;

use async_trait::async_trait;
use larder_core::codec::Raw;
use larder_core::{KeyKind, Result};
use larder_sql::analysis::Scalar;
use sqlx::error::{BoxDynError, DatabaseError};
use sqlx::mysql::{MySqlArguments, MySqlDatabaseError, MySqlRow};
use sqlx::{Arguments, AssertSqlSafe, MySql, MySqlConnection, MySqlPool};

pub(crate) use self::catalog::trigger_for;
use super::outbox::{FORMAT, OutboxEnd, Uncommitted};
use super::{Argument, Driver, Executed, Isolation, Sql, Syntax, driver};
use crate::catalog::{Catalog, CatalogColumn, TableName};

const INCORRECT_STRING: u16 = 1366;
const NO_SUCH_SAVEPOINT: u16 = 1305;

/// A lock timeout, a deadlock, a read-only server, and a conflict in group replication.
const REFUSALS: [u16; 4] = [1205, 1213, 1290, 3101];

driver!(MySql, inserted_id: |done| Some(done.last_insert_id().cast_signed()).filter(|&id| id != 0));

#[async_trait]
impl Syntax for MySql {
    const MIGRATION: &'static str = include_str!("../../../migrations/mysql/0001_larder.sql");
    // At REPEATABLE READ, deleting a row that is gone locks its gap against writers.
    const RELAY_SETUP: Option<&'static str> = Some(
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET innodb_lock_wait_timeout = 1",
    );
    const DROP_BREAKS_CONNECTION: bool = true;
    const FOR_UPDATE: &'static str = " FOR UPDATE";
    const NO_VALUES: &'static str = " () VALUES ()";
    const RETURNING: bool = false;
    // Half of the smallest default for `max_allowed_packet`.
    const MOST_BYTES: Option<usize> = Some(2 << 20);
    const CASCADES_FIRE_TRIGGERS: bool = false;
    const BEGIN_SNAPSHOT: &'static str =
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY";
    const FOLDS_CASE: bool = true;
    const JSON_OBJECT: &'static str = "JSON_OBJECT";

    fn quote(name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    /// What a backslash means depends on `sql_mode`, and the catalogue shows escapes resolved.
    fn literal(text: &str) -> String {
        if text.contains(['\'', '\\']) {
            format!("CONVERT(UNHEX('{}') USING utf8mb4)", hex::encode(text))
        } else {
            format!("'{text}'")
        }
    }

    fn begin(isolation: Option<Isolation>) -> &'static str {
        macro_rules! begin {
            ($($level:literal)?) => {
                concat!(
                    "SET @larder_captured = ''; ",
                    $("SET TRANSACTION ISOLATION LEVEL ", $level, "; ",)?
                    "START TRANSACTION"
                )
            };
        }
        match isolation {
            None => begin!(),
            Some(Isolation::ReadCommitted) => begin!("READ COMMITTED"),
            Some(Isolation::RepeatableRead) => begin!("REPEATABLE READ"),
            Some(Isolation::Serializable) => begin!("SERIALIZABLE"),
        }
    }

    fn spell(value: &str, column: &CatalogColumn) -> String {
        let text = match (column.kind, column.type_name.as_str()) {
            (KeyKind::Text, _) => value.to_owned(),
            // The sum drops the padding of ZEROFILL.
            (KeyKind::Integer, _) => format!("{value} + 0"),
            (KeyKind::Bytes, _) => format!("LOWER(HEX({value}))"),
            // As text, these lose digits and repeat an hour each autumn.
            (_, "float") => format!("{value} + 0e0"),
            (_, "timestamp") => format!("UNIX_TIMESTAMP({value})"),
            _ => format!("HEX(CAST({value} AS BINARY))"),
        };
        format!("CONVERT({text} USING utf8mb4)")
    }

    fn holds(quoted: &str, _: &CatalogColumn) -> [String; 2] {
        [format!("{quoted} <=> "), String::new()]
    }

    fn buffered(buffer: Vec<u8>) -> Vec<u8> {
        buffer
    }

    fn bytes_in(buffer: &Vec<u8>) -> Option<&[u8]> {
        Some(buffer)
    }

    fn argument(type_name: &str, sent: &[u8]) -> Option<Argument> {
        let (name, is_signed) =
            type_name.strip_suffix(" UNSIGNED").map_or((type_name, true), |name| (name, false));
        // Text and bytes follow their length, whose first byte tells how long that is itself.
        let content = || match sent.first()? {
            0xfc => sent.get(3..),
            0xfd => sent.get(4..),
            0xfe => sent.get(9..),
            _ => sent.get(1..),
        };
        Some(Argument::One(match name {
            "BOOLEAN" | "TINYINT" | "SMALLINT" | "INT" | "BIGINT" => {
                let is_negative = is_signed && *sent.last()? >= 0x80;
                let mut wide = [if is_negative { 0xff } else { 0 }; 16];
                wide.get_mut(..sent.len())?.copy_from_slice(sent);
                Scalar::Integer(i128::from_le_bytes(wide).try_into().ok()?)
            }
            "VARCHAR" => Scalar::Text(str::from_utf8(content()?).ok()?.to_owned()),
            "BLOB" => Scalar::Bytes(content()?.to_vec()),
            _ => return None,
        }))
    }

    fn variant(type_name: &str, sent: &[u8]) -> Option<Argument> {
        let is_text = ["ENUM", "CHAR", "TEXT"].contains(&type_name);
        Self::argument(if is_text { "VARCHAR" } else { type_name }, sent)
    }

    fn add_scalar(
        arguments: &mut MySqlArguments,
        value: &Scalar,
        _: &CatalogColumn,
    ) -> Result<(), BoxDynError> {
        match value {
            Scalar::Integer(number) => arguments.add(number),
            Scalar::Text(text) => arguments.add(text),
            Scalar::Bytes(bytes) => arguments.add(bytes),
        }
    }

    fn raw(row: &MySqlRow, column: usize) -> Raw {
        raw::column(row, column).unwrap_or(Raw::Unknown)
    }

    /// Assigns nothing new, but locks the row in the way and reports that there was one.
    fn unless_taken(id: &[&str]) -> String {
        let column = id.first().unwrap_or(&"");
        format!(" ON DUPLICATE KEY UPDATE {column} = IF(@larder_taken := 1, {column}, {column})")
    }

    fn unless_duplicate(id: &[&str]) -> String {
        Self::unless_taken(id)
    }

    /// The count of rows is one either way, and any trigger hides `LAST_INSERT_ID(..)` from the reply.
    async fn insert_unless_taken(
        connection: &mut MySqlConnection,
        sql: Sql<Self>,
    ) -> Result<Executed> {
        Self::script(connection, "SET @larder_taken = 0".into()).await?;
        let inserted_id = Self::execute(connection, sql).await?.inserted_id;
        let taken = sqlx::raw_sql("SELECT 1 FROM DUAL WHERE @larder_taken = 1");
        Ok(Executed { rows: taken.fetch_all(connection).await?.is_empty().into(), inserted_id })
    }

    /// InnoDB reserves all the ids of a list of rows at once, in every lock mode.
    async fn id_step(connection: &mut MySqlConnection) -> Result<i64> {
        let step = "SELECT CAST(@@auto_increment_increment AS SIGNED)";
        Ok(sqlx::query_scalar(step).fetch_one(connection).await?)
    }

    fn delete_by_id(outbox: &str, ids: &[i64]) -> Result<Sql<Self>> {
        on_rows(&format!("DELETE {outbox}"), outbox, ids)
    }

    fn add_inserted_id(arguments: &mut MySqlArguments, id: i64) -> Result<(), BoxDynError> {
        arguments.add(id.cast_unsigned())
    }

    async fn check_pool(pool: &MySqlPool) -> Result<()> {
        catalog::check_session(&mut *pool.acquire().await?).await
    }

    async fn describe(
        connection: &mut MySqlConnection,
        table: &TableName,
    ) -> Result<Option<Catalog>> {
        catalog::describe(connection, table).await
    }

    async fn column_names(
        connection: &mut MySqlConnection,
        catalog: &Catalog,
    ) -> Result<Vec<String>> {
        catalog::column_names(connection, catalog).await
    }

    async fn outbox_end(
        connection: &mut MySqlConnection,
        outbox: &str,
        after: i64,
    ) -> Result<Option<OutboxEnd>> {
        let script = format!(
            "START TRANSACTION; INSERT INTO {outbox} (format) VALUES ({FORMAT});
             SELECT CAST(LAST_INSERT_ID() AS SIGNED); ROLLBACK;
             SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; START TRANSACTION;
             SELECT id FROM {outbox} WHERE id > {after} ORDER BY id LIMIT 1; COMMIT"
        );
        let rows = sqlx::raw_sql(AssertSqlSafe(script)).fetch_all(connection).await?;
        let ids: Vec<i64> = rows.iter().map(|row| Self::integer(row, 0)).collect::<Result<_>>()?;
        let uncommitted = Uncommitted::From(ids.get(1).copied());
        Ok(ids.first().map(|&id| OutboxEnd { id, uncommitted }))
    }

    /// A deadlock does that, and DDL commits. Outside a transaction, SAVEPOINT makes none.
    async fn has_rolled_back(connection: &mut MySqlConnection) -> Result<bool> {
        let check = sqlx::raw_sql("SAVEPOINT larder_check; RELEASE SAVEPOINT larder_check");
        match check.execute(connection).await {
            Ok(_) => Ok(false),
            Err(error) if number(&error) == Some(NO_SUCH_SAVEPOINT) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    fn refused_commit(error: &sqlx::Error) -> bool {
        number(error).is_some_and(|number| REFUSALS.contains(&number))
    }

    fn blames_data(error: &dyn DatabaseError) -> bool {
        let number = error.try_downcast_ref().map(MySqlDatabaseError::number);
        number == Some(INCORRECT_STRING) || super::is_of_bad_data_class(error)
    }
}

/// Ends a statement with a join that reaches only these rows. For `id IN (..)` MariaDB scans a small
/// table even under FORCE INDEX, and a scan that locks would wait for every open transaction.
pub(crate) fn on_rows(statement: &str, outbox: &str, ids: &[i64]) -> Result<Sql<MySql>> {
    let mut sql = Sql::new(format!("{statement} FROM ("));
    // Lists of all lengths share a few prepared statements.
    for (at, &id) in ids.iter().cycle().take(ids.len().next_power_of_two()).enumerate() {
        sql.separate(at, " UNION ").push("SELECT CAST(");
        sql.bind(|arguments| MySql::add_integer(arguments, id))?.push(" AS SIGNED) AS wanted");
    }
    sql.push(&format!(") AS listed STRAIGHT_JOIN {outbox} FORCE INDEX (PRIMARY) ON id = wanted"));
    Ok(sql)
}

pub(crate) fn number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}
