//! What a relay remembers about the outbox's rows between polls.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

/// Ids past this are forgotten. Their rows are then invalidated twice, which does no harm.
const MOST_FINISHED: usize = 100_000;

#[derive(Default)]
pub(super) struct Ledger {
    /// Rows that have been invalidated and are still to be removed.
    pub finished: HashSet<i64>,
    /// So are all rows up to this id. Set only where ids commit in order.
    pub finished_through: Option<i64>,
    /// The other rows that the last poll found, and when each was first seen.
    waiting: HashMap<i64, Instant>,
}

impl Ledger {
    pub fn finish(&mut self, ids: impl IntoIterator<Item = i64>) {
        let room = MOST_FINISHED.saturating_sub(self.finished.len());
        self.finished.extend(ids.into_iter().take(room));
    }

    pub fn has_finished_rows(&self) -> bool {
        !self.finished.is_empty() || self.finished_through.is_some()
    }

    pub fn unfinished(&self, ids: &[i64]) -> Vec<i64> {
        ids.iter().copied().filter(|id| !self.finished.contains(id)).collect()
    }

    /// Remembers the unfinished rows among these, and returns those that the last poll found too.
    pub fn note(&mut self, ids: &[i64]) -> Vec<i64> {
        let (mut ids, now) = (self.unfinished(ids), Instant::now());
        let earlier = std::mem::take(&mut self.waiting);
        self.waiting = ids.iter().map(|&id| (id, *earlier.get(&id).unwrap_or(&now))).collect();
        ids.retain(|id| earlier.contains_key(id));
        ids
    }

    /// How many rows wait, and how long the oldest has.
    pub fn backlog(&self) -> (usize, Duration) {
        let oldest = self.waiting.values().min();
        (self.waiting.len(), oldest.map(Instant::elapsed).unwrap_or_default())
    }
}
