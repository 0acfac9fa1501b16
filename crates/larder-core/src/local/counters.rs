//! The local counterpart of guards: a fixed array of counters, indexed by the hash of a name.
//!
//! Guards that share a counter invalidate each other's local entries, which only costs a miss.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::entry::{Mark, StampedGuard};
use crate::guard::{Guard, SLOTS, slot_of};

/// The low bits count the pending guards of a slot; the rest is its version.
const VERSION: u64 = 1 << 24;

impl Mark {
    /// Whether an invalidation is still owed, so that neither tier may be believed.
    pub fn is_pending(self) -> bool {
        !self.0.is_multiple_of(VERSION)
    }
}

/// A short stamp in few bytes. Counters only grow, so their sum stands still only if each does.
#[derive(Clone, Copy, Default)]
pub(crate) struct Summary {
    slots: [u32; 4],
    sum: u64,
}

impl Summary {
    /// `None` if the stamp is too long. Those of rows and indexes are not.
    pub fn of(stamp: &[StampedGuard]) -> Option<Self> {
        let mut summary = Self::default();
        if stamp.is_empty() || stamp.len() > summary.slots.len() {
            return None;
        }
        for (slot, stamped) in summary.slots.iter_mut().zip(stamp.iter().cycle()) {
            *slot = stamped.guard.slot();
            summary.sum = summary.sum.wrapping_add(stamped.mark.0);
        }
        Some(summary)
    }
}

/// Clones share the counters.
#[derive(Clone)]
pub(crate) struct Counters(Arc<[AtomicU64]>);

impl Counters {
    pub fn new() -> Self {
        Self((0..SLOTS).map(|_| AtomicU64::new(0)).collect())
    }

    #[inline]
    pub fn mark(&self, guard: &Guard) -> Mark {
        Mark(self.0[guard.slot() as usize].load(SeqCst))
    }

    /// Whether nothing in the stamp has been invalidated, as far as this node has heard.
    #[inline]
    pub fn match_stamp(&self, stamp: &[StampedGuard]) -> bool {
        stamp.iter().all(|stamped| self.mark(&stamped.guard) == stamped.mark)
    }

    #[inline]
    pub fn match_summary(&self, summary: &Summary) -> bool {
        let now = summary.slots.iter().map(|&slot| self.0[slot as usize].load(SeqCst));
        now.fold(0, u64::wrapping_add) == summary.sum
    }

    pub fn mark_named(&self, name: &[u8]) -> Mark {
        Mark(self.0[slot_of(name) as usize].load(SeqCst))
    }

    pub fn bump(&self, guard: &Guard) {
        self.add(guard.slot(), VERSION);
    }

    pub fn bump_named(&self, name: &str) {
        self.add(slot_of(name.as_bytes()), VERSION);
    }

    /// Makes the guard pending until the matching [`release`](Self::release).
    pub fn hold(&self, guard: &Guard) {
        self.add(guard.slot(), VERSION + 1);
    }

    pub fn release(&self, guard: &Guard) {
        self.add(guard.slot(), VERSION - 1);
    }

    fn add(&self, slot: u32, amount: u64) {
        self.0[slot as usize].fetch_add(amount, SeqCst);
    }
}
