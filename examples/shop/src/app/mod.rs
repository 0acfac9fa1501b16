//! The shop's routes and their handlers.

mod categories;
mod orders;
mod products;
mod reviews;

use axum::Router;
use axum::routing::{get, patch, post};

type Db = larder::Db<super::Database>;

pub fn routes(db: Db) -> Router {
    Router::new()
        .route("/products", get(products::get_many).post(products::create))
        .route("/products/{id}", get(products::get).patch(products::edit).delete(products::delete))
        .route("/products/by-sku/{sku}", get(products::by_sku))
        .route("/products/{id}/page", get(products::page))
        .route("/products/{id}/views", get(products::views).post(products::count_view))
        .route("/products/{id}/reviews", post(reviews::create))
        .route("/categories", get(categories::list))
        .route("/categories/{id}", patch(categories::rename))
        .route("/categories/{id}/products", get(categories::products))
        .route("/categories/{id}/discount", post(categories::discount))
        .route("/orders", post(orders::place))
        .route("/bestsellers", get(orders::bestsellers))
        .with_state(db)
}
