//! Merges concurrent calls into one round trip, to Redis or to the database.
//!
//! A batch takes calls until its handler is ready to send it, and never afterwards. So each answer
//! is at least as new as its call, which stamp-first relies on. No batch waits for an earlier one.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::SpawnOnDrop;

/// The weight of one round trip. A unit is about one key, or a kilobyte of values.
pub const TRIP_WEIGHT: usize = 1024;

/// Waiting for company would cost a call of this weight more than it saves.
pub const HEAVY: usize = 16;

/// A caller may stop polling a trip that runs in its task, while that holds room which others wait
/// for. So such trips together weigh no more than this.
const MOST_IN_CALLERS: usize = TRIP_WEIGHT / 2;

/// The weight that may be queued or in flight before the batcher counts as full.
const MAX_WEIGHT: usize = 64 * TRIP_WEIGHT;

/// Runs batches of calls.
pub trait BatchHandler: Send + Sync + 'static {
    /// What one caller asks.
    type Call: Send + 'static;

    /// What it is told.
    type Answer: Send + 'static;

    /// Why a whole batch failed.
    type Error: Clone + Send + 'static;

    /// This many calls leave at once, without waiting for the other tasks that are ready to run.
    const SEND_AT: usize = usize::MAX;

    /// How long a batch takes new calls.
    const OPEN_FOR: Duration = Duration::MAX;

    /// Whether a call that nobody waits for any more is left out of its batch.
    const SKIPS_CANCELLED: bool = false;

    /// Where batches run.
    fn runtime(&self) -> Cow<'_, Handle>;

    /// The error for calls whose batch was dropped, as when its runtime shuts down.
    fn dropped() -> Self::Error;

    /// One answer for each call. `close` ends the batch and gives its calls, so call it when they
    /// can be sent. The oldest began at `since`.
    fn run(
        &self,
        close: impl FnOnce() -> Vec<Self::Call> + Send,
        since: Instant,
    ) -> impl Future<Output = Result<Vec<Self::Answer>, Self::Error>> + Send;
}

type Outcome<H> = Result<<H as BatchHandler>::Answer, <H as BatchHandler>::Error>;

/// Merges the calls of one handler.
#[allow(missing_debug_implementations, reason = "it holds cached values")]
pub struct Batcher<H: BatchHandler> {
    /// What runs the calls.
    pub handler: H,
    /// The weight of the calls that are queued or in flight.
    load: AtomicUsize,
    queue: Mutex<Queue<H>>,
}

struct Queue<H: BatchHandler> {
    /// Those that have not been closed, oldest first.
    batches: VecDeque<Batch<H>>,
    last_id: u64,
}

struct Batch<H: BatchHandler> {
    id: u64,
    since: Instant,
    weight: usize,
    calls: Vec<H::Call>,
    callers: Vec<oneshot::Sender<Outcome<H>>>,
}

impl<H: BatchHandler> Batcher<H> {
    /// A batcher with nothing queued.
    pub fn new(handler: H) -> Arc<Self> {
        let queue = Mutex::new(Queue { batches: VecDeque::new(), last_id: 0 });
        Arc::new(Self { handler, load: AtomicUsize::new(0), queue })
    }

    /// Whether so much is waiting that calls should be refused.
    pub fn is_full(&self) -> bool {
        self.load.load(Relaxed) >= MAX_WEIGHT
    }

    /// The answer to one call. One that is heavy, or finds no other under way, travels alone.
    pub async fn call(self: &Arc<Self>, call: H::Call, weight: usize) -> Outcome<H> {
        let load = self.load.fetch_add(weight, Relaxed);
        if load > 0 && weight < HEAVY {
            return self.push(call, weight).await.unwrap_or_else(|_| Err(H::dropped()));
        }
        let (counted, since) = (Load { batcher: self.clone(), weight }, Instant::now());
        let trip = async move {
            let counted = counted;
            counted.batcher.handler.run(|| vec![call], since).await
        };
        let answers = if load + weight <= MOST_IN_CALLERS {
            SpawnOnDrop::new(&self.handler.runtime(), trip).await
        } else {
            let task = self.handler.runtime().spawn(trip);
            task.await.unwrap_or_else(|_| Err(H::dropped()))
        };
        answers?.pop().ok_or_else(H::dropped)
    }

