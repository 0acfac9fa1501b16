//! Reading guards in the order that makes a stamp sound: marks, then tokens, then the value.
//!
//! Mark-first: a counter that was marked after its token was read could already count a later
//! invalidation, and the local copy of the old value would then match for good.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::request::Request;
use crate::clock::Moment;
use crate::engine::Engine;
use crate::entry::{Mark, NO_TOKEN, Stamp, StampedGuard, Token};
use crate::guard::Guard;
use crate::key::KeyText;
use crate::local::Counters;
use crate::remote::Session;

pub(super) type Version = (Mark, Token);

/// A stamp without the names of its guards, which cost an allocation to spell.
pub(super) type Versions = SmallVec<[Version; 4]>;

/// What a lookup saw of a key that it missed. That precedes the load, so it can begin its stamp.
pub(super) struct Seen {
    /// When the lookup began.
    pub at: Moment,
    /// Of each of the key's guards that had a token.
    pub versions: Vec<Option<Version>>,
    /// The entry that was of no use.
    pub entry: Option<Bytes>,
}

/// The counters of some guards. Make it before asking for their tokens.
pub(super) struct Marks {
    marks: SmallVec<[Mark; 4]>,
    /// How many of the first marks belong to all the keys. After them comes one for each key.
    shared: usize,
}

impl Marks {
    pub fn new<'n>(
        counters: &Counters,
        guards: impl Iterator<Item = &'n [u8]>,
        shared: usize,
    ) -> Self {
        Self { marks: guards.map(|name| counters.mark_named(name)).collect(), shared }
    }

    /// Of the key at `position`, unless one of its guards is pending or has no token.
    pub fn versions(
        &self,
        position: usize,
        token: impl Fn(usize) -> Option<Token>,
    ) -> Option<Versions> {
        let mut versions = Versions::new();
        for at in self.places(position) {
            versions.push(self.version(at, token(at))?);
        }
        Some(versions)
    }

    /// Like [`versions`](Self::versions), for each guard by itself.
    pub fn each_version(&self, position: usize, tokens: &[Option<Token>]) -> Vec<Option<Version>> {
        self.places(position).map(|at| self.version(at, *tokens.get(at)?)).collect()
    }

    fn places(&self, position: usize) -> impl Iterator<Item = usize> {
        (0..self.shared).chain(Some(self.shared + position).filter(|&own| own < self.marks.len()))
    }

    fn version(&self, at: usize, token: Option<Token>) -> Option<Version> {
        Some(self.marks[at]).filter(|mark| !mark.is_pending()).zip(token)
    }
}

/// Guards that are marked, and about to get their tokens together.
pub(super) struct Minting {
    /// With the life of new guards. `None` if they are only marked.
    redis: Option<(Arc<Session>, Duration)>,
    proposed: Vec<(Guard, Token)>,
}

/// The tokens that guards held already, by those that were proposed for them.
#[derive(Default)]
pub(super) struct HeldTokens(HashMap<Token, Token, foldhash::fast::RandomState>);

impl Minting {
    /// Without a `life` guards are only marked. `None` if Redis is out of reach.
    pub fn new(engine: &Engine, life: Option<Duration>) -> Option<Self> {
        let redis = match life.filter(|_| engine.uses_redis()) {
            Some(life) => Some((engine.session()?, life)),
            None => None,
        };
        Some(Self { redis, proposed: Vec::new() })
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        Some(self.redis.as_ref()?.0.clone())
    }

    /// The guard's version, unless it turns out to hold a token already.
    pub fn add(&mut self, engine: &Engine, guard: &Guard) -> Version {
        let mark = engine.counters.mark(guard);
        let Some((session, _)) = &self.redis else { return (mark, NO_TOKEN) };
        let token = session.store.new_token();
        self.proposed.push((guard.clone(), token));
        (mark, token)
    }

    /// `None` if Redis gave no tokens.
    pub async fn finish(self, engine: &Engine) -> Option<HeldTokens> {
        let Some((session, life)) = self.redis.filter(|_| !self.proposed.is_empty()) else {
            return Some(HeldTokens::default());
        };
        let proposed: SmallVec<[Token; 4]> = self.proposed.iter().map(|it| it.1).collect();
        let tokens = engine.check(&session, session.store.mint(self.proposed, life).await)?;
        (tokens.len() == proposed.len()).then(|| {
            HeldTokens(proposed.into_iter().zip(tokens).filter(|(ours, it)| ours != it).collect())
        })
    }
}

impl HeldTokens {
    /// True if the token had to be replaced.
    pub fn correct(&self, token: &mut Token) -> bool {
        self.0.get(token).inspect(|&&held| *token = held).is_some()
    }
}

pub(super) fn stamp(guards: impl IntoIterator<Item = Guard>, versions: &Versions) -> Stamp {
    let stamped = |(guard, &(mark, token))| StampedGuard { guard, mark, token };
    guards.into_iter().zip(versions).map(stamped).collect()
}

impl Request {
    /// How long a guard must last that is minted for a load. `None` if none is.
    pub fn guard_life(&self) -> Option<Duration> {
        let life = self.policy.ttl + self.policy.stale_window() + self.engine.settings.load_wait;
        self.uses_redis().then_some(life)
    }

    /// Marks guards that are listed as the source's [`of`](crate::guard::Guards::of) lists them.
    pub fn mark<'n>(&self, guards: impl Iterator<Item = &'n [u8]>) -> Marks {
        Marks::new(&self.engine.counters, guards, self.source.guards().shared().count())
    }

    pub fn stamp_of(&self, key: &KeyText, versions: &Versions) -> Stamp {
        stamp(self.source.guards().of([key]), versions)
    }
}
