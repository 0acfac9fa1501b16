//! Judges each answer as it arrives, by the writes that the ledger knows of.

use std::fmt::Display;
use std::fs::File;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use crate::items::{Filter, Item};
use crate::ledger::{Fate, Ledger, Mapping, SECOND, now};
use crate::plan::Bound;

/// Of each kind. The rest are only counted.
const MOST_DESCRIBED: i64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// A read missed a commit that had returned.
    Stale,
    /// A read missed a deferred commit of its own node.
    StaleOnWriter,
    /// A read missed a commit that had landed over a second before.
    Late,
    /// A read gave a row that was rolled back, never written or not asked for.
    Invented,
    /// A transaction did not read back what it had written.
    Unseen,
    /// A read hung, or a read or a write failed while the database was in reach.
    Failed,
}

impl Violation {
    pub const ALL: [Self; 6] =
        [Self::Stale, Self::StaleOnWriter, Self::Late, Self::Invented, Self::Unseen, Self::Failed];
}

/// When a read or a write began.
#[derive(Clone, Copy)]
pub struct Began {
    real: i64,
    steady: i64,
}

pub struct Judge {
    pub ledger: Mapping,
    node: usize,
    process: i64,
    bound: Option<Bound>,
    log: PathBuf,
}

impl Judge {
    pub fn new(folder: &Path, node: usize, bound: Option<Bound>) -> Self {
        let (ledger, process) = (Mapping::open(folder), std::process::id().into());
        Self { ledger, node, process, bound, log: folder.join("violations") }
    }

    pub fn begin(&self) -> Began {
        Began { steady: self.ledger.steady.get(), real: now() }
    }

    /// What is wrong with `rows` as the answer to `filter`, if anything.
    pub fn check(
        &self,
        began: Began,
        filter: Filter,
        rows: &[Item],
    ) -> Option<(Violation, String)> {
        let mut accounted_for = 0;
        for id in filter.candidates() {
            let row = rows.iter().find(|row| row.id == id);
            accounted_for += usize::from(row.is_some());
            let found = match row {
                Some(row) => self.check_row(began, filter, row),
                None => self.check_absence(began, filter, id),
            };
            if found.is_some() {
                return found;
            }
        }
        (accounted_for < rows.len()).then(|| (Violation::Invented, "a row too many".into()))
    }

    fn check_row(&self, began: Began, filter: Filter, row: &Item) -> Option<(Violation, String)> {
        let (id, log) = (row.id, self.ledger.item(row.id));
        let latest = log.latest.get();
        let was_committed = (0..=latest).contains(&row.version)
            && Item::at(id, row.version, log.write(row.version).attempt.get()).as_ref()
                == Some(row);
        if !was_committed || !filter.matches(id, row.version) {
            return Some((Violation::Invented, format!("item {id} is at version {latest}")));
        }
        (row.version + 1..=latest)
            .filter(|&version| filter.matches(id, version - 1) || filter.matches(id, version))
            .find_map(|version| self.check_missed(began, id, version))
    }

    /// An absent row is as of the last version that does not match, at best.
    fn check_absence(&self, began: Began, filter: Filter, id: i64) -> Option<(Violation, String)> {
        let latest = self.ledger.item(id).latest.get();
        let Some(as_of) = (0..=latest).rev().find(|&version| !filter.matches(id, version)) else {
            return Some((Violation::Invented, format!("item {id} has always matched")));
        };
        // Only the write that brought a row to an index value changes that value's members.
        let last = if matches!(filter, Filter::Id(_)) { latest } else { latest.min(as_of + 1) };
        (as_of + 1..=last).find_map(|version| self.check_missed(began, id, version))
    }

    /// Whether the promise lets this read miss that write.
    fn check_missed(&self, began: Began, id: i64, version: i64) -> Option<(Violation, String)> {
        let ledger: &Ledger = &self.ledger;
        let write = ledger.item(id).write(version);
        let fate = write.fate();
        if write.landed.is_before(began.real) {
            // A commit that returned after the read began was still unanswered then.
            let then = if fate == Fate::Returned { Fate::Unanswered } else { fate };
            ledger.worst_heal[then as usize].raise(began.real - write.landed.get());
        }
        let had_returned = write.returned.is_before(began.real);
        let is_late = match self.bound {
            Some(Bound::Real) => write.landed.is_before(began.real - SECOND),
            Some(Bound::Steady) => write.landed_steady.is_before(began.steady - SECOND),
            None => false,
        };
        let violation = match fate {
            Fate::Returned if had_returned => Violation::Stale,
            Fate::Deferred if had_returned && write.process.get() == self.process => {
                Violation::StaleOnWriter
            }
            _ if is_late => Violation::Late,
            _ => return None,
        };
        let detail = format!(
            "it missed version {version} of item {id}, {:?}: {fate:?} in process {}, landed {}, returned {}",
            Item::at(id, version, write.attempt.get()),
            write.process.get(),
            ledger.show(write.landed.get()),
            ledger.show(write.returned.get()),
        );
        Some((violation, detail))
    }

