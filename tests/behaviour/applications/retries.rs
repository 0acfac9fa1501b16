//! Transactions that are run again, and reads that stall behind one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use larder::Isolation;
use larder_tests::world::World;
use sqlx::{Postgres, Sqlite};
use tokio::sync::Barrier;

use super::*;

/// An application's error, which forgets its cause.
#[derive(Debug, PartialEq)]
struct Failed;

impl From<larder::Error> for Failed {
    fn from(_: larder::Error) -> Self {
        Self
    }
}

#[derive(Default)]
struct Tries(AtomicUsize);

impl Tries {
    fn begin(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

const CONFLICT: &str = "DO $$ BEGIN RAISE serialization_failure; END $$";

each_database!(
    #[on(postgres, mysql)]
    mod deadlocks {
        #[tokio::test]
        async fn the_loser_runs_again_and_each_hook_once() {
            let (site, hooks) = (press::<DB>().await, Arc::new(AtomicUsize::new(0)));
            let both_hold_one = Arc::new(Barrier::new(2));
            let spawn = |first: i64, second: i64| {
                let (db, hooks, barrier) =
                    (site.writer.clone(), hooks.clone(), both_hold_one.clone());
                // In a task and with borrowed captures, as in a handler.
                tokio::spawn(async move {
                    let (tries, mark) = (Tries::default(), String::from("+"));
                    let outcome = db.transaction(async |tx| {
                        tries.begin();
                        let hooks = hooks.clone();
                        tx.after_commit(async move { _ = hooks.fetch_add(1, SeqCst) });
                        tx.modify::<Writer>(first, |it| it.name += &mark).await?;
                        if tries.count() == 1 {
                            barrier.wait().await;
                        }
                        let mut inner = tx.savepoint().await?;
                        inner.modify::<Writer>(second, |it| it.name += &mark).await?;
                        inner.commit().await?;
                        Ok::<_, Failed>(())
                    });
                    outcome.await.map(|()| tries.count())
                })
            };
            let (one, other) = tokio::try_join!(spawn(1, 2), spawn(2, 1)).unwrap();
            assert!(one.unwrap() + other.unwrap() >= 3);
            assert_eq!(hooks.load(SeqCst), 2);
            assert_eq!(site.local.repo::<Writer>().get(1).await.unwrap().unwrap().name, "a++");
        }
    }
);

#[tokio::test]
async fn an_error_rolls_back_and_is_not_tried_again() {
    let (site, tries) = (press::<Sqlite>().await, Tries::default());
    let outcome = site.writer.transaction(async |tx| {
        tries.begin();
        tx.delete::<Writer>(1).await?;
        tx.insert_new(&story(1, "one")).await
    });
    assert!(outcome.await.unwrap_err().is_unique_violation());
    assert!(tries.count() == 1 && site.local.repo::<Writer>().contains(1).await.unwrap());
}

#[tokio::test]
async fn raw_sql_that_keeps_losing_is_given_up_after_ten_tries() {
    let (site, tries) = (press::<Postgres>().await, Tries::default());
    let outcome = site.writer.transaction(async |tx| {
        tries.begin();
        sqlx::raw_sql(CONFLICT).execute(&mut *tx).await.or(Err(Failed))
    });
    assert_eq!((outcome.await.unwrap_err(), tries.count()), (Failed, 10));

    let outcome = site.writer.transaction(async |tx| {
        tries.begin();
        let sql = if tries.count() == 11 { CONFLICT } else { "SELECT 1" };
        Result::<_>::Ok(sqlx::raw_sql(sql).execute(&mut **tx).await?)
    });
    assert_eq!((outcome.await.is_ok(), tries.count()), (true, 12));
}

#[tokio::test]
async fn a_commit_that_loses_is_tried_again_and_one_that_may_have_landed_is_not() {
    let (site, tries) = (press::<Postgres>().await, Tries::default());
    let (db, proxy) = races::behind_proxy(&site).await;
    // Each reads what the other writes, and the other commits first.
    let outcome = db.transaction_with(Isolation::Serializable, async |tx| {
        tries.begin();
        tx.get::<Topic>(1).await?;
        tx.modify::<Writer>(1, |it| it.name.push('+')).await?;
        if tries.count() == 1 {
            let mut other = site.writer.begin_with(Isolation::Serializable).await?;
            other.get::<Writer>(1).await?;
            other.modify::<Topic>(1, |it| it.name.push('+')).await?;
            other.commit().await?;
        }
        Result::<()>::Ok(())
    });
    assert_eq!((outcome.await.is_ok(), tries.count()), (true, 2));

    let commit = proxy.hold_reply("COMMIT");
    let outcome = db.transaction(async |tx| tx.modify::<Writer>(1, |it| it.name.push('+')).await);
    let cut = async {
        commit.held().await;
        commit.cut();
    };
    assert!(tokio::join!(outcome, cut).0.unwrap_err().is_unknown_commit());
    assert_eq!(db.bypass().repo::<Writer>().get(1).await.unwrap().unwrap().name, "a++");
}

#[tokio::test]
async fn a_read_that_stalls_behind_its_own_transaction_says_so() {
    let site = press::<Postgres>().await;
    let options = sqlx::postgres::PgPoolOptions::new()
        .max_connections(1)
        .acquire_timeout(Duration::from_secs(2));
    let pool = options.connect(site.database.url()).await.unwrap();
    let db = World::node_on(pool, World::<Postgres>::cache_at(&site.redis.url())).await;
    let (writers, tx) = (db.repo::<Writer>(), db.begin().await.unwrap());
    let errors = tokio::join!(
        writers.get(1),
        db.query_scalar::<i64>("SELECT count(*) FROM bios").fetch_one()
    );
    for error in [errors.0.unwrap_err(), errors.1.unwrap_err()] {
        assert!(error.to_string().contains("read through the `Tx`"), "{error}");
        assert!(matches!(error.downcast_ref(), Some(sqlx::Error::PoolTimedOut)));
    }
    drop(tx);
    let _held = db.pool().acquire().await.unwrap();
    assert!(!writers.get(1).await.unwrap_err().to_string().contains("Tx"));
}

#[tokio::test]
async fn a_try_that_went_on_after_losing_is_not_repeated() {
    let (site, tries) = (press::<sqlx::MySql>().await, Tries::default());
    let outcome = site.writer.transaction(async |tx| {
        tries.begin();
        // What a deadlock does.
        let _ = sqlx::raw_sql("ROLLBACK; SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213")
            .execute(&mut *tx)
            .await;
        sqlx::raw_sql("UPDATE writers SET name = concat(name, '+')").execute(&mut *tx).await?;
        tx.delete::<Writer>(3).await
    });
    assert!(outcome.await.unwrap_err().is_aborted());
    assert_eq!(tries.count(), 1);
}
