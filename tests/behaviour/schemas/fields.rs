//! Fields come back from Redis as the database gave them.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDateTime, Utc};
use larder_tests::each_database;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::types::Json;
use uuid::Uuid;

use super::site::{Site, by_dialect};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Address {
    #[serde(flatten)]
    place: Place,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Place {
    city: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    floor: Option<u8>,
    since: time::Date,
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "typed_samples")]
struct Sample {
    #[cache(id)]
    id: i64,
    token: Uuid,
    payload: Vec<u8>,
    ratio: f64,
    document: Value,
    maybe: Option<Value>,
    address: Json<Address>,
    instant: DateTime<Utc>,
    wall: NaiveDateTime,
    moment: time::OffsetDateTime,
    day: time::Date,
}

fn address() -> Address {
    let since = time::Date::from_ordinal_date(2020, 366).unwrap();
    let rest = [("tags".to_owned(), json!(["a", null]))].into();
    Address { place: Place { city: "Ålesund".into(), floor: None, since }, rest }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Percent(u8);

impl TryFrom<i64> for Percent {
    type Error = std::num::TryFromIntError;

    fn try_from(stored: i64) -> Result<Self, Self::Error> {
        stored.try_into().map(Self)
    }
}

impl From<Percent> for i64 {
    fn from(percent: Percent) -> Self {
        percent.0.into()
    }
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[sqlx(rename_all = "camelCase")]
#[cache(table = "typed_profiles")]
struct Profile {
    #[cache(id)]
    #[sqlx(try_from = "i64")]
    profile_id: u32,
    #[cache(index)]
    #[sqlx(rename = "type")]
    kind: String,
    #[sqlx(json)]
    home: Address,
    #[sqlx(json(nullable))]
    work: Option<Address>,
    #[sqlx(try_from = "i64")]
    done: Percent,
    #[sqlx(default)]
    not_migrated: Option<i64>,
    #[sqlx(skip)]
    scratch: Vec<u8>,
}

/// One node loads a row with one query, and another decodes it from Redis with none.
macro_rules! through_redis {
    ($site:expr, $model:ty, $id:expr) => {{
        let site = &$site;
        let loads = site.local.stats().loads;
        let loaded = site.local.refresh().repo::<$model>().get($id).await.unwrap().unwrap();
        assert_eq!(site.local.stats().loads, loads + 1);
        let decoded = site.remote.cached_only().repo::<$model>().get($id).await.unwrap().unwrap();
        // Unlike `==`, this tells scales and signed zeros apart, and takes NaN to be itself.
        assert_eq!(format!("{decoded:?}"), format!("{loaded:?}"));
        (*decoded).clone()
    }};
}

each_database!(
    #[tokio::test]
    async fn json_uuids_times_bytes_and_floats_survive_redis() {
        let site = Site::<DB>::new(&format!(
            "CREATE TABLE typed_samples (id BIGINT PRIMARY KEY, token {uuid}, payload {{bytes}},
                 ratio DOUBLE PRECISION, document {json}, maybe {json}, address {json},
                 instant {zoned}, wall {naive}, moment {zoned}, day DATE)",
            uuid = by_dialect::<DB>("UUID", "BINARY(16)", "BLOB"),
            json = by_dialect::<DB>("JSONB", "JSON", "TEXT"),
            zoned = by_dialect::<DB>("TIMESTAMPTZ", "TIMESTAMP(6) NULL", "DATETIME"),
            naive = by_dialect::<DB>("TIMESTAMP", "DATETIME(6)", "DATETIME"),
        ))
        .await;
        let instant = DateTime::from_timestamp(1_700_000_000, 123_456_000).unwrap();
        for (id, maybe) in [(1, None), (2, Some(Value::Null))] {
            let sample = Sample {
                id,
                token: Uuid::from_u128(u128::MAX - 1),
                payload: (0..255).collect(),
                ratio: 0.1 + 0.2,
                document: json!({"big": u64::MAX, "small": i64::MIN, "deep": [{"é": [0.5, null]}]}),
                maybe,
                address: Json(address()),
                instant,
                wall: instant.naive_utc(),
                moment: time::OffsetDateTime::from_unix_timestamp_nanos(1_000_001_000).unwrap(),
                day: address().place.since,
            };
            assert_eq!(site.writer.repo::<Sample>().insert(&sample).await.unwrap(), sample);
            assert_eq!(through_redis!(site, Sample, id), sample);
        }
    }

    #[tokio::test]
    async fn the_attributes_of_sqlx_are_honoured_in_reads_and_writes() {
        let site = Site::<DB>::new(&format!(
            "CREATE TABLE typed_profiles ({id} BIGINT PRIMARY KEY, type {{text}}, home {json},
                 work {json}, done BIGINT)",
            id = by_dialect::<DB>("\"profileId\"", "profileId", "profileId"),
            json = by_dialect::<DB>("JSONB", "JSON", "TEXT"),
        ))
        .await;
        let mut profile = Profile {
            profile_id: u32::MAX,
            kind: "guest".into(),
            home: address(),
            work: None,
            done: Percent(40),
            not_migrated: None,
            scratch: vec![1],
        };
        let profiles = site.writer.repo::<Profile>();
        profiles.insert(&profile).await.unwrap();
        profile.scratch = Vec::new();
        assert_eq!(through_redis!(site, Profile, u32::MAX), profile);
        let hosts = async || site.read(async |db| db.repo::<Profile>().by_kind("host").await).await;
        assert!(hosts().await.is_empty());

        (profile.kind, profile.work, profile.done) = ("host".into(), Some(address()), Percent(99));
        profiles.update(&profile).await.unwrap();
        assert_eq!(*hosts().await[0], profile);
    }
);

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "typed_sums")]
struct Sum {
    #[cache(id)]
    id: i64,
    amount: Decimal,
}

