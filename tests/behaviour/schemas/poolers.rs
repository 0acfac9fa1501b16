//! Behind pgbouncer, Larder works or says at set-up why it cannot.

use larder_tests::world::{Product, World};
use larder_tests::{PgBouncer, eventually};
use sqlx::Postgres;

use super::site::assert_refused;

#[tokio::test]
async fn postgres_transaction_pooling_that_mixes_up_statements_is_refused_at_set_up() {
    let world = World::<Postgres>::new().await;
    let settings = "max_prepared_statements = 0";
    let pooler = PgBouncer::with_settings(&world.database, settings).await;
    // The second node meets the statements that the first has left behind.
    for _ in 0..2 {
        let pool = pooler.pool(4).await;
        larder::migrate(&pool).await.unwrap();
        let db = larder::Db::new(pool, world.cache().build().await.unwrap()).await;
        assert_refused(db, "max_prepared_statements");
    }
}

#[tokio::test]
async fn postgres_works_behind_a_pooler_that_keeps_statements_apart() {
    let world = World::<Postgres>::new().await;
    larder::Capture::new().model::<Product>().install(&world.database.pool(1).await).await.unwrap();
    let pooler = PgBouncer::start(&world.database).await;
    let writer = World::node_on(pooler.pool(2).await, world.cache()).await;
    let reader = World::node_on(pooler.pool(2).await, world.cache()).await;
    let price = async || reader.repo::<Product>().by_sku("a").await.unwrap().unwrap().price;
    assert_eq!(price().await, 100);
    writer.repo::<Product>().modify(1, |product| product.price = 1).await.unwrap();
    assert_eq!(price().await, 1);
    world.database.execute("UPDATE products SET price = 2").await;
    eventually("the relay sees the write", async || price().await == 2).await;
}
