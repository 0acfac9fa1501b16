//! Every failure reaches the client as `{"error": "the cause"}`.

use axum::Json;
use axum::body::to_bytes;
use axum::http::header::{ALLOW, CONTENT_TYPE};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::input::MAX_BODY_BYTES;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn not_found(what: &str, id: i64) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {what} {id}"))
    }
}

impl From<larder::Error> for ApiError {
    fn from(error: larder::Error) -> Self {
        if error.is_not_found() {
            return Self::new(StatusCode::NOT_FOUND, error.to_string());
        }
        if error.is_invalid_input() {
            return Self::new(StatusCode::BAD_REQUEST, error.to_string());
        }
        if error.is_overloaded() || error.is_retryable() {
            return Self::new(StatusCode::SERVICE_UNAVAILABLE, "the shop is busy; try again");
        }
        tracing::error!(%error, "a request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the shop failed; its log says why")
    }
}

impl From<sqlx::Error> for ApiError {
    fn from(error: sqlx::Error) -> Self {
        larder::Error::from(error).into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.message }))).into_response()
    }
}

/// Turns the refusals of axum's router and extractors, which are plain text, into JSON.
pub async fn refusals_as_json(method: Method, uri: Uri, response: Response) -> Response {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let message = match head.status {
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
            format!("there is no route for {method} {}", uri.path())
        }
        StatusCode::PAYLOAD_TOO_LARGE => format!("a body may have at most {MAX_BODY_BYTES} bytes"),
        _ => String::from_utf8_lossy(&to_bytes(body, usize::MAX).await.unwrap_or_default()).into(),
    };
    let allow = head.headers.remove(ALLOW).map(|methods| [(ALLOW, methods)]);
    (allow, ApiError::new(head.status, message)).into_response()
}
