//! `Cache-Status` (RFC 9211) and `Server-Timing`. Neither holds a key or a value.

use std::io::{Cursor, Write};
use std::time::Instant;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use larder_core::Origin;

use crate::cause::Cause;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");

pub(crate) fn of_origin(origin: Origin) -> HeaderValue {
    HeaderValue::from_static(match origin {
        Origin::Local => "larder; hit; detail=memory",
        Origin::Redis => "larder; hit; detail=redis",
        Origin::SharedLoad => "larder; fwd=miss; collapsed; detail=database",
        _ => "larder; fwd=miss; detail=database",
    })
}

pub(crate) fn of_cause(cause: Cause) -> Option<HeaderValue> {
    format!("larder; fwd=bypass; detail={}", cause.token).try_into().ok()
}

/// Whether a layer further in has added the headers.
pub(crate) fn is_added(headers: &HeaderMap) -> bool {
    headers.get_all(CACHE_STATUS).iter().any(|status| status.as_bytes().starts_with(b"larder;"))
}

/// Appends, since the handler may have passed on those of another server.
pub(crate) fn add(headers: &mut HeaderMap, status: Option<HeaderValue>, began: Instant) {
    let micros = began.elapsed().as_micros() as u64;
    let mut text = Cursor::new([0; 40]);
    let _ = write!(text, "larder;dur={}.{:03}", micros / 1000, micros % 1000);
    let timing = HeaderValue::from_bytes(&text.get_ref()[..text.position() as usize]).ok();
    for (name, value) in [(CACHE_STATUS, status), (SERVER_TIMING, timing)] {
        value.map(|value| headers.try_append(name, value));
    }
}
