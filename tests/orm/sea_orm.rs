//! SeaORM writes through the pool that Larder reads through.

use larder::{Capture, Db};
use larder_tests::each_database;
use larder_tests::world::{Product, ProductByCategoryId, World};
use sea_orm::{ActiveModelTrait, DatabaseConnection, EntityTrait, Set, TransactionTrait};

mod product {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "products")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub sku: String,
        pub category_id: i64,
        pub price: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

each_database!(
    async fn seen_by(db: &Db<DB>) -> (i64, u64, i64) {
        let products = db.repo::<Product>();
        let dearest =
            db.query_scalar::<i64>("SELECT max(price) FROM products WHERE category_id = 1");
        let price = products.get(1).await.unwrap().unwrap().price;
        (
            price,
            products.count(ProductByCategoryId(2)).await.unwrap(),
            *dearest.fetch_one().await.unwrap(),
        )
    }

    #[tokio::test]
    async fn every_node_sees_its_writes_after_one_call() {
        let world = World::<DB>::new().await;
        Capture::new().all_tables().install(&world.database.pool(1).await).await.unwrap();
        let (db, other) = (world.leased_node().await, world.leased_node().await);
        let orm = DatabaseConnection::from(db.pool().clone());
        for price in 1_000..1_020 {
            let new = product::ActiveModel {
                sku: Set(price.to_string()),
                category_id: Set(2),
                price: Set(0),
                ..Default::default()
            };
            let tx = orm.begin().await.unwrap();
            let inserted = new.insert(&tx).await.unwrap();
            product::ActiveModel { id: Set(1), price: Set(price), ..Default::default() }
                .update(&tx)
                .await
                .unwrap();
            tx.commit().await.unwrap();
            db.catch_up().await.unwrap();
            assert_eq!([seen_by(&other).await, seen_by(&db).await], [(price, 3, price); 2]);

            product::Entity::delete_by_id(inserted.id).exec(&orm).await.unwrap();
            db.catch_up().await.unwrap();
            assert_eq!([seen_by(&other).await, seen_by(&db).await], [(price, 2, price); 2]);
        }
    }
);