each_database!(
    #[on(postgres, mysql)]
    mod decimals {
        #[tokio::test]
        async fn a_decimal_keeps_every_digit_and_its_scale() {
            let site = Site::<DB>::new(
                "CREATE TABLE typed_sums (id BIGINT PRIMARY KEY, amount DECIMAL(28, 4));
                 INSERT INTO typed_sums VALUES (1, -123456789012345678901234.5)",
            )
            .await;
            let amount = through_redis!(site, Sum, 1).amount;
            assert_eq!(amount.to_string(), "-123456789012345678901234.5000");
        }
    }
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, sqlx::Type)]
#[sqlx(type_name = "mood", rename_all = "lowercase")]
enum Mood {
    Calm,
    Cross,
}

#[derive(Clone, Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "typed_arrays")]
struct Arrays {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    numbers: Vec<i32>,
    words: Vec<Option<String>>,
    moods: Vec<Mood>,
    floats: Vec<f64>,
    single: f32,
}

#[tokio::test]
async fn postgres_arrays_enums_and_nan_survive_redis() {
    let site = Site::<sqlx::Postgres>::new(
        "CREATE TYPE mood AS ENUM ('calm', 'cross');
         CREATE TABLE typed_arrays (id BIGINT PRIMARY KEY, numbers INT[], words TEXT[], moods mood[],
             floats FLOAT8[], single FLOAT4);
         INSERT INTO typed_arrays VALUES (1, '{1,2}', '{a,NULL,\"\"}', '{cross}', '{NaN,-0,-Infinity}', 'NaN')",
    )
    .await;
    let row = through_redis!(site, Arrays, 1);
    assert_eq!(format!("{:?} {}", row.floats, row.single), "[NaN, -0.0, -inf] NaN");
    assert_eq!(row.words, [Some("a".into()), None, Some(String::new())]);

    let moods = async || {
        let read = site.read(async |db| {
            Ok(db.repo::<Arrays>().by_numbers(vec![3]).await?.pop().map(|row| row.moods.clone()))
        });
        read.await
    };
    assert_eq!(moods().await, None);
    let change = |row: &mut Arrays| (row.numbers, row.moods) = (vec![3], vec![Mood::Calm]);
    site.writer.repo::<Arrays>().modify(1, change).await.unwrap();
    assert_eq!(moods().await, Some(vec![Mood::Calm]));
}
