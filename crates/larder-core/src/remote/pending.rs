//! The guards of deferred commits.
//!
//! Redis still holds their old tokens. So each keeps its counter pending, and reads that depend on it
//! go to the database, until Redis has acknowledged a delete that was sent after it was added.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::guard::Guard;
use crate::local::Counters;

/// Past this many, the namespace's guard stands in for the rest.
const MOST_PENDING: usize = 10_000;

/// Guards whose delete Redis has not acknowledged. Each holds its counter meanwhile.
#[derive(Default)]
pub(crate) struct Pending(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with the last round that added it.
    guards: HashMap<Guard, Round>,
    round: Round,
}

/// Counts the calls of [`Pending::add`].
type Round = u64;

impl Pending {
    pub fn add(&self, guards: &[Guard], counters: &Counters) {
        let State { guards: pending, round } = &mut *self.0.lock();
        *round += 1;
        for guard in guards {
            let guard =
                if pending.len() < MOST_PENDING { guard.clone() } else { Guard::namespace() };
            if pending.insert(guard.clone(), *round).is_none() {
                counters.hold(&guard);
            }
        }
    }

    /// They stay pending, so a delivery that fails or is dropped loses none.
    pub fn list(&self) -> (Vec<Guard>, Round) {
        let state = self.0.lock();
        (state.guards.keys().cloned().collect(), state.round)
    }

    /// Releases what was listed in that round, except for guards that have been added again since.
    pub fn acknowledge(&self, listed: Round, counters: &Counters) {
        let mut state = self.0.lock();
        for (guard, _) in state.guards.extract_if(|_, added| *added <= listed) {
            counters.release(&guard);
        }
    }

    pub fn len(&self) -> usize {
        self.0.lock().guards.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guard_that_is_added_again_during_a_delivery_stays_pending() {
        let (pending, counters) = (Pending::default(), Counters::new());
        let guards = [Guard::named("r:t:id:1"), Guard::named("r:t:id:2")];
        pending.add(&guards, &counters);
        let (_, round) = pending.list();
        pending.add(&guards[1..], &counters);
        pending.acknowledge(round, &counters);
        assert_eq!(guards.each_ref().map(|it| counters.mark(it).is_pending()), [false, true]);
        assert_eq!(pending.list().0, guards[1..]);
    }
}
