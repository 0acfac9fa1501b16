//! The rows and the cached values. With two layers, these are all that the shop says about caching.

use larder::{Cached, Capture, cache_key};
use serde::{Deserialize, Serialize};
use sqlx::FromRow;

#[derive(Clone, Debug, FromRow, Cached, Serialize, Deserialize)]
#[cache(table = "categories", ttl = "1h")]
pub struct Category {
    #[cache(id, generated)]
    pub id: i64,
    pub name: String,
}

#[derive(Clone, Debug, Default, FromRow, Cached, Serialize)]
#[cache(table = "products", ttl = "10m", write_through)]
pub struct Product {
    #[cache(id, generated)]
    pub id: i64,
    #[cache(unique)]
    pub sku: String,
    pub name: String,
    #[cache(index)]
    pub category_id: i64,
    pub price_cents: i64,
    pub stock: i64,
    #[cache(write_behind(add))]
    pub views: i64,
    #[cache(version)]
    pub revision: i64,
}

#[derive(Clone, Debug, FromRow, Cached, Serialize)]
#[cache(table = "reviews", ttl = "10m")]
pub struct Review {
    #[cache(id, generated)]
    pub id: i64,
    #[cache(index(order_by(desc(id))))]
    pub product_id: i64,
    pub rating: i64,
    pub body: String,
}

#[derive(Clone, Debug, FromRow, Cached, Serialize)]
#[cache(table = "orders")]
pub struct Order {
    #[cache(id, generated)]
    pub id: i64,
    pub total_cents: i64,
}

#[derive(Clone, Debug, FromRow, Cached)]
#[cache(table = "order_lines", invalidates(Bestsellers))]
pub struct OrderLine {
    #[cache(id, generated)]
    pub id: i64,
    pub order_id: i64,
    pub product_id: Option<i64>,
    pub quantity: i64,
    pub price_cents: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Bestseller {
    pub product_id: i64,
    pub name: String,
    pub sold: i64,
}

#[derive(Debug, FromRow, Serialize, Deserialize)]
pub struct Rated {
    pub id: i64,
    pub name: String,
    pub rating: f64,
}

cache_key! {
    pub Bestsellers -> Vec<Bestseller> = "bestsellers", ttl = "5m";
}

/// The tables on which Larder sees raw SQL, whoever runs it. The migrations hold their triggers.
pub fn capture() -> Capture {
    Capture::new()
        .model::<Category>()
        .model::<Product>()
        .model::<Review>()
        .model::<Order>()
        .model::<OrderLine>()
}
