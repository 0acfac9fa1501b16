//! Fields whose types have no serde.

use std::ops::Bound;

use sqlx::mysql::types::{MySqlTime, MySqlTimeSign};
use sqlx::postgres::types::{Oid, PgCube, PgInterval, PgLTree, PgMoney, PgPath, PgPoint, PgRange};
use sqlx::{MySql, Postgres, Sqlite};

use super::*;

#[derive(Debug, PartialEq, FromRow, Cached)]
#[cache(table = "bookings")]
struct Booking {
    #[cache(id)]
    id: i64,
    length: PgInterval,
    pauses: Vec<PgInterval>,
    price: Option<PgMoney>,
    seats: PgRange<i32>,
    during: Option<PgRange<chrono::DateTime<chrono::Utc>>>,
    route: PgPath,
    category: PgLTree,
    space: PgCube,
    object: Oid,
}

#[derive(Debug, PartialEq, FromRow, Cached)]
#[cache(table = "laps")]
struct Lap {
    #[cache(id)]
    id: i64,
    gap: MySqlTime,
}

#[derive(Debug, PartialEq, sqlx::Type)]
#[sqlx(transparent)]
struct Grams(i64);

/// Keeps whole kilograms only.
mod kilograms {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Grams;

    pub fn serialize<S: Serializer>(weight: &Option<Grams>, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_newtype_struct("Kilograms", &weight.as_ref().map(|it| it.0 / 1000))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Grams>, D::Error> {
        Ok(Option::<i64>::deserialize(input)?.map(|it| Grams(it * 1000)))
    }
}

#[derive(Debug, PartialEq, FromRow, Cached)]
#[cache(table = "sacks")]
struct Sack {
    #[cache(id)]
    id: i64,
    #[cache(with = kilograms)]
    weight: Option<Grams>,
}

#[tokio::test]
async fn sqlxs_own_types_travel_through_redis() {
    let site = Site::<Postgres>::new(
        "CREATE EXTENSION ltree; CREATE EXTENSION cube;
         CREATE TABLE bookings (id BIGINT PRIMARY KEY, length INTERVAL, pauses INTERVAL[], price MONEY, seats INT4RANGE,
             during TSTZRANGE, route PATH, category LTREE, space CUBE, object OID)",
    )
    .await;
    let length = PgInterval { months: 1, days: -2, microseconds: 3 };
    let booking = Booking {
        id: 1,
        length,
        pauses: vec![length],
        price: Some(PgMoney(-150)),
        seats: (1..4).into(),
        during: Some(PgRange {
            start: Bound::Included(chrono::DateTime::UNIX_EPOCH),
            end: Bound::Unbounded,
        }),
        route: PgPath { closed: false, points: vec![PgPoint { x: 0.1, y: -1.0 }] },
        category: "a.b".parse().unwrap(),
        space: PgCube::OneDimensionInterval(1.0, 2.5),
        object: Oid(7),
    };
    let bookings = site.writer.repo::<Booking>();
    bookings.insert(&booking).await.unwrap();
    let read = async |db: &Db<Postgres>| db.repo::<Booking>().get(1).await;
    assert_eq!(*site.read(read).await.unwrap(), booking);
    let changed = bookings.modify(1, |it| (it.price, it.length.days) = (None, 5));
    let changed = changed.await.unwrap();
    assert_eq!(*site.read(read).await.unwrap(), changed);

    let site = Site::<MySql>::new("CREATE TABLE laps (id BIGINT PRIMARY KEY, gap TIME(6))").await;
    let lap = Lap { id: 1, gap: MySqlTime::new(MySqlTimeSign::Negative, 100, 2, 3, 4).unwrap() };
    site.writer.repo::<Lap>().insert(&lap).await.unwrap();
    assert_eq!(*site.read(async |db| db.repo::<Lap>().get(1).await).await.unwrap(), lap);
}

#[tokio::test]
async fn a_module_carries_a_field_unless_it_would_alter_the_value() {
    let table = "CREATE TABLE sacks (id BIGINT PRIMARY KEY, weight BIGINT); INSERT INTO sacks VALUES (1, 2000), (2, NULL), (3, 2500)";
    let site = Site::<Sqlite>::new(table).await;
    let sacks = site.read(async |db| db.repo::<Sack>().get_many([1, 2]).await).await;
    assert_eq!(
        Vec::from_iter(sacks.iter().flatten().map(|it| &it.weight)),
        [&Some(Grams(2000)), &None]
    );
    for _ in 0..2 {
        assert_eq!(
            site.remote.repo::<Sack>().get(3).await.unwrap().unwrap().weight,
            Some(Grams(2500))
        );
    }
    assert_eq!(site.remote.stats().uncacheable, 2);
}
