//! Setups that break the promise, which the checker must catch.

use std::time::Duration;

use larder::Freshness;

use crate::judge::Violation;
use crate::nemesis::{NodeFault, RedisFault};
use crate::plan::{Plan, Topology};
use crate::run::run;

const LONG_TRUST: Duration = Duration::from_secs(5);

fn with_only(redis_faults: &[RedisFault], node_faults: &[NodeFault]) -> Plan {
    Plan {
        node_faults: node_faults.to_vec(),
        ..Plan::short(Topology::Single, Freshness::Checked, redis_faults)
    }
}

fn is_caught(violation: Violation, plan: Plan) {
    let report = run(Plan { expected: Some(violation), ..plan });
    assert!(report.violations(violation) > 0, "{report}");
}

#[test]
fn plain_cache_aside_is_caught() {
    let plan = with_only(&[], &[NodeFault::HoldLoads]);
    is_caught(
        Violation::Stale,
        Plan { cache_aside: true, outbox: false, captured: false, bound: None, ..plan },
    );
}

#[test]
fn a_killed_writer_without_the_outbox_is_caught() {
    let plan = with_only(&[], &[NodeFault::KillAfterCommit]);
    is_caught(Violation::Late, Plan { outbox: false, captured: false, ..plan });
}

#[test]
fn bounded_freshness_is_caught() {
    let freshness = Freshness::Bounded(LONG_TRUST);
    let plan = with_only(&[RedisFault::HoldBus], &[]);
    is_caught(Violation::Stale, Plan { freshness, first_node: freshness, ..plan });
}

#[test]
fn trust_that_outlasts_a_writers_settling_is_caught() {
    let plan = with_only(&[RedisFault::HoldBus], &[]);
    is_caught(Violation::Stale, Plan { first_node: Freshness::Leased(LONG_TRUST), ..plan });
}
