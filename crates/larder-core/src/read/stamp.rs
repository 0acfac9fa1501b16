//! Reading guards in the order that makes a stamp sound: marks, then tokens, then the value.
//!
//! Mark-first: a counter that was marked after its token was read could already count a later
//! invalidation, and the local copy of the old value would then match for good.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::request::Request;
use crate::engine::Engine;
use crate::entry::{Mark, NO_TOKEN, Stamp, StampedGuard, Token};
use crate::guard::Guard;
use crate::key::KeyText;
use crate::local::Counters;
use crate::remote::Session;

/// A stamp without the names of its guards, which cost an allocation to spell.
pub(super) type Versions = SmallVec<[(Mark, Token); 4]>;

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
        let own = Some(self.shared + position).filter(|&own| own < self.marks.len());
        let mut versions = Versions::new();
        for at in (0..self.shared).chain(own) {
            versions.push((Some(self.marks[at]).filter(|mark| !mark.is_pending())?, token(at)?));
        }
        Some(versions)
    }
}

/// The marks and tokens of guards that were stamped together.
pub(super) struct Minted {
    /// That gave the tokens. `None` without Redis.
    pub session: Option<Arc<Session>>,
    marks: Marks,
    tokens: Vec<Token>,
}

impl Minted {
    /// The first `shared` guards belong to all the keys. Without a `life` they are only marked. `None` if
    /// Redis gave no tokens.
    pub async fn new(
        engine: &Engine,
        guards: Vec<Guard>,
        shared: usize,
        life: Option<Duration>,
    ) -> Option<Self> {
        let names = guards.iter().map(|guard| guard.name().as_bytes());
        let marks = Marks::new(&engine.counters, names, shared);
        let Some(life) = life.filter(|_| engine.uses_redis()) else {
            return Some(Self { session: None, marks, tokens: vec![NO_TOKEN; guards.len()] });
        };
        let session = engine.session()?;
        let tokens = engine.check(&session, session.store.mint(guards, life).await)?;
        Some(Self { session: Some(session), marks, tokens })
    }

    pub fn versions(&self, position: usize) -> Option<Versions> {
        self.marks.versions(position, |at| self.tokens.get(at).copied())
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
