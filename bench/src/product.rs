//! The row that every contender caches, and the SQL that the peers use for it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::{PgExecutor, PgPool};

/// Outlasts every scenario. The model's attribute says the same.
pub const TTL: Duration = Duration::from_secs(3600);

/// About 300 bytes as JSON.
#[derive(Clone, Debug, Serialize, Deserialize, sqlx::FromRow, larder::Cached)]
#[cache(table = "products", ttl = "1h")]
pub struct Product {
    #[cache(id)]
    pub id: i64,
    pub sku: String,
    pub name: String,
    pub description: String,
    pub category_id: i64,
    pub price_cents: i64,
    /// Raised by the writes whose staleness is judged.
    pub revision: i64,
}

pub const CREATE: &str = "CREATE TABLE products (
    id BIGINT PRIMARY KEY, sku TEXT NOT NULL, name TEXT NOT NULL, description TEXT NOT NULL,
    category_id BIGINT NOT NULL, price_cents BIGINT NOT NULL, revision BIGINT NOT NULL)";

/// Adds the rows that are missing, up to the id `$1`.
pub const GROW: &str = "INSERT INTO products
    SELECT id, 'SKU-' || lpad(id::text, 8, '0'), 'Product number ' || id, repeat(md5(id::text), 5),
        id % 100, 100 + id % 9900, 0
    FROM generate_series((SELECT coalesce(max(id), 0) + 1 FROM products), $1) AS id";

impl Product {
    /// What an edit form would submit: the whole row, with a new price.
    pub fn edited(id: i64) -> Self {
        Self {
            id,
            sku: format!("SKU-{id:08}"),
            name: format!("Product number {id}"),
            description: format!("{id:032x}").repeat(5),
            category_id: id % 100,
            price_cents: fastrand::i64(100..10_000),
            revision: 0,
        }
    }

    pub async fn select(pool: &PgPool, id: i64) -> sqlx::Result<Self> {
        sqlx::query_as("SELECT * FROM products WHERE id = $1").bind(id).fetch_one(pool).await
    }

    pub async fn update(&self, executor: impl PgExecutor<'_>) -> sqlx::Result<Self> {
        let sql = "UPDATE products SET sku = $2, name = $3, description = $4, category_id = $5,
            price_cents = $6, revision = $7 WHERE id = $1 RETURNING *";
        let query = sqlx::query_as(sql).bind(self.id).bind(&self.sku).bind(&self.name);
        let query = query.bind(&self.description).bind(self.category_id).bind(self.price_cents);
        query.bind(self.revision).fetch_one(executor).await
    }

    /// Reads the row under its lock and writes it back one revision on, in a transaction.
    pub async fn revise(pool: &PgPool, id: i64) -> sqlx::Result<i64> {
        let mut tx = pool.begin().await?;
        let lock = sqlx::query_as("SELECT * FROM products WHERE id = $1 FOR NO KEY UPDATE");
        let old: Self = lock.bind(id).fetch_one(&mut *tx).await?;
        let set = sqlx::query_as("UPDATE products SET revision = $2 WHERE id = $1 RETURNING *");
        let new: Self = set.bind(id).bind(old.revision + 1).fetch_one(&mut *tx).await?;
        tx.commit().await?;
        Ok(new.revision)
    }
}
