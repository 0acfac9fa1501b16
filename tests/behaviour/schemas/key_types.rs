//! Every kind of key is found and invalidated.

use chrono::NaiveDate;
use larder_tests::each_database;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::site::{Site, by_dialect, ids};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, sqlx::Type, larder::KeyPart)]
#[sqlx(transparent)]
struct Shelf(i32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, sqlx::Type, larder::KeyPart)]
#[sqlx(type_name = "parcel_stage", rename_all = "lowercase")]
enum Stage {
    Packed,
    Sent,
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "keyed_parcels")]
struct Parcel {
    #[cache(id)]
    shelf: Shelf,
    #[cache(id)]
    token: Uuid,
    #[cache(unique)]
    digest: Vec<u8>,
    #[cache(index)]
    due: NaiveDate,
    #[cache(index)]
    stage: Stage,
    #[cache(index)]
    fragile: bool,
}

fn parcel(second: bool) -> Parcel {
    Parcel {
        shelf: Shelf(if second { i32::MIN } else { 7 }),
        token: Uuid::from_u128(0x00ab_cdef << 64 | u128::from(second)),
        digest: if second { vec![0xff; 40] } else { vec![0, b'\\', 0] },
        due: NaiveDate::from_ymd_opt(2024, 2, 28 + u32::from(second)).unwrap(),
        stage: if second { Stage::Sent } else { Stage::Packed },
        fragile: second,
    }
}

each_database!(
    #[tokio::test]
    async fn newtypes_uuids_bytes_dates_enums_and_composites_follow_each_write() {
        let schema = format!(
            "{} CREATE TABLE keyed_parcels (shelf INT, token {}, digest {{bytes}} UNIQUE, due DATE,
                 stage {}, fragile BOOLEAN, PRIMARY KEY (shelf, token))",
            by_dialect::<DB>("CREATE TYPE parcel_stage AS ENUM ('packed', 'sent');", "", ""),
            by_dialect::<DB>("UUID", "BINARY(16)", "BLOB"),
            by_dialect::<DB>("parcel_stage", "ENUM('packed', 'sent')", "TEXT"),
        );
        for captured in [&[][..], &["keyed_parcels"]] {
            let site = Site::<DB>::capturing(&schema, captured).await;
            let [a, b] = [false, true].map(parcel);
            let id = |parcel: &Parcel| (parcel.shelf.clone(), parcel.token);
            let assert_holds = async |expected: [Option<&Parcel>; 2]| {
                let answers = site.read(async |db| {
                    let parcels = db.repo::<Parcel>();
                    let only =
                        |lists: Vec<Vec<_>>| lists.into_iter().map(|mut it| it.pop()).collect();
                    Ok([
                        parcels.get_many([id(&a), id(&b)]).await?,
                        parcels.by_digest_many([&a.digest, &b.digest]).await?,
                        only(parcels.by_due_many([a.due, b.due]).await?),
                        only(parcels.by_stage_many([Stage::Packed, Stage::Sent]).await?),
                        only(parcels.by_fragile_many([false, true]).await?),
                    ])
                });
                for answer in answers.await {
                    assert_eq!(Vec::from_iter(answer.iter().map(Option::as_deref)), expected);
                }
            };
            let parcels = site.writer.repo::<Parcel>();
            assert_holds([None, None]).await;
            parcels.insert(&a).await.unwrap();
            assert_holds([Some(&a), None]).await;
            parcels.modify(id(&a), |parcel| *parcel = b.clone()).await.unwrap();
            assert_holds([None, Some(&b)]).await;
            parcels.upsert(&a).await.unwrap();
            assert!(site.remote.cached_only().repo::<Parcel>().get(id(&b)).await.is_ok());
            parcels.delete(id(&b)).await.unwrap();
            assert_holds([Some(&a), None]).await;
        }
    }
);

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "keyed_prices")]
struct Price {
    #[cache(id)]
    amount: Decimal,
    uses: i64,
}

each_database!(
    #[on(postgres, mysql)]
    mod decimals {
        #[tokio::test]
        async fn a_decimal_key_is_the_same_at_every_scale() {
            let table = "CREATE TABLE keyed_prices (amount DECIMAL(9, 2) PRIMARY KEY, uses BIGINT)";
            let site = Site::<DB>::new(table).await;
            let scales = [Decimal::new(15, 1), Decimal::new(150, 2), Decimal::new(1500, 3)];
            let read =
                async || site.read(async |db| db.repo::<Price>().get_many(scales).await).await;
            assert_eq!(read().await, [None, None, None]);
            for (uses, amount) in (1..).zip(scales) {
                site.writer.repo::<Price>().upsert(&Price { amount, uses }).await.unwrap();
                assert!(read().await.iter().all(|price| price.as_ref().unwrap().uses == uses));
            }
        }
    }
);

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "keyed_tickets")]
struct Ticket {
    #[cache(id, generated)]
    id: u64,
    #[cache(index)]
    gate: u32,
}

#[tokio::test]
async fn mysql_unsigned_and_zerofill_keys_are_spelled_as_numbers() {
    let first = u64::MAX - 9;
    let schema = format!(
        "CREATE TABLE keyed_tickets (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
             gate INT(6) ZEROFILL) AUTO_INCREMENT = {first};
         INSERT INTO keyed_tickets VALUES (5, 1)"
    );
    for captured in [&[][..], &["keyed_tickets"]] {
        let site = Site::<sqlx::MySql>::capturing(&schema, captured).await;
        let at_gate = async || {
            site.read(async |db| db.repo::<Ticket>().get(first).await).await;
            ids(&site.read(async |db| db.repo::<Ticket>().by_gate(42).await).await)
        };
        assert!(at_gate().await.is_empty());
        let tickets = site.writer.repo::<Ticket>();
        assert_eq!(tickets.insert(&Ticket { id: 5, gate: 42 }).await.unwrap().id, first);
        assert_eq!(at_gate().await, [first]);
        tickets.modify(first, |ticket| ticket.gate = u32::MAX).await.unwrap();
        assert!(at_gate().await.is_empty());
    }
}

/// Whole units, which the table holds as hundredths.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, larder::KeyPart)]
#[key(transparent)]
struct Units(i64);

impl From<i64> for Units {
    fn from(hundredths: i64) -> Self {
        Self(hundredths / 100)
    }
}

impl From<Units> for i64 {
    fn from(units: Units) -> Self {
        units.0 * 100
    }
}

larder::cache_key! {
    Offers(price: Units) -> i64 = "keyed:offers:{price}";
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "keyed_offers", invalidates(Offers(price)))]
struct Offer {
    #[cache(id)]
    id: i64,
    #[sqlx(try_from = "i64")]
    price: Units,
}

#[tokio::test]
async fn sqlite_a_declared_key_follows_a_field_that_is_converted_to_be_stored() {
    let table = "CREATE TABLE keyed_offers (id INTEGER PRIMARY KEY, price INT)";
    let site = Site::<sqlx::Sqlite>::new(table).await;
    for id in 1..=2 {
        site.writer.repo::<Offer>().insert(&Offer { id, price: Units(3) }).await.unwrap();
        let offers = site.read(async |db| {
            let offers = db.fetch(Offers(Units(3)), |cx| async move {
                let count = "SELECT COUNT(*) FROM keyed_offers WHERE price = 300";
                Ok(sqlx::query_scalar(count).fetch_one(cx.pool()).await?)
            });
            offers.await
        });
        assert_eq!(*offers.await, id);
    }
}
