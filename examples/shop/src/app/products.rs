use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse};
use larder::{Db, Dialect, Stored, StoredLookup};
use serde::Deserialize;

use crate::error::{ApiError, Result};
use crate::headers::Invalidated;
use crate::input::{Cents, IdList, Name, Sku, Stock};
use crate::models::{
    Category, Product, ProductBySku, ProductRepo, Review, ReviewByProductId, ReviewRepo,
};

/// "Not found" is cached too, until an insert takes that id.
pub async fn get<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
) -> Result<Json<Arc<Product>>>
where
    Product: Stored<DB>,
{
    let product = db.repo::<Product>().get(id).await?;
    product.map(Json).ok_or_else(|| ApiError::not_found("product", id))
}

#[derive(Deserialize)]
pub struct Selection {
    ids: IdList,
}

/// One query loads those that are not cached.
pub async fn get_many<DB: Dialect>(
    State(db): State<Db<DB>>,
    Query(selection): Query<Selection>,
) -> Result<Json<Vec<Arc<Product>>>>
where
    Product: Stored<DB>,
{
    let products = db.repo::<Product>().get_many(selection.ids.0).await?;
    Ok(Json(products.into_iter().flatten().collect()))
}

pub async fn by_sku<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(sku): Path<Sku>,
) -> Result<Json<Arc<Product>>>
where
    Product: Stored<DB, Repo = ProductRepo<DB>>,
    ProductBySku: StoredLookup<DB>,
{
    let product = db.repo::<Product>().by_sku(&sku.0).await?;
    product
        .map(Json)
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no product has that `sku`"))
}

/// Its route caches the response, which is invalidated with any of these reads.
pub async fn page<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
) -> Result<Html<String>>
where
    Product: Stored<DB>,
    Category: Stored<DB>,
    Review: Stored<DB, Repo = ReviewRepo<DB>>,
    ReviewByProductId: StoredLookup<DB>,
{
    let product = db.repo::<Product>().get(id).await?;
    let product = product.ok_or_else(|| ApiError::not_found("product", id))?;
    let category = db.repo::<Category>().get(product.category_id).await?;
    let reviews = db.repo::<Review>().by_product_id(id).await?;
    Ok(Html(crate::page::render(&product, category.as_deref(), &reviews)))
}

/// Write-behind: views gather in a buffer, and the row is written about once a second.
pub async fn count_view<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
) -> Result<StatusCode>
where
    Product: Stored<DB, Repo = ProductRepo<DB>>,
{
    let products = db.repo::<Product>();
    // The buffer takes any id, so made-up ones could fill it.
    products.get(id).await?.ok_or_else(|| ApiError::not_found("product", id))?;
    products.add_views(id, 1).await?;
    Ok(StatusCode::ACCEPTED)
}

/// With the views that have not been flushed yet.
pub async fn views<DB: Dialect>(State(db): State<Db<DB>>, Path(id): Path<i64>) -> Result<Json<i64>>
where
    Product: Stored<DB, Repo = ProductRepo<DB>>,
{
    let views = db.repo::<Product>().views_with_pending(id).await?;
    views.map(Json).ok_or_else(|| ApiError::not_found("product", id))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewProduct {
    sku: Sku,
    name: Name,
    category_id: i64,
    price_cents: Cents,
    stock: Stock,
}

pub async fn create<DB: Dialect>(
    State(db): State<Db<DB>>,
    Json(new): Json<NewProduct>,
) -> Result<impl IntoResponse>
where
    Product: Stored<DB>,
{
    let product = Product {
        sku: new.sku.0,
        name: new.name.0,
        category_id: new.category_id,
        price_cents: new.price_cents.0,
        stock: new.stock.0,
        ..Product::default()
    };
    let mut tx = db.begin().await?;
    let product = tx.insert(&product).await.map_err(refusal)?;
    Ok((StatusCode::CREATED, Invalidated(tx.commit().await?), Json(product)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    sku: Option<Sku>,
    name: Option<Name>,
    category_id: Option<i64>,
    price_cents: Option<Cents>,
    stock: Option<Stock>,
}

impl Edit {
    fn apply(self, product: &mut Product) {
        if let Some(sku) = self.sku {
            product.sku = sku.0;
        }
        if let Some(name) = self.name {
            product.name = name.0;
        }
        product.category_id = self.category_id.unwrap_or(product.category_id);
        product.price_cents = self.price_cents.map_or(product.price_cents, |cents| cents.0);
        product.stock = self.stock.map_or(product.stock, |stock| stock.0);
    }
}

/// `Product` is write-through, so the next read is a hit on every node.
pub async fn edit<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
    Json(edit): Json<Edit>,
) -> Result<impl IntoResponse>
where
    Product: Stored<DB>,
{
    let mut tx = db.begin().await?;
    let product = tx.modify::<Product>(id, |product| edit.apply(product)).await.map_err(refusal)?;
    Ok((Invalidated(tx.commit().await?), Json(product)))
}

/// The database deletes the reviews, and they leave the cache too.
pub async fn delete<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
) -> Result<impl IntoResponse>
where
    Product: Stored<DB>,
{
    let mut tx = db.begin().await?;
    if !tx.delete::<Product>(id).await? {
        return Err(ApiError::not_found("product", id));
    }
    Ok((StatusCode::NO_CONTENT, Invalidated(tx.commit().await?), ()))
}

fn refusal(error: larder::Error) -> ApiError {
    if error.is_unique_violation() {
        ApiError::new(StatusCode::CONFLICT, "another product has that `sku`")
    } else if error.is_foreign_key_violation() {
        ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "`category_id` names no category")
    } else {
        error.into()
    }
}
