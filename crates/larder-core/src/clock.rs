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

/// Real time, which trust runs on, and a time that tests can move, which entries age by.
#[derive(Debug)]
pub(crate) struct Clock {
    origin: Instant,
    skipped: AtomicI64,
}

impl Clock {
    pub fn new() -> Self {
        Self { origin: Instant::now(), skipped: AtomicI64::new(0) }
    }

    #[inline]
    pub fn real(&self) -> Moment {
        nanos(self.origin.elapsed())
    }

    /// A real moment on the scale that entries age by.
    #[inline]
    pub fn aged(&self, real: Moment) -> Moment {
        real + self.skipped.load(Ordering::Relaxed)
    }

    pub fn now(&self) -> Moment {
        self.aged(self.real())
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
