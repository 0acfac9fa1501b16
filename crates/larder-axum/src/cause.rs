//! Why a response is not cached.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cause {
    /// For `Cache-Status`.
    pub token: &'static str,
    /// For the dashboard.
    pub words: &'static str,
}

macro_rules! causes {
    ($($name:ident $token:literal $words:literal;)+) => {
        impl Cause {
            $(pub const $name: Self = Self { token: $token, words: $words };)+
        }
    };
}

causes! {
    METHOD "method" "the method is neither GET nor HEAD";
    CREDENTIALS "credentials" "the request has `Authorization` or `Cookie`; use `per_caller` or `public`";
    NO_CALLER "no-caller" "`per_caller` found no caller, or `per_scope` no scope";
    REQUEST "request" "the request has a body, a range, a precondition, `Upgrade` or `no-store`";
    STATUS "status" "the status is an error, or another that is not cached";
    SET_COOKIE "set-cookie" "the response sets a cookie";
    CACHE_CONTROL "cache-control" "the response's `Cache-Control` or `Expires` forbids it";
    VARY "vary" "`Vary` names `*`, more than 16 headers, or one that this node had not met yet";
    STREAM "stream" "the body is a stream, or has trailers";
    TOO_LARGE "too-large" "the body is larger than `max_body_size`";
    NO_READ "no-cached-read" "the handler made no cached read, so no write would invalidate the response";
    UNCACHED_READ "uncached-read" "the handler made a read that failed or is not cached, or the cache is not in use";
    WRITE "write" "the handler began a transaction or buffered a write";
    UNAVAILABLE "unavailable" "the cache gave an error, as when too many loads are waiting";
}
