//! The history checker: processes read and write through Larder while faults are injected, and
//! every read is judged against the promise. `docs/history.md` gives the method.

mod aside;
mod controls;
mod fleet;
mod items;
mod judge;
mod ledger;
mod nemesis;
mod node;
mod plan;
mod reader;
mod report;
mod run;
mod servers;
mod summary;
mod witness;
mod writer;

use larder::Freshness;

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
    keeps_the_promise(Plan { outbox: false, bound: None, ..plan });
}

#[test]
#[ignore = "takes minutes; run scripts/history"]
fn long_run() {
    let percent = std::env::var("LARDER_HISTORY_PERCENT").map_or(Some(100), |it| it.parse().ok());
    let percent =
        percent.filter(|&it| it > 0).expect("the percentage must be a whole number over 0");
    let topologies = [Topology::Single, Topology::Sentinel, Topology::Cluster { replicas: true }];
    let mut reports = Vec::new();
    for topology in topologies {
        for freshness in [Freshness::Checked, Freshness::leased()] {
            reports.push(keeps_the_promise(Plan::long(topology, freshness, percent)));
        }
    }
    let summary = Summary(&reports);
    println!("\n{summary}");
    assert!(summary.reads() >= 10_000_000 * percent / 100, "too few reads");
    assert!(summary.faults() >= 200 * percent / 100, "too few faults");
}

#[test]
#[ignore = "the other tests start this, in processes of its own"]
fn node_process() {
    node::serve_if_asked();
}
