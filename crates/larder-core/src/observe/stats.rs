//! Counts of what reads and commits did.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use crossbeam_utils::sync::ShardedLock;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

/// Threads count hits on different cache lines, or the count would cost more than the hit.
const STRIPES: usize = 16;

/// What reads have done on this node since the cache was built. Each key of a batch counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Answered from this process's memory.
    pub local_hits: u64,
    /// Answered from Redis, also after waiting for another node's load.
    pub redis_hits: u64,
    /// Answered with an expired value, as the policy allows.
    pub stale_hits: u64,
    /// Answered by a load that another read in this process ran.
    pub shared_loads: u64,
    /// Loaded because nothing was cached.
    pub absent: u64,
    /// Loaded because a write had invalidated the entry.
    pub invalidated: u64,
    /// Loaded because the entry had expired.
    pub expired: u64,
    /// Loaded because the entry did not decode to what was stored.
    pub corrupt: u64,
    /// Loaded because the cache was paused, or Redis was out of reach.
    pub unavailable: u64,
    /// Loaded because the call bypassed or refreshed the cache.
    pub bypassed: u64,
    /// Loaded because Larder could not be sure that a copy would be right. `Db::health` says why.
    pub uncertain: u64,
    /// Times that a loader ran. A batch is one.
    pub loads: u64,
    /// Those that failed.
    pub failed_loads: u64,
    /// Those that renewed an entry in the background.
    pub background_loads: u64,
    /// Those of a query that an invalidation caused, and that found what this node had loaded before.
    pub unchanged_reloads: u64,
    /// Values that were too large to cache, or stayed out of Redis because serde might alter them.
    pub uncacheable: u64,
    /// How long all loads took together.
    pub load_time: Duration,
}

impl Stats {
    /// Reads that either tier answered.
    pub fn hits(&self) -> u64 {
        self.local_hits + self.redis_hits + self.stale_hits
    }

    /// Reads that ran a load, for any reason.
    pub fn misses(&self) -> u64 {
        self.absent
            + self.invalidated
            + self.expired
            + self.corrupt
            + self.unavailable
            + self.bypassed
            + self.uncertain
    }
}

/// One for each field of [`Stats`] but the hits that are not stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    StaleHit,
    SharedLoad,
    Absent,
    Invalidated,
    Expired,
    Corrupt,
    Unavailable,
    Bypassed,
    Uncertain,
    Load,
    FailedLoad,
    BackgroundLoad,
    UnchangedReload,
    Uncacheable,
}

#[derive(Default)]
#[repr(align(128))]
struct Stripe {
    local_hits: AtomicU64,
    redis_hits: AtomicU64,
}

/// The counts of one model, index, key family or query.
#[derive(Default)]
pub(crate) struct StatCounters {
    stripes: [Stripe; STRIPES],
    events: [AtomicU64; Event::Uncacheable as usize + 1],
    load_micros: AtomicU64,
    /// How often a value was left uncached, for each of the few causes that its source names.
    causes: Mutex<BTreeMap<&'static str, u64>>,
}

impl StatCounters {
    #[inline]
    pub fn local_hit(&self) {
        self.stripe().local_hits.fetch_add(1, Relaxed);
    }

    pub fn redis_hit(&self) {
        self.stripe().redis_hits.fetch_add(1, Relaxed);
    }

    #[inline]
    fn stripe(&self) -> &Stripe {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed));
        &self.stripes[STRIPE.with(|stripe| stripe % STRIPES)]
    }

    pub fn count(&self, event: Event) {
        self.events[event as usize].fetch_add(1, Relaxed);
    }

    pub fn add_load_time(&self, time: Duration) {
        self.load_micros.fetch_add(time.as_micros() as u64, Relaxed);
    }

    pub fn count_cause(&self, cause: &'static str) -> u64 {
        *self.causes.lock().entry(cause).and_modify(|count| *count += 1).or_insert(1)
    }

    pub fn causes(&self) -> BTreeMap<&'static str, u64> {
        self.causes.lock().clone()
    }

    fn add_to(&self, stats: &mut Stats) {
        let count = |event: Event| self.events[event as usize].load(Relaxed);
        for stripe in &self.stripes {
            stats.local_hits += stripe.local_hits.load(Relaxed);
            stats.redis_hits += stripe.redis_hits.load(Relaxed);
        }
        stats.stale_hits += count(Event::StaleHit);
        stats.shared_loads += count(Event::SharedLoad);
        stats.absent += count(Event::Absent);
        stats.invalidated += count(Event::Invalidated);
        stats.expired += count(Event::Expired);
        stats.corrupt += count(Event::Corrupt);
        stats.unavailable += count(Event::Unavailable);
        stats.bypassed += count(Event::Bypassed);
        stats.uncertain += count(Event::Uncertain);
        stats.loads += count(Event::Load);
        stats.failed_loads += count(Event::FailedLoad);
        stats.background_loads += count(Event::BackgroundLoad);
        stats.unchanged_reloads += count(Event::UnchangedReload);
        stats.uncacheable += count(Event::Uncacheable);
        stats.load_time += Duration::from_micros(self.load_micros.load(Relaxed));
    }
}

/// Labels are names in the program's source, or the limited names of queries, which bounds their number.
#[derive(Default)]
pub(crate) struct StatsByLabel(ShardedLock<ByLabel>);

type ByLabel = HashMap<&'static str, Arc<StatCounters>, RandomState>;

impl StatsByLabel {
    pub fn of(&self, label: &'static str) -> Arc<StatCounters> {
        self.with(label, Arc::clone)
    }

    /// Unlike [`of`](Self::of), this writes to no memory that threads share.
    pub fn with<T>(&self, label: &'static str, visit: impl FnOnce(&Arc<StatCounters>) -> T) -> T {
        if let Some(stats) = self.read().get(label) {
            return visit(stats);
        }
        visit(self.0.write().unwrap_or_else(PoisonError::into_inner).entry(label).or_default())
    }

    fn read(&self) -> impl Deref<Target = ByLabel> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn by_label(&self) -> Vec<(&'static str, Stats)> {
        let of_one = |counters: &StatCounters| {
            let mut stats = Stats::default();
            counters.add_to(&mut stats);
            stats
        };
        self.read().iter().map(|(label, counters)| (*label, of_one(counters))).collect()
    }

    pub fn total(&self) -> Stats {
        let mut stats = Stats::default();
        self.read().values().for_each(|counters| counters.add_to(&mut stats));
        stats
    }
}
