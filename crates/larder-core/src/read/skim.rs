//! The fast path of a node with no local tier. Nothing keeps what it reads, so it compares tokens
//! and decodes, and builds no stamp or entry.

use smallvec::SmallVec;

use super::Read;
use super::batch::Wanted;
use super::tiers::decode;
use crate::codec::Value;
use crate::entry::digest_of;
use crate::guard::{Guards, NAMESPACE};
use crate::key::KeyText;
use crate::observe::Origin;
use crate::policy::EarlyRefresh;
use crate::space::Space;
use crate::stats::Event;
use crate::store::{Found, Names};
use crate::wire::{self, Now};

/// One for each key. `None` is "not found", or no answer yet.
pub type Values = SmallVec<[Option<Value>; 1]>;

/// What [`Read::skim`] is to ask Redis.
#[derive(Debug)]
pub struct Question {
    names: Names,
    /// How many guards all the keys share. Any others are one for each key.
    common: usize,
    early_refresh: EarlyRefresh,
}

/// The answers that a read has so far.
#[allow(missing_debug_implementations, reason = "it holds cached values")]
pub struct Partial {
    pub(super) values: Values,
    pub(super) open: Vec<Wanted>,
}

impl Partial {
    /// No answers yet for these keys.
    pub fn new(keys: impl IntoIterator<Item = KeyText>) -> Self {
        let open: Vec<Wanted> =
            keys.into_iter().enumerate().map(|(at, key)| Wanted::new(at, key)).collect();
        Self { values: smallvec::smallvec![None; open.len()], open }
    }

    /// The values, if every key has its answer.
    pub fn take_if_whole(&mut self) -> Option<Values> {
        self.open.is_empty().then(|| std::mem::take(&mut self.values))
    }
}

impl Read<'_> {
    /// Whether [`question`](Self::question) is worth asking for.
    #[inline]
    pub fn may_skim(&self) -> bool {
        self.engine.local.is_none() && self.is_plain()
    }

    /// `None` if these keys need the whole read path.
    pub fn question(&self, space: &Space, guards: &Guards, keys: &[KeyText]) -> Option<Question> {
        if !self.may_skim() || keys.len() > super::LARGEST_BATCH {
            return None;
        }
        let early_refresh = self.engine.policy(None, &space.policy).rules().ok()?.early_refresh;
        let mut names = Names::default();
        keys.iter().for_each(|key| names.add_entry(|out| space.spell_entry(key, out)));
        names.add_guard(|out| out.push_str(NAMESPACE));
        guards.common.iter().for_each(|guard| names.add_guard(|out| out.push_str(guard.name())));
        if let Some(by_key) = &guards.by_key {
            keys.iter().for_each(|key| names.add_guard(|out| by_key.spell(key, out)));
        }
        let is_pending = names.guards().any(|name| self.engine.counters.is_pending(name));
        (!is_pending).then_some(Question { names, common: 1 + guards.common.len(), early_refresh })
    }

    /// Answers the keys whose entries in Redis are valid and need no further thought.
    pub async fn skim(&self, question: Question, space: &Space, keys: &[KeyText]) -> Partial {
        let engine = &**self.engine;
        let Question { names, common, early_refresh } = question;
        let Some(session) = engine.session() else { return Partial::new(keys.iter().cloned()) };
        let Some(Found { entries, tokens }) =
            engine.answer(&session, session.store.read(names).await)
        else {
            return Partial::new(keys.iter().cloned());
        };
        let now = Now::on(&engine.clock);
        // The error is why the key must be loaded, or `None` if the whole read path should look.
        let open = |at: usize| -> Result<Option<Value>, Option<Event>> {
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
            Ok(decode(space, &parsed).ok_or(Event::Corrupt)?.0)
        };
        let mut partial = Partial { values: Values::with_capacity(keys.len()), open: Vec::new() };
        for (at, key) in keys.iter().enumerate() {
            partial.values.push(open(at).unwrap_or_else(|miss| {
                let wanted = Wanted::new(at, key.clone());
                let miss_in_redis = miss.is_some();
                partial.open.push(Wanted { miss: miss.or(wanted.miss), miss_in_redis, ..wanted });
                None
            }));
        }
        let hits = keys.len() - partial.open.len();
        if hits > 0 {
            engine.tallies.with(space.label, |tally| tally.redis_hits(hits));
            tracing::trace!(cache = space.label, origin = ?Origin::Redis, keys = hits, "answered");
            if let Some(observer) = &self.observer {
                (0..hits).for_each(|_| observer.note(Origin::Redis, false));
            }
        }
        partial
    }
}
