//! The figures of several runs, as a Markdown table.

use std::fmt;
use std::slice;

use crate::judge::Violation;
use crate::ledger::{Fate, MILLISECOND, SECOND};
use crate::plan::{Plan, Topology};
use crate::report::Report;

const HEAD: &str = "| Database | Redis | Freshness | Time | Reads | Hits | Transactions | Faults | Violations \
    | Worst time to heal | Worst time to cache again |";

pub struct Summary<'a>(pub &'a [Report]);

impl Summary<'_> {
    pub fn reads(&self) -> u64 {
        self.0.iter().map(Report::reads).sum()
    }

    pub fn faults(&self) -> u64 {
        self.0.iter().map(Report::fault_count).sum()
    }

    fn row(&self, f: &mut fmt::Formatter<'_>, setup: &str) -> fmt::Result {
        let sum = |of: fn(&Report) -> i64| self.0.iter().map(of).sum::<i64>();
        let worst = |of: fn(&Report) -> i64| self.0.iter().map(of).max().unwrap() / MILLISECOND;
        let (reads, faults) = (self.reads(), self.faults());
        let time = sum(|it| it.ended - it.ledger.started.get()) / SECOND;
        let hits =
            100 - (100 * sum(|it| it.ledger.reads_by_tier()[2] as i64) as u64).div_ceil(reads);
        let transactions = sum(|it| it.ledger.transactions.iter().map(|count| count.get()).sum());
        let violations = sum(|it| Violation::ALL.map(|kind| it.violations(kind)).iter().sum());
        let heal = worst(|it| {
            Fate::ALL.iter().map(|&fate| it.ledger.worst_heal[fate as usize].get()).max().unwrap()
        });
        let resume = worst(|it| it.worst_resume);
        write!(f, "| {setup} | {time} s | {reads} | {hits}% | {transactions} ")?;
        writeln!(f, "| {faults} | {violations} | {heal} ms | {resume} ms |")
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Seed {}:\n\n{HEAD}\n|---|---|---|{}", self.0[0].plan.seed, "--:|".repeat(8))?;
        for report in self.0 {
            let redis = match report.plan.topology {
                Topology::Single => "One server",
                Topology::Sentinel => "Sentinel",
                Topology::Cluster { .. } => "Cluster",
            };
            let Plan { database, captured, freshness, replica, .. } = report.plan;
            let capture = if captured { "" } else { ", no capture" };
            let replica = if replica { ", a replica" } else { "" };
            let setup = format!("{database:?}{capture}{replica} | {redis} | {freshness:?}");
            Summary(slice::from_ref(report)).row(f, &setup)?;
        }
        self.row(f, "**In all** | |")
    }
}
