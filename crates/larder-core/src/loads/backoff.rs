//! When a key whose background load failed may have another. Without this, every read of a popular
//! key would start one against a database that is already in trouble.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use quick_cache::sync::Cache;

use crate::clock::{Moment, nanos};
use crate::entry::EntryKey;

/// Jitter makes each pause up to twice as long.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();

/// The pauses have stopped growing by then.
const MOST_FAILURES: usize = 8;

/// A key that is forgotten is only tried again sooner.
const MOST_KEYS: usize = 10_000;

pub(crate) struct RefreshBackoff(Cache<EntryKey, Backoff>);

#[derive(Clone, Copy)]
struct Backoff {
    earlier_failures: usize,
    until: Moment,
}

impl RefreshBackoff {
    pub fn new() -> Self {
        Self(Cache::new(MOST_KEYS))
    }

    pub fn allow(&self, key: &EntryKey, now: Moment) -> bool {
        self.0.get(key).is_none_or(|backoff| backoff.until <= now)
    }

    pub fn begin(&self, key: &EntryKey, now: Moment) {
        self.pause(key, self.0.get(key).map_or(0, |last| last.earlier_failures + 1), now);
    }

    /// The pause counts from the end of the load.
    pub fn fail(&self, key: &EntryKey, now: Moment) {
        self.pause(key, self.0.get(key).map_or(0, |this| this.earlier_failures), now);
    }

    pub fn succeed(&self, key: &EntryKey) {
        self.0.remove(key);
    }

    fn pause(&self, key: &EntryKey, earlier_failures: usize, now: Moment) {
        let pause = PAUSES.build().nth(earlier_failures.min(MOST_FAILURES)).unwrap_or_default();
        self.0.insert(key.clone(), Backoff { earlier_failures, until: now + nanos(pause) });
    }
}