    /// Only a cut link to the database excuses an error.
    pub fn failed(&self, began: Began, what: impl Display, error: &larder::Error) {
        let cut = self.ledger.nodes[self.node].database_cut.get();
        if cut == 0 || began.steady > cut + SECOND / 4 {
            self.report(Violation::Failed, began, format!("{what} failed: {error:?}"));
        }
    }

    pub fn report(&self, violation: Violation, began: Began, detail: String) {
        let Self { ledger, node, process, .. } = self;
        if ledger.violations[violation as usize].add(1) <= MOST_DESCRIBED {
            let (from, to) = (ledger.show(began.real), ledger.show(now()));
            let line = format!(
                "{violation:?}, {from} to {to}, node {node}, process {process}: {detail}\n"
            );
            let mut log = File::options().append(true).create(true).open(&self.log).unwrap();
            log.write_all(line.as_bytes()).unwrap();
        }
    }
}

#[test]
fn each_line_of_the_promise_is_judged() {
    let folder = tempfile::tempdir().unwrap();
    let judge = Judge::new(folder.path(), 0, Some(Bound::Real));
    let id = (0..).find(|&id| Item::at(id, 0, 0).and(Item::at(id, 1, 0)).is_some()).unwrap();
    let (old, new) = (Item::at(id, 0, 0).unwrap(), Item::at(id, 1, 7).unwrap());
    let verdict = |rows: &[&Item], real| {
        let rows: Vec<Item> = rows.iter().copied().cloned().collect();
        judge.check(Began { real, steady: 0 }, Filter::Id(id), &rows).map(|found| found.0)
    };
    assert_eq!(verdict(&[&old], 1), None);
    for rows in [&[&new][..], &[], &[&old, &old]] {
        assert_eq!(verdict(rows, 1), Some(Violation::Invented));
    }

    let write = judge.ledger.item(id).write(1);
    judge.ledger.item(id).latest.set(1);
    write.attempt.set(7);
    write.landed.set(10);
    assert_eq!(verdict(&[&Item { attempt: 6, ..new.clone() }], 1), Some(Violation::Invented));
    assert_eq!(verdict(&[&old], SECOND + 10), None);
    assert_eq!(verdict(&[&old], SECOND + 11), Some(Violation::Late));

    write.returned.set(20);
    write.fate.set(Fate::Deferred as i64);
    assert_eq!(verdict(&[&old], 21), None);
    write.process.set(judge.process);
    assert_eq!(verdict(&[&old], 21), Some(Violation::StaleOnWriter));
    write.fate.set(Fate::Returned as i64);
    assert_eq!([verdict(&[&old], 20), verdict(&[&new], 21)], [None, None]);
    assert_eq!(verdict(&[&old], 21), Some(Violation::Stale));
}

#[test]
fn an_index_value_is_judged_by_the_rows_that_come_and_go() {
    let folder = tempfile::tempdir().unwrap();
    let judge = Judge::new(folder.path(), 0, None);
    let moves = |id| {
        let (old, new) = Item::at(id, 0, 0).zip(Item::at(id, 1, 0))?;
        (old.shelf != new.shelf).then_some((old, new))
    };
    let (old, new) = (0..).find_map(moves).unwrap();
    let log = judge.ledger.item(old.id);
    log.latest.set(1);
    log.write(1).returned.set(20);
    log.write(1).fate.set(Fate::Returned as i64);

    for filter in [Filter::Shelf(old.shelf), Filter::Shelf(new.shelf)] {
        let verdict = |version, real| {
            let at = |id| Item::at(id, if id == old.id { version } else { 0 }, 0);
            let rows = filter.candidates().filter_map(at);
            let rows: Vec<Item> = rows.filter(|row| filter.matches(row.id, row.version)).collect();
            judge.check(Began { real, steady: 0 }, filter, &rows).map(|found| found.0)
        };
        assert_eq!([verdict(0, 20), verdict(1, 20), verdict(1, 21)], [None; 3]);
        assert_eq!(verdict(0, 21), Some(Violation::Stale));
    }
}
