use std::collections::HashSet;

use parking_lot::Mutex;

use crate::counters::Counters;
use crate::guard::Guard;

/// Past this many, the namespace's guard stands in for the rest.
const MOST_PENDING: usize = 10_000;

/// Guards whose delete Redis has not acknowledged. Each holds its counter meanwhile.
#[derive(Default)]
pub(crate) struct Pending(Mutex<HashSet<Guard>>);

impl Pending {
    pub fn add(&self, guards: &[Guard], counters: &Counters) {
        let mut pending = self.0.lock();
        for guard in guards {
            let guard =
                if pending.len() < MOST_PENDING { guard.clone() } else { Guard::namespace() };
            if pending.insert(guard.clone()) {
                counters.hold(&guard);
            }
        }
    }

    /// The caller takes over the holds.
    pub fn take(&self) -> Vec<Guard> {
        self.0.lock().drain().collect()
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }
}
