//! Lets concurrent calls share a round trip.
//!
//! A call that is large, or finds no other under way, makes its own trip. Any other joins a queue,
//! which is sent once it is full or the tasks that are ready have had their turn. No batch waits
//! for an earlier one.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::own_trip::OwnTrip;
use crate::store::Fault;

type Outcome<T> = Result<T, Fault>;

/// The weight of one round trip. A unit is about one key, or a kilobyte of values.
pub const TRIP_WEIGHT: usize = 1024;

/// Waiting for company would cost a call of this weight more than it saves.
const OWN_TRIP_WEIGHT: usize = 16;

/// This many calls leave at once, so that Redis works on them while the next ones gather.
const FULL: usize = 32;

/// The weight that may be queued or in flight before further calls are refused.
const MAX_WEIGHT: usize = 64 * TRIP_WEIGHT;

/// Calls that can be merged.
pub trait Work: Send + Sync + 'static {
    /// What one caller asks.
    type Call: Send + 'static;

    /// What it is told.
    type Answer: Send + 'static;

    /// One answer for each call. The oldest call began at `since`.
    fn run(
        &self,
        calls: Vec<Self::Call>,
        since: Instant,
    ) -> impl Future<Output = Outcome<Vec<Self::Answer>>> + Send;
}

/// Merges the calls of some work.
#[allow(missing_debug_implementations, reason = "it holds cached values")]
pub struct Batcher<W: Work> {
    /// What runs the calls.
    pub work: W,
    /// The weight of the calls that are queued or in flight.
    load: AtomicUsize,
    queue: Mutex<Vec<Job<W>>>,
    /// Where the connections run, which may outlive a caller's runtime.
    runtime: Handle,
}

struct Job<W: Work> {
    call: W::Call,
    weight: usize,
    since: Instant,
    caller: oneshot::Sender<Outcome<W::Answer>>,
}

impl<W: Work> Batcher<W> {
    /// Its trips run on `runtime`.
    pub fn new(work: W, runtime: Handle) -> Arc<Self> {
        let (load, queue) = Default::default();
        Arc::new(Self { work, load, queue, runtime })
    }

    /// Refuses if too much is waiting already.
    pub fn admit(&self) -> Outcome<()> {
        if self.load.load(Ordering::Relaxed) < MAX_WEIGHT {
            return Ok(());
        }
        Err(Fault::Refused("too many calls are waiting for Redis".into()))
    }

    /// The answer to one call, however it travelled.
    pub async fn call(self: &Arc<Self>, call: W::Call, weight: usize) -> Outcome<W::Answer> {
        let since = Instant::now();
        if self.load.fetch_add(weight, Ordering::Relaxed) == 0 || weight >= OWN_TRIP_WEIGHT {
            let batcher = self.clone();
            let trip = async move {
                let _load = Load(&batcher.load, weight);
                batcher.work.run(vec![call], since).await
            };
            // A large trip takes room that others wait for, so it must end even if its caller is
            // not polled for a while.
            let answers = if weight >= OWN_TRIP_WEIGHT {
                self.runtime.spawn(trip).await.map_err(|error| Fault::Lost(error.to_string()))?
            } else {
                OwnTrip::new(&self.runtime, trip).await
            };
            return answers?.pop().ok_or_else(|| Fault::Lost("a call got no answer".into()));
        }
        let (caller, answer) = oneshot::channel();
        let waiting = {
            let mut queue = self.queue.lock();
            queue.push(Job { call, weight, since, caller });
            queue.len()
        };
        if waiting == 1 || waiting == FULL {
            self.runtime.spawn(Turn(Some(self.clone())).send(waiting == FULL));
        }
        answer.await.unwrap_or_else(|_| Err(Fault::Lost("the runtime has shut down".into())))
    }

    async fn send(&self, jobs: Vec<Job<W>>) {
        let Some(since) = jobs.iter().map(|job| job.since).min() else { return };
        let load = Load(&self.load, jobs.iter().map(|job| job.weight).sum());
        let (calls, callers): (_, Vec<_>) =
            jobs.into_iter().map(|job| (job.call, job.caller)).unzip();
        let outcome = self.work.run(calls, since).await;
        drop(load);
        // A caller that was cancelled no longer listens.
        match outcome {
            Ok(answers) => {
                for (caller, answer) in callers.into_iter().zip(answers) {
                    let _ = caller.send(Ok(answer));
                }
            }
            Err(fault) => {
                for caller in callers {
                    let _ = caller.send(Err(fault.clone()));
                }
            }
        }
    }
}

