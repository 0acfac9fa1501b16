//! Futures dropped at each await, on a pool of one.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use larder::Db;
use larder_tests::world::{Product, World};
use larder_tests::{Backend, Proxy, each_database, in_time};
use sqlx::{Database, MySql, Pool, Postgres, Sqlite};

use crate::shortcuts::{hook, price, set_price, without_outbox};

/// More than any of these futures needs.
const MOST_POLLS: i64 = 200;

/// Polls a future at most this often, and drops it.
async fn cancel_after<T>(mut polls: i64, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|cx| {
        if polls == 0 {
            return Poll::Ready(None);
        }
        polls -= 1;
        match future.as_mut().poll(cx) {
            Poll::Pending if polls == 0 => Poll::Ready(None),
            poll => poll.map(Some),
        }
    })
    .await
}

each_database!(
    struct Scene {
        db: Db<DB>,
        outside: Pool<DB>,
        _proxy: Option<Proxy>,
        _world: World<DB>,
    }

    impl Scene {
        async fn new() -> Self {
            let world = World::<DB>::new().await;
            // On a busy machine a server can answer before the client looks, which skips an await.
            let (pool, _proxy) = if <DB as Database>::NAME == Sqlite::NAME {
                (world.database.pool(1).await, None)
            } else {
                let proxy = world.database.proxy().await;
                (world.database.pool_through(&proxy, 1).await, Some(proxy))
            };
            let db = without_outbox(pool, world.cache()).await;
            db.repo::<Product>().get_many([1, 2]).await.unwrap();
            Self { db, outside: world.database.pool(1).await, _proxy, _world: world }
        }

        async fn stored(&self, id: i64) -> i64 {
            let select = sqlx::query_scalar(DB::sql("SELECT price FROM products WHERE id = ?"));
            select.bind(id).fetch_one(&self.outside).await.unwrap()
        }

        /// No transaction is open on the pool's connection, and the cache equals the database.
        async fn check(&self, round: i64) {
            let write = sqlx::query(DB::sql("UPDATE products SET price = ? WHERE id = 4"));
            let write = write.bind(round).execute(self.db.pool());
            in_time("the connection is back", write).await.unwrap();
            assert_eq!(self.stored(4).await, round, "a transaction was left open");
            for id in [1, 2] {
                assert_eq!(price(&self.db, id).await, self.stored(id).await, "round {round}");
            }
        }
    }

    #[tokio::test]
    async fn of_begin_no_transaction_stays_open() {
        let scene = Scene::new().await;
        for polls in 0..MOST_POLLS {
            let finished =
                cancel_after(polls, scene.db.begin()).await.map(Result::unwrap).is_some();
            scene.check(polls).await;
            if finished {
                return;
            }
        }
        panic!("begin never finished");
    }

    #[tokio::test]
    async fn of_commit_what_was_committed_is_invalidated() {
        let scene = Scene::new().await;
        for polls in 0..MOST_POLLS {
            let (hook, ran) = hook();
            let mut tx = scene.db.begin().await.unwrap();
            tx.modify::<Product>(1, |product| product.price = polls).await.unwrap();
            tx.after_commit(hook);
            let finished = cancel_after(polls, tx.commit()).await.map(Result::unwrap).is_some();
            assert_eq!(ran.await, polls > 0);
            assert_eq!(scene.stored(1).await == polls, polls > 0);
            scene.check(polls).await;
            if finished {
                return;
            }
        }
        panic!("commit never finished");
    }

    #[tokio::test]
    async fn of_a_typed_write_the_commit_invalidates_whatever_it_did() {
        let scene = Scene::new().await;
        // The first pass also cancels while statements are being prepared, which sqlx's MySQL
        // driver does not survive. The last test of this file covers that.
        if <DB as Database>::NAME == MySql::NAME {
            set_price(&scene.db, 1, 0).await;
        }
        for _ in 0..2 {
            let mut finished = false;
            for polls in 0..MOST_POLLS {
                let mut tx = scene.db.begin().await.unwrap();
                let write = tx.modify::<Product>(1, |product| product.price += 1);
                finished = cancel_after(polls, write).await.map(Result::unwrap).is_some();
                tx.commit().await.unwrap();
                scene.check(polls).await;
                if finished {
                    break;
                }
            }
            assert!(finished);
        }
    }

    #[tokio::test]
    async fn of_an_inner_savepoint_releasing_the_outer_one_commits_nothing() {
        let scene = Scene::new().await;
        for polls in 0..MOST_POLLS {
            let mut tx = scene.db.begin().await.unwrap();
            tx.modify::<Product>(1, |product| product.price = 101).await.unwrap();
            let mut outer = tx.savepoint().await.unwrap();
            let finished = cancel_after(polls, outer.savepoint()).await.is_some();
            let released = outer.commit().await;
            drop(tx);
            scene.check(polls).await;
            assert_eq!(scene.stored(1).await, 100, "after {polls}: {released:?}");
            if finished {
                return;
            }
        }
        panic!("the savepoint never began");
    }

    #[tokio::test]
    async fn of_a_savepoint_the_commit_keeps_earlier_writes_or_says_that_it_did_not() {
        let scene = Scene::new().await;
        for release in [true, false] {
            let mut finished = false;
            for polls in 0..MOST_POLLS {
                let before = scene.stored(1).await;
                let mut tx = scene.db.begin().await.unwrap();
                tx.modify::<Product>(1, |product| product.price += 1).await.unwrap();
                let nested = async {
                    let mut outer = tx.savepoint().await?;
                    let mut inner = outer.savepoint().await?;
                    inner.modify::<Product>(2, |product| product.price += 1).await?;
                    inner.commit().await?;
                    if release {
                        outer.commit().await.map(drop)
                    } else {
                        outer.rollback().await
                    }
                };
                finished = cancel_after(polls, nested).await.map(Result::unwrap).is_some();
                let committed = tx.commit().await;
                assert!(committed.is_ok() || !finished);
                scene.check(polls).await;
                let expected = before + i64::from(committed.is_ok());
                assert_eq!(scene.stored(1).await, expected, "after {polls}: {committed:?}");
                if finished {
                    break;
                }
            }
            assert!(finished);
        }
    }
);

#[tokio::test]
async fn a_commit_that_is_dropped_at_any_round_trip_still_invalidates() {
    let world = World::<Postgres>::new().await;
    let (database, redis) = (world.database.proxy().await, world.redis.proxy().await);
    let pool = world.database.pool_through(&database, 1).await;
    let writer = without_outbox(pool, World::<Postgres>::cache_at(&redis.redis_url())).await;
    let reader = without_outbox(world.database.pool(1).await, world.cache()).await;
    for trip in 0..3 {
        price(&reader, 1).await;
        let (hook, ran) = hook();
        let mut tx = writer.begin().await.unwrap();
        tx.modify::<Product>(1, |product| product.price = trip).await.unwrap();
        tx.after_commit(hook);
        let hold = match trip {
            0 => database.hold_request("COMMIT"),
            1 => database.hold_reply("COMMIT"),
            _ => redis.hold_request("PUBLISH"),
        };
        tokio::select! {
            early = tx.commit() => panic!("returned {early:?}"),
            () = hold.held() => {}
        }
        hold.release();
        assert!(ran.await);
        assert_eq!(price(&reader, 1).await, trip);
    }
}
