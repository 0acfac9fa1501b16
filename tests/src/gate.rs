use tokio::sync::watch;

use crate::in_time;

/// Stops tasks, such as loaders, at a chosen line until the test lets them go on.
///
/// A gate starts closed. Its clones are the same gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    arrivals: usize,
    /// How many arrivals may go on, counted from the first.
    admitted: usize,
}

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts an arrival and waits until it is let through.
    pub async fn pass(&self) {
        let mut turn = 0;
        self.0.send_modify(|state| {
            state.arrivals += 1;
            turn = state.arrivals;
        });
        self.until(|state| state.admitted >= turn).await;
    }

    /// Waits until a task has arrived.
    pub async fn reached(&self) {
        self.reached_by(1).await;
    }

    /// Waits until there have been `count` arrivals in all.
    pub async fn reached_by(&self, count: usize) {
        in_time("the gate is reached", self.until(|state| state.arrivals >= count)).await;
    }

    /// How many tasks have arrived, whether or not they had to wait.
    pub fn arrivals(&self) -> usize {
        self.0.borrow().arrivals
    }

    /// Lets everyone through, now and later.
    pub fn open(&self) {
        self.0.send_modify(|state| state.admitted = usize::MAX);
    }

    /// Lets one more task through, in order of arrival.
    pub fn admit_one(&self) {
        self.0.send_modify(|state| state.admitted = state.admitted.saturating_add(1));
    }

    /// Stops later arrivals again.
    pub fn close(&self) {
        self.0.send_modify(|state| state.admitted = state.admitted.min(state.arrivals));
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        self.0.subscribe().wait_for(condition).await.expect("the gate owns the sender");
    }
}
