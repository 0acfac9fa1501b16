use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use larder::{Db, Dialect, Stored};
use serde::Deserialize;

use crate::error::{ApiError, Result};
use crate::headers::Invalidated;
use crate::input::{Rating, ReviewBody};
use crate::models::Review;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewReview {
    rating: Rating,
    body: ReviewBody,
}

pub async fn create<DB: Dialect>(
    State(db): State<Db<DB>>,
    Path(product_id): Path<i64>,
    Json(new): Json<NewReview>,
) -> Result<impl IntoResponse>
where
    Review: Stored<DB>,
{
    let review = Review { id: 0, product_id, rating: new.rating.0, body: new.body.0 };
    let mut tx = db.begin().await?;
    match tx.insert(&review).await {
        Ok(review) => Ok((StatusCode::CREATED, Invalidated(tx.commit().await?), Json(review))),
        Err(error) if error.is_foreign_key_violation() => {
            Err(ApiError::not_found("product", product_id))
        }
        Err(error) => Err(error.into()),
    }
}
