//! What each freshness setting makes a commit wait, and a read when Redis is far away.

use std::time::Duration;

use anyhow::Result;
use larder::Freshness;

use crate::contenders::Contender;
use crate::load::{Ids, Reads, latencies, median, quantile, throughput};
use crate::ratios::{HandWrittenUpdates, LarderUpdates};
use crate::report::{Table, count, time};
use crate::rig::{ROWS, Rig};

const REPEATS: usize = 3;
const TURN: Duration = Duration::from_millis(400);
const BOUND: Freshness = Freshness::Bounded(Duration::from_millis(100));

pub async fn commits(rig: &Rig) -> Result<()> {
    let ids = Ids::zipf(ROWS);
    let peer = HandWrittenUpdates(rig.hand_written().await?);
    let mut nodes = Vec::new();
    for freshness in [Freshness::Checked, Freshness::leased(), BOUND] {
        nodes.push(LarderUpdates(rig.larder(freshness).await?));
    }
    let names = ["hand-written", "Larder, checked", "Larder, leased", "Larder, bounded"];
    let mut seconds = names.map(|_| Vec::new());
    for _ in 0..REPEATS {
        seconds[0].extend(latencies(&peer, &ids, TURN).await?);
        for (node, seconds) in nodes.iter().zip(&mut seconds[1..]) {
            seconds.extend(latencies(node, &ids, TURN).await?);
        }
    }
    let mut table = Table::new("A one-row update, one task", &["Cache", "p50", "p99"]);
    for (name, mut seconds) in names.into_iter().zip(seconds) {
        let [p50, p99] = [0.5, 0.99].map(|share| time(quantile(&mut seconds, share)));
        table.row([name.into(), p50, p99]);
    }
    table.print();
    Ok(())
}

pub async fn reads_over_a_slow_link(rig: &Rig) -> Result<()> {
    rig.flush().await?;
    let rig = rig.with_distant_redis()?;
    let (ids, all) = (Ids::zipf(ROWS), Vec::from_iter(1..=ROWS));
    let mut peer = rig.hand_written().await?;
    peer.fill(&all).await?;
    let nodes = [
        rig.larder_without_local_tier().await?,
        rig.larder(Freshness::Checked).await?,
        rig.larder(Freshness::leased()).await?,
    ];
    for node in &nodes {
        node.products.get_many(&all).await?;
    }
    let names = ["hand-written", "Larder, local tier off", "Larder, checked", "Larder, leased"];
    let mut turns = names.map(|_| Vec::new());
    for _ in 0..REPEATS {
        turns[0].push(hits(&peer, &ids).await?);
        for (node, turns) in nodes.iter().zip(&mut turns[1..]) {
            turns.push(hits(node, &ids).await?);
        }
    }
    let mut table = Table::new(
        "Hits with 1 ms added to each round trip to Redis",
        &["Cache", "p50, one task", "p99, one task", "Reads/s, 64 tasks"],
    );
    for (name, turns) in names.into_iter().zip(turns) {
        let [p50, p99, rate] = [0, 1, 2].map(|at| median(turns.iter().map(|turn| turn[at])));
        table.row([name.into(), time(p50), time(p99), count(rate)]);
    }
    table.print();
    Ok(())
}

/// The p50 and p99 of one task, and the throughput of 64.
async fn hits(contender: &impl Contender, ids: &Ids) -> Result<[f64; 3]> {
    let reads = Reads(contender.clone());
    let mut seconds = latencies(&reads, ids, TURN).await?;
    let rate = throughput(&reads, ids, 64, TURN).await?;
    Ok([quantile(&mut seconds, 0.5), quantile(&mut seconds, 0.99), rate])
}
