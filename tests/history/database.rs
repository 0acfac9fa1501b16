//! The three databases, and the statements that are not Larder's.

use larder::{Capture, Dialect};
use larder_tests::Backend;
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Executor, MySql, Pool, Postgres, Row, Sqlite};

use crate::items::{ITEMS, Item, Place};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Postgres,
    MariaDb,
    Sqlite,
}

pub trait Database: Backend + Dialect {
    /// Ends an INSERT that is to overwrite the row with its id.
    const OR_UPDATE: &str;

    /// Changes the table under the nodes' feet, and back. It gives up sooner than it would hold them up.
    const MIGRATION: [&str; 2];

    fn integer(row: &Self::Row) -> i64;

    fn integers_of<'e>(
        to: impl Executor<'e, Database = Self> + 'e,
        sql: String,
    ) -> impl Future<Output = sqlx::Result<Vec<i64>>> + Send + 'e {
        let rows = to.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql)));
        async { Ok(rows.await?.iter().map(<Self as Database>::integer).collect()) }
    }
}

impl Database for Postgres {
    const OR_UPDATE: &str = "ON CONFLICT (id) DO UPDATE SET";
    const MIGRATION: [&str; 2] = [
        "SET lock_timeout = 100; ALTER TABLE items ADD spare BIGINT, ALTER version TYPE BIGINT USING version + 0",
        "SET lock_timeout = 100; ALTER TABLE items DROP spare",
    ];

    fn integer(row: &Self::Row) -> i64 {
        row.get(0)
    }
}

impl Database for MySql {
    const OR_UPDATE: &str = "ON DUPLICATE KEY UPDATE";
    const MIGRATION: [&str; 2] =
        ["ALTER TABLE items NOWAIT ADD spare BIGINT", "ALTER TABLE items NOWAIT DROP spare"];

    fn integer(row: &Self::Row) -> i64 {
        row.get(0)
    }
}

impl Database for Sqlite {
    const OR_UPDATE: &str = Postgres::OR_UPDATE;
    const MIGRATION: [&str; 2] =
        ["ALTER TABLE items ADD spare BIGINT", "ALTER TABLE items DROP spare"];

    fn integer(row: &Self::Row) -> i64 {
        row.get(0)
    }
}

/// `versions` is not cached. It orders the writes of an item, also while that is deleted.
const TABLES: &str = "
CREATE TABLE owners (id BIGINT PRIMARY KEY);
CREATE TABLE items (id BIGINT PRIMARY KEY, code BIGINT NOT NULL UNIQUE, shelf BIGINT NOT NULL,
    version BIGINT NOT NULL, attempt BIGINT NOT NULL, FOREIGN KEY (id) REFERENCES owners (id) ON DELETE CASCADE);
CREATE TABLE places (id BIGINT PRIMARY KEY, shelf BIGINT NOT NULL);
CREATE INDEX places_shelf ON places (shelf);
CREATE TABLE versions (id BIGINT PRIMARY KEY, version BIGINT NOT NULL);";

pub async fn create<DB: Database>(pool: &Pool<DB>, has_outbox: bool, is_captured: bool) {
    let mut script = TABLES.to_owned();
    for id in 0..ITEMS {
        let item = write_item::<DB>(id, Item::at(id, 0, 0).as_ref());
        let place = write_place::<DB>(id, 0);
        script += &format!(
            "INSERT INTO versions VALUES ({id}, 0); INSERT INTO owners VALUES ({id}); {item}; {place};"
        );
    }
    DB::run_script(&mut pool.acquire().await.unwrap(), &script).await.unwrap();
    if has_outbox {
        larder::migrate(pool).await.unwrap();
    }
    if is_captured {
        Capture::new().model::<Item>().model::<Place>().install(pool).await.unwrap();
    }
}

/// Locks the item and gives the version that this transaction is to write.
pub fn next_version(id: i64) -> String {
    format!(
        "UPDATE versions SET version = version + 1 WHERE id = {id}; SELECT version FROM versions WHERE id = {id}"
    )
}

pub fn write_item<DB: Database>(id: i64, item: Option<&Item>) -> String {
    let Some(Item { id, code, shelf, version, attempt }) = item else {
        return format!("DELETE FROM items WHERE id = {id}");
    };
    format!(
        "INSERT INTO items (id, code, shelf, version, attempt) VALUES ({id}, {code}, {shelf}, {version}, {attempt})
         {} code = {code}, shelf = {shelf}, version = {version}, attempt = {attempt}",
        DB::OR_UPDATE
    )
}

pub fn write_place<DB: Database>(id: i64, version: i64) -> String {
    match Place::at(id, version) {
        Some(Place { shelf, .. }) => {
            format!("INSERT INTO places VALUES ({id}, {shelf}) {} shelf = {shelf}", DB::OR_UPDATE)
        }
        None => format!("DELETE FROM places WHERE id = {id}"),
    }
}
