//! A response header that shows what a commit did. It is for show; caching works without it.

use axum::response::{IntoResponse, IntoResponseParts, Response, ResponseParts};
use larder::Committed;

/// A bulk write deletes more guards than a header can hold.
const MAX_VALUES_LISTED: usize = 3;

/// Adds `Cache-Invalidated`: the guards that a commit deleted. `r:public.products:id:+497` stands for 497 more
/// that begin alike.
pub struct Invalidated(pub Committed);

impl IntoResponseParts for Invalidated {
    type Error = Response;

    fn into_response_parts(self, parts: ResponseParts) -> Result<ResponseParts, Response> {
        let mut guards: Vec<&str> = self.0.guards().collect();
        guards.sort_unstable();
        let mut list = Vec::new();
        for alike in guards.chunk_by(|a, b| stem(a) == stem(b)) {
            list.extend(alike.iter().take(MAX_VALUES_LISTED).map(ToString::to_string));
            if let more @ 1.. = alike.len().saturating_sub(MAX_VALUES_LISTED) {
                list.push(format!("{}:+{more}", stem(alike[0])));
            }
        }
        [("cache-invalidated", list.join(", "))]
            .into_response_parts(parts)
            .map_err(IntoResponse::into_response)
    }
}

/// A guard's kind, table and columns, without its values.
fn stem(guard: &str) -> &str {
    guard.match_indices(':').nth(2).map_or(guard, |(end, _)| &guard[..end])
}
