//! Many keys take few queries, each under the database's limits.

use larder::testing::assert_loads;
use larder_tests::{TestDatabase, each_database};

use super::site::{Site, ids, lone_node};

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "batched_items", unique(parent, id))]
struct Item {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    parent: i64,
    #[cache(unique)]
    name: String,
}

/// Items from 0 up to a power of ten, with ten under each parent.
fn items(digits: u32) -> String {
    let id = (0..digits).map(|at| format!("d{at}.n * {}", 10_i32.pow(at)));
    let tables = (0..digits).map(|at| format!("digits d{at}"));
    format!(
        "CREATE TABLE digits (n INT);
         INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
         CREATE TABLE batched_items (id BIGINT PRIMARY KEY, parent BIGINT, name {{text_nocase}} UNIQUE);
         INSERT INTO batched_items SELECT id, id - id % 10, CONCAT('n', id)
         FROM (SELECT {} AS id FROM {}) numbers",
        Vec::from_iter(id).join(" + "),
        Vec::from_iter(tables).join(", "),
    )
}

each_database!(
    #[tokio::test]
    async fn the_children_of_many_parents_take_two_loads() {
        let database = TestDatabase::<DB>::new().await;
        database.execute(&items(3)).await;
        let db = lone_node(database.pool(1).await).await.unwrap();
        let items = db.repo::<Item>();
        let parents: Vec<i64> = (0..100).rev().map(|n| n * 10).chain([5, 0]).collect();
        for loads in [2, 0] {
            let lists = assert_loads(&db, loads, items.by_parent_many(&parents)).await.unwrap();
            assert_eq!(lists.len(), parents.len());
            for (&parent, children) in parents.iter().zip(lists) {
                let count = if parent == 5 { 0 } else { 10 };
                assert_eq!(ids(&children), Vec::from_iter(parent..parent + count));
            }
        }
    }

    #[tokio::test]
    async fn composite_and_case_insensitive_batches_span_several_queries() {
        let database = TestDatabase::<DB>::new().await;
        database.execute(&items(3)).await;
        let items = lone_node(database.pool(1).await).await.unwrap().repo::<Item>();
        let wanted = || (0..1_100).rev().chain([7, 7]);
        let expected = Vec::from_iter(wanted().map(|id| (id < 1_000).then_some(id)));
        let by_pair = items.by_parent_and_id_many(wanted().map(|id| (id - id % 10, id)));
        let by_name = items.by_name_many(wanted().map(|id| format!("N{id}")));
        for found in [by_pair.await.unwrap(), by_name.await.unwrap()] {
            assert_eq!(Vec::from_iter(found.iter().map(|it| Some(it.as_ref()?.id))), expected);
        }
    }

    #[tokio::test]
    async fn a_hundred_thousand_ids_are_read_and_invalidated() {
        const COUNT: i64 = 100_000;
        let database = TestDatabase::<DB>::new().await;
        database.execute(&items(5)).await;
        let db = lone_node(database.pool(1).await).await.unwrap();
        let assert_parents = async |shift: i64| {
            let found = db.repo::<Item>().get_many(0..=COUNT).await.unwrap();
            let found = found.iter().map(|item| item.as_ref().map(|item| item.parent));
            assert!(found.eq((0..COUNT).map(|id| Some(id - id % 10 + shift)).chain([None])));
        };
        assert_parents(0).await;
        assert!(db.stats().loads <= 25, "{:?}", db.stats());

        let mut tx = db.begin().await.unwrap();
        sqlx::query("UPDATE batched_items SET parent = parent + 1")
            .execute(&mut *tx)
            .await
            .unwrap();
        (0..COUNT).for_each(|id| tx.invalidate_row::<Item>(id));
        assert!(tx.commit().await.unwrap().guards().len() < 6_000);
        assert_parents(1).await;
    }

    #[tokio::test]
    async fn a_batch_of_several_steps_goes_through_redis() {
        let site = Site::<DB>::new(&items(4)).await;
        let loaded = site.local.repo::<Item>().get_many(0..5_000).await.unwrap();
        assert_eq!(loaded.iter().flatten().count(), 5_000);
        assert!(site.remote.repo::<Item>().get_many(0..5_000).await.unwrap() == loaded);
        assert_eq!(site.remote.stats().redis_hits, 5_000);
    }
);
