//! Deals faults from two shuffled decks at once: one for Redis, one for the nodes.

mod nodes;
mod redis;

use std::cell::{Cell, RefCell};
use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use larder_tests::{PATIENCE, eventually};

pub use self::nodes::NodeFault;
pub use self::redis::RedisFault;
use crate::fleet::Member;
use crate::ledger::{Ledger, NODES, now};
use crate::plan::Plan;
use crate::servers::Servers;

/// One fault that was dealt.
pub struct Dealt {
    pub kind: String,
    /// The node that it was aimed at, if it takes one.
    pub node: usize,
    pub began: i64,
    pub ended: i64,
}

pub struct Nemesis<'a> {
    plan: &'a Plan,
    ledger: &'a Ledger,
    unfinished_decks: Cell<usize>,
    pub dealt: RefCell<Vec<Dealt>>,
    /// The longest from the end of a Redis fault until every node cached again.
    pub worst_resume: Cell<i64>,
}

async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

impl<'a> Nemesis<'a> {
    pub fn new(plan: &'a Plan, ledger: &'a Ledger) -> Self {
        let (dealt, worst_resume) = Default::default();
        Self { plan, ledger, unfinished_decks: 2.into(), dealt, worst_resume }
    }

    pub async fn run(&self, servers: &mut Servers, fleet: &mut [Member<'_>], random: &mut Rng) {
        self.until_all_cache().await;
        let on_redis = async |fault: RedisFault, node, random: &mut Rng| {
            self.record(fault, node, fault.inflict(servers, node, self.ledger, random)).await;
            let ended = now();
            self.until_all_cache().await;
            self.worst_resume.set(self.worst_resume.get().max(now() - ended));
            self.ledger.pause(random.i64(200..500)).await;
        };
        let on_nodes = async |fault: NodeFault, node: usize, random: &mut Rng| {
            fleet.iter_mut().for_each(Member::assert_running);
            self.record(fault, node, fault.inflict(&mut fleet[node], self.ledger, random)).await;
            pause(random.u64(50..300)).await;
        };
        tokio::join!(
            self.deal(&self.plan.redis_faults, random.fork(), on_redis),
            self.deal(&self.plan.node_faults, random.fork(), on_nodes),
        );
    }

    async fn deal<F: Copy>(
        &self,
        faults: &[F],
        mut random: Rng,
        mut inflict: impl AsyncFnMut(F, usize, &mut Rng),
    ) {
        let (mut deck, mut round) = (faults.to_vec(), 0);
        while !self.is_over() {
            random.shuffle(&mut deck);
            for &fault in &deck {
                if self.is_over() {
                    return;
                }
                inflict(fault, random.usize(..NODES), &mut random.fork()).await;
            }
            round += 1;
            if round == self.plan.rounds {
                self.unfinished_decks.set(self.unfinished_decks.get() - 1);
            }
            pause(10).await;
        }
    }

    fn is_over(&self) -> bool {
        let Self { plan, ledger, .. } = self;
        if let Some(expected) = plan.expected {
            let waited = Duration::from_nanos((now() - ledger.started.get()) as u64);
            return ledger.violations[expected as usize].get() > 0 || waited > 3 * PATIENCE;
        }
        let reads: u64 = ledger.reads_by_tier().iter().sum();
        ledger.violations.iter().any(|count| count.get() > 0)
            || (self.unfinished_decks.get() == 0 && reads >= plan.least_reads)
    }

    async fn record(&self, fault: impl Debug, node: usize, inflict: impl Future<Output = ()>) {
        let began = now();
        inflict.await;
        self.dealt.borrow_mut().push(Dealt {
            kind: format!("{fault:?}"),
            node,
            began,
            ended: now(),
        });
    }

    async fn until_all_cache(&self) {
        let since = now();
        eventually("every node caches", async || {
            self.ledger.running_nodes().all(|it| it.pulse.get() > since && it.caching.get() == 1)
        })
        .await;
    }
}
