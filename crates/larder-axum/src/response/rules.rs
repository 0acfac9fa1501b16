//! What a shared cache may store, after RFC 9111. Where that leaves a choice, the answer is no.

use std::time::Duration;

use axum::http::header::{
    AGE, CACHE_CONTROL, EXPIRES, IF_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE, SET_COOKIE,
    UPGRADE,
};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};

use crate::cause::Cause;

/// A request with one of these asks for something that only its handler can give.
const FOR_THE_HANDLER: [HeaderName; 5] = [RANGE, IF_RANGE, IF_MATCH, IF_UNMODIFIED_SINCE, UPGRADE];

/// Those that RFC 9110 lets a cache store unasked, but for errors and partial content.
const STATUSES: [u16; 6] = [200, 203, 204, 300, 301, 308];

pub(super) fn check_request(request: &Parts, body_size: Option<u64>) -> Result<(), Cause> {
    if request.method != Method::GET && request.method != Method::HEAD {
        return Err(Cause::METHOD);
    }
    let is_plain = body_size == Some(0)
        && !FOR_THE_HANDLER.iter().any(|name| request.headers.contains_key(name))
        && directive(&request.headers, "no-store").is_none();
    if is_plain { Ok(()) } else { Err(Cause::REQUEST) }
}

/// Gives the lifetime that the response sets, if it does.
pub(super) fn check_response(
    status: StatusCode,
    headers: &HeaderMap,
) -> Result<Option<Duration>, Cause> {
    if !STATUSES.contains(&status.as_u16()) {
        return Err(Cause::STATUS);
    } else if headers.contains_key(SET_COOKIE) {
        return Err(Cause::SET_COOKIE);
    } else if ["no-store", "no-cache", "private"].iter().any(|it| directive(headers, it).is_some())
    {
        return Err(Cause::CACHE_CONTROL);
    }
    match directive(headers, "s-maxage").or_else(|| directive(headers, "max-age")) {
        Some(seconds) => match str::from_utf8(seconds).map(|it| it.trim_matches('"').parse()) {
            Ok(Ok(seconds @ 1..)) => Ok(Some(Duration::from_secs(seconds))),
            _ => Err(Cause::CACHE_CONTROL),
        },
        None if headers.contains_key(EXPIRES) => Err(Cause::CACHE_CONTROL),
        None => Ok(None),
    }
}

/// How old a response is that the handler has passed on from another cache.
pub(super) fn age(headers: &HeaderMap) -> Duration {
    let seconds = headers.get(AGE).and_then(|age| age.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(0))
}

/// The argument of a directive of `Cache-Control`, which is empty if it has none.
fn directive<'h>(headers: &'h HeaderMap, wanted: &str) -> Option<&'h [u8]> {
    items(headers, CACHE_CONTROL).find_map(|item| {
        let mut halves = item.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
        let is_wanted = halves.next()?.eq_ignore_ascii_case(wanted.as_bytes());
        is_wanted.then(|| halves.next().unwrap_or_default())
    })
}

/// The items of a header that is a list, from all its lines.
pub(super) fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}
