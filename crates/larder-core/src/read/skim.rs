//! The fast path of a node with no local tier. Nothing keeps what it reads, so it compares tokens
//! and decodes, and builds no stamp or entry. Concurrent reads of single keys share all that work.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use foldhash::fast::RandomState;
use futures_util::future::join;
use tokio::time::Instant;

use super::batch::Wanted;
use super::pace::Pace;
use super::tiers::decode;
use super::{LARGEST_BATCH, Partial, Read, Values};
use crate::batcher::{Batcher, Work};
use crate::codec::Value;
use crate::engine::Engine;
use crate::entry::digest_of;
use crate::guard::{Guards, NAMESPACE};
use crate::key::KeyText;
use crate::observe::Origin;
use crate::policy::EarlyRefresh;
use crate::space::Space;
use crate::stats::{Event, Tally};
use crate::store::{Fault, Found, Names};
use crate::wire::{self, Now};

/// So many keys travel in halves: one is decoded while Redis looks up the other.
const HALVE_FROM: usize = 80;

/// The error is why the key must be loaded, or `None` if the whole read path should look.
type Skimmed = Result<Option<Value>, Option<Event>>;

/// Reads the entries of one space from Redis. See [`Read::skim`].
#[derive(Clone)]
pub struct Skimmer(Arc<Batcher<Trips>>);

struct Trips {
    engine: Arc<Engine>,
    space: &'static Space,
    guards: Guards,
    /// `None` if the policy is wrong, which the whole read path reports.
    early_refresh: Option<EarlyRefresh>,
    tally: Arc<Tally>,
}

impl Skimmer {
    /// For entries that carry these guards.
    pub fn new(engine: &Arc<Engine>, space: &'static Space, guards: Guards) -> Self {
        let rules = engine.policy(None, &space.policy).rules();
        let trips = Trips {
            engine: engine.clone(),
            space,
            guards,
            early_refresh: rules.ok().map(|rules| rules.early_refresh),
            tally: engine.tallies.of(space.label),
        };
        Self(Batcher::new(trips, engine.runtime.clone()))
    }
}

impl Read<'_> {
    /// Whether [`skim`](Self::skim) may answer this read.
    #[inline]
    pub fn may_skim(&self) -> bool {
        self.engine.local.is_none() && self.is_plain()
    }

    /// Answers the keys whose entries in Redis are valid and need no further thought.
    pub async fn skim(&self, Skimmer(batcher): Skimmer, keys: &[KeyText]) -> Partial {
        match keys {
            [key] if batcher.admit().is_ok() => {
                let skimmed = batcher.call(key.clone(), 1).await.unwrap_or(Err(None));
                self.take_skimmed(&batcher.work, keys, [skimmed])
            }
            _ => {
                let skimmed = Box::pin(batcher.work.skim_many(keys)).await;
                self.take_skimmed(&batcher.work, keys, skimmed)
            }
        }
    }

    fn take_skimmed(
        &self,
        trips: &Trips,
        keys: &[KeyText],
        skimmed: impl IntoIterator<Item = Skimmed>,
    ) -> Partial {
        let mut partial = Partial { values: Values::with_capacity(keys.len()), open: Vec::new() };
        for (at, skimmed) in skimmed.into_iter().enumerate() {
            partial.values.push(skimmed.unwrap_or_else(|miss| {
                let wanted = Wanted::new(at, keys[at].clone());
                let miss_in_redis = miss.is_some();
                partial.open.push(Wanted { miss: miss.or(wanted.miss), miss_in_redis, ..wanted });
                None
            }));
        }
        let hits = keys.len() - partial.open.len();
        if hits > 0 {
            trips.tally.redis_hits(hits);
            tracing::trace!(cache = trips.space.label, origin = ?Origin::Redis, keys = hits, "answered");
            if let Some(observer) = &self.observer {
                observer.note(Origin::Redis, false);
            }
        }
        partial
    }
}

