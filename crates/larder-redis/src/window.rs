//! Bounds what is in flight to Redis, so that no call misses its deadline behind this node's others.

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

pub(crate) struct Window {
    free: Semaphore,
    size: u32,
}

impl Window {
    pub fn new(size: u32) -> Self {
        Self { free: Semaphore::new(size as usize), size }
    }

    /// Waits for room. Returns it, and when the deadline of a call that began at `since` starts.
    ///
    /// The wait does not count, since those ahead have deadlines too: if Redis stalls, they end
    /// the store for all. Light trips run in their callers' tasks, and may be paused there with a little
    /// of the room. So none needs more than half of it.
    pub async fn enter(
        &self,
        amount: usize,
        since: Instant,
    ) -> (Option<SemaphorePermit<'_>>, Instant) {
        let amount = u32::try_from(amount).unwrap_or(u32::MAX).min(self.size / 2);
        match self.free.try_acquire_many(amount) {
            Ok(room) => (Some(room), since),
            Err(_) => (self.free.acquire_many(amount).await.ok(), Instant::now()),
        }
    }
}
