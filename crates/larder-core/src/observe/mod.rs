//! What reads report: where they were answered, counts, and explanations. None of it holds a value.

mod explanation;
mod stats;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::explanation::{CachedCopy, Explanation, TableExplanation, Validity};
pub use self::stats::Stats;
pub(crate) use self::stats::{Event, StatCounters, StatsByLabel};

/// Where the answer to a read came from, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// This process's memory.
    Local,
    /// Redis.
    Redis,
    /// A load that another read in this process ran.
    SharedLoad,
    /// A load of its own.
    Load,
}

/// What the reads and commits inside [`observe`](crate::observe()) did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    origin: Option<Origin>,
    stale: bool,
    deferred: bool,
}

impl Observed {
    /// The farthest place that any of the reads had to go. `None` if there were none.
    pub fn origin(&self) -> Option<Origin> {
        self.origin
    }

    /// Whether an expired value was served, as a policy allowed.
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// Whether a commit could not reach Redis, as `Committed::is_deferred` tells. This covers a
    /// repository's writes, which return no `Committed`.
    pub fn is_deferred(&self) -> bool {
        self.deferred
    }
}

/// Collects what the reads inside one call of `observe` did.
pub(crate) struct Observer {
    pub observed: Mutex<Observed>,
    pub outer: Option<Arc<Observer>>,
}

impl Observer {
    pub fn note(&self, origin: Origin, stale: bool) {
        let mut observed = self.observed.lock();
        observed.origin = observed.origin.max(Some(origin));
        observed.stale |= stale;
        if let Some(outer) = &self.outer {
            outer.note(origin, stale);
        }
    }

    pub fn note_deferred(&self) {
        self.observed.lock().deferred = true;
        self.outer.iter().for_each(|outer| outer.note_deferred());
    }
}
