//! When the local tier may be believed: a probe sent at `t` vouches for reads that begin before
//! `t + trust`.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8};
use std::time::Duration;

use tokio::sync::Notify;

use crate::clock::{Moment, nanos};
use crate::engine::Engine;
use crate::gate::Closure;

pub(crate) struct Trust {
    until: AtomicI64,
    length: i64,
    /// How often readers have asked for the probe that has not been answered yet, up to two.
    wanted: AtomicU8,
    /// Whether the next reader sends its own probe. That is quicker, unless others could share it.
    is_quiet: AtomicBool,
    prober: Notify,
    readers: Notify,
}

impl Trust {
    /// For a cache that is the only one.
    pub fn forever() -> Self {
        Self { until: AtomicI64::new(Moment::MAX), ..Self::by_probes(Duration::ZERO) }
    }

    pub fn by_probes(length: Duration) -> Self {
        Self {
            until: AtomicI64::new(Moment::MIN),
            length: nanos(length),
            wanted: AtomicU8::new(0),
            is_quiet: AtomicBool::new(true),
            prober: Notify::new(),
            readers: Notify::new(),
        }
    }

    /// Whether a read that began then may check the local counters now.
    #[inline]
    pub fn covers(&self, began: Moment) -> bool {
        began < self.until.load(SeqCst)
    }

    /// Renews trust that is half spent, so that a busy node never waits for a probe.
    #[inline]
    pub fn keep_up(&self, now: Moment) {
        if self.length > 0 && now + self.length / 2 >= self.until.load(Relaxed) {
            self.want_probe();
        }
    }

    fn want_probe(&self) {
        let once_more = |times: u8| (times < 2).then_some(times + 1);
        if self.wanted.fetch_update(SeqCst, SeqCst, once_more) == Ok(0) {
            self.prober.notify_one();
        }
    }

    pub fn wake_readers(&self) {
        self.readers.notify_waiters();
    }
}

impl Engine {
    /// Waits until trust covers the read. False if it will not.
    pub(crate) async fn earn_trust(&self, began: Moment) -> bool {
        let trust = &self.trust;
        if !trust.covers(began)
            && trust.wanted.load(SeqCst) == 0
            && trust.is_quiet.load(Relaxed)
            && trust.is_quiet.swap(false, Relaxed)
        {
            // Nobody waits for this probe, so it does not matter if the reader is dropped.
            self.probe().await;
            trust.is_quiet.store(trust.wanted.load(Relaxed) == 0, Relaxed);
        }
        loop {
            let answered = pin!(self.trust.readers.notified());
            if self.trust.covers(began) {
                return true;
            }
            if !self.gate.is_open() {
                return false;
            }
            self.trust.want_probe();
            answered.await;
        }
    }

    pub(crate) async fn probe_on_demand(self: Arc<Self>) {
        let _retire = RetireOnDrop(&self);
        let trust = &self.trust;
        loop {
            trust.prober.notified().await;
            // Lets the readers that are ready to run share this probe.
            tokio::task::yield_now().await;
            self.probe().await;
            // What was asked meanwhile is asked again by whoever this answer does not cover.
            trust.is_quiet.store(trust.wanted.swap(0, SeqCst) < 2, Relaxed);
            trust.wake_readers();
        }
    }

    async fn probe(&self) {
        let sent = self.clock.real();
        let Some(session) = self.session() else { return };
        let result = session.store.probe().await;
        // An answer that follows an unsubscription proves nothing.
        if self.vital_answer(&session, result) && !session.is_lost() {
            self.trust.until.fetch_max(sent + self.trust.length, SeqCst);
        }
    }
}

/// Readers must not wait for a prober whose runtime has shut down.
struct RetireOnDrop<'a>(&'a Engine);

impl Drop for RetireOnDrop<'_> {
    fn drop(&mut self) {
        self.0.gate.close(Closure::Retired);
        self.0.trust.wake_readers();
    }
}
