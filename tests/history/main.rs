//! The history checker: processes read and write through Larder while faults are injected, and
//! every read is judged against the promise. `docs/history.md` gives the method.

mod aside;
mod controls;
mod database;
mod fleet;
mod items;
mod judge;
mod ledger;
mod nemesis;
mod node;
mod plan;
mod reader;
mod replica;
mod report;
mod run;
mod servers;
mod summary;
mod witness;
mod writer;

use larder::Freshness;

use self::database::Kind;
use self::nemesis::RedisFault::*;
use self::plan::{Plan, Topology};
use self::report::Report;
use self::run::run;
use self::summary::Summary;

fn keeps_the_promise(plan: Plan) -> Report {
    let report = run(plan);
    println!("{report}");
    report.assert_clean();
    report
}

#[test]
fn checked_nodes_on_one_redis() {
    let faults = [Partition, Restart, HoldData, FreezeLink, Evict];
    keeps_the_promise(Plan::short(Topology::Single, Freshness::Checked, &faults));
}

#[test]
fn leased_nodes_under_sentinel() {
    keeps_the_promise(Plan::short(
        Topology::Sentinel,
        Freshness::leased(),
        &[FailOver, Stall, HoldBus],
    ));
}

#[test]
fn checked_nodes_on_a_cluster() {
    let cluster = Topology::Cluster { replicas: false };
    keeps_the_promise(Plan::short(
        cluster,
        Freshness::Checked,
        &[MigrateSlot, Outage, HoldDeletes],
    ));
}

/// Only here are pending guards alone in showing a deferred commit to its own node.
#[test]
fn leased_nodes_without_the_outbox_keep_all_but_the_second() {
    let faults = [Partition, HoldBus, DelayLink, Flush, Full];
    let plan = Plan::short(Topology::Single, Freshness::leased(), &faults);
    keeps_the_promise(Plan { outbox: false, captured: false, bound: None, ..plan });
}

#[test]
fn checked_nodes_on_mariadb_without_capture() {
    let plan = Plan::short(Topology::Single, Freshness::Checked, &[Partition, Restart, HoldData]);
    keeps_the_promise(plan.on(Kind::MariaDb, false));
}

#[test]
fn checked_nodes_with_a_replica() {
    let plan = Plan::short(Topology::Single, Freshness::Checked, &[Evict, Flush, HoldData]);
    keeps_the_promise(Plan { replica: true, ..plan });
}

#[test]
fn leased_nodes_on_sqlite() {
    let plan = Plan::short(Topology::Single, Freshness::leased(), &[Partition, Flush, HoldBus]);
    keeps_the_promise(plan.on(Kind::Sqlite, true));
}

#[test]
#[ignore = "takes minutes; run scripts/history"]
fn long_run() {
    let percent = std::env::var("LARDER_HISTORY_PERCENT").unwrap_or_else(|_| "100".into());
    let percent = percent.parse::<u64>().ok();
    let percent =
        percent.filter(|&it| it > 0).expect("the percentage must be a whole number over 0");
    let (reads, faults) = (10_000_000 * percent / 100, 200 * percent / 100);
    // Each run deals its two decks of over 20 faults this often.
    let rounds = faults.div_ceil(6 * 20) as usize;
    let topologies = [Topology::Single, Topology::Sentinel, Topology::Cluster { replicas: true }];
    let mut reports = Vec::new();
    let others = [Kind::MariaDb, Kind::Sqlite].map(|kind| [(kind, true), (kind, false)]);
    for &(kind, captured) in [(Kind::Postgres, false)].iter().chain(others.as_flattened()) {
        let plan = Plan::long(Topology::Single, Freshness::Checked, rounds, reads / 50);
        reports.push(keeps_the_promise(plan.on(kind, captured)));
    }
    let plan = Plan::long(Topology::Single, Freshness::Checked, rounds, reads / 50);
    reports.push(keeps_the_promise(Plan { replica: true, ..plan }));
    for topology in topologies {
        let plan = Plan::long(topology, Freshness::Checked, rounds, reads / 25);
        reports.push(keeps_the_promise(plan));
    }
    // Leased nodes read fastest, so they make up the count.
    for (topology, runs_left) in topologies.into_iter().zip([3, 2, 1]) {
        let share = reads.saturating_sub(Summary(&reports).reads()).div_ceil(runs_left);
        reports.push(keeps_the_promise(Plan::long(topology, Freshness::leased(), rounds, share)));
    }
    let summary = Summary(&reports);
    println!("\n{summary}");
    assert!(summary.reads() >= reads, "too few reads");
    assert!(summary.faults() >= faults, "too few faults");
}

#[test]
#[ignore = "the other tests start this, in processes of its own"]
fn node_process() {
    node::serve_if_asked();
}
