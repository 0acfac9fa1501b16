//! Time, as nanoseconds since the cache was built.
//!
//! Trust and shared loads compare real moments only. Tests can move the time that entries age by, and
//! that must never lengthen a lease.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// Nanoseconds since the cache was built. Negative for what happened before.
pub(crate) type Moment = i64;

pub(crate) fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

/// The time from `start` to `end`, or zero if `end` came first.
pub(crate) fn between(start: Moment, end: Moment) -> Duration {
    Duration::from_nanos(u64::try_from(end.saturating_sub(start)).unwrap_or(0))
}

/// Real time, which trust runs on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RealClock(Instant);

impl RealClock {
    #[inline]
    pub fn now(self) -> Moment {
        nanos(self.0.elapsed())
    }

    pub fn at(self, instant: Instant) -> Moment {
        nanos(instant.saturating_duration_since(self.0))
    }
}

/// The time that entries age by.
#[derive(Debug)]
pub(crate) struct Clock {
    pub real: RealClock,
    skipped: AtomicI64,
}

impl Clock {
    pub fn new() -> Self {
        Self { real: RealClock(Instant::now()), skipped: AtomicI64::new(0) }
    }

    /// A real moment on the scale that entries age by.
    #[inline]
    pub fn aged(&self, real: Moment) -> Moment {
        real + self.skipped.load(Ordering::Relaxed)
    }

    pub fn now(&self) -> Moment {
        self.aged(self.real.now())
    }

    /// For expiries that travel between nodes. A wrong clock shifts those, and nothing else.
    pub fn wall(&self) -> SystemTime {
        SystemTime::now() + between(0, self.skipped.load(Ordering::Relaxed))
    }

    pub fn skip(&self, duration: Duration) {
        // A century at most, so that sums of moments cannot overflow.
        let most = i64::MAX / 3;
        let add = |skipped: i64| Some(skipped.saturating_add(nanos(duration)).min(most));
        let _ = self.skipped.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
    }
}
