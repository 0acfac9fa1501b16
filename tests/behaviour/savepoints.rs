//! A savepoint's writes, invalidations and hooks count only if every level above it commits.

use larder::Origin;
use larder_tests::each_database;
use larder_tests::world::{Product, World};

use crate::shortcuts::{hook, price, traced};

each_database!(
    #[tokio::test]
    async fn a_savepoint_that_is_rolled_back_or_dropped_leaves_the_rest_to_commit() {
        let world = World::<DB>::new().await;
        let db = world.node().await;
        for (explicit, new_price) in [(true, 101), (false, 102)] {
            db.repo::<Product>().get_many([1, 2]).await.unwrap();
            let (hook, ran) = hook();
            let mut tx = db.begin().await.unwrap();
            tx.modify::<Product>(1, |product| product.price = new_price).await.unwrap();
            let mut savepoint = tx.savepoint().await.unwrap();
            savepoint.modify::<Product>(2, |product| product.price = 0).await.unwrap();
            savepoint.after_commit(hook);
            if explicit {
                savepoint.rollback().await.unwrap();
            } else {
                drop(savepoint);
            }
            tx.commit().await.unwrap();

            assert!(!ran.await);
            assert_eq!(price(&db, 1).await, new_price);
            assert_eq!(traced(price(&db, 2)).await, (200, Origin::Local));
            assert_eq!(price(&db.bypass(), 2).await, 200);
        }
    }

    #[tokio::test]
    async fn nested_savepoints_count_only_if_every_level_commits() {
        let world = World::<DB>::new().await;
        let db = world.node().await;
        for (middle_commits, outer_commits) in [(false, true), (true, false), (true, true)] {
            price(&db, 1).await;
            let (hook, ran) = hook();
            let mut tx = db.begin().await.unwrap();
            let mut middle = tx.savepoint().await.unwrap();
            let mut inner = middle.savepoint().await.unwrap();
            inner.modify::<Product>(1, |product| product.price = 101).await.unwrap();
            inner.after_commit(hook);
            inner.commit().await.unwrap();
            if middle_commits {
                middle.commit().await.unwrap();
            } else {
                middle.rollback().await.unwrap();
            }
            assert_eq!(traced(price(&db, 1)).await, (100, Origin::Local));
            if outer_commits {
                tx.commit().await.unwrap();
            } else {
                tx.rollback().await.unwrap();
            }

            let counts = middle_commits && outer_commits;
            assert_eq!(ran.await, counts);
            assert_eq!(price(&db, 1).await, if counts { 101 } else { 100 });
        }
    }

    #[tokio::test]
    async fn a_failed_statement_in_a_savepoint_does_not_doom_the_transaction() {
        let world = World::<DB>::new().await;
        let db = world.node().await;
        price(&db, 1).await;
        let mut tx = db.begin().await.unwrap();
        let mut attempt = tx.savepoint().await.unwrap();
        let duplicate = attempt.insert(&Product::new("a", 1, 1)).await.unwrap_err();
        assert!(duplicate.is_unique_violation());
        attempt.rollback().await.unwrap();
        tx.modify::<Product>(1, |product| product.price = 101).await.unwrap();
        tx.commit().await.unwrap();
        assert_eq!(price(&db, 1).await, 101);
    }
);

#[tokio::test]
async fn the_limit_on_rows_counts_across_savepoints_but_not_those_rolled_back() {
    let world = World::<sqlx::Sqlite>::new().await;
    let db = world.in_process_node().await;
    for (kept, is_wide) in [(2, false), (3, true)] {
        let mut tx = db.begin().await.unwrap();
        for round in 0..4 {
            let mut savepoint = tx.savepoint().await.unwrap();
            for at in 0..1_700 {
                savepoint
                    .insert(&Product::new(&format!("{kept} {round} {at}"), 3, 1))
                    .await
                    .unwrap();
            }
            if round >= 4 - kept {
                savepoint.commit().await.unwrap();
            }
        }
        let committed = tx.commit().await.unwrap();
        assert_eq!(committed.guards().any(|name| name.starts_with("T:")), is_wide);
        assert!(committed.guards().filter(|name| name.contains(":id:")).count() <= 5_000);
    }
}
