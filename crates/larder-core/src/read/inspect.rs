//! Looking at the copies of an entry without loading, minting or keeping anything: for `explain` and
//! the auditor.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use super::request::Request;
use super::{LoadContext, Mode, Read, Source};
use crate::clock::{Moment, between, nanos};
use crate::codec::{self, Value};
use crate::entry::format::{self, Now};
use crate::entry::{Lifetime, Stamp, StampedGuard};
use crate::error::Result;
use crate::guard::Guard;
use crate::key::KeyText;
use crate::observe::{CachedCopy, Explanation, Validity};
use crate::store::Names;

/// A copy, with what only the auditor needs.
struct Inspected {
    copy: CachedCopy,
    value: Option<Value>,
    /// Differs once an invalidation has arrived, even if an equal value is then loaded.
    stamp: Stamp,
}

/// What comparing an entry with the database showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuditOutcome {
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
        let request = Request::new(self, source)?;
        let [local, redis] = request
            .inspect(key, self.began)
            .await
            .map(|inspected| inspected.map(|inspected| inspected.copy));
        let cause = request.source.uncached_because().or(self.engine.status.uncertainty());
        Ok(Explanation {
            name: request.keyspace().label,
            tables: Vec::new(),
            entry: request.entry_name(key),
            caching: self.engine.status.is_enabled() && cause.is_none(),
            uncached_because: cause.map(str::to_owned),
            local,
            redis,
            guards: names(request.source.guards().of([key])),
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
    ) -> Result<AuditOutcome> {
        let request = Request { mode: Mode::Bypass, ..Request::new(self, source)? };
        let valid = |copy: Option<Inspected>| {
            copy.filter(|it| it.copy.validity == Validity::Valid && self.engine.status.is_enabled())
        };
        let copies = request.inspect(key, self.began).await.map(valid);
        if request.source.uncached_because().is_some() || copies.iter().all(Option::is_none) {
            return Ok(AuditOutcome::Inconclusive);
        }
        let mut loaded =
            request.source.load(vec![0], Arc::new(LoadContext::new(&request, key, false))).await?;
        let truth = loaded.pop().flatten().map(|fetched| fetched.value);
        let content = |value: &Option<Value>| {
            value.as_ref().map(|value| codec::canonical(&(request.keyspace().codec.encode)(value)?))
        };
        let suspects =
            copies.map(|copy| copy.filter(|copy| content(&copy.value) != content(&truth)));
        if suspects.iter().all(Option::is_none) {
            return Ok(AuditOutcome::Agrees);
        }
        tokio::time::sleep(grace).await;
        // Trust that is left over could hide the invalidation, so this look needs a new probe.
        let past_trust =
            self.engine.clock.real.now() + nanos(self.engine.settings.freshness.trust());
        let later = request.inspect(key, past_trust).await.map(valid);
        let stayed = |(then, now): (Option<Inspected>, Option<Inspected>)| {
            then.zip(now).is_some_and(|(then, now)| {
                then.stamp == now.stamp && content(&then.value) == content(&now.value)
            })
        };
        Ok(if suspects.into_iter().zip(later).any(stayed) {
            AuditOutcome::Differs
        } else {
            AuditOutcome::Inconclusive
        })
    }
}

impl Request {
    /// The local copy, then the one in Redis.
    async fn inspect(&self, key: &KeyText, began: Moment) -> [Option<Inspected>; 2] {
        // A node with no local tier has no bus to probe.
        if self.engine.uses_local_tier() {
            self.engine.wait_for_trust(began).await;
        }
        [self.inspect_local(key), self.inspect_redis(key).await]
    }

    fn inspect_local(&self, key: &KeyText) -> Option<Inspected> {
        let entry = self.engine.local.as_ref()?.get(self.keyspace_id(), key)?;
        let has_moved = |it: &&StampedGuard| !self.engine.counters.matches(it);
        let moved = || names(entry.stamp.iter().filter(has_moved).map(|it| &it.guard));
        let own = self.source.guards().of([key]).count();
        let parts = names(entry.stamp.iter().skip(own).map(|it| &it.guard));
        let invalidated_by = (!self.is_valid_locally(&entry)).then(moved);
        let copy = self.describe(entry.life, invalidated_by, entry.value.is_none(), parts);
        Some(Inspected { copy, value: entry.value.clone(), stamp: entry.stamp.clone() })
    }

    async fn inspect_redis(&self, key: &KeyText) -> Option<Inspected> {
        let engine = &*self.engine;
        let session = engine.session().filter(|_| self.uses_redis())?;
        let (found, marks) = self.read_remote(&session, [key].into_iter()).await?;
        let parsed = format::parse(found.entries.first()?.as_ref()?, Now::on(&engine.clock));
        let Some(((value, _), parsed)) = parsed.and_then(|it| Some((self.decode(&it)?, it))) else {
            let copy = CachedCopy {
                validity: Validity::Corrupt,
                age: Duration::ZERO,
                expires_in: Duration::ZERO,
                not_found: false,
                parts: Vec::new(),
            };
            return Some(Inspected { copy, value: None, stamp: Stamp::new() });
        };
        let versions = marks.versions(0, |at| *found.tokens.get(at)?);
        let parts: Vec<Guard> = parsed.parts.iter().map(|(name, _)| Guard::named(name)).collect();
        let mut invalidated_by = None;
        let of_parts = self.validate(&session, &parsed, versions.as_ref()).await;
        if of_parts.is_none() {
            let own = self.source.guards().of([key]).zip(&found.tokens);
            let own = own.filter(|(_, token)| token.is_none()).map(|(guard, _)| guard);
            let now = engine.check(&session, session.store.read(Names::of_guards(&parts)).await)?;
            let changed =
                parsed.parts.iter().zip(now.tokens).filter(|(then, now)| *now != Some(then.1));
            let changed = changed.map(|((name, _), _)| Guard::named(name));
            invalidated_by = Some(names(own.chain(changed)));
        }
        let copy =
            self.describe(parsed.header.life, invalidated_by, value.is_none(), names(&parts));
        let mut stamp = versions.map(|versions| self.stamp_of(key, &versions)).unwrap_or_default();
        stamp.extend(of_parts.into_iter().flatten());
        Some(Inspected { copy, value, stamp })
    }

    fn describe(
        &self,
        life: Lifetime,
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

fn names(guards: impl IntoIterator<Item: Borrow<Guard>>) -> Vec<String> {
    guards.into_iter().map(|guard| guard.borrow().name().to_owned()).collect()
}
