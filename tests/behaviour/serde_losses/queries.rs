use chrono::{DateTime, Utc};
use larder::Origin;
use larder_tests::{Backend, Log, each_database};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::FromRow;
use sqlx::types::Json;

use super::{Millis, Secret, Settings};
use crate::schemas::site::{Site, by_dialect};
use crate::shortcuts::traced;

#[derive(FromRow, Serialize, Deserialize)]
struct Skipped {
    id: i64,
    #[serde(skip)]
    name: String,
}

/// The skipped field takes no more room than padding would.
#[derive(FromRow, Serialize, Deserialize)]
struct SkippedFlag {
    id: i64,
    small: i32,
    #[serde(skip)]
    flag: bool,
}

/// It serializes as many fields as the query has columns.
#[derive(FromRow, Serialize, Deserialize)]
struct Ranked {
    id: i64,
    #[serde(skip)]
    flag: bool,
    #[sqlx(skip)]
    rank: i32,
}

#[derive(FromRow, Serialize, Deserialize)]
struct Seconds {
    #[serde(with = "chrono::serde::ts_seconds")]
    at: DateTime<Utc>,
}

#[derive(FromRow, Serialize, Deserialize)]
struct Zeroed {
    zero: i64,
    #[serde(serialize_with = "as_zero")]
    id: i64,
}

fn as_zero<S: serde::Serializer>(_: &i64, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_i64(0)
}

#[derive(Serialize, Deserialize, sqlx::Type)]
#[serde(transparent)]
#[sqlx(transparent)]
struct Name(String);

#[derive(Serialize, Deserialize)]
struct Item {
    n: i64,
    on: bool,
}

#[derive(FromRow, Serialize, Deserialize)]
struct Padded {
    id: i64,
    flag: bool,
    at: DateTime<Utc>,
}

/// As a type that is also a response's body looks.
#[derive(FromRow, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
struct Dressed {
    #[sqlx(flatten)]
    padded: Padded,
    name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    absent: Option<i64>,
    #[serde(with = "time::serde::rfc3339")]
    again: time::OffsetDateTime,
    items: Json<Vec<Item>>,
}

async fn site<DB: Backend + larder::Dialect>() -> Site<DB> {
    Site::new(&format!(
        r#"CREATE TABLE lossy_rows (id BIGINT, zero BIGINT, small INT, flag BOOLEAN, name {{text}},
               absent BIGINT, at {time}, settings {json}, items {json});
           INSERT INTO lossy_rows VALUES (2500, 0, 1, TRUE, 'ada', NULL, '2024-02-29 23:59:58.25',
               '{{"theme": "dark", "key": "inner"}}', '[{{"n": 1, "on": true}}, {{"n": 2, "on": false}}]')"#,
        time = by_dialect::<DB>("TIMESTAMPTZ", "TIMESTAMP(6)", "DATETIME"),
        json = by_dialect::<DB>("JSONB", "JSON", "TEXT"),
    ))
    .await
}

/// Where a second node gets the rows from, after checking what both nodes get.
macro_rules! second_origin {
    ($site:expr, $row:ty, $columns:literal, |$it:ident| $is_right:expr) => {{
        let mut origins = Vec::new();
        for node in [&$site.local, &$site.remote] {
            let sql = concat!("SELECT ", $columns, " FROM lossy_rows");
            let query = || node.query_as::<$row>(sql).ttl_only();
            let ((all, one), origin) =
                traced(async { (query().fetch_all().await, query().fetch_one().await) }).await;
            for $it in [&all.unwrap()[0], &*one.unwrap()] {
                assert!($is_right, "{}", $columns);
            }
            origins.push(origin);
        }
        origins[1]
    }};
}

each_database!(
    #[tokio::test]
    async fn rows_that_serde_would_alter_stay_out_of_redis() {
        let (log, site) = (Log::warnings(), site::<DB>().await);
        let origins = [
            second_origin!(site, Skipped, "id, name", |row| row.name == "ada"),
            second_origin!(site, SkippedFlag, "id, small, flag", |row| row.flag),
            second_origin!(site, Ranked, "id, flag", |row| row.flag),
            second_origin!(site, (Secret,), "name", |row| row.0.0 == "ada"),
            second_origin!(site, (Millis,), "id", |row| row.0 == Millis(2500)),
            second_origin!(site, Seconds, "at", |row| row.at.timestamp_subsec_millis() == 250),
            second_origin!(site, Zeroed, "zero, id", |row| row.id == 2500),
            second_origin!(site, (Json<Settings>,), "settings", |row| row.0.key.0 == "inner"),
        ];
        assert_eq!(origins, [Origin::Load; 8]);
        assert_eq!(log.count("::Skipped` stays out of Redis"), 2, "one for each node");
        assert_eq!(log.count("ada") + log.count("inner"), 0);
    }

    #[tokio::test]
    async fn rows_that_serde_keeps_are_shared() {
        let site = site::<DB>().await;
        let origins = [
            second_origin!(site, Padded, "id, flag, at", |row| row.flag),
            second_origin!(site, (i64, Name), "id, name", |row| row.1.0 == "ada"),
            second_origin!(
                site,
                Dressed,
                "id, flag, at, name, absent, at AS again, items",
                |row| { row.again.millisecond() == 250 && row.items[1].n == 2 }
            ),
            second_origin!(site, (Json<Box<RawValue>>,), "items", |row| row.0.get().contains("on")),
        ];
        assert_eq!(origins, [Origin::Redis; 4]);
    }
);
