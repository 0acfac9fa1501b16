//! The cap on concurrent loads, `max_loads`.
//!
//! A loader keeps its permit while it waits for the reads that it makes, so a plain semaphore would
//! deadlock once loaders hold every permit. Two rules keep those reads going:
//!
//! - A read that is known to come from a loader may borrow that loader's permit.
//! - A read from a task that a loader spawned looks like any other. So a queue that has no load
//!   running may always start one, and a permit that comes free goes to the queue with the fewest.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use crate::error::{ErrorKind, Result};

/// More reads than this cannot all be served in time, so the rest are refused at once.
const MOST_WAITING: usize = 100_000;

/// Loads that wait in one queue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum LoadKind {
    /// Larder's own statements, which wait for no other load.
    Statement,
    /// The application's loaders for the key family that has this keyspace.
    Loader(u64),
    /// Loads that can borrow a permit, and so never pass the cap.
    Nested,
}

pub(crate) struct LoadLimiter(Arc<Mutex<State>>);

struct State {
    most: usize,
    running: usize,
    waiting: usize,
    last_ticket: u64,
    /// Bounded by the key families in the program.
    queues: HashMap<LoadKind, Queue>,
}

#[derive(Default)]
struct Queue {
    running: usize,
    waiting: BTreeMap<u64, oneshot::Sender<()>>,
}

/// A place in a queue, and then the permit itself. Dropping it gives up whichever it is.
pub(crate) struct Ticket {
    state: Arc<Mutex<State>>,
    kind: LoadKind,
    number: u64,
}

/// The right to load, until it is dropped.
#[expect(dead_code, reason = "the fields are held for their `Drop`")]
pub(crate) enum Permit<'a> {
    Own(Ticket),
    Borrowed(SemaphorePermit<'a>),
}

impl LoadLimiter {
    pub fn new(most: usize) -> Self {
        let state = State { most, running: 0, waiting: 0, last_ticket: 0, queues: HashMap::new() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// A permit, if one is free under the cap.
    pub fn try_take(&self, kind: LoadKind) -> Option<Ticket> {
        let mut state = self.0.lock();
        (state.running < state.most).then(|| {
            state.start(kind);
            self.ticket(&mut state, kind)
        })
    }

    /// Waits for a permit. `lender` is the permit of the loader that made the read, if one did.
    pub async fn take<'a>(
        &self,
        kind: LoadKind,
        lender: Option<&'a Semaphore>,
        timeout: Duration,
    ) -> Result<Permit<'a>> {
        if let Some(Ok(borrowed)) = lender.map(Semaphore::try_acquire) {
            return Ok(Permit::Borrowed(borrowed));
        }
        let (ticket, granted) =
            self.join(if lender.is_some() { LoadKind::Nested } else { kind })?;
        let Some(granted) = granted else { return Ok(Permit::Own(ticket)) };
        let borrow = async { lender?.acquire().await.ok() };
        tokio::select! {
            biased;
            Some(borrowed) = borrow => Ok(Permit::Borrowed(borrowed)),
            Ok(()) = granted => Ok(Permit::Own(ticket)),
            () = tokio::time::sleep(timeout) => Err(ErrorKind::Overloaded.error(format!(
                "no turn to load came within {timeout:?}; see `max_loads`, and have tasks that a loader spawns read through its `cx`"
            ))),
        }
    }

    /// With no receiver, the ticket is a permit already.
    fn join(&self, kind: LoadKind) -> Result<(Ticket, Option<oneshot::Receiver<()>>)> {
        let mut state = self.0.lock();
        let running = state.queues.get(&kind).map_or(0, |queue| queue.running);
        if state.has_room(kind, running) {
            state.start(kind);
            return Ok((self.ticket(&mut state, kind), None));
        }
        if state.waiting >= MOST_WAITING {
            return Err(ErrorKind::Overloaded
                .error(format!("{MOST_WAITING} reads are already waiting to load")));
        }
        let (ticket, (grant, granted)) = (self.ticket(&mut state, kind), oneshot::channel());
        state.waiting += 1;
        state.queues.entry(kind).or_default().waiting.insert(ticket.number, grant);
        Ok((ticket, Some(granted)))
    }

    fn ticket(&self, state: &mut State, kind: LoadKind) -> Ticket {
        state.last_ticket += 1;
        Ticket { state: self.0.clone(), kind, number: state.last_ticket }
    }
}

impl State {
    fn has_room(&self, kind: LoadKind, running_of_kind: usize) -> bool {
        self.running < self.most || running_of_kind == 0 && kind != LoadKind::Nested
    }

    fn start(&mut self, kind: LoadKind) -> &mut Queue {
        self.running += 1;
        let queue = self.queues.entry(kind).or_default();
        queue.running += 1;
        queue
    }

    /// The queue with the fewest loads running, and among equals the one that has waited longest.
    fn next_queue(&self) -> Option<LoadKind> {
        let ready = self.queues.iter().filter(|(kind, queue)| self.has_room(**kind, queue.running));
        let ranked = ready.filter_map(|(kind, queue)| {
            Some(((queue.running, *queue.waiting.first_key_value()?.0), *kind))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, kind)| kind)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        let queue = state.queues.entry(self.kind).or_default();
        if queue.waiting.remove(&self.number).is_some() {
            state.waiting -= 1;
            return;
        }
        queue.running -= 1;
        state.running -= 1;
        while state.waiting > 0
            && let Some(kind) = state.next_queue()
            && let Some((_, grant)) = state.start(kind).waiting.pop_first()
        {
            state.waiting -= 1;
            // If nobody listens any more, that reader's ticket gives the permit back.
            let _ = grant.send(());
        }
    }
}
