//! Whether a cached copy still counts. Every step, `explain` and the auditor ask here.
//!
//! Validity is about guards alone. An entry that has merely expired is valid, and a policy may let it
//! be served.

use std::sync::Arc;

use super::request::Request;
use super::stamp::{Marks, Versions, stamp};
use crate::clock::nanos;
use crate::codec::Value;
use crate::entry::format::{self, Now, Parsed};
use crate::entry::{Entry, Stamp, digest};
use crate::guard::Guard;
use crate::key::KeyText;
use crate::observe::Event;
use crate::remote::Session;
use crate::store::Names;

/// An entry as Redis gave it.
pub(super) struct RemoteCopy<'a> {
    pub key: &'a KeyText,
    pub bytes: &'a [u8],
    /// What its own guards held during this read. `None` if one is gone or pending.
    pub versions: Option<&'a Versions>,
    /// Whether the entry may reach other reads, which need its stamp even if this one does not.
    pub needs_stamp: bool,
}

impl Request {
    /// Whether no guard of the entry has been invalidated, as far as this node has heard.
    pub fn is_valid_locally(&self, entry: &Entry) -> bool {
        self.engine.counters.match_stamp(&entry.stamp)
    }

    /// Checks that every guard of an entry from Redis still holds the token that it was loaded
    /// under. Gives the stamp of those that it took over from its parts.
    pub async fn validate(
        &self,
        session: &Session,
        parsed: &Parsed<'_>,
        own: Option<&Versions>,
    ) -> Option<Stamp> {
        if digest(own?.iter().map(|&(_, token)| token)) != parsed.header.digest {
            return None;
        } else if parsed.parts.is_empty() {
            return Some(Stamp::new());
        }
        let guards = Vec::from_iter(parsed.parts.iter().map(|(name, _)| Guard::named(name)));
        let names = Names::of_guards(&guards);
        let marks = Marks::new(&self.engine.counters, names.guards(), guards.len());
        let tokens = self.engine.check(session, session.store.read(names).await)?.tokens;
        let versions =
            marks.versions(0, |at| tokens.get(at)?.filter(|&token| token == parsed.parts[at].1))?;
        Some(stamp(guards, &versions))
    }

    /// Decodes a copy if it is valid, and keeps it locally. The error is why it is a miss.
    pub async fn open(
        &self,
        session: &Session,
        copy: RemoteCopy<'_>,
        now: Now,
    ) -> Result<Arc<Entry>, Event> {
        let parsed = format::parse(copy.bytes, now).ok_or(Event::Corrupt)?;
        let parts = self.validate(session, &parsed, copy.versions).await;
        let (parts, own) = parts.zip(copy.versions).ok_or(Event::Invalidated)?;
        let life = parsed.header.life;
        if life.expires + nanos(self.policy.stale_window()) <= now.moment {
            return Err(Event::Expired);
        }
        let (value, bytes) = self.decode(&parsed).ok_or(Event::Corrupt)?;

        // A hit that nothing keeps needs no stamp. An entry without one is never cached.
        let is_kept = self.engine.uses_local_tier() || self.parent.is_some() || copy.needs_stamp;
        let mut stamp = Stamp::new();
        if is_kept || !self.policy.stale_window().is_zero() {
            stamp = self.stamp_of(copy.key, own);
            stamp.extend(parts);
        }
        let entry = Arc::new(Entry { value, stamp, life, has_stale_parts: false, bytes });
        self.keep_locally(copy.key, &entry);
        Ok(entry)
    }

    /// The value, or "not found", and its size in memory. `None` if it is damaged, or comes back in
    /// another shape than it was stored in.
    pub fn decode(&self, parsed: &Parsed<'_>) -> Option<(Option<Value>, usize)> {
        let Some(encoded) = parsed.value()? else { return Some((None, 0)) };
        let codec = &self.keyspace().codec;
        let value = (codec.decode)(&encoded)?;
        let measure = (codec.measure)(&value)?;
        (measure.structure == parsed.header.structure).then_some((Some(value), measure.bytes))
    }
}
