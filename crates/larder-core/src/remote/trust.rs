//! When the local tier may be believed: a probe sent at `t` vouches for reads that begin before
//! `t + trust`.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::clock::{Moment, nanos};
use crate::engine::Engine;
use crate::gate::Closure;

/// With one, a reader that just missed a probe would wait for two round trips.
pub(crate) const PROBERS: usize = 2;

pub(crate) struct Trust {
    until: AtomicI64,
    length: i64,
    /// When the trust of the latest probe is half spent.
    renew_at: AtomicI64,
    demand: CachePadded<Demand>,
}

#[derive(Default)]
struct Demand {
    /// How many readers wait for any probe.
    readers: AtomicUsize,
    /// Those that wait for the next one. Dropping a sender wakes its reader.
    queue: Mutex<Vec<oneshot::Sender<()>>>,
    prober: Notify,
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
            renew_at: AtomicI64::new(Moment::MAX),
            demand: CachePadded::default(),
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
        if now >= self.renew_at.load(Relaxed) && now >= self.renew_at.swap(Moment::MAX, Relaxed) {
            self.demand.prober.notify_one();
        }
    }

    /// Call it after closing the gate.
    pub fn wake_readers(&self) {
        drop(self.take_queue());
    }

    fn take_queue(&self) -> Vec<oneshot::Sender<()>> {
        let mut queue = self.demand.queue.lock();
        let room = Vec::with_capacity(queue.len());
        mem::replace(&mut queue, room)
    }

    /// Resolves when a probe that has not been sent yet has ended, however it did.
    fn next_probe(&self) -> oneshot::Receiver<()> {
        let (wake, woken) = oneshot::channel();
        let mut queue = self.demand.queue.lock();
        queue.push(wake);
        let is_first = queue.len() == 1;
        drop(queue);
        if is_first {
            self.demand.prober.notify_one();
        }
        woken
    }
}

impl Engine {
    /// Waits until trust covers the read. False if it will not.
    pub(crate) async fn earn_trust(&self, began: Moment) -> bool {
        let trust = &self.trust;
        if trust.covers(began) {
            return true;
        }
        let is_alone = trust.demand.readers.fetch_add(1, Relaxed) == 0;
        let _waiting = Waiting(&trust.demand.readers);
        if is_alone {
            // That is quicker than a prober. Nobody shares it, so the reader may be dropped.
            Box::pin(self.probe()).await;
        }
        while !trust.covers(began) {
            let probed = self.gate.is_open().then(|| trust.next_probe());
            // Asked again, since whoever closed the gate meanwhile may have woken the others only.
            let Some(probed) = probed.filter(|_| self.gate.is_open()) else { return false };
            let _ = probed.await;
        }
        true
    }

    pub(crate) async fn probe_on_demand(self: Arc<Self>) {
        let _retire = RetireOnDrop(&self);
        loop {
            self.trust.demand.prober.notified().await;
            // Lets the readers that are ready to run share this probe.
            tokio::task::yield_now().await;
            let _readers = self.trust.take_queue();
            self.probe().await;
        }
    }

    async fn probe(&self) {
        let (trust, sent) = (&self.trust, self.clock.real());
        let Some(session) = self.session() else { return };
        let result = session.store.probe().await;
        // An answer that follows an unsubscription proves nothing.
        if self.vital_answer(&session, result) && !session.is_lost() {
            trust.until.fetch_max(sent + trust.length, SeqCst);
            if trust.length > 0 {
                trust.renew_at.store(sent + trust.length / 2, Relaxed);
            }
        }
    }
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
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
