//! Looking in the local tier.
//!
//! Trust-then-check: the counters are believed only once trust covers the read. A probe's answer may
//! bring an invalidation with it, which a check that came first would miss. Any look at the counters
//! before that only saves a needless probe.

use std::sync::Arc;

use super::Read;
use super::request::{Progress, Request, Wanted};
use crate::clock::Moment;
use crate::codec::Value;
use crate::engine::Engine;
use crate::entry::{Entry, Keyspace};
use crate::key::KeyText;
use crate::observe::{Event, Origin};

impl Read<'_> {
    /// The commonest case of [`Request::try_local`], inlined and with nothing allocated.
    #[inline]
    pub(super) async fn local_hit(
        &self,
        keyspace: &Keyspace,
        key: &KeyText,
    ) -> Option<Option<Value>> {
        let engine @ Engine { local, clock, counters, stats, .. } = &**self.engine;
        let local = local.as_ref().filter(|_| self.is_plain() && engine.status.is_enabled())?;
        let (id, now) = (keyspace.id_in(self.scope), clock.aged(self.began));
        let value = if engine.is_trusted(self.as_of) {
            local.hit(id, key, now, counters)?
        } else {
            let candidate = local.candidate(id, key, now, counters)?;
            let is_trusted = engine.wait_for_trust(self.as_of).await;
            let value = is_trusted.then(|| candidate.confirm(counters))??;
            stats.with(keyspace.label, |stats| stats.local_hit());
            value
        };
        engine.renew_trust_if_due(self.began);
        tracing::trace!(cache = keyspace.label, origin = ?Origin::Local, "answered");
        if let Some(observer) = &self.observer {
            observer.note(Origin::Local, false);
        }
        Some(value)
    }
}

impl Request {
    /// Returns the keys that the local tier did not answer.
    pub async fn try_local(&self, open: Vec<Wanted>, progress: &mut Progress) -> Vec<Wanted> {
        let engine = &self.engine;
        let Some(local) = engine.local.as_ref().filter(|_| engine.status.is_enabled()) else {
            return open;
        };
        let mut entries: Vec<_> =
            open.iter().map(|wanted| local.get(self.keyspace_id(), &wanted.key)).collect();
        let is_trusted = entries.iter().flatten().any(|entry| self.is_valid_locally(entry))
            && engine.wait_for_trust(self.as_of).await;
        let now = engine.clock.now();
        if is_trusted {
            engine.renew_trust_if_due(self.began);
            // Another reader may have fetched them during the probe.
            for (entry, wanted) in entries.iter_mut().zip(&open).filter(|(it, _)| it.is_none()) {
                *entry = local.get(self.keyspace_id(), &wanted.key);
            }
        }
        let unanswered = |(wanted, entry): (Wanted, Option<Arc<Entry>>)| match entry {
            Some(entry) if is_trusted && self.is_valid_locally(&entry) => {
                self.offer(wanted, entry, Origin::Local, now, progress)
            }
            Some(_) => Some(Wanted { miss: Some(Event::Invalidated), ..wanted }),
            None => Some(wanted),
        };
        open.into_iter().zip(entries).filter_map(unanswered).collect()
    }

    /// Puts an entry in the local tier, unless it is dead already and might replace a live one.
    pub fn keep_locally(&self, key: &KeyText, entry: &Arc<Entry>) {
        if let Some(local) = self.engine.local.as_ref().filter(|_| self.engine.uses_local_tier())
            && self.is_valid_locally(entry)
        {
            // The inlined hit does not tell its caller of stale parts, so it must leave those alone.
            let refresh_at = match entry.has_stale_parts {
                true => Moment::MIN,
                false => entry.life.earliest_refresh(self.policy.early_refresh),
            };
            local.insert(
                self.keyspace_id(),
                key,
                entry.clone(),
                refresh_at,
                self.with_stats(Arc::clone),
            );
        }
    }
}
