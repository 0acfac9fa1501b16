//! A response as the cache holds it, and its validator.

use std::time::SystemTime;

use axum::body::{Body, Bytes};
use axum::http::header::{
    AGE, CACHE_CONTROL, CONNECTION, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH,
    CONTENT_TYPE, ETAG, IF_NONE_MATCH,
};
use axum::http::{self, HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::key::Parted;
use super::rules::items;

/// These speak of one connection, or of one run of the handler.
const NOT_STORED: [&str; 12] = [
    "age",
    "cache-status",
    "connection",
    "date",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-connection",
    "server-timing",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// With the body, these are what an `ETag` stands for.
const OF_THE_BODY: [HeaderName; 3] = [CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE];

/// For the headers that this layer and the server add, so that a hit need not grow its map.
const SPARE_HEADERS: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Plain", try_from = "Plain")]
pub(super) struct Stored {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
    /// When it was made, if it has a `max-age` that caches further out count from then.
    made: Option<SystemTime>,
}

impl Stored {
    /// Adds what the handler has left out: an `ETag`, and that caches further out must ask each time.
    pub fn complete(headers: &mut HeaderMap, body: Option<&Bytes>, is_personal: bool) {
        if let Some(body) = body.filter(|_| !headers.contains_key(ETAG)) {
            let mut hash = Parted::default();
            hash.add([body]);
            OF_THE_BODY.iter().for_each(|name| hash.add(headers.get_all(name)));
            let tag = HeaderValue::try_from([b"\"", &hash.finish()[..], b"\""].concat());
            headers.extend(tag.map(|tag| (ETAG, tag)));
        }
        let added = match (is_personal, headers.contains_key(CACHE_CONTROL)) {
            (false, false) => "no-cache",
            (false, true) => return,
            (true, false) => "private, no-cache",
            (true, true) => "private",
        };
        headers.append(CACHE_CONTROL, HeaderValue::from_static(added));
    }

    pub fn new(
        status: StatusCode,
        given: &HeaderMap,
        body: Bytes,
        made: Option<SystemTime>,
    ) -> Self {
        let is_stored = |name: &HeaderName| {
            !NOT_STORED.contains(&name.as_str())
                && !items(given, CONNECTION).any(|it| it.eq_ignore_ascii_case(name.as_ref()))
        };
        let headers = given.iter().filter(|(name, _)| is_stored(name));
        let headers = headers.map(|(name, it)| (name.clone(), it.clone())).collect();
        Self { status, headers, body, made }
    }

    pub fn to_response(&self) -> Response<Body> {
        let mut response = Response::new(self.body.clone().into());
        *response.status_mut() = self.status;
        let _ = response.headers_mut().try_reserve(self.headers.len() + SPARE_HEADERS);
        for (name, value) in &self.headers {
            let _ = response.headers_mut().try_append(name, value.clone());
        }
        if let Some(made) = self.made {
            response.headers_mut().insert(AGE, made.elapsed().unwrap_or_default().as_secs().into());
        }
        response
    }
}

/// What serde carries.
#[derive(Serialize, Deserialize)]
struct Plain {
    status: u16,
    headers: Vec<(String, Bytes)>,
    body: Bytes,
    made: Option<SystemTime>,
}

impl From<Stored> for Plain {
    fn from(Stored { status, headers, body, made }: Stored) -> Self {
        let headers = headers
            .iter()
            .map(|(name, it)| (name.to_string(), Bytes::copy_from_slice(it.as_ref())));
        Self { status: status.as_u16(), headers: headers.collect(), body, made }
    }
}

impl TryFrom<Plain> for Stored {
    type Error = http::Error;

    fn try_from(plain: Plain) -> Result<Self, http::Error> {
        let mut headers = HeaderMap::new();
        for (name, value) in plain.headers {
            headers
                .try_append(HeaderName::try_from(name)?, HeaderValue::from_maybe_shared(value)?)?;
        }
        Ok(Self::new(plain.status.try_into()?, &headers, plain.body, plain.made))
    }
}

/// The tags in a request's `If-None-Match`.
pub(super) struct Conditions(Vec<Vec<u8>>);

impl Conditions {
    pub fn of(request: &HeaderMap) -> Self {
        Self(items(request, IF_NONE_MATCH).map(|tag| opaque(tag).to_vec()).collect())
    }

    /// Turns the response into a 304, if the client has it.
    pub fn apply(&self, mut response: Response<Body>) -> Response<Body> {
        let is_known =
            |tag: &HeaderValue| self.0.iter().any(|it| it == b"*" || it == opaque(tag.as_bytes()));
        if !self.0.is_empty()
            && response.status().is_success()
            && response.headers().get(ETAG).is_some_and(is_known)
        {
            (*response.status_mut(), *response.body_mut()) =
                (StatusCode::NOT_MODIFIED, Body::empty());
            for name in OF_THE_BODY.iter().chain([&CONTENT_LENGTH]) {
                response.headers_mut().remove(name);
            }
        }
        response
    }
}

/// `If-None-Match` compares weakly, and a proxy that compresses makes tags weak.
fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}
