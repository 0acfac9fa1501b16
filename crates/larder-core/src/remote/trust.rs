//! When the local tier may be believed.
//!
//! A probe travels on the connection of the bus, so its answer proves that every message published
//! before it was sent has been applied. One sent at `t` therefore vouches for reads that begin before
//! `t + trust`. Readers that wait share a probe, but never one that has been sent already.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Disabled, Remote};
use crate::clock::{Moment, RealClock, between, nanos};
use crate::task::SpawnOnDrop;

/// With one, a reader that just missed a probe would wait for two round trips.
pub(crate) const PROBERS: usize = 2;

/// This many readers get their probe at once, so that it travels while the next ones gather.
const FULL: usize = 32;

/// Once Redis uses this share of its core, a node leaves time between its probes.
const BUSY: f64 = 0.5;

/// That time, when Redis uses all of its core.
const LONGEST_GAP: Duration = Duration::from_millis(1);

pub(crate) struct Trust {
    until: AtomicI64,
    length: i64,
    /// When the trust of the latest probe is half spent.
    renew_at: AtomicI64,
    demand: CachePadded<Demand>,
}

#[derive(Default)]
struct Demand {
    queue: Mutex<Queue>,
    prober: Notify,
}

/// The readers that wait for a probe which has not been sent yet. Each takes one place, and a
/// probe ends by Redis's deadline.
#[derive(Default)]
struct Queue {
    readers: Vec<Waker>,
    /// How often the readers have been taken.
    round: u64,
    probes_under_way: usize,
    /// The least time between two probes, and when the next may leave.
    gap: i64,
    next_probe: Moment,
}

/// A probe under way. Its readers wake when it is dropped, however it ended.
struct Probing<'a> {
    trust: &'a Trust,
    readers: Vec<Waker>,
}

impl Trust {
    pub fn new(length: Duration) -> Self {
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
    pub fn renew_if_due(&self, now: Moment) {
        if now >= self.renew_at.load(Relaxed) && now >= self.renew_at.swap(Moment::MAX, Relaxed) {
            self.demand.prober.notify_one();
        }
    }

    /// Call it after disabling the cache.
    pub fn wake_readers(&self) {
        drop(self.probe_for_queue());
    }

    /// How long the next probe has to wait.
    fn take_turn(&self, clock: RealClock) -> Duration {
        let mut queue = self.demand.queue.lock();
        // Under the lock, or the other prober's turn could lie ahead though there is no gap.
        let now = clock.now();
        let turn = queue.next_probe.max(now);
        queue.next_probe = turn + queue.gap;
        between(now, turn)
    }

    fn probe_for_queue(&self) -> Probing<'_> {
        let mut queue = self.demand.queue.lock();
        queue.round += 1;
        queue.probes_under_way += 1;
        let room = Vec::with_capacity(queue.readers.len());
        Probing { trust: self, readers: mem::replace(&mut queue.readers, room) }
    }
}

impl Remote {
    /// Waits until trust covers the read. False if it will not.
    pub async fn wait_for_trust(self: &Arc<Self>, began: Moment) -> bool {
        let trust = &self.trust;
        if trust.covers(began) {
            return true;
        }
        let mut place = None;
        let mut poll = |context: &mut Context<'_>| self.poll_queue(began, &mut place, context);
        while let Some(_probing) = poll_fn(&mut poll).await {
            // That is quicker than a prober. Nobody shares it, so the reader may be dropped.
            let remote = self.clone();
            if !SpawnOnDrop::new(&self.runtime, async move { remote.probe().await }).await {
                return false;
            }
        }
        trust.covers(began)
    }

