//! The work that is under way in this process for each key: its load, or its lookup in Redis.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::clock::Moment;
use crate::entry::Entry;
use crate::entry::EntryKey;
use crate::error::Result;

/// The load or the lookup of one key.
pub(crate) struct Flight {
    /// Its outcome holds every commit that had returned by then.
    began: AtomicI64,
    is_private: AtomicBool,
    /// `None` if its leader was dropped, or found nothing in Redis.
    pub outcome: SetOnce<Option<Result<Arc<Entry>>>>,
}

impl Flight {
    /// Recheck-joined: whether a read that began then may take the outcome as it is.
    pub fn began_after(&self, read: Moment) -> bool {
        self.began.load(SeqCst) > read
    }

    /// Whether the outcome, be it an error, may depend on who asked.
    pub fn is_private(&self) -> bool {
        self.is_private.load(SeqCst)
    }
}

/// Bounded by the keys of the reads that are under way.
#[derive(Clone, Default)]
pub(crate) struct SingleFlight(Arc<Mutex<HashMap<EntryKey, Arc<Flight>>>>);

impl SingleFlight {
    pub fn find(&self, key: &EntryKey) -> Option<Arc<Flight>> {
        self.0.lock().get(key).cloned()
    }

    /// Takes the lead, or returns the flight that has it.
    pub fn lead(&self, key: EntryKey, now: Moment) -> Result<Leader, Arc<Flight>> {
        let mut flights = self.0.lock();
        if let Some(flight) = flights.get(&key) {
            return Err(flight.clone());
        }
        let flight = Arc::new(Flight {
            began: now.into(),
            is_private: false.into(),
            outcome: SetOnce::new(),
        });
        flights.insert(key.clone(), flight.clone());
        Ok(Leader { flights: self.clone(), key, flight })
    }

    /// Lets later readers start a new flight.
    pub fn forget(&self, key: &EntryKey, flight: &Arc<Flight>) {
        let mut flights = self.0.lock();
        if flights.get(key).is_some_and(|current| Arc::ptr_eq(current, flight)) {
            flights.remove(key);
        }
    }
}

/// Held by the read that does the work for a key. Dropping it sends the waiters off to try for themselves.
pub(crate) struct Leader {
    flights: SingleFlight,
    key: EntryKey,
    flight: Arc<Flight>,
}

impl Leader {
    /// Says how new the outcome will be. One from a loader that starts late also serves those who
    /// joined while this node waited for another's lock.
    pub fn holds_commits_before(&self, moment: Moment) {
        self.flight.began.store(moment, SeqCst);
    }

    /// Has those who wait load for themselves.
    pub fn keep_private(&self) {
        self.flight.is_private.store(true, SeqCst);
    }

    pub fn complete(&self, outcome: Option<Result<Arc<Entry>>>) {
        self.flights.forget(&self.key, &self.flight);
        let _ = self.flight.outcome.set(outcome);
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        if !self.flight.outcome.initialized() {
            self.complete(None);
        }
    }
}
