//! The local counterpart of guards: a fixed array of counters, indexed by the hash of a name.
//!
//! An entry with hundreds of guards shares some counter with almost every write. So each counter also
//! remembers which guards moved it last, and a mark still counts if its own is provably not among them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::entry::{Mark, StampedGuard};
use crate::guard::{Guard, Place, SLOTS};

/// Once this many different guards have moved a counter, its older marks count no more.
const REMEMBERED: usize = 4;

/// The low bits count the pending guards of a slot; the rest is its version.
const VERSION: u64 = 1 << 24;

impl Mark {
    /// Whether an invalidation is still owed, so that neither tier may be believed.
    pub fn is_pending(self) -> bool {
        !self.0.is_multiple_of(VERSION)
    }
}

/// A stamp in few bytes. Counters only grow, so their sum stands still only if each does.
#[derive(Clone)]
pub(crate) struct Summary {
    slots: Slots,
    sum: u64,
}

#[derive(Clone)]
enum Slots {
    /// Enough for a row or an index value. A shorter stamp is repeated.
    Few([u32; 4]),
    Many(Arc<[u32]>),
}

impl Summary {
    pub fn of(stamp: &[StampedGuard]) -> Self {
        let padded = || stamp.iter().cycle().take(stamp.len().max(4));
        let slots = Vec::from_iter(padded().map(|stamped| stamped.guard.place().slot));
        Self {
            slots: slots[..].try_into().map_or_else(|_| Slots::Many(slots[..].into()), Slots::Few),
            sum: padded().map(|stamped| stamped.mark.0).fold(0, u64::wrapping_add),
        }
    }

    pub fn is_short(&self) -> bool {
        matches!(self.slots, Slots::Few(_))
    }
}

/// Clones share the counters.
#[derive(Clone)]
pub(crate) struct Counters {
    counts: Arc<[AtomicU64]>,
    /// For each slot, the version at which a guard last moved it, with that guard's fingerprint in the low bits.
    moves: Arc<[[AtomicU64; REMEMBERED]]>,
    writing: Arc<Mutex<()>>,
}

impl Counters {
    pub fn new() -> Self {
        Self {
            counts: (0..SLOTS).map(|_| AtomicU64::new(0)).collect(),
            moves: (0..SLOTS).map(|_| [const { AtomicU64::new(0) }; REMEMBERED]).collect(),
            writing: Arc::default(),
        }
    }

    #[inline]
    pub fn mark(&self, guard: &Guard) -> Mark {
        self.mark_at(guard.place().slot)
    }

    pub fn mark_named(&self, name: &[u8]) -> Mark {
        self.mark_at(Place::of(name).slot)
    }

    /// Whether nothing in the stamp has been invalidated, as far as this node has heard.
    #[inline]
    pub fn match_stamp(&self, stamp: &[StampedGuard]) -> bool {
        stamp.iter().all(|stamped| self.matches(stamped))
    }

    #[inline]
    pub fn matches(&self, StampedGuard { guard, mark, .. }: &StampedGuard) -> bool {
        let now = self.mark(guard);
        now == *mark || self.only_others_moved(guard.place(), *mark, now)
    }

    /// False proves nothing: other guards may have moved the counters.
    #[inline]
    pub fn match_summary(&self, summary: &Summary) -> bool {
        let sum =
            |slots: &[u32]| slots.iter().map(|&it| self.mark_at(it).0).fold(0, u64::wrapping_add);
        summary.sum
            == match &summary.slots {
                Slots::Few(slots) => sum(slots),
                Slots::Many(slots) => sum(slots),
            }
    }

    pub fn bump(&self, guard: &Guard) {
        self.add(guard.place(), VERSION);
    }

    pub fn bump_named(&self, name: &str) {
        self.add(Place::of(name.as_bytes()), VERSION);
    }

    /// Makes the guard pending until the matching [`release`](Self::release).
    pub fn hold(&self, guard: &Guard) {
        self.add(guard.place(), VERSION + 1);
    }

