//! Looking at the copies of an entry without loading, minting or keeping anything.

use std::sync::Arc;
use std::time::Duration;

use super::batch::Batch;
use super::{Mode, Read, Scope, Source};
use crate::clock::{Moment, between, nanos};
use crate::codec::{self, Value};
use crate::entry::{Life, Seen, Stamp, digest};
use crate::error::Result;
use crate::explanation::{CachedCopy, Explanation, Validity};
use crate::guard::Guard;
use crate::key::KeyText;
use crate::store::Names;
use crate::wire::{self, Now};

/// A copy, with what only the auditor needs.
struct Inspected {
    copy: CachedCopy,
    value: Option<Value>,
    /// Differs once an invalidation has arrived, even if an equal value is then loaded.
    stamp: Stamp,
}

/// What comparing an entry with the database showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// Nothing valid was cached, or a write got in between.
    Inconclusive,
    /// Every valid copy is what the database holds.
    Agrees,
    /// A copy differs, and no invalidation came for it.
    Differs,
}

impl Read<'_> {
    /// What is cached under a key.
    pub async fn explain(&self, source: Arc<dyn Source>, key: &KeyText) -> Result<Explanation> {
        let batch = Batch::new(self, source)?;
        let [local, redis] = batch
            .inspect(key, self.began)
            .await
            .map(|inspected| inspected.map(|inspected| inspected.copy));
        Ok(Explanation {
            entry: batch.space().entry_name(key),
            caching: self.engine.gate.is_open(),
            local,
            redis,
            guards: names(&batch.mark([key].into_iter()).guards),
        })
    }

    /// Compares the valid copies of the source's only key with the database.
    ///
    /// A difference may be a commit under way, whose invalidation comes within `grace`. So it
    /// counts only if that same copy is still valid then.
    pub async fn audit(
        &self,
        source: Arc<dyn Source>,
        key: &KeyText,
        grace: Duration,
    ) -> Result<Finding> {
        let batch = Batch { mode: Mode::Bypass, ..Batch::new(self, source)? };
        let valid = |copy: Option<Inspected>| {
            copy.filter(|it| it.copy.validity == Validity::Valid && self.engine.gate.is_open())
        };
        let copies = batch.inspect(key, self.began).await.map(valid);
        if copies.iter().all(Option::is_none) {
            return Ok(Finding::Inconclusive);
        }
        let mut loaded = batch.source.load(vec![0], Arc::new(Scope::new(&batch, key))).await?;
        let truth = loaded.pop().flatten().map(|fetched| fetched.value);
        let content = |value: &Option<Value>| {
            value.as_ref().map(|value| codec::canonical(&(batch.space().codec.encode)(value)?))
        };
        let suspects =
            copies.map(|copy| copy.filter(|copy| content(&copy.value) != content(&truth)));
        if suspects.iter().all(Option::is_none) {
            return Ok(Finding::Agrees);
        }
        tokio::time::sleep(grace).await;
        // Trust that is left over could hide the invalidation, so this look needs a new probe.
        let past_trust = self.engine.clock.real() + nanos(self.engine.settings.freshness.trust());
        let later = batch.inspect(key, past_trust).await.map(valid);
        let stayed = |(then, now): (Option<Inspected>, Option<Inspected>)| {
            then.zip(now).is_some_and(|(then, now)| {
                then.stamp == now.stamp && content(&then.value) == content(&now.value)
            })
        };
        Ok(if suspects.into_iter().zip(later).any(stayed) {
            Finding::Differs
        } else {
            Finding::Inconclusive
        })
    }
}

impl Batch {
    /// The local copy, then the one in Redis.
    async fn inspect(&self, key: &KeyText, began: Moment) -> [Option<Inspected>; 2] {
        // A node with no local tier has no bus to probe.
        if self.engine.local.is_some() {
            self.engine.earn_trust(began).await;
        }
        [self.inspect_local(key), self.inspect_redis(key).await]
    }

    fn inspect_local(&self, key: &KeyText) -> Option<Inspected> {
        let entry = self.engine.local.as_ref()?.get(self.space(), key)?;
        let has_moved = |seen: &&Seen| self.engine.counters.mark(&seen.guard) != seen.mark;
        let moved = names(entry.stamp.iter().filter(has_moved).map(|seen| &seen.guard));
        let own = self.mark([key].into_iter()).guards.len();
        let parts = names(entry.stamp.iter().skip(own).map(|seen| &seen.guard));
        let copy = self.describe(
            entry.life,
            (!moved.is_empty()).then_some(moved),
            entry.value.is_none(),
            parts,
        );
        Some(Inspected { copy, value: entry.value.clone(), stamp: entry.stamp.clone() })
    }

    async fn inspect_redis(&self, key: &KeyText) -> Option<Inspected> {
        let engine = &*self.engine;
        let session = engine.session()?;
        let marked = self.mark([key].into_iter());
        let found =
            session.store.read(Names::new([self.space().entry_name(key)], &marked.guards)).await;
        let mut found = engine.answer(&session, found)?;
        let bytes = found.entries.pop()??;
        let parsed = wire::parse(&bytes, Now::on(&engine.clock));
        let Some(((value, _), parsed)) =
            parsed.and_then(|parsed| Some((super::tiers::decode(self.space(), &parsed)?, parsed)))
        else {
            let copy = CachedCopy {
                validity: Validity::Corrupt,
                age: Duration::ZERO,
                expires_in: Duration::ZERO,
                not_found: false,
                parts: Vec::new(),
            };
            return Some(Inspected { copy, value: None, stamp: Stamp::new() });
        };
        let parts: Vec<Guard> = parsed.parts.iter().map(|(name, _)| Guard::named(name)).collect();
        let tokens =
            engine.answer(&session, session.store.read(Names::of_guards(&parts)).await)?.tokens;
        let own_deleted = marked
            .guards
            .iter()
            .zip(&found.tokens)
            .filter(|(_, token)| token.is_none())
            .map(|(guard, _)| guard);
        let parts_deleted = parts
            .iter()
            .zip(&parsed.parts)
            .zip(tokens)
            .filter(|((_, (_, then)), now)| *now != Some(*then));
        let deleted = names(own_deleted.chain(parts_deleted.map(|((guard, _), _)| guard)));
        let stamp = marked
            .stamp(0, |at| *found.tokens.get(at)?)
            .filter(|stamp| digest(stamp) == parsed.header.digest);
        let invalidated = (stamp.is_none() || !deleted.is_empty()).then_some(deleted);
        let copy = self.describe(parsed.header.life, invalidated, value.is_none(), names(&parts));
        Some(Inspected { copy, value, stamp: stamp.unwrap_or_default() })
    }

    fn describe(
        &self,
        life: Life,
        invalidated_by: Option<Vec<String>>,
        not_found: bool,
        parts: Vec<String>,
    ) -> CachedCopy {
        let now = self.engine.clock.now();
        let validity = match invalidated_by {
            Some(guards) => Validity::Invalidated(guards),
            None if life.expires <= now => Validity::Expired,
            None => Validity::Valid,
        };
        CachedCopy {
            validity,
            age: between(life.born, now),
            expires_in: between(now, life.expires),
            not_found,
            parts,
        }
    }
}

fn names<'a>(guards: impl IntoIterator<Item = &'a Guard>) -> Vec<String> {
    guards.into_iter().map(|guard| guard.name().to_owned()).collect()
}
