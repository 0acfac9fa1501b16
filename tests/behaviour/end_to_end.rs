//! One pass over the main job, on every kind of node.

use larder::{Capture, Db};
use larder_tests::world::{CategoryTotal, Product, World};
use larder_tests::{Backend, each_database, eventually};

each_database!(
    async fn total(db: &Db<DB>, category: i64) -> i64 {
        let sum = move |cx: larder::Cx<DB>| async move {
            let products = cx.repo::<Product>().by_category_id(category).await?;
            Ok(products.iter().map(|product| product.price).sum())
        };
        *db.fetch(CategoryTotal(category), sum).await.unwrap()
    }

    async fn exercise(world: &World<DB>, writer: &Db<DB>, reader: &Db<DB>) {
        let products = reader.repo::<Product>();
        for _ in 0..2 {
            assert_eq!(products.get(1).await.unwrap().unwrap().price, 100);
            assert!(products.get(5).await.unwrap().is_none());
            assert!(products.by_sku("e").await.unwrap().is_none());
            assert_eq!(total(reader, 1).await, 300);
        }
        assert_eq!(reader.stats().loads, 6);

        let mut tx = writer.begin().await.unwrap();
        tx.modify::<Product>(1, |product| product.price = 1).await.unwrap();
        let new = tx.insert(&Product::new("e", 1, 10)).await.unwrap();
        assert!(tx.delete::<Product>(2).await.unwrap());
        assert!(!tx.commit().await.unwrap().is_deferred());
        assert_eq!(products.by_sku("e").await.unwrap().as_deref(), Some(&new));
        let found = products.get_many([5, 2, 1]).await.unwrap();
        let prices: Vec<_> = found.iter().map(|row| row.as_ref().map(|row| row.price)).collect();
        assert_eq!(prices, [Some(10), None, Some(1)]);
        assert_eq!(total(reader, 1).await, 11);

        Capture::new().model::<Product>().install(writer.pool()).await.unwrap();
        let has_noticed = || writer.health().uncaptured_tables.is_empty();
        eventually("the writer notices the triggers", async || has_noticed()).await;
        let mut tx = writer.begin().await.unwrap();
        let raw = DB::sql("UPDATE products SET category_id = 1 WHERE id = 3");
        sqlx::query(raw).execute(&mut *tx).await.unwrap();
        assert_eq!(
            tx.commit().await.unwrap().guards().filter(|name| name.starts_with("T:")).count(),
            0
        );
        assert_eq!(total(reader, 1).await, 311);

        world.database.execute("UPDATE products SET price = 0 WHERE id = 3").await;
        eventually("outside SQL is seen", async || total(reader, 1).await == 11).await;
    }

    #[tokio::test]
    async fn in_process() {
        let world = World::<DB>::new().await;
        let node = world.in_process_node().await;
        exercise(&world, &node, &node).await;
    }

    #[tokio::test]
    async fn by_a_checked_node() {
        let world = World::<DB>::new().await;
        exercise(&world, &world.node().await, &world.node().await).await;
    }

    #[tokio::test]
    async fn by_a_leased_node() {
        let world = World::<DB>::new().await;
        exercise(&world, &world.leased_node().await, &world.leased_node().await).await;
    }

    #[tokio::test]
    async fn by_a_node_without_a_local_tier() {
        let world = World::<DB>::new().await;
        exercise(&world, &world.node().await, &world.redis_only_node().await).await;
    }
);
