//! What programs rely on, and a change inside could break unnoticed.

use std::ops::Deref;
use std::sync::Arc;

use larder::{CachedRepository, Db, Dialect, Result, Stored, StoredLookup, async_trait, observe};
use larder_tests::world::{Bestsellers, Product, ProductBySku, ProductRepo, World};
use sqlx::Sqlite;

async fn exists<M: Stored<DB>, DB: Dialect>(db: &Db<DB>, id: &M::Id) -> bool {
    let repository: M::Repo = Clone::clone(&db.repo::<M>());
    repository.get(id).await.unwrap().is_some()
}

#[tokio::test]
async fn code_can_be_generic_over_models() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    assert!(exists::<Product, _>(&db, &1).await && !exists::<Product, _>(&db, &9).await);
}

/// Keeps the finders by dereferencing, and refuses deletes.
struct Keeping(ProductRepo<Sqlite>);

impl Deref for Keeping {
    type Target = ProductRepo<Sqlite>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[async_trait]
impl CachedRepository<Product> for Keeping {
    async fn get(&self, id: i64) -> Result<Option<Arc<Product>>> {
        self.0.get(id).await
    }

    async fn get_many(&self, ids: Vec<i64>) -> Result<Vec<Option<Arc<Product>>>> {
        self.0.get_many(ids).await
    }

    async fn insert(&self, row: &Product) -> Result<Product> {
        self.0.insert(row).await
    }

    async fn update(&self, row: &Product) -> Result<Product> {
        self.0.update(row).await
    }

    async fn delete(&self, _: i64) -> Result<bool> {
        Ok(false)
    }

    async fn invalidate(&self, id: i64) -> Result<()> {
        self.0.invalidate(id).await.map(drop)
    }
}

#[tokio::test]
async fn a_repository_can_be_wrapped() {
    let world = World::<Sqlite>::new().await;
    let products = world.in_process_node().await.repo::<Product>();
    let both: [Arc<dyn CachedRepository<Product>>; 2] =
        [Arc::new(Keeping(products.clone())), Arc::new(products)];
    for (repository, deletes) in both.iter().zip([false, true]) {
        assert_eq!(repository.delete(1).await.unwrap(), deletes);
        assert_eq!(repository.get(1).await.unwrap().is_none(), deletes);
    }
}

#[derive(sqlx::FromRow, serde::Serialize, serde::Deserialize)]
struct Count {
    count: i64,
}

/// Compiles if these can run in a spawned task.
fn handler<DB: Dialect>(db: Db<DB>, row: Product) -> impl Future<Output = Result<i64>> + Send
where
    Product: Stored<DB, Id = i64>,
    ProductBySku: StoredLookup<DB, Model = Product>,
    Count: for<'r> sqlx::FromRow<'r, DB::Row>,
{
    let work = async move {
        let mut tx = db.begin().await?;
        let mut savepoint = tx.savepoint().await?;
        savepoint.modify::<Product>(1, |product| product.price = 1).await?;
        savepoint.try_modify(2, |_: &mut Product| Result::<()>::Ok(())).await?;
        savepoint.commit().await?;
        assert_eq!(tx.find(ProductBySku(row.sku.clone())).await?.into_iter().count(), 0);
        tx.get_many::<Product>([1, 2]).await?;
        let stored = tx.upsert(&row).await?;
        tx.update(&stored).await?;
        tx.commit().await?;
        db.repo::<Product>().modify(1, |product| product.price = 2).await?;
        db.repo::<Product>().upsert(&stored).await?;
        db.fetch(Bestsellers, |_| async { Ok(vec![1]) }).await?;
        db.invalidate(Bestsellers).await?;
        let count = db.query_as::<Count>("SELECT count(*) AS count FROM products");
        let count = count.depends_on::<Product>().fetch_one().await?.count;
        db.flush().await?;
        db.shutdown().await?;
        Ok(count)
    };
    async move { observe(work).await.0 }
}

#[tokio::test]
async fn every_call_can_be_spawned() {
    let world = World::<Sqlite>::new().await;
    let counted = tokio::spawn(handler(world.in_process_node().await, Product::new("e", 1, 1)));
    assert_eq!(counted.await.unwrap().unwrap(), 5);
}
