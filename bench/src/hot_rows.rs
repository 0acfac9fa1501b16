//! Reads of a few rows that other processes write without pause.

use std::time::Duration;

use anyhow::{Result, ensure};
use larder::Freshness;

use crate::contenders::PlainSqlx;
use crate::load::{Ids, call, throughput};
use crate::ratios::{Turns, WRITES, alternate};
use crate::rig::{Rig, Worker, announce_ready};

pub const CHILD: &str = "--hot-rows-child";

const HOT_ROWS: i64 = 16;
const TASKS_PER_WRITER: usize = 8;

/// A writer ends by itself, in case nobody stops it.
const LONGEST: Duration = Duration::from_secs(60);

call!(HotReads<C>(C), |contender, _ids| contender.read(fastrand::i64(1..=HOT_ROWS)).await);
call!(HotWrites<C>(C), |contender, _ids| contender.revise(fastrand::i64(1..=HOT_ROWS)).await);

pub async fn child(rig: &Rig) -> Result<()> {
    let (writes, ids) = (HotWrites(rig.larder(Freshness::Checked).await?), Ids::zipf(HOT_ROWS));
    announce_ready().await?;
    throughput(&writes, &ids, TASKS_PER_WRITER, LONGEST).await.map(drop)
}

/// The same writers run through the turns of both sides.
pub async fn run(rig: &Rig, ids: &Ids, tasks: usize) -> Result<Turns> {
    let larder = rig.larder(Freshness::Checked).await?;
    let _writers = Worker::start_all(2, &[CHILD]).await?;
    let (ours, theirs) = (HotReads(larder.clone()), HotReads(PlainSqlx(rig.pool.clone())));
    let (repeats, turn) = WRITES;
    let turns = alternate(
        repeats,
        async || throughput(&ours, ids, tasks, turn).await,
        async || throughput(&theirs, ids, tasks, turn).await,
    )
    .await;
    ensure!(larder.db.stats().invalidated > 1_000, "the rows were hardly written");
    turns
}