    pub fn release(&self, guard: &Guard) {
        self.add(guard.place(), VERSION - 1);
    }

    #[inline]
    fn mark_at(&self, slot: u32) -> Mark {
        Mark(self.counts[slot as usize].load(SeqCst))
    }

    /// The oldest move is the one that gets forgotten, so none since `then` was while an earlier one is left.
    fn only_others_moved(&self, Place { slot, fingerprint }: Place, then: Mark, now: Mark) -> bool {
        let moves = self.moves[slot as usize].each_ref().map(|it| it.load(SeqCst));
        let is_later = |moved: &u64| moved / VERSION > then.0 / VERSION;
        !moves.iter().all(is_later)
            && !moves.iter().any(|moved| is_later(moved) && moved % VERSION == u64::from(fingerprint))
            // Or several of the moves could have changed while they were read.
            && self.mark_at(slot) == now
    }

    fn add(&self, Place { slot, fingerprint }: Place, amount: u64) {
        let (moves, fingerprint) = (&self.moves[slot as usize], u64::from(fingerprint));
        let _alone = self.writing.lock();
        let count = self.counts[slot as usize].fetch_add(amount, SeqCst).wrapping_add(amount);
        let own_or_oldest = moves.iter().min_by_key(|moved| {
            Some(moved.load(SeqCst)).filter(|moved| moved % VERSION != fingerprint)
        });
        own_or_oldest.inspect(|moved| moved.store(count - count % VERSION + fingerprint, SeqCst));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(counters: &Counters, guard: Guard) -> StampedGuard {
        StampedGuard { mark: counters.mark(&guard), guard, token: 0 }
    }

    fn row(table: &str, id: usize) -> Guard {
        Guard::named(&format!("r:{table}:id:{id}"))
    }

    #[test]
    fn no_order_of_moves_in_one_slot_hides_an_invalidation() {
        let slot = row("t", 0).place().slot;
        let guards = (0..).map(|id| row("t", id)).filter(|it| it.place().slot == slot);
        let guards = Vec::from_iter(guards.take(REMEMBERED + 2));
        let (counters, mut random) = (Counters::new(), fastrand::Rng::with_seed(1));
        let (mut stamps, mut survivors) = (Vec::<(StampedGuard, bool)>::new(), 0);
        for _ in 0..2_000 {
            let guard = random.choice(&guards).unwrap();
            stamps.truncate(20);
            stamps.insert(0, (stamp(&counters, random.choice(&guards).unwrap().clone()), false));
            counters.bump(guard);
            for (stamped, was_bumped) in &mut stamps {
                *was_bumped |= stamped.guard == *guard;
                assert!(!(*was_bumped && counters.matches(stamped)));
                survivors += usize::from(counters.matches(stamped));
            }
        }
        assert!(survivors > 2_000, "{survivors}");
    }

    /// Prints the figures of docs/performance.md.
    #[test]
    fn unrelated_writes_seldom_drop_an_entry_with_many_guards() {
        let counters = Counters::new();
        let entry = |at: usize| (0..500).map(move |guard| row("read", 500 * at + guard));
        let entries = (0..1_000).map(|at| Vec::from_iter(entry(at).map(|it| stamp(&counters, it))));
        let (entries, mut deleted) = (Vec::from_iter(entries), 0);
        for (total, most) in [(1_000, 1), (10_000, 5), (30_000, 100)] {
            (deleted..total).for_each(|id| counters.bump(&row("written", id)));
            deleted = total;
            let has_moved = |it: &StampedGuard| counters.mark(&it.guard) != it.mark;
            let touched = entries.iter().filter(|it| it.iter().any(has_moved)).count();
            let dropped = entries.iter().filter(|it| !counters.match_stamp(it)).count();
            println!("{total} deleted guards: {touched} share a counter, {dropped} are dropped");
            assert!(dropped <= most && touched > 900);
        }
    }
}