    /// Waits in the queue, where `place` is the reader's round and position. Gives a reader that is
    /// alone a probe to send by itself, and `None` once trust covers it or the cache is disabled.
    #[inline]
    fn poll_queue(
        self: &Arc<Self>,
        began: Moment,
        place: &mut Option<(u64, usize)>,
        context: &Context<'_>,
    ) -> Poll<Option<Probing<'_>>> {
        let trust = &self.trust;
        if trust.covers(began) {
            return Poll::Ready(None);
        }
        let mut queue = trust.demand.queue.lock();
        // Under the lock, so that whoever disables the cache later finds this reader.
        if !self.status.is_enabled() {
            return Poll::Ready(None);
        }
        match *place {
            Some((round, at)) if round == queue.round => {
                queue.readers[at].clone_from(context.waker())
            }
            _ if queue.readers.is_empty() && queue.probes_under_way == 0 && queue.gap == 0 => {
                queue.probes_under_way = 1;
                return Poll::Ready(Some(Probing { trust, readers: Vec::new() }));
            }
            _ => {
                let at = queue.readers.len();
                *place = Some((queue.round, at));
                queue.readers.push(context.waker().clone());
                let is_full = at + 1 == FULL && queue.probes_under_way <= PROBERS && queue.gap == 0;
                drop(queue);
                if at == 0 {
                    trust.demand.prober.notify_one();
                } else if is_full {
                    let remote = self.clone();
                    self.runtime.spawn(async move { remote.probe_for_readers().await });
                }
            }
        }
        Poll::Pending
    }

    pub async fn probe_on_demand(self: Arc<Self>) {
        let _disable = DisableOnDrop(&self);
        loop {
            self.trust.demand.prober.notified().await;
            match self.trust.take_turn(self.clock) {
                // Lets the readers that are ready to run share this probe.
                Duration::ZERO => tokio::task::yield_now().await,
                wait => futures_timer::Delay::new(wait).await,
            }
            self.probe_for_readers().await;
        }
    }

    async fn probe_for_readers(&self) {
        let probing = self.trust.probe_for_queue();
        // Trust that lasts is also renewed while nobody waits.
        if !probing.readers.is_empty() || self.trust.length > 0 {
            self.probe().await;
        }
    }

    /// False if it proved nothing.
    async fn probe(&self) -> bool {
        let (trust, sent) = (&self.trust, self.clock.now());
        let Some(session) = self.session() else { return false };
        let result = session.store.probe().await;
        // An answer that follows an unsubscription proves nothing.
        if self.require(&session, result).is_none() || session.is_lost() {
            return false;
        }
        trust.until.fetch_max(sent + trust.length, SeqCst);
        let excess = (session.store.cpu_share() - BUSY) / (1.0 - BUSY);
        trust.demand.queue.lock().gap = (nanos(LONGEST_GAP) as f64 * excess.clamp(0.0, 1.0)) as i64;
        if trust.length > 0 {
            trust.renew_at.store(sent + trust.length / 2, Relaxed);
        }
        true
    }
}

impl Drop for Probing<'_> {
    fn drop(&mut self) {
        self.trust.demand.queue.lock().probes_under_way -= 1;
        self.readers.drain(..).for_each(Waker::wake);
    }
}

/// Readers must not wait for a prober whose runtime has shut down.
struct DisableOnDrop<'a>(&'a Remote);

impl Drop for DisableOnDrop<'_> {
    fn drop(&mut self) {
        self.0.status.set(Disabled::Stopped);
        self.0.trust.wake_readers();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::clock::Clock;

    #[test]
    fn probers_wait_for_each_other_only_if_there_is_a_gap() {
        let (trust, clock) = (Trust::new(Duration::ZERO), Clock::new().real);
        let waits = || (0..100_000).filter(|_| !trust.take_turn(clock).is_zero()).count();
        let of_each = thread::scope(|scope| {
            [scope.spawn(waits), scope.spawn(waits)].map(|prober| prober.join().unwrap())
        });
        assert_eq!(of_each, [0, 0]);

        trust.demand.queue.lock().gap = nanos(Duration::from_secs(3_600));
        assert!(trust.take_turn(clock).is_zero() && !trust.take_turn(clock).is_zero());
    }
}
