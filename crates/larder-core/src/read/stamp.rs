//! Reading guards in the order that makes a stamp sound: marks, then tokens, then the value.
//!
//! Mark-first: a counter that was marked after its token was read could already count a later
//! invalidation, and the local copy of the old value would then match for good.

use smallvec::SmallVec;

use super::request::Request;
use crate::entry::{Mark, Stamp, StampedGuard, Token};
use crate::key::KeyText;
use crate::local::Counters;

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

impl Request {
    /// Marks guards that are listed as the source's [`of`](crate::guard::Guards::of) lists them.
    pub fn mark<'n>(&self, guards: impl Iterator<Item = &'n [u8]>) -> Marks {
        Marks::new(&self.engine.counters, guards, self.source.guards().shared().count())
    }

    pub fn stamp_of(&self, key: &KeyText, versions: &Versions) -> Stamp {
        let guards = self.source.guards().of([key]).zip(versions);
        guards.map(|(guard, &(mark, token))| StampedGuard { guard, mark, token }).collect()
    }
}
