use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;

use super::Db;
use crate::error::{ApiError, Result};
use crate::headers::Invalidated;
use crate::input::{Name, Percent};
use crate::models::{Category, Product};

/// A query, cached under its own SQL.
pub async fn list(State(db): State<Db>) -> Result<Json<Arc<Vec<Category>>>> {
    let query = db.query_as("SELECT id, name FROM categories ORDER BY id");
    Ok(Json(query.depends_on::<Category>().fetch_all().await?))
}

pub async fn products(
    State(db): State<Db>,
    Path(id): Path<i64>,
) -> Result<Json<Vec<Arc<Product>>>> {
    let products = db.repo::<Product>().by_category_id(id).await?;
    if products.is_empty() && db.repo::<Category>().get(id).await?.is_none() {
        return Err(ApiError::not_found("category", id));
    }
    Ok(Json(products))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Renaming {
    name: Name,
}

pub async fn rename(
    State(db): State<Db>,
    Path(id): Path<i64>,
    Json(renaming): Json<Renaming>,
) -> Result<impl IntoResponse> {
    let mut tx = db.begin().await?;
    let category = tx.modify::<Category>(id, |category| category.name = renaming.name.0).await?;
    Ok((Invalidated(tx.commit().await?), Json(category)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Discount {
    percent: Percent,
}

/// Raw SQL that declares nothing: capture tells the commit which rows changed.
pub async fn discount(
    State(db): State<Db>,
    Path(id): Path<i64>,
    Json(discount): Json<Discount>,
) -> Result<impl IntoResponse> {
    let mut tx = db.begin().await?;
    tx.get::<Category>(id).await?.ok_or_else(|| ApiError::not_found("category", id))?;
    let done = sqlx::query(
        "UPDATE products SET price_cents = price_cents * (100 - $1) / 100, revision = revision + 1
         WHERE category_id = $2",
    )
    .bind(discount.percent.0)
    .bind(id)
    .execute(&mut *tx)
    .await?;
    Ok((Invalidated(tx.commit().await?), Json(json!({ "products": done.rows_affected() }))))
}
