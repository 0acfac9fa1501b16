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
use crate::entry::{Entry, Keyspace, NO_TOKEN};
use crate::key::KeyText;
use crate::local::Local;
use crate::observe::{Event, Origin};

impl Read<'_> {
    /// The commonest case of [`Request::try_local`], inlined and with nothing allocated.
    #[inline(always)]
    pub(super) fn trusted_hit(&self, keyspace: &Keyspace, key: &KeyText) -> Option<Option<Value>> {
        let engine @ Engine { clock, counters, .. } = &**self.engine;
        let local = self.local().filter(|_| engine.is_trusted(self.as_of))?;
        let id = keyspace.id_in(self.scope);
        let on_first = || engine.wasted.note_hit(id, key);
        let value = local.hit(id, key, clock.aged(self.began), counters, on_first)?;
        self.note_hit(keyspace);
        Some(value)
    }

    /// The same for a read that has to wait for trust.
    pub(super) async fn probed_hit(
        &self,
        keyspace: &Keyspace,
        key: &KeyText,
    ) -> Option<Option<Value>> {
        let engine @ Engine { clock, counters, stats, .. } = &**self.engine;
        let id = keyspace.id_in(self.scope);
        let (now, mut is_first) = (clock.aged(self.began), false);
        // A trusted read has looked already.
        let local = self.local().filter(|_| !engine.is_trusted(self.as_of))?;
        let candidate = local.candidate(id, key, now, counters, || is_first = true)?;
        let is_trusted = engine.wait_for_trust(self.as_of).await;
        let value = is_trusted.then(|| candidate.confirm(counters))??;
        stats.with(keyspace.label, |stats| stats.local_hit());
        if is_first {
            engine.wasted.note_hit(id, key);
        }
        self.note_hit(keyspace);
        Some(value)
    }

    #[inline(always)]
    fn local(&self) -> Option<&Local> {
        self.engine.local.as_ref().filter(|_| self.is_plain() && self.engine.status.is_enabled())
    }

    #[inline(always)]
    fn note_hit(&self, keyspace: &Keyspace) {
        self.engine.renew_trust_if_due(self.began);
        tracing::trace!(cache = keyspace.label, origin = ?Origin::Local, "answered");
        if let Some(observer) = &self.observer {
            observer.note(Origin::Local, false);
        }
    }
}

impl Request {
    /// Returns the keys that the local tier did not answer.
    pub async fn try_local(&self, open: Vec<Wanted>, progress: &mut Progress) -> Vec<Wanted> {
        let engine = &self.engine;
        let Some(local) = engine.local.as_ref().filter(|_| engine.status.is_enabled()) else {
            return open;
        };
        let get = |wanted: &Wanted| {
            local.get(self.keyspace_id(), &wanted.key).filter(|it| !self.lacks_tokens(it))
        };
        let mut entries: Vec<_> = open.iter().map(get).collect();
        let is_trusted = entries.iter().flatten().any(|entry| self.is_valid_locally(entry))
            && engine.wait_for_trust(self.as_of).await;
        let now = engine.clock.now();
        if is_trusted {
            engine.renew_trust_if_due(self.began);
            // Another reader may have fetched them during the probe.
            for (entry, wanted) in entries.iter_mut().zip(&open).filter(|(it, _)| it.is_none()) {
                *entry = get(wanted);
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

    /// Whether it is from a load that skipped Redis, and would keep out the value that is being built from it.
    fn lacks_tokens(&self, entry: &Entry) -> bool {
        self.parent.is_some()
            && self.uses_redis()
            && !self.source.is_loader()
            && entry.stamp.first().is_some_and(|stamped| stamped.token == NO_TOKEN)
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
