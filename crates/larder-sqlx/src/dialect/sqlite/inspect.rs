//! What SQLite tells about a connection and about changes of the schema.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

use async_trait::async_trait;
use larder_core::{Error, ErrorKind, Result};
use sqlx::{AssertSqlSafe, Sqlite, SqliteConnection, SqlitePool};

use crate::catalog::{TableName, Version};
use crate::dialect::{Inspect, ProcessLocks, Session, Syntax};

/// The main one comes first. The file of one in memory is empty.
const DATABASES: &str =
    "SELECT name, file FROM pragma_database_list WHERE name <> 'temp' ORDER BY seq";

const TABLES: &str = r"
SELECT schema, name FROM pragma_table_list
WHERE type = 'table' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' AND schema <> 'temp' ORDER BY 1, 2";

const CHANGE_COUNT: &str =
    "SELECT total_changes() + (schema_version << 32) FROM pragma_schema_version";

/// The kind of an object, its name, its table, and all that defines it.
type Object = (String, String, String, String);

#[async_trait]
impl Inspect for Sqlite {
    const SQL: larder_sql::Dialect = larder_sql::Dialect::Sqlite;
    const ASKS_THROUGH_POOL: bool = true;

    async fn session(connection: &mut SqliteConnection) -> Result<Session> {
        let databases: Vec<(String, String)> =
            sqlx::query_as(DATABASES).fetch_all(connection).await?;
        let schemas = databases.into_iter().map(|(name, _)| name).collect();
        Ok(Session { schemas, has_usual_schemas: true, ..Session::default() })
    }

    async fn versions(
        connection: &mut SqliteConnection,
        names: &[TableName],
    ) -> Result<Vec<Option<Version>>> {
        let mut versions = vec![None; names.len()];
        for schema in Self::session(connection).await?.schemas {
            let quoted = Self::quote(&schema);
            let count = AssertSqlSafe(format!("PRAGMA {quoted}.schema_version"));
            let count: i64 = sqlx::query_scalar(count).fetch_one(&mut *connection).await?;
            let objects = format!(
                "SELECT type, name, tbl_name, rootpage || sql FROM {quoted}.sqlite_master WHERE type <> 'index'"
            );
            let objects: Vec<Object> =
                sqlx::query_as(AssertSqlSafe(objects)).fetch_all(&mut *connection).await?;
            for (name, version) in names.iter().zip(&mut versions).filter(|(_, it)| it.is_none()) {
                if name.schema.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(&schema)) {
                    *version = version_of(&schema, &name.name, &objects, count);
                }
            }
        }
        Ok(versions)
    }

    async fn tables(
        connection: &mut SqliteConnection,
        schemas: &[String],
    ) -> Result<Vec<TableName>> {
        let tables: Vec<(String, String)> = sqlx::query_as(TABLES).fetch_all(connection).await?;
        let wanted = tables
            .iter()
            .filter(|(schema, _)| schemas.iter().any(|it| it.eq_ignore_ascii_case(schema)));
        Ok(wanted.map(|(schema, name)| TableName::new(Some(schema), name)).collect())
    }

    async fn change_count(connection: &mut SqliteConnection) -> Result<Option<i64>> {
        Ok(Some(sqlx::query_scalar(CHANGE_COUNT).fetch_one(connection).await?))
    }

    async fn process_locks(pool: &SqlitePool) -> Result<Option<Box<dyn ProcessLocks>>> {
        let (_, file): (String, String) = sqlx::query_as(DATABASES).fetch_one(pool).await?;
        let folder = (!file.is_empty()).then(|| PathBuf::from(file + "-larder"));
        Ok(folder.map(|folder| Box::new(FileLocks { folder, held: Vec::new() }) as _))
    }
}

fn version_of(
    schema: &str,
    table: &str,
    objects: &[Object],
    schema_version: i64,
) -> Option<Version> {
    let own = || objects.iter().filter(|(_, _, of, _)| of.eq_ignore_ascii_case(table));
    let (_, name, _, definition) = own().find(|(kind, ..)| kind != "trigger")?;
    let mut version = Version::new(schema, name);
    version.add(true, definition);
    // Nothing else would show that triggers were dropped and created again between two looks.
    let is_captured =
        own().any(|(kind, name, ..)| kind == "trigger" && name.starts_with("larder_"));
    version.add(is_captured, &schema_version.to_string());
    Some(version)
}

/// Files of their own, since closing the database's file would drop SQLite's locks on it.
struct FileLocks {
    folder: PathBuf,
    held: Vec<(u8, File)>,
}

impl FileLocks {
    fn take(&self, lock: u8) -> Result<Option<File>> {
        let path = self.folder.join(lock.to_string());
        // Reading is enough to lock one that another user has created.
        let file = File::open(&path)
            .or_else(|_| fs::create_dir_all(&self.folder).and_then(|()| File::create(&path)))
            .map_err(|error| self.unusable(&error))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(self.unusable(&error)),
        }
    }

    fn unusable(&self, error: &io::Error) -> Error {
        use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, Unsupported};
        let is_lasting =
            matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | Unsupported);
        let kind = if is_lasting { ErrorKind::Setup } else { ErrorKind::Other };
        kind.error(format!("cannot lock a file in {}: {error}", self.folder.display()))
    }
}

#[async_trait]
impl ProcessLocks for FileLocks {
    async fn try_lock(&mut self, lock: u8) -> Result<bool> {
        Ok(self.take(lock)?.map(|file| self.held.push((lock, file))).is_some())
    }

    async fn unlock(&mut self, lock: u8) -> Result<()> {
        // Explicitly, since a child process that is being spawned shares the open file.
        self.held
            .extract_if(.., |(held, _)| *held == lock)
            .for_each(|(_, file)| drop(file.unlock()));
        Ok(())
    }

    async fn is_free(&mut self, lock: u8) -> Result<bool> {
        Ok(self.take(lock)?.map(|file| file.unlock()).is_some())
    }
}
