//! Where a poll starts to read the outbox.
//!
//! Usually that is the start, since ids commit out of order. But while an old snapshot keeps removed
//! rows from being purged, each poll would walk over all of them. Polls then skip the ids up to a
//! cursor. It passes an id only when no transaction can still commit it, and a poll that began after
//! that was known has found no row there.

use std::time::Duration;

use tokio::time::Instant;

use crate::dialect::outbox::{OutboxEnd, Uncommitted};

/// What a scan may take besides its round trips: some hundred thousand removed rows.
const SLOW_SCAN: Duration = Duration::from_millis(50);

/// Fewer ids than this cannot be what slows a scan.
const FEWEST_IDS: i64 = 10_000;

/// How often the skipped ids are scanned after all, and the pause after a cursor did not help.
const RECHECK: Duration = Duration::from_secs(30);

/// An id is given out a moment before its row can be seen. So only one that is this far behind,
/// and was at an earlier poll, counts as absent.
const IDS_IN_FLIGHT: i64 = 1_000;

pub(super) struct Cursor {
    /// No row has an id up to this one, or ever will.
    after: i64,
    /// No transaction can still commit an id up to this one.
    settled: i64,
    /// An end that settles once its writers have ended.
    unsettled: Option<OutboxEnd>,
    last_id: i64,
    /// The quickest that the database has answered.
    round_trip: Duration,
    /// When to try a cursor again or, while there is one, to scan what it skips.
    due: Instant,
}

impl Default for Cursor {
    fn default() -> Self {
        let (round_trip, due) = (Duration::MAX, Instant::now());
        Self { after: 0, settled: 0, unsettled: None, last_id: 0, round_trip, due }
    }
}

impl Cursor {
    pub fn after(&self) -> i64 {
        self.after
    }

    pub fn note_round_trip(&mut self, took: Duration) {
        self.round_trip = self.round_trip.min(took);
    }

    /// A first statement takes two round trips.
    pub fn is_slow(&self, scan: Duration) -> bool {
        scan > self.round_trip.saturating_mul(2).saturating_add(SLOW_SCAN)
    }

    /// Moves on after a poll that found `first` as its lowest id. True if the next step is to ask
    /// for the [`OutboxEnd`].
    pub fn pass(&mut self, first: Option<i64>, scan: Duration) -> bool {
        if self.after == 0 && self.settled == 0 {
            return self.is_slow(scan) && Instant::now() >= self.due;
        }
        self.after = self.after.max(first.map_or(self.settled, |id| self.settled.min(id - 1)));
        true
    }

    pub fn note_end(&mut self, end: Option<OutboxEnd>) {
        // Ids start again after a TRUNCATE or a restore.
        let Some(end) = end.filter(|end| end.id > self.last_id.max(FEWEST_IDS)) else {
            return self.give_up();
        };
        self.last_id = end.id;
        let settled = match (&end.uncommitted, &self.unsettled) {
            (Uncommitted::Writers(open), _) if open.is_empty() => Some(end.id),
            (Uncommitted::Writers(open), Some(earlier)) => {
                let Uncommitted::Writers(then) = &earlier.uncommitted else { return };
                if open.iter().any(|writer| writer.is_empty() || then.contains(writer)) {
                    return;
                }
                Some(earlier.id)
            }
            (Uncommitted::From(first), Some(earlier)) => {
                Some((earlier.id - IDS_IN_FLIGHT).min(first.map_or(i64::MAX, |id| id - 1)))
            }
            (_, None) => None,
        };
        if self.settled == 0 && settled > Some(0) {
            self.due = Instant::now() + RECHECK;
        }
        self.settled = self.settled.max(settled.unwrap_or(0));
        self.unsettled = Some(end);
    }

    /// The cursor, if it is time to scan the ids up to it.
    pub fn take_recheck(&mut self) -> Option<i64> {
        (self.after > 0 && Instant::now() >= self.due).then(|| {
            self.due = Instant::now() + RECHECK;
            self.after
        })
    }

    /// Polls read from the start again, until one is slow.
    pub fn rewind(&mut self) {
        let due = if self.settled > 0 { Instant::now() } else { self.due };
        *self = Self { round_trip: self.round_trip, due, ..Self::default() };
    }

    /// Like [`rewind`](Self::rewind), and no cursor is tried for a while.
    pub fn give_up(&mut self) {
        self.rewind();
        self.due = Instant::now() + RECHECK;
    }
}
