use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::header::LINK;
use axum::response::IntoResponse;
use larder::{Db, Dialect, Paging, Stored, StoredLookup};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::{Encode, FromRow, Type};

use crate::database::RawSql;
use crate::error::{ApiError, Result};
use crate::headers::Invalidated;
use crate::input::{Name, PageSize, Percent, USUAL_PAGE_SIZE};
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
    if rated.is_empty() {
        check_exists(&db, id).await?;
    }
    Ok(Json(rated))
}

#[derive(Deserialize)]
pub struct Listing {
    limit: Option<PageSize>,
    after: Option<String>,
}

/// All of them, or one page with a link to the next.
pub async fn products<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
    Query(Listing { limit, after }): Query<Listing>,
) -> Result<impl IntoResponse>
where
    Category: Stored<DB>,
    Product: Stored<DB, Repo = ProductRepo<DB>>,
    ProductByCategoryId: StoredLookup<DB, Model = Product>,
{
    let repo = db.repo::<Product>();
    let (products, link) = if limit.is_none() && after.is_none() {
        (repo.by_category_id(id).await?, None)
    } else {
        let limit = limit.map_or(USUAL_PAGE_SIZE, |limit| limit.0 as usize);
        let page = repo
            .page(ProductByCategoryId(id), Paging::limit(limit).after(after.as_deref()))
            .await?;
        let link =
            |next| format!(r#"</categories/{id}/products?limit={limit}&after={next}>; rel="next""#);
        (page.rows, page.next.map(|next| [(LINK, link(next))]))
    };
    if products.is_empty() {
        check_exists(&db, id).await?;
    }
    Ok((link, Json(products)))
}

pub async fn count<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(id): Path<i64>,
) -> Result<Json<Value>>
where
    Category: Stored<DB>,
    Product: Stored<DB>,
    ProductByCategoryId: StoredLookup<DB, Model = Product>,
{
    let count = db.repo::<Product>().count(ProductByCategoryId(id)).await?;
    if count == 0 {
        check_exists(&db, id).await?;
    }
    Ok(Json(json!({ "count": count })))
}

async fn check_exists<DB: Dialect>(db: &Db<DB>, id: i64) -> Result<()>
where
    Category: Stored<DB>,
{
    let exists = db.repo::<Category>().contains(id).await?;
    if exists { Ok(()) } else { Err(ApiError::not_found("category", id)) }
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
        "UPDATE products SET price_cents = price_cents * (10000 - $1) / 10000, revision = revision + 1
               WHERE category_id = $2";
    let products = DB::execute_with(&mut tx, sql, [discount.percent.hundredths, id]).await?;
    Ok((Invalidated(tx.commit().await?), Json(json!({ "products": products }))))
}
