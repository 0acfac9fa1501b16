//! A model, a hit, a commit and a fresh read.

use larder::{Cache, Capture, Db};
use sqlx::{Sqlite, SqlitePool};

#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "products", ttl = "5m")]
struct Product {
    #[cache(id, generated)]
    id: i64,
    #[cache(unique)]
    sku: String,
    price_cents: i64,
}

const SCHEMA: &str = "
CREATE TABLE products (id INTEGER PRIMARY KEY, sku TEXT NOT NULL UNIQUE, price_cents INTEGER NOT NULL);
INSERT INTO products (sku, price_cents) VALUES ('TEA-1', 1250);";

#[tokio::main]
async fn main() -> larder::Result<()> {
    let pool = SqlitePool::connect("sqlite::memory:").await?;
    sqlx::raw_sql(SCHEMA).execute(&pool).await?;

    // Triggers let Larder see every write, whoever makes it.
    larder::migrate(&pool).await?;
    Capture::new().all_tables().install(&pool).await?;

    // In-process. To share it between nodes, add `.redis(url)`.
    let cache = Cache::builder("quickstart").build().await?;
    let db = Db::new(pool, cache).await?;

    show(&db, "first read").await?;
    show(&db, "second read").await?;

    let mut tx = db.begin().await?;
    tx.modify::<Product>(1, |product| product.price_cents = 990).await?;
    tx.commit().await?;

    show(&db, "after the commit").await?;
    db.shutdown().await
}

async fn show(db: &Db<Sqlite>, when: &str) -> larder::Result<()> {
    let (product, observed) = larder::observe(db.repo::<Product>().get(1)).await;
    if let (Some(product), Some(origin)) = (product?, observed.origin()) {
        println!("{when}: {} costs {} ({origin:?})", product.sku, product.price_cents);
    }
    Ok(())
}
