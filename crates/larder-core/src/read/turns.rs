use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{ErrorKind, Result};

/// More reads than this cannot all be served in time, so the rest are refused at once.
const LONGEST_QUEUE: usize = 100_000;

/// The cap on concurrent loads.
pub(crate) struct Turns {
    free: Arc<Semaphore>,
    queued: AtomicUsize,
}

impl Turns {
    pub fn new(most: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(most)), queued: AtomicUsize::new(0) }
    }

    pub fn try_take(&self) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_owned().ok()
    }

    pub async fn take(&self, patience: Duration) -> Result<OwnedSemaphorePermit> {
        if let Some(turn) = self.try_take() {
            return Ok(turn);
        }
        let _place = Place(&self.queued);
        if self.queued.fetch_add(1, Relaxed) >= LONGEST_QUEUE {
            return Err(ErrorKind::Overloaded
                .error(format!("{LONGEST_QUEUE} reads are already waiting to load")));
        }
        match tokio::time::timeout(patience, self.free.clone().acquire_owned()).await {
            Ok(Ok(turn)) => Ok(turn),
            _ => Err(ErrorKind::Overloaded
                .error(format!("no turn to load came within {patience:?}; see `max_loads`"))),
        }
    }
}

struct Place<'a>(&'a AtomicUsize);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
