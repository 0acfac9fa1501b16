//! What a relay remembers about the outbox's rows between polls.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

/// Ids past this are forgotten. Their rows are then invalidated twice, which does no harm.
const MOST_FINISHED: usize = 100_000;

#[derive(Default)]
pub(super) struct Tracker {
    /// Rows that have been invalidated and are still to be removed.
    pub finished: HashSet<i64>,
    /// So are all rows up to this id. Set only where ids commit in order.
    pub finished_through: Option<i64>,
    /// The other rows that the last poll found, and when each was first seen.
    waiting: HashMap<i64, Instant>,
    /// Rows whose guards are on their way to a slow Redis, and pending meanwhile.
    in_delivery: HashSet<i64>,
}

/// The rows that one invalidation deals with.
pub(super) enum Rows {
    Listed(Vec<i64>),
    Through(i64),
}

impl Tracker {
    pub fn finish(&mut self, ids: impl IntoIterator<Item = i64>) {
        let room = MOST_FINISHED.saturating_sub(self.finished.len());
        self.finished.extend(ids.into_iter().take(room));
    }

    pub fn begin_delivery(&mut self, rows: &Rows) {
        if let Rows::Listed(ids) = rows {
            self.in_delivery.extend(ids);
        }
    }

    pub fn end_delivery(&mut self, rows: Rows, delivered: bool) {
        match rows {
            Rows::Listed(ids) => {
                ids.iter().for_each(|id| _ = self.in_delivery.remove(id));
                self.finish(ids.into_iter().filter(|_| delivered));
            }
            Rows::Through(last) if delivered => {
                self.finished_through = self.finished_through.max(Some(last));
            }
            Rows::Through(_) => {}
        }
    }

    pub fn has_finished_rows(&self) -> bool {
        !self.finished.is_empty() || self.finished_through.is_some()
    }

    pub fn unfinished(&self, ids: &[i64]) -> Vec<i64> {
        ids.iter().copied().filter(|id| !self.finished.contains(id)).collect()
    }

    /// Remembers the unfinished rows among these, and returns those to relay: the last poll found
    /// them too.
    pub fn note(&mut self, ids: &[i64]) -> Vec<i64> {
        let (mut ids, now) = (self.unfinished(ids), Instant::now());
        let earlier = std::mem::take(&mut self.waiting);
        self.waiting = ids.iter().map(|&id| (id, *earlier.get(&id).unwrap_or(&now))).collect();
        ids.retain(|id| earlier.contains_key(id) && !self.in_delivery.contains(id));
        ids
    }

    /// How many rows wait, and how long the oldest has.
    pub fn backlog(&self) -> (usize, Duration) {
        let oldest = self.waiting.values().min();
        (self.waiting.len(), oldest.map(Instant::elapsed).unwrap_or_default())
    }
}
