//! Stamps: what the guards of an entry held before its value was loaded.
//!
//! An entry in Redis counts while its tokens match. A local one counts while its marks do.

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::guard::Guard;

/// The current version of a guard. Random, and never given out by two incarnations.
pub type Token = u64;

/// In place of a token that Redis was not asked for. An entry that has one stays in the local tier.
pub(crate) const NO_TOKEN: Token = 0;

/// The value of a guard's local counter when a read looked at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StampedGuard {
    pub guard: Guard,
    pub mark: Mark,
    pub token: Token,
}

impl StampedGuard {
    /// Adds another look at the same guard. False if the two saw different tokens.
    pub fn merge(&mut self, other: &Self) -> bool {
        if self.token == NO_TOKEN || other.token == NO_TOKEN {
            self.token = NO_TOKEN;
        } else if self.token != other.token {
            return false;
        }
        // Either mark may be the one that an invalidation has passed.
        self.mark = self.mark.min(other.mark);
        true
    }
}

/// A row's stamp fits inline: the namespace, the table and the row.
pub(crate) type Stamp = SmallVec<[StampedGuard; 3]>;

/// Stands for the tokens of guards whose names every reader of the entry knows.
pub(crate) fn digest(tokens: impl Iterator<Item = Token>) -> u64 {
    tokens.fold(0, |digest, token| xxh3_64_with_seed(&token.to_le_bytes(), digest))
}
