//! Whether reads may use the cache. Writes go on invalidating in every state.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

/// A reason to send every read to the database.
#[derive(Clone, Copy, Debug)]
pub enum Disabled {
    /// The application asked for it.
    Paused = 1,
    /// Redis is out of reach, or what was missed meanwhile has not been invalidated yet.
    BreakerOpen = 2,
    /// This node no longer follows the outbox, or its background tasks have ended.
    Stopped = 4,
}

/// The reasons that are in force. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Status(Arc<AtomicU8>);

impl Status {
    /// Whether there is none.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.0.load(SeqCst) == 0
    }

    /// Whether this reason is in force.
    pub fn has(&self, reason: Disabled) -> bool {
        self.0.load(SeqCst) & reason as u8 != 0
    }

    /// Puts a reason in force.
    pub fn set(&self, reason: Disabled) {
        self.0.fetch_or(reason as u8, SeqCst);
    }

    /// Lifts one reason. Others may remain.
    pub fn clear(&self, reason: Disabled) {
        self.0.fetch_and(!(reason as u8), SeqCst);
    }
}
