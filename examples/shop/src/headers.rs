//! Response headers that show what the cache did. They are for show; caching works without them.

use std::time::Instant;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, IntoResponseParts, Response, ResponseParts};
use larder::{Committed, Origin};

/// A bulk write deletes more guards than a header can hold.
const MAX_LISTED_GUARDS: usize = 10;

/// Adds `Server-Timing`, and `Cache-Status` (RFC 9211) if the handler made a cached read.
pub async fn observe_reads(request: Request, next: Next) -> impl IntoResponse {
    let began = Instant::now();
    let (response, observed) = larder::observe(next.run(request)).await;
    let timing = format!("shop;dur={:.3}", began.elapsed().as_secs_f64() * 1e3);
    let status = observed.origin().map(|origin| match origin {
        Origin::Local => "larder; hit; detail=memory",
        Origin::Redis => "larder; hit; detail=redis",
        Origin::SharedLoad => "larder; fwd=miss; collapsed; detail=database",
        _ => "larder; fwd=miss; detail=database",
    });
    ([("server-timing", timing)], status.map(|status| [("cache-status", status)]), response)
}

/// Adds `Cache-Invalidated`: the guards that a commit deleted.
pub struct Invalidated(pub Committed);

impl IntoResponseParts for Invalidated {
    type Error = Response;

    fn into_response_parts(self, parts: ResponseParts) -> Result<ResponseParts, Response> {
        let mut guards: Vec<&str> = self.0.guards().collect();
        guards.sort_unstable();
        let mut list = guards[..guards.len().min(MAX_LISTED_GUARDS)].join(", ");
        if guards.len() > MAX_LISTED_GUARDS {
            list += &format!(", +{}", guards.len() - MAX_LISTED_GUARDS);
        }
        [("cache-invalidated", list)]
            .into_response_parts(parts)
            .map_err(IntoResponse::into_response)
    }
}