    /// Like [`call`](Self::call), for a call that would have to wait even if it were alone.
    pub async fn enqueue(self: &Arc<Self>, call: H::Call, weight: usize) -> Outcome<H> {
        self.load.fetch_add(weight, Relaxed);
        self.push(call, weight).await.unwrap_or_else(|_| Err(H::dropped()))
    }

    fn push(self: &Arc<Self>, call: H::Call, weight: usize) -> oneshot::Receiver<Outcome<H>> {
        let (caller, answer) = oneshot::channel();
        let mut queue = self.queue.lock();
        let mut batch = queue.batches.pop_back_if(|it| it.is_open()).unwrap_or_else(|| {
            queue.last_id += 1;
            Batch::new(queue.last_id)
        });
        batch.calls.push(call);
        batch.callers.push(caller);
        batch.weight += weight;
        let (id, since, count) = (batch.id, batch.since, batch.calls.len());
        let is_due = count == H::SEND_AT || batch.weight >= TRIP_WEIGHT;
        queue.batches.push_back(batch);
        drop(queue);
        if count == 1 || is_due {
            let load = Load { batcher: self.clone(), weight: 0 };
            // In a task, so that no call depends on another being polled.
            let sender = Sender { id, callers: Vec::new(), load };
            self.handler.runtime().spawn(sender.send(since, !is_due));
        }
        answer
    }
}

impl<H: BatchHandler> Batch<H> {
    fn new(id: u64) -> Self {
        let (calls, callers) = (Vec::with_capacity(HEAVY), Vec::with_capacity(HEAVY));
        Self { id, since: Instant::now(), weight: 0, calls, callers }
    }

    fn is_open(&self) -> bool {
        let is_young = H::OPEN_FOR == Duration::MAX || self.since.elapsed() < H::OPEN_FOR;
        is_young && self.weight < TRIP_WEIGHT
    }
}

/// Takes its weight off the load, however its trip ends.
struct Load<H: BatchHandler> {
    batcher: Arc<Batcher<H>>,
    weight: usize,
}

impl<H: BatchHandler> Drop for Load<H> {
    fn drop(&mut self) {
        self.batcher.load.fetch_sub(self.weight, Relaxed);
    }
}

/// Sends one batch, unless another sender has. If it is dropped first, the callers are released.
struct Sender<H: BatchHandler> {
    id: u64,
    callers: Vec<oneshot::Sender<Outcome<H>>>,
    load: Load<H>,
}

impl<H: BatchHandler> Sender<H> {
    async fn send(mut self, since: Instant, waits_for_more: bool) {
        if waits_for_more {
            tokio::task::yield_now().await;
        }
        let batcher = self.load.batcher.clone();
        if batcher.queue.lock().batches.iter().all(|batch| batch.id != self.id) {
            return;
        }
        let outcome = batcher.handler.run(|| self.close(), since).await;
        // A handler may have failed before it closed the batch.
        self.close();
        let callers = mem::take(&mut self.callers).into_iter();
        drop(self);
        // A caller that was cancelled no longer listens.
        match outcome {
            Ok(answers) => callers.zip(answers).for_each(|(to, answer)| drop(to.send(Ok(answer)))),
            Err(error) => callers.for_each(|to| drop(to.send(Err(error.clone())))),
        }
    }

