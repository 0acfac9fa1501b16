//! The loads that are under way in this process.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::clock::Moment;
use crate::engine::Engine;
use crate::entry::Entry;
use crate::error::Result;
use crate::local::EntryKey;

/// The load of one key.
pub(super) struct Flight {
    /// Its result holds every commit that had returned by then.
    pub began: Moment,
    /// `None` if its leader was dropped.
    pub outcome: SetOnce<Option<Result<Arc<Entry>>>>,
}

/// Bounded by the cap on loads, since a leader takes its turn first.
#[derive(Default)]
pub(crate) struct Flights(Mutex<HashMap<EntryKey, Arc<Flight>>>);

impl Flights {
    pub(super) fn find(&self, key: &EntryKey) -> Option<Arc<Flight>> {
        self.0.lock().get(key).cloned()
    }

    /// Lets later readers start a new load.
    pub(super) fn forget(&self, key: &EntryKey, flight: &Arc<Flight>) {
        let mut flights = self.0.lock();
        if flights.get(key).is_some_and(|current| Arc::ptr_eq(current, flight)) {
            flights.remove(key);
        }
    }
}

/// The duty to load a key. Dropping it sends the waiters off to try for themselves.
pub(super) struct Lead {
    engine: Arc<Engine>,
    key: EntryKey,
    flight: Arc<Flight>,
}

impl Lead {
    /// Takes the lead, or returns the flight that has it.
    pub fn take(engine: &Arc<Engine>, key: EntryKey) -> Result<Self, Arc<Flight>> {
        let mut flights = engine.flights.0.lock();
        if let Some(flight) = flights.get(&key) {
            return Err(flight.clone());
        }
        let flight = Arc::new(Flight { began: engine.clock.real(), outcome: SetOnce::new() });
        flights.insert(key.clone(), flight.clone());
        Ok(Self { engine: engine.clone(), key, flight })
    }

    pub fn land(&self, outcome: Option<Result<Arc<Entry>>>) {
        self.engine.flights.forget(&self.key, &self.flight);
        let _ = self.flight.outcome.set(outcome);
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        if !self.flight.outcome.initialized() {
            self.land(None);
        }
    }
}
