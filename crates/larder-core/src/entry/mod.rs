//! Entries: cached values with their stamps, in memory and as Redis holds them.

pub(crate) mod format;
mod keyspace;
mod stamp;

use std::time::Duration;

pub(crate) use self::keyspace::{EntryKey, EntryKeyRef, KeyspaceId};
pub use self::keyspace::{Keyspace, ScopeId};
pub use self::stamp::Token;
pub(crate) use self::stamp::{Mark, NO_TOKEN, Stamp, StampedGuard, digest};
use crate::clock::{Moment, nanos};
use crate::codec::Value;
use crate::config::EarlyRefresh;

/// A decoded value with what it takes to tell whether it still counts.
pub(crate) struct Entry {
    /// `None` is "not found".
    pub value: Option<Value>,
    /// Empty if the value must not be cached, nor anything that is built from it.
    pub stamp: Stamp,
    pub life: Lifetime,
    /// Whether a loader built it from an expired value.
    pub has_stale_parts: bool,
    /// About how much memory the value holds.
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lifetime {
    pub born: Moment,
    pub expires: Moment,
    pub load_time: Duration,
}

impl Lifetime {
    /// A refresh takes some round trips, however quick the query.
    const QUICKEST_LOAD: Duration = Duration::from_millis(10);

    /// A draw this large comes once in 500 million reads.
    const LARGEST_DRAW: f64 = 20.0;

    /// The first moment at which a read could want to refresh the entry.
    pub fn earliest_refresh(&self, when: EarlyRefresh) -> Moment {
        self.refresh(when, Self::LARGEST_DRAW)
    }

    pub fn is_due(&self, when: EarlyRefresh, now: Moment) -> bool {
        when != EarlyRefresh::Off && now >= self.refresh(when, -(1.0 - fastrand::f64()).ln())
    }

    /// What an entry must outlive to count as the refresh of this one.
    pub fn refreshed_past(&self) -> Moment {
        self.expires + (self.expires - self.born) / 4
    }

    fn refresh(&self, when: EarlyRefresh, draw: f64) -> Moment {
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
