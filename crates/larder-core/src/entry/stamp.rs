//! Stamps: what the guards of an entry held before its value was loaded.
//!
//! An entry in Redis counts while its tokens match. A local one counts while its marks do.

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::guard::Guard;

/// The current version of a guard. Random, and never given out by two incarnations.
pub type Token = u64;

/// The value of a guard's local counter when a read looked at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StampedGuard {
    pub guard: Guard,
    pub mark: Mark,
    /// Zero without Redis.
    pub token: Token,
}

/// A row's stamp fits inline: the namespace, the table and the row.
pub(crate) type Stamp = SmallVec<[StampedGuard; 3]>;

/// Stands for the tokens of guards whose names every reader of the entry knows.
pub(crate) fn digest(tokens: impl Iterator<Item = Token>) -> u64 {
    tokens.fold(0, |digest, token| xxh3_64_with_seed(&token.to_le_bytes(), digest))
}
