use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use larder::{Db, Dialect, Stored, StoredLookup};
use serde::Deserialize;
use serde_json::json;
use sqlx::{Encode, FromRow, Type};

use crate::database::RawSql;
use crate::error::{ApiError, Result};
use crate::headers::Invalidated;
use crate::input::{Name, Percent};
use crate::models::{Category, Product, ProductByCategoryId, ProductRepo, Rated};

/// A query, cached under its own SQL.
pub async fn list<DB: Dialect>(State(db): State<Db<DB>>) -> Result<Json<Arc<Vec<Category>>>>
where
    Category: Stored<DB>,
{
    Ok(Json(db.query_as("SELECT id, name FROM categories ORDER BY id").fetch_all().await?))
}

/// A join that declares nothing.
pub async fn top_rated<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
) -> Result<Json<Arc<Vec<Rated>>>>
where
    Category: Stored<DB>,
    Rated: for<'r> FromRow<'r, DB::Row>,
    i64: for<'q> Encode<'q, DB> + Type<DB>,
{
    let sql = "SELECT p.id, p.name, CAST(avg(r.rating) AS DOUBLE PRECISION) AS rating
               FROM products p JOIN reviews r ON r.product_id = p.id WHERE p.category_id = $1
               GROUP BY p.id, p.name ORDER BY 3 DESC, p.id LIMIT 10";
    let rated = db.query_as(sql).bind(id).fetch_all().await?;
    if rated.is_empty() && db.repo::<Category>().get(id).await?.is_none() {
        return Err(ApiError::not_found("category", id));
    }
    Ok(Json(rated))
}

pub async fn products<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
) -> Result<Json<Vec<Arc<Product>>>>
where
    Category: Stored<DB>,
    Product: Stored<DB, Repo = ProductRepo<DB>>,
    ProductByCategoryId: StoredLookup<DB>,
{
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

pub async fn rename<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
    Json(renaming): Json<Renaming>,
) -> Result<impl IntoResponse>
where
    Category: Stored<DB>,
{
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
pub async fn discount<DB: RawSql>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
    Json(discount): Json<Discount>,
) -> Result<impl IntoResponse>
where
    Category: Stored<DB>,
{
    let mut tx = db.begin().await?;
    tx.get::<Category>(id).await?.ok_or_else(|| ApiError::not_found("category", id))?;
    let sql =
        "UPDATE products SET price_cents = price_cents * (100 - $1) / 100, revision = revision + 1
               WHERE category_id = $2";
    let products = DB::execute_with(&mut tx, sql, [discount.percent.0, id]).await?;
    Ok((Invalidated(tx.commit().await?), Json(json!({ "products": products }))))
}
