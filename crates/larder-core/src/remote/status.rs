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
    /// The pool leads to a standby, whose rows may be old.
    Standby = 8,
    /// There is no Redis, and this process does not know that it is the only one.
    NotAlone = 16,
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

    /// The cause and the cure, if the set-up keeps this node from being sure of any copy.
    pub fn uncertainty(&self) -> Option<&'static str> {
        let causes = [
            (
                Disabled::Standby,
                "the pool is on a standby, whose rows may be old; give Larder a pool on the primary",
            ),
            (
                Disabled::NotAlone,
                "another process may be using this database, and without Redis its commits go unheard; add `.redis(url)` to the cache of each",
            ),
        ];
        causes.into_iter().find(|&(reason, _)| self.has(reason)).map(|(_, cause)| cause)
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
