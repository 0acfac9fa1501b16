use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

/// A reason to send every read to the database. Writes go on invalidating.
#[derive(Clone, Copy, Debug)]
pub enum Closure {
    /// The application asked for it.
    Paused = 1,
    /// Redis is out of reach, or what was missed meanwhile has not been invalidated yet.
    Breaker = 2,
    /// This node no longer follows the outbox, or its background tasks have ended.
    Retired = 4,
}

/// Whether reads may use the cache.
#[derive(Debug, Default)]
pub struct Gate(AtomicU8);

impl Gate {
    /// Whether no closure is in force.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.0.load(SeqCst) == 0
    }

    /// Whether this closure is in force.
    pub fn has(&self, closure: Closure) -> bool {
        self.0.load(SeqCst) & closure as u8 != 0
    }

    /// Puts a closure in force.
    pub fn close(&self, closure: Closure) {
        self.0.fetch_or(closure as u8, SeqCst);
    }

    /// Lifts one closure. Others may remain.
    pub fn lift(&self, closure: Closure) {
        self.0.fetch_and(!(closure as u8), SeqCst);
    }
}
