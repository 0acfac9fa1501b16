//! What tells one cached response from another.

use std::sync::Arc;

use axum::extract::OriginalUri;
use axum::http::header::{AUTHORIZATION, COOKIE, FORWARDED, HOST, PROXY_AUTHORIZATION, VARY};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Method};
use larder_core::KeyText;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use super::rules::items;
use crate::cause::Cause;

const MOST_VARYING: usize = 16;

/// Handlers take the host and the scheme from these, and seldom say so in `Vary`.
const ORIGIN: [HeaderName; 3] = [
    HOST,
    HeaderName::from_static("x-forwarded-host"),
    HeaderName::from_static("x-forwarded-proto"),
];

type Identify = dyn Fn(&Parts) -> Option<String> + Send + Sync;

/// Who may share a response.
#[derive(Clone)]
pub(super) enum Callers {
    /// Those without credentials.
    Anonymous,
    All,
    Identified(Arc<Identify>),
}

/// The headers that a route's responses have named in `Vary` so far, sorted so that nodes agree.
#[derive(Default)]
pub(super) struct Varying(RwLock<Vec<HeaderName>>);

impl Varying {
    /// Whether the key has every header that this response varies by. If not, later keys will.
    pub fn is_covered_by(&self, key: &Key, response: &HeaderMap) -> bool {
        let mut is_covered = true;
        for name in items(response, VARY) {
            let name = HeaderName::from_bytes(name).ok().filter(|name| name != "*");
            is_covered &= name.as_ref().is_some_and(|name| key.varying.contains(name));
            let mut names = self.0.write();
            if let Some(name) = name.filter(|it| !names.contains(it) && names.len() < MOST_VARYING)
            {
                names.push(name);
                names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
            }
        }
        is_covered
    }
}

#[derive(Clone)]
pub(super) struct Key {
    /// A hash, since a URL or a caller's id may be a secret.
    pub text: KeyText,
    pub method: Method,
    /// Whether it names a caller.
    pub is_personal: bool,
    varying: Vec<HeaderName>,
}

impl Key {
    pub fn of(request: &Parts, callers: &Callers, varying: &Varying) -> Result<Self, Cause> {
        let Parts { method, headers, extensions, .. } = request;
        let has = |name| headers.contains_key(name);
        let is_authorized = has(AUTHORIZATION) || has(PROXY_AUTHORIZATION);
        let caller = match callers {
            Callers::Anonymous if is_authorized || has(COOKIE) => return Err(Cause::CREDENTIALS),
            Callers::Anonymous | Callers::All => None,
            Callers::Identified(identify) => Some(identify(request).ok_or(Cause::NO_CALLER)?),
        };
        let varying = varying.0.read().clone();
        let mut hash = Parted::default();
        hash.add([method.as_str()]);
        hash.add(&caller);
        // A nested router has cut its prefix from the one, and a layer may have rewritten the other.
        let original = extensions.get::<OriginalUri>().map(|uri| &uri.0);
        for uri in
            [Some(&request.uri), original.filter(|uri| **uri != request.uri)].into_iter().flatten()
        {
            hash.add(uri.scheme_str());
            hash.add(uri.authority().map(|it| it.as_str()));
            hash.add(uri.path_and_query().map(|it| it.as_str()));
        }
        for name in ORIGIN.iter().chain(&varying).filter(|name| headers.contains_key(*name)) {
            hash.add([name.as_str()]);
            hash.add(headers.get_all(name));
        }
        // Without the client's address, or no two clients would share an entry.
        let pairs = items(headers, FORWARDED).flat_map(|item| item.split(|&byte| byte == b';'));
        hash.add(pairs.filter(|it| {
            !it.trim_ascii().get(..4).is_some_and(|it| it.eq_ignore_ascii_case(b"for="))
        }));
        // Also those that the request lacks: a key that did not know of one says nothing about it.
        hash.add(&varying);
        let text =
            KeyText::spelled(|out| out.text(str::from_utf8(&hash.finish()).unwrap_or_default()));
        Ok(Self { text, method: method.clone(), is_personal: caller.is_some(), varying })
    }
}

/// A hash of lists of parts, in which no two of those run together.
#[derive(Default)]
pub(super) struct Parted(Sha256);

impl Parted {
    pub fn add(&mut self, parts: impl IntoIterator<Item: AsRef<[u8]>>) {
        for part in parts {
            self.0.update([1]);
            self.0.update((part.as_ref().len() as u32).to_be_bytes());
            self.0.update(part);
        }
        self.0.update([0]);
    }

    /// 128 bits, in hex.
    pub fn finish(self) -> [u8; 32] {
        let mut digits = [0; 32];
        // Fails only on a buffer of the wrong length.
        let _ = hex::encode_to_slice(&self.0.finalize()[..16], &mut digits);
        digits
    }
}
