use std::time::Duration;

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::clock::{Moment, nanos};
use crate::codec::Value;
use crate::counters::Mark;
use crate::guard::Guard;
use crate::policy::EarlyRefresh;
use crate::store::Token;

/// A guard as a read saw it before the value was loaded.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Seen {
    pub guard: Guard,
    pub mark: Mark,
    /// Zero without Redis.
    pub token: Token,
}

/// A row's stamp fits inline: the namespace, the table and the row.
pub(crate) type Stamp = SmallVec<[Seen; 3]>;

/// Stands for the tokens of guards whose names every reader of the entry knows.
pub(crate) fn digest(stamp: &[Seen]) -> u64 {
    digest_of(stamp.iter().map(|seen| Some(seen.token))).unwrap_or_default()
}

/// `None` if a guard has no token.
pub(crate) fn digest_of(mut tokens: impl Iterator<Item = Option<Token>>) -> Option<u64> {
    tokens.try_fold(0, |digest, token| Some(xxh3_64_with_seed(&token?.to_le_bytes(), digest)))
}

/// A decoded value with what it takes to tell whether it still counts.
pub(crate) struct Entry {
    /// `None` is "not found".
    pub value: Option<Value>,
    /// Empty if the value must not be cached, nor anything that is built from it.
    pub stamp: Stamp,
    pub life: Life,
    /// Whether a loader built it from an expired value.
    pub has_stale_parts: bool,
    /// About how much memory the value holds.
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Life {
    pub born: Moment,
    pub expires: Moment,
    pub load_time: Duration,
}

impl Life {
    /// Renewing takes some round trips, however quick the query.
    const QUICKEST_LOAD: Duration = Duration::from_millis(10);

    /// A draw this large comes once in 500 million reads.
    const LARGEST_DRAW: f64 = 20.0;

    /// The first moment at which a read could want to renew the entry.
    pub fn earliest_renewal(&self, when: EarlyRefresh) -> Moment {
        self.renewal(when, Self::LARGEST_DRAW)
    }

    pub fn is_due(&self, when: EarlyRefresh, now: Moment) -> bool {
        when != EarlyRefresh::Off && now >= self.renewal(when, -(1.0 - fastrand::f64()).ln())
    }

    /// What an entry must outlive to count as the renewal of this one.
    pub fn renewed_past(&self) -> Moment {
        self.expires + (self.expires - self.born) / 4
    }

    fn renewal(&self, when: EarlyRefresh, draw: f64) -> Moment {
        let window = match when {
            EarlyRefresh::Off => 0,
            EarlyRefresh::Before(window) => nanos(window),
            EarlyRefresh::Probabilistic(scale) => {
                (nanos(self.load_time.max(Self::QUICKEST_LOAD)) as f64 * scale * draw) as i64
            }
        };
        self.expires - window.min((self.expires - self.born).max(0) / 2)
    }
}
