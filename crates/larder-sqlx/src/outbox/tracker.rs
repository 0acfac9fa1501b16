//! What a relay remembers about the outbox's rows between polls.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::scan::PAGE;

/// Ids past this are forgotten. Their rows are then invalidated twice, which does no harm.
const MOST_FINISHED: usize = 100_000;

#[derive(Default)]
pub(super) struct Tracker {
    /// Rows that have been invalidated and are still to be removed.
    pub finished: HashSet<i64>,
    /// So are all rows up to this id. Set only where ids commit in order.
    pub finished_through: Option<i64>,
    /// The rows that the last poll found, and when each was first seen. Finished ones count too,
    /// or rows that cannot be removed would pile up unnoticed.
    found: HashMap<i64, Instant>,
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

    /// Remembers the rows that a poll found, and returns those to relay: the unfinished ones that
    /// the last poll found too, or all of them if `are_overdue`.
    pub fn note(&mut self, ids: &[i64], are_overdue: bool) -> Vec<i64> {
        let (earlier, now) = (std::mem::take(&mut self.found), Instant::now());
        self.found = ids.iter().map(|&id| (id, *earlier.get(&id).unwrap_or(&now))).collect();
        // Polls skip these, but they are there until they are removed.
        let skipped = earlier.iter().filter(|(id, _)| Some(**id) <= self.finished_through);
        self.found.extend(skipped.take(PAGE.saturating_sub(ids.len())));
        let mut ids = self.unfinished(ids);
        ids.retain(|id| {
            (are_overdue || earlier.contains_key(id)) && !self.in_delivery.contains(id)
        });
        ids
    }

    /// How many rows wait, and how long the oldest has.
    pub fn backlog(&self) -> (usize, Duration) {
        let oldest = self.found.values().min();
        (self.found.len(), oldest.map(Instant::elapsed).unwrap_or_default())
    }
}
