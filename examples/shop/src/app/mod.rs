//! The shop's routes and their handlers.
//!
//! They are generic only because the shop picks its database as it starts. With one database, write
//! `Db<Postgres>` for `Db<DB>`, and drop every `where` clause.

mod categories;
mod orders;
mod products;
mod reviews;

use axum::Router;
use axum::routing::{get, patch, post};
use larder::web::ResponseCacheLayer;
use larder::{Db, Stored, StoredLookup};
use sqlx::{Encode, FromRow, Type};

use crate::database::RawSql;
use crate::models::{
    Category, Order, OrderLine, Product, ProductByCategoryId, ProductBySku, ProductRepo, Rated,
    Review, ReviewByProductId, ReviewRepo,
};

pub fn routes<DB: RawSql>(db: Db<DB>) -> Router
where
    Category: Stored<DB>,
    Order: Stored<DB>,
    OrderLine: Stored<DB>,
    Product: Stored<DB, Repo = ProductRepo<DB>>,
    ProductByCategoryId: StoredLookup<DB, Model = Product>,
    ProductBySku: StoredLookup<DB>,
    Review: Stored<DB, Repo = ReviewRepo<DB>>,
    ReviewByProductId: StoredLookup<DB>,
    Rated: for<'r> FromRow<'r, DB::Row>,
    i64: for<'q> Encode<'q, DB> + Type<DB>,
{
    // The shop has no accounts, so a cookie changes nothing.
    let cached_page =
        ResponseCacheLayer::new(&db, "product_page").public().version(env!("CARGO_PKG_VERSION"));
    Router::new()
        .route("/products", get(products::get_many).post(products::create))
        .route("/products/{id}", get(products::get).patch(products::edit).delete(products::delete))
        .route("/products/by-sku/{sku}", get(products::by_sku))
        .route("/products/{id}/page", get(products::page).layer(cached_page))
        .route("/products/{id}/views", get(products::views).post(products::count_view))
        .route("/products/{id}/reviews", post(reviews::create))
        .route("/categories", get(categories::list))
        .route("/categories/{id}", patch(categories::rename))
        .route("/categories/{id}/products", get(categories::products))
        .route("/categories/{id}/count", get(categories::count))
        .route("/categories/{id}/top-rated", get(categories::top_rated))
        .route("/categories/{id}/discount", post(categories::discount))
        .route("/orders", post(orders::place))
        .route("/bestsellers", get(orders::bestsellers))
        .with_state(db)
}