impl Work for Trips {
    type Call = KeyText;
    type Answer = Skimmed;

    /// A popular key is read and decoded once.
    async fn run(&self, keys: Vec<KeyText>, _: Instant) -> Result<Vec<Skimmed>, Fault> {
        if keys.len() == 1 {
            return Ok(self.skim(&keys).await);
        }
        let mut distinct = Vec::with_capacity(keys.len());
        let mut seen = HashMap::with_capacity_and_hasher(keys.len(), RandomState::default());
        let places = Vec::from_iter(keys.iter().map(|key| {
            *seen.entry(key.as_bytes()).or_insert_with(|| {
                distinct.push(key.clone());
                distinct.len() - 1
            })
        }));
        let skimmed = self.skim(&distinct).await;
        Ok(places.into_iter().map(|place| skimmed[place].clone()).collect())
    }
}

impl Trips {
    async fn skim_many(&self, keys: &[KeyText]) -> Vec<Skimmed> {
        if keys.len() > LARGEST_BATCH {
            return vec![Err(None); keys.len()];
        } else if keys.len() < HALVE_FROM {
            return self.skim(keys).await;
        }
        let (first, second) = keys.split_at(keys.len() / 2);
        let second = async {
            // Lets the first half leave, or Redis would answer both at once.
            tokio::task::yield_now().await;
            self.skim(second).await
        };
        let (mut first, second) = join(self.skim(first), second).await;
        first.extend(second);
        first
    }

    /// One answer for each key.
    async fn skim(&self, keys: &[KeyText]) -> Vec<Skimmed> {
        let Some((Found { entries, tokens }, early_refresh)) =
            self.read(keys).await.zip(self.early_refresh)
        else {
            return vec![Err(None); keys.len()];
        };
        // The namespace's guard and the common ones come first, then one for each key.
        let common = 1 + self.guards.common.len();
        let now = Now::on(&self.engine.clock);
        let open = |at: usize| -> Result<(Option<Value>, usize), Option<Event>> {
            let bytes = entries.get(at).and_then(Option::as_ref).ok_or(Event::Absent)?;
            let parsed = wire::parse(bytes, now).ok_or(Event::Corrupt)?;
            let own = tokens.iter().take(common).chain(tokens.get(common + at));
            if digest_of(own.copied()) != Some(parsed.header.digest) {
                return Err(Some(Event::Invalidated));
            }
            if !parsed.parts.is_empty()
                || now.moment >= parsed.header.life.earliest_renewal(early_refresh)
            {
                return Err(None);
            }
            Ok(decode(self.space, &parsed).ok_or(Event::Corrupt)?)
        };
        let (mut skimmed, mut pace) = (Vec::with_capacity(keys.len()), Pace::default());
        for opened in (0..keys.len()).map(open) {
            pace.after_entry(opened.as_ref().map_or(0, |(_, bytes)| *bytes)).await;
            skimmed.push(opened.map(|(value, _)| value));
        }
        skimmed
    }

    async fn read(&self, keys: &[KeyText]) -> Option<Found> {
        let Self { engine, space, guards, .. } = self;
        let mut names = Names::with_capacity(2 * keys.len() + 1 + guards.common.len());
        keys.iter().for_each(|key| names.add_entry(|out| space.spell_entry(key, out)));
        names.add_guard(|out| out.extend(NAMESPACE.as_bytes()));
        for guard in guards.common.iter() {
            names.add_guard(|out| out.extend(guard.name().as_bytes()));
        }
        if let Some(by_key) = &guards.by_key {
            keys.iter().for_each(|key| names.add_guard(|out| by_key.spell(key, out)));
        }
        if names.guards().any(|name| engine.counters.is_pending(name)) {
            return None;
        }
        let session = engine.session().filter(|_| engine.gate.is_open())?;
        engine.answer(&session, session.store.read(names).await)
    }
}

impl fmt::Debug for Skimmer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Skimmer").field(&self.0.work.space.label).finish()
    }
}