    fn close(&mut self) -> Vec<H::Call> {
        let batches = &mut self.load.batcher.queue.lock().batches;
        let position = batches.iter().position(|batch| batch.id == self.id);
        let Some(batch) = position.and_then(|at| batches.remove(at)) else { return Vec::new() };
        (self.callers, self.load.weight) = (batch.callers, batch.weight);
        if !H::SKIPS_CANCELLED {
            return batch.calls;
        }
        let waiting = self.callers.drain(..).zip(batch.calls).filter(|(to, _)| !to.is_closed());
        let calls;
        (self.callers, calls) = waiting.unzip();
        calls
    }
}

impl<H: BatchHandler> Drop for Sender<H> {
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use tokio::sync::Semaphore;

    use super::*;

    /// Echoes each call, once the test lets its trip finish.
    struct Echo {
        trips: Mutex<Vec<Vec<usize>>>,
        gate: Semaphore,
    }

    impl BatchHandler for Echo {
        type Call = usize;
        type Answer = usize;
        type Error = ();

        const SKIPS_CANCELLED: bool = true;

        fn runtime(&self) -> Cow<'_, Handle> {
            Cow::Owned(Handle::current())
        }

        fn dropped() {}

        async fn run(
            &self,
            close: impl FnOnce() -> Vec<usize> + Send,
            _: Instant,
        ) -> Result<Vec<usize>, ()> {
            let calls = close();
            self.trips.lock().push(calls.clone());
            drop(self.gate.acquire().await);
            Ok(calls)
        }
    }

    fn batcher() -> Arc<Batcher<Echo>> {
        Batcher::new(Echo { trips: Mutex::default(), gate: Semaphore::new(0) })
    }

    #[tokio::test]
    async fn concurrent_calls_share_trips_that_wait_for_no_earlier_one() {
        let batcher = batcher();
        let weight = |call| if call == 4 { HEAVY } else { 1 };
        let calls = join_all((0..5).map(|call| batcher.call(call, weight(call))));
        let release = async {
            while batcher.handler.trips.lock().len() < 3 {
                tokio::task::yield_now().await;
            }
            batcher.handler.gate.close();
        };
        let (answers, ()) = tokio::join!(calls, release);
        assert_eq!(answers.into_iter().flatten().collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
        assert_eq!(*batcher.handler.trips.lock(), [vec![0], vec![4], vec![1, 2, 3]]);
        assert_eq!(batcher.load.load(Relaxed), 0);
    }

    #[tokio::test]
    async fn a_call_that_was_cancelled_while_it_waited_is_not_sent() {
        let batcher = batcher();
        batcher.handler.gate.close();
        assert!(batcher.enqueue(1, 1).now_or_never().is_none());
        assert_eq!(batcher.enqueue(2, 1).await, Ok(2));
        assert_eq!(*batcher.handler.trips.lock(), [vec![2]]);
    }

    #[tokio::test]
    async fn a_batch_is_split_into_trips_by_weight() {
        let batcher = batcher();
        let calls = join_all((0..=200).map(|call| batcher.call(call, 8)));
        let release = async {
            while batcher.handler.trips.lock().concat().len() <= 200 {
                tokio::task::yield_now().await;
            }
            batcher.handler.gate.close();
        };
        let (answers, ()) = tokio::join!(calls, release);
        assert!(answers.into_iter().flatten().eq(0..=200));
        let sizes = Vec::from_iter(batcher.handler.trips.lock().iter().map(Vec::len));
        assert_eq!(sizes, [1, TRIP_WEIGHT / 8, 200 - TRIP_WEIGHT / 8]);
    }

    #[tokio::test]
    async fn a_full_queue_refuses_until_its_trips_end_even_if_their_callers_gave_up() {
        let batcher = batcher();
        assert!(batcher.call(0, MAX_WEIGHT).now_or_never().is_none());
        tokio::task::yield_now().await;
        assert!(batcher.is_full());
        batcher.handler.gate.close();
        tokio::task::yield_now().await;
        assert!(!batcher.is_full());
    }
}
