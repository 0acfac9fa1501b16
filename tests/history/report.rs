//! What a run found.

use std::collections::BTreeMap;
use std::fmt;

use crate::judge::Violation;
use crate::ledger::{Fate, Ledger, MILLISECOND, Mapping, SECOND};
use crate::nemesis::{Dealt, NodeFault};
use crate::plan::Plan;

pub struct Report {
    pub plan: Plan,
    pub ledger: Mapping,
    pub ended: i64,
    pub worst_resume: i64,
    pub faults: Vec<Dealt>,
    /// The first violations of each kind, one a line.
    pub described: String,
}

impl Report {
    pub fn reads(&self) -> u64 {
        self.ledger.reads_by_tier().iter().sum()
    }

    pub fn fault_count(&self) -> u64 {
        self.faults.len() as u64
    }

    pub fn violations(&self, kind: Violation) -> i64 {
        self.ledger.violations[kind as usize].get()
    }

    /// Whether most reads were hits, and each tier had a share.
    pub fn was_cached(ledger: &Ledger) -> bool {
        let [local, redis, database] = ledger.reads_by_tier();
        local + redis > database && local.min(redis) >= 100
    }

    pub fn assert_clean(&self) {
        for kind in Violation::ALL {
            assert_eq!(self.violations(kind), 0, "violations of the kind {kind:?}");
        }
        assert!(Self::was_cached(&self.ledger), "too few reads were hits to prove anything");
        let loses_answers = self.plan.node_faults.contains(&NodeFault::UnknownCommit);
        for fate in [Fate::Returned].into_iter().chain(loses_answers.then_some(Fate::Unanswered)) {
            assert!(self.ledger.transactions[fate as usize].get() > 0, "no commit was {fate:?}");
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { plan, ledger, .. } = self;
        let Plan { database, captured, topology, freshness, seed, bound, .. } = plan;
        let (real, steady) = (self.ended - ledger.started.get(), ledger.steady.get());
        let (real, steady) = (real / SECOND, steady / SECOND);
        writeln!(
            f,
            "{database:?}, captured: {captured}, {topology:?}, {freshness:?}, seed {seed}"
        )?;
        writeln!(f, "  time: {real} s real, {steady} s steady; the bound's clock is {bound:?}")?;

        let ([local, redis, database], reads) = (ledger.reads_by_tier(), self.reads());
        writeln!(f, "  reads: {reads} (local {local}, Redis {redis}, database {database})")?;
        let ended = |fate| format!("{fate:?} {}", ledger.transactions[fate as usize].get());
        writeln!(f, "  transactions: {}", Fate::ALL.map(ended).join(", "))?;

        let mut kinds = BTreeMap::<&str, usize>::new();
        self.faults.iter().for_each(|fault| *kinds.entry(&fault.kind).or_default() += 1);
        let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
        writeln!(f, "  faults: {} ({})", self.fault_count(), kinds.join(", "))?;

        let heal =
            |fate| format!("{fate:?} {} ms", ledger.worst_heal[fate as usize].get() / MILLISECOND);
        let heals = [Fate::Deferred, Fate::Unanswered, Fate::Outside].map(heal);
        writeln!(f, "  worst time to heal: {}", heals.join(", "))?;
        writeln!(f, "  worst time to cache again: {} ms", self.worst_resume / MILLISECOND)?;

        let found = |kind| format!("{kind:?} {}", self.violations(kind));
        writeln!(f, "  violations: {}", Violation::ALL.map(found).join(", "))?;
        if !self.described.is_empty() {
            write!(f, "{}", self.described)?;
            for Dealt { kind, node, began, ended } in &self.faults {
                let (began, ended) = (ledger.show(*began), ledger.show(*ended));
                writeln!(f, "  {began} to {ended}: {kind}, node {node}")?;
            }
        }
        Ok(())
    }
}
