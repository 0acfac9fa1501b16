//! What a transaction shows, to whom and when; and its hooks.

use std::sync::Arc;

use larder::{Isolation, Origin, Tx};
use larder_tests::world::{Product, ProductByCategoryId, ProductBySku, World};
use larder_tests::{Backend, each_database, in_time};
use parking_lot::Mutex;
use sqlx::{Postgres, Sqlite};

use crate::shortcuts::{hook, price, set_price, traced, without_outbox};

each_database!(
    #[tokio::test]
    async fn own_write_is_seen_inside_and_not_outside() {
        let world = World::<DB>::new().await;
        let db = world.node().await;
        price(&db, 1).await;
        let mut tx = db.begin().await.unwrap();
        let changed = tx.modify::<Product>(1, |product| product.price = 101).await.unwrap();
        let new = tx.insert(&Product::new("e", 1, 500)).await.unwrap();
        assert!(tx.delete::<Product>(2).await.unwrap());

        let inside = tx.get_many::<Product>([1, 2, new.id]).await.unwrap();
        assert_eq!(inside, [Some(changed.clone()), None, Some(new.clone())]);
        assert_eq!(tx.find(ProductBySku("e".into())).await.unwrap().as_ref(), Some(&new));
        assert_eq!(tx.find(ProductByCategoryId(1)).await.unwrap(), [changed, new]);
        assert_eq!((price(&db, 1).await, price(&db, 2).await), (100, 200));
        assert_eq!(db.repo::<Product>().by_sku("e").await.unwrap(), None);
    }

    #[tokio::test]
    async fn a_rollback_or_a_drop_invalidates_nothing_and_runs_no_hook() {
        let world = World::<DB>::new().await;
        let db = World::node_on(world.database.pool(1).await, world.cache()).await;
        price(&db, 1).await;
        for explicit in [true, false] {
            let (hook, ran) = hook();
            let mut tx = db.begin().await.unwrap();
            tx.modify::<Product>(1, |product| product.price = 101).await.unwrap();
            tx.get::<Product>(1).await.unwrap();
            tx.invalidate_all();
            tx.after_commit(hook);
            if explicit {
                tx.rollback().await.unwrap();
            } else {
                drop(tx);
            }
            assert!(!ran.await);
            assert_eq!(price(&db.bypass(), 1).await, 100);
            assert_eq!(traced(price(&db, 1)).await, (100, Origin::Local));
        }
    }

    #[tokio::test]
    async fn every_isolation_level_commits_and_invalidates() {
        let world = World::<DB>::new().await;
        let db = world.node().await;
        for level in [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable]
        {
            let before = price(&db, 1).await;
            let mut tx = db.begin_with(level).await.unwrap();
            tx.modify::<Product>(1, |product| product.price += 1).await.unwrap();
            tx.commit().await.unwrap();
            assert_eq!(price(&db, 1).await, before + 1);
        }
    }

    #[tokio::test]
    async fn raw_sql_is_seen_after_each_kind_of_explicit_invalidation() {
        type Declare = fn(&mut Tx<'static, DB>);
        let kinds: [(Declare, Origin); 5] = [
            (|tx| tx.invalidate_row::<Product>(1), Origin::Local),
            (|tx| tx.invalidate_model::<Product>(), Origin::Load),
            (|tx| tx.invalidate_table("products"), Origin::Load),
            (|tx| tx.invalidate_all(), Origin::Load),
            (|tx| (1..=5_001).for_each(|_| tx.invalidate_row::<Product>(1)), Origin::Load),
        ];
        let world = World::<DB>::new().await;
        // A relay could repeat the last round's invalidation in this one.
        let pool = world.database.pool(2).await;
        let writer = without_outbox(pool.clone(), world.cache()).await;
        let reader = without_outbox(pool, world.cache()).await;
        let products = reader.repo::<Product>();
        for (category, (declare, other_row)) in (10_i64..).zip(kinds) {
            products.get_many([1, 4]).await.unwrap();
            assert!(products.by_category_id(category).await.unwrap().is_empty());

            let mut tx = writer.begin().await.unwrap();
            let raw = DB::sql("UPDATE products SET category_id = ? WHERE id = 1");
            sqlx::query(raw).bind(category).execute(&mut *tx).await.unwrap();
            declare(&mut tx);
            tx.commit().await.unwrap();

            assert_eq!(products.get(1).await.unwrap().unwrap().category_id, category);
            assert_eq!(products.by_category_id(category).await.unwrap().len(), 1);
            assert_eq!(traced(price(&reader, 4)).await, (400, other_row));
        }
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod isolation {
        #[tokio::test]
        async fn the_level_decides_what_is_seen_and_lasts_for_one_transaction() {
            let world = World::<DB>::new().await;
            let db = World::node_on(world.database.pool(1).await, world.cache()).await;
            let other = world.node().await;
            for (level, sees_commits) in [
                (Some(Isolation::RepeatableRead), false),
                (Some(Isolation::ReadCommitted), true),
                (None, DB::DIALECT == "postgres"),
            ] {
                let mut tx = match level {
                    Some(level) => db.begin_with(level).await.unwrap(),
                    None => db.begin().await.unwrap(),
                };
                let before = tx.get::<Product>(1).await.unwrap().unwrap().price;
                set_price(&other, 1, before + 1).await;
                let after = tx.get::<Product>(1).await.unwrap().unwrap().price;
                assert_eq!(after > before, sees_commits, "{level:?}");
            }
        }
    }
);

#[tokio::test]
async fn postgres_runs_at_the_isolation_level_that_was_asked_for() {
    let world = World::<Postgres>::new().await;
    let db = world.node().await;
    for (level, name) in [
        (Isolation::ReadCommitted, "read committed"),
        (Isolation::RepeatableRead, "repeatable read"),
        (Isolation::Serializable, "serializable"),
    ] {
        let mut tx = db.begin_with(level).await.unwrap();
        let shown = sqlx::query_scalar::<_, String>("SHOW transaction_isolation");
        assert_eq!(shown.fetch_one(&mut *tx).await.unwrap(), name);
    }
}

#[tokio::test]
async fn a_table_can_be_invalidated_by_schema_and_name_but_not_by_a_wrong_name() {
    let world = World::<Postgres>::new().await;
    let db = world.node().await;
    price(&db, 1).await;
    for (table, expected) in [("produce", 100), ("products", 101)] {
        let mut tx = db.begin().await.unwrap();
        sqlx::query("UPDATE products SET price = price + 1").execute(&mut *tx).await.unwrap();
        tx.invalidate_table_in("public", table);
        match tx.commit().await {
            Ok(_) => assert_eq!(table, "products"),
            Err(error) => assert!(error.is_setup() && error.to_string().contains("produce")),
        }
        assert_eq!((price(&db, 1).await, price(&db.bypass(), 1).await), (expected, expected));
    }
}

#[tokio::test]
async fn false_commit_after_an_ignored_failure_on_postgres_is_an_error() {
    let world = World::<Postgres>::new().await;
    let pool = world.database.pool(1).await;
    let nodes = [
        without_outbox(pool.clone(), larder::Cache::builder("test")).await,
        World::node_on(pool, world.cache()).await,
    ];
    for db in nodes {
        let (hook, ran) = hook();
        let mut tx = db.begin().await.unwrap();
        tx.modify::<Product>(1, |product| product.price = 101).await.unwrap();
        tx.after_commit(hook);
        sqlx::query("SELECT 1 / 0").execute(&mut *tx).await.unwrap_err();

        assert!(tx.commit().await.unwrap_err().is_aborted());
        assert!(!ran.await);
        assert_eq!(price(&db, 1).await, 100);
    }
}

mod sqlite_that_rolled_itself_back {
    use super::*;

    async fn roll_back(tx: &mut Tx<'_, Sqlite>) {
        let duplicate = "UPDATE OR ROLLBACK products SET sku = 'a' WHERE id = 4";
        sqlx::query(duplicate).execute(&mut **tx).await.unwrap_err();
    }

    /// Runs `meanwhile` between a write and the commit, on a pool of one.
    async fn commits_nothing(meanwhile: impl AsyncFnOnce(&mut Tx<'static, Sqlite>)) {
        let world = World::<Sqlite>::new().await;
        let db = World::node_on(world.database.pool(1).await, world.cache()).await;
        let (hook, ran) = hook();
        let mut tx = db.begin().await.unwrap();
        tx.modify::<Product>(1, |product| product.price = 101).await.unwrap();
        tx.after_commit(hook);
        meanwhile(&mut tx).await;

        let error = tx.commit().await.unwrap_err();
        assert!(error.is_aborted(), "{error:?}");
        assert!(!ran.await);
        assert_eq!((price(&db, 1).await, price(&db, 2).await), (100, 200));
        set_price(&db, 1, 102).await;
        assert_eq!(price(&world.node().await.bypass(), 1).await, 102);
    }

    #[tokio::test]
    async fn fails_its_commit_and_leaves_the_pool_usable() {
        commits_nothing(async |tx| roll_back(tx).await).await;
    }

    #[tokio::test]
    async fn fails_its_commit_when_that_happened_in_a_savepoint() {
        commits_nothing(async |tx| roll_back(&mut tx.savepoint().await.unwrap()).await).await;
    }

    #[tokio::test]
    async fn refuses_writes_and_savepoints_that_would_commit_by_themselves() {
        commits_nothing(async |tx| {
            roll_back(tx).await;
            assert!(tx.delete::<Product>(2).await.unwrap_err().is_aborted());
            assert!(tx.savepoint().await.unwrap_err().is_aborted());
        })
        .await;
    }

    #[tokio::test]
    async fn still_invalidates_raw_sql_that_committed_by_itself() {
        let world = World::<Sqlite>::new().await;
        let db = world.node().await;
        price(&db, 2).await;
        let mut tx = db.begin().await.unwrap();
        roll_back(&mut tx).await;
        sqlx::query("UPDATE products SET price = 201 WHERE id = 2")
            .execute(&mut *tx)
            .await
            .unwrap();
        tx.invalidate_row::<Product>(2);
        tx.commit().await.unwrap_err();
        assert_eq!(price(&db, 2).await, 201);
    }
}

#[tokio::test]
async fn hooks_run_once_in_order_with_a_fresh_cache_and_a_free_connection() {
    let world = World::<Sqlite>::new().await;
    let db = World::node_on(world.database.pool(1).await, world.cache()).await;
    let other = world.node().await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    price(&db, 1).await;
    price(&other, 1).await;

    let mut tx = db.begin().await.unwrap();
    tx.modify::<Product>(1, |product| product.price = 101).await.unwrap();
    for (name, node) in [("here", db.clone()), ("elsewhere", other)] {
        let seen = seen.clone();
        tx.after_commit(async move {
            let price = price(&node, 1).await;
            seen.lock().push((name, price));
        });
    }
    assert!(seen.lock().is_empty());
    in_time("the hooks finish", tx.commit()).await.unwrap();
    assert_eq!(*seen.lock(), [("here", 101), ("elsewhere", 101)]);
}

#[tokio::test]
async fn a_hook_that_panics_stops_neither_the_commit_nor_the_next_hook() {
    let world = World::<Sqlite>::new().await;
    let db = world.node().await;
    price(&db, 1).await;
    let (next, ran) = hook();
    let mut tx = db.begin().await.unwrap();
    tx.modify::<Product>(1, |product| product.price = 101).await.unwrap();
    tx.after_commit(async { panic!("on purpose") });
    tx.after_commit(next);
    tx.commit().await.unwrap();
    assert!(ran.await);
    assert_eq!(price(&db, 1).await, 101);
}