/// Takes its weight off the load, however its trip ends.
struct Load<'a>(&'a AtomicUsize, usize);

impl Drop for Load<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// The duty to empty the queue once. If its task never runs, the callers are released.
struct Turn<W: Work>(Option<Arc<Batcher<W>>>);

impl<W: Work> Turn<W> {
    async fn send(mut self, is_full: bool) {
        if !is_full {
            tokio::task::yield_now().await;
        }
        let Some(batcher) = self.0.take() else { return };
        let jobs = {
            let mut queue = batcher.queue.lock();
            let room = Vec::with_capacity(queue.len().min(TRIP_WEIGHT));
            mem::replace(&mut *queue, room)
        };
        let trips = in_trips(jobs, |job| job.weight);
        join_all(trips.map(|(jobs, _)| batcher.send(jobs)).collect::<Vec<_>>()).await;
    }
}

impl<W: Work> Drop for Turn<W> {
    fn drop(&mut self) {
        if let Some(batcher) = self.0.take() {
            batcher.queue.lock().clear();
        }
    }
}

/// Splits `items` into runs of about one trip, each with its weight.
pub fn in_trips<T>(items: Vec<T>, weigh: fn(&T) -> usize) -> impl Iterator<Item = (Vec<T>, usize)> {
    let mut items = items.into_iter();
    std::iter::from_fn(move || {
        let (mut count, mut weight) = (0, 0);
        for item in items.as_slice() {
            if weight >= TRIP_WEIGHT {
                break;
            }
            count += 1;
            weight += weigh(item);
        }
        (count > 0).then(|| (items.by_ref().take(count).collect(), weight))
    })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::Semaphore;

    use super::*;

    /// Echoes each call, once the test lets its trip finish.
    struct Echo {
        trips: Mutex<Vec<Vec<usize>>>,
        gate: Semaphore,
    }

    impl Work for Echo {
        type Call = usize;
        type Answer = usize;

        async fn run(&self, calls: Vec<usize>, _: Instant) -> Outcome<Vec<usize>> {
            self.trips.lock().push(calls.clone());
            drop(self.gate.acquire().await);
            Ok(calls)
        }
    }

    fn batcher() -> Arc<Batcher<Echo>> {
        Batcher::new(Echo { trips: Mutex::default(), gate: Semaphore::new(0) }, Handle::current())
    }

    #[tokio::test]
    async fn concurrent_calls_share_trips_that_wait_for_no_earlier_one() {
        let batcher = batcher();
        let weight = |call| if call == 4 { OWN_TRIP_WEIGHT } else { 1 };
        let calls = join_all((0..5).map(|call| batcher.call(call, weight(call))));
        let release = async {
            while batcher.work.trips.lock().len() < 3 {
                tokio::task::yield_now().await;
            }
            batcher.work.gate.close();
        };
        let (answers, ()) = tokio::join!(calls, release);
        assert_eq!(answers.into_iter().flatten().collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
        assert_eq!(*batcher.work.trips.lock(), [vec![0], vec![4], vec![1, 2, 3]]);
        assert_eq!(batcher.load.load(Ordering::Relaxed), 0);
    }

    #[tokio::test]
    async fn a_batch_is_split_into_trips_by_weight() {
        let batcher = batcher();
        let calls = join_all((0..=200).map(|call| batcher.call(call, 8)));
        let release = async {
            while batcher.work.trips.lock().concat().len() <= 200 {
                tokio::task::yield_now().await;
            }
            batcher.work.gate.close();
        };
        let (answers, ()) = tokio::join!(calls, release);
        assert!(answers.into_iter().flatten().eq(0..=200));
        let sizes = Vec::from_iter(batcher.work.trips.lock().iter().map(Vec::len));
        assert_eq!(sizes, [1, TRIP_WEIGHT / 8, 200 - TRIP_WEIGHT / 8]);
    }

    #[tokio::test]
    async fn a_full_queue_refuses_until_its_trips_end_even_if_their_callers_gave_up() {
        let batcher = batcher();
        assert!(batcher.call(0, MAX_WEIGHT).now_or_never().is_none());
        tokio::task::yield_now().await;
        assert!(matches!(batcher.admit(), Err(Fault::Refused(_))));
        batcher.work.gate.close();
        tokio::task::yield_now().await;
        assert!(batcher.admit().is_ok());
    }
}
