//! What the tests of reads and transactions on the shared products have in common.

use larder::{CacheBuilder, Cx, Db, Dialect, Origin, Stored, observe};
use larder_tests::Gate;
use larder_tests::world::{CategoryTotal, Product, ProductRepo};
use sqlx::{Pool, Sqlite};
use tokio::sync::oneshot;

/// A node with no relay, which would repair a missed invalidation or repeat a delivered one.
pub async fn without_outbox<DB: Dialect>(pool: Pool<DB>, cache: CacheBuilder) -> Db<DB> {
    Db::builder(pool, cache.build().await.unwrap()).outbox(false).build().await.unwrap()
}

pub async fn price<DB: Dialect>(db: &Db<DB>, id: i64) -> i64
where
    Product: Stored<DB, Id = i64, Repo = ProductRepo<DB>>,
{
    db.repo::<Product>().get(id).await.unwrap().unwrap().price
}

pub async fn set_price<DB: Dialect>(db: &Db<DB>, id: i64, price: i64)
where
    Product: Stored<DB, Id = i64, Repo = ProductRepo<DB>>,
{
    db.repo::<Product>().modify(id, |product| product.price = price).await.unwrap();
}

/// What the reads gave, and the farthest place that one of them went.
pub async fn traced<T>(reads: impl Future<Output = T>) -> (T, Origin) {
    let (output, observed) = observe(reads).await;
    (output, observed.origin().unwrap())
}

/// The sum of the prices in category 1, at first 300.
pub async fn total(db: &Db<Sqlite>) -> i64 {
    let open = Gate::new();
    open.open();
    held_total(db.clone(), open).await
}

/// Like [`total`], with a loader that waits at the gate after its SELECT.
pub async fn held_total(db: Db<Sqlite>, gate: Gate) -> i64 {
    let loader = |cx: Cx<Sqlite>| async move {
        let sum = sqlx::query_scalar("SELECT sum(price) FROM products WHERE category_id = 1");
        let sum = sum.fetch_one(cx.pool()).await?;
        gate.pass().await;
        Ok(sum)
    };
    *db.fetch(CategoryTotal(1), loader).await.unwrap()
}

/// A hook, and a future that says whether it ran or was dropped.
pub fn hook() -> (impl Future<Output = ()> + Send + 'static, impl Future<Output = bool>) {
    let (run, ran) = oneshot::channel();
    (async move { run.send(()).unwrap_or_default() }, async move { ran.await.is_ok() })
}
