//! Writers that get in each other's way.

use std::time::Duration;

use futures_util::future::join_all;
use larder_tests::{Backend, TestDatabase, each_database};
use sqlx::{Sqlite, SqlitePool};

use super::site::{Site, by_dialect, lone_node};

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "contended_seats")]
struct Seat {
    #[cache(id)]
    id: i64,
    #[cache(unique)]
    holder: i64,
}

const SEATS: &str = "
CREATE TABLE contended_seats (id BIGINT PRIMARY KEY, holder BIGINT UNIQUE);
INSERT INTO contended_seats VALUES (1, -1), (2, -2), (3, -3);";

each_database!(
    #[tokio::test]
    async fn concurrent_upserts_of_a_new_id_all_succeed() {
        for captured in [&[][..], &["contended_seats"]] {
            let site = Site::<DB>::capturing(SEATS, captured).await;
            let seats = site.writer.repo::<Seat>();
            for id in 10..15 {
                let holders = id * 10..id * 10 + 3;
                let taken = async || {
                    let read = site
                        .read(async |db| db.repo::<Seat>().by_holder_many(holders.clone()).await);
                    read.await.iter().flatten().count()
                };
                assert_eq!(taken().await, 0);
                let rows = Vec::from_iter(holders.clone().map(|holder| Seat { id, holder }));
                let stored = join_all(rows.iter().map(|row| seats.upsert(row))).await;
                assert_eq!(Vec::from_iter(stored.into_iter().map(Result::unwrap)), rows);
                assert_eq!(taken().await, 1);
            }
        }
    }

    #[tokio::test]
    async fn an_upsert_that_meets_another_rows_unique_value_fails_and_leaves_that_row() {
        let site = Site::<DB>::new(SEATS).await;
        let error =
            site.writer.repo::<Seat>().upsert(&Seat { id: 9, holder: -1 }).await.unwrap_err();
        assert!(error.is_unique_violation() && !error.is_retryable(), "{error:?}");
        let seat = site.read(async |db| db.repo::<Seat>().by_holder(-1).await).await;
        assert_eq!(seat.unwrap().id, 1);
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod row_locks {
        #[tokio::test]
        async fn a_deadlock_is_retryable_and_its_victim_cannot_carry_on() {
            let site = Site::<DB>::new(SEATS).await;
            let holders = async || {
                let seats = site.read(async |db| db.repo::<Seat>().get_many(1..=3).await).await;
                Vec::from_iter(seats.iter().flatten().map(|seat| seat.holder))
            };
            assert_eq!(holders().await, [-1, -2, -3]);
            let both_hold_one = tokio::sync::Barrier::new(2);
            let cross = async |first: i64, second: i64| {
                let mut tx = site.writer.begin().await.unwrap();
                tx.update(&Seat { id: first, holder: first * 10 + first }).await.unwrap();
                both_hold_one.wait().await;
                let Err(error) = tx.update(&Seat { id: second, holder: first * 10 + second }).await
                else {
                    return tx.commit().await.map(|_| first).ok();
                };
                assert!(error.is_retryable(), "{error:?}");
                tx.update(&Seat { id: 3, holder: 0 }).await.unwrap_err();
                assert!(tx.commit().await.unwrap_err().is_aborted());
                None
            };
            let (one, other) = tokio::join!(cross(1, 2), cross(2, 1));
            let winner = one.xor(other).unwrap();
            assert_eq!(holders().await, [winner * 10 + 1, winner * 10 + 2, -3]);
        }

        #[tokio::test]
        async fn a_wait_for_a_lock_that_times_out_is_retryable() {
            let site = Site::<DB>::new(SEATS).await;
            let mut first = site.writer.begin().await.unwrap();
            first.delete::<Seat>(1).await.unwrap();
            let mut second = site.writer.begin().await.unwrap();
            let impatient =
                by_dialect::<DB>("SET lock_timeout = 1", "SET innodb_lock_wait_timeout = 1", "");
            sqlx::raw_sql(impatient).execute(&mut *second).await.unwrap();
            let error = second.delete::<Seat>(1).await.unwrap_err();
            assert!(error.is_retryable(), "{error:?}");
        }
    }
);

#[tokio::test]
async fn postgres_a_serialization_failure_is_retryable() {
    let site = Site::<sqlx::Postgres>::new(SEATS).await;
    let mut tx = site.writer.begin_with(larder::Isolation::RepeatableRead).await.unwrap();
    tx.get::<Seat>(1).await.unwrap();
    site.writer.repo::<Seat>().update(&Seat { id: 1, holder: 5 }).await.unwrap();
    assert!(tx.delete::<Seat>(1).await.unwrap_err().is_retryable());
}

#[tokio::test]
async fn sqlite_a_busy_database_is_retryable() {
    let database = TestDatabase::<Sqlite>::new().await;
    let options = Sqlite::connect_options(database.url()).busy_timeout(Duration::ZERO);
    let db = lone_node(SqlitePool::connect_with(options).await.unwrap()).await.unwrap();
    let _first = db.begin().await.unwrap();
    assert!(db.begin().await.unwrap_err().is_retryable());
}
