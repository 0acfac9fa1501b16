//! Two processes read and write the same rows. A read is stale if it gives an older revision
//! than a write that had returned, invalidation and all, before the read began.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use larder::Freshness;
use serde::{Deserialize, Serialize};

use crate::contenders::{CachedCrate, Contender, Deadpool, MultiTier, PlainSqlx};
use crate::load::{Call, Ids, median, quantile, read_each_once, repeat};
use crate::report::{Report, Table, count, time};
use crate::rig::{ROWS, Rig, Worker, announce_ready};

pub const CHILD: &str = "--staleness-child";

const TASKS_PER_PROCESS: usize = 32;
const REPEATS: usize = 3;
const TURN: Duration = Duration::from_millis(1500);

const CONTENDERS: [&str; 7] = [
    "plain sqlx",
    "deadpool checkout",
    "hand-written",
    "cached",
    "multi-tier-cache",
    "Larder, checked",
    "Larder, leased",
];

/// The row's id, its revision, and when the call began and returned, in nanoseconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Event(i64, i64, u64, u64);

#[derive(Clone, Default, Serialize, Deserialize)]
struct History {
    reads: Vec<Event>,
    writes: Vec<Event>,
}

impl History {
    fn absorb(mut self, mut other: Self) -> Self {
        self.reads.append(&mut other.reads);
        self.writes.append(&mut other.writes);
        self
    }

    fn stale_reads(&self) -> usize {
        let mut writes = self.writes.clone();
        writes.sort_unstable_by_key(|&Event(.., ended)| ended);
        // For each row, the highest revision that had returned by each moment.
        let mut timelines: HashMap<i64, Vec<(u64, i64)>> = HashMap::new();
        for Event(id, revision, _, ended) in writes {
            let timeline = timelines.entry(id).or_default();
            timeline.push((ended, timeline.last().map_or(revision, |last| last.1.max(revision))));
        }
        let is_stale = |&&Event(id, revision, began, _): &&Event| {
            let timeline = timelines.get(&id).map_or(&[][..], Vec::as_slice);
            let before = &timeline[..timeline.partition_point(|&(ended, _)| ended < began)];
            before.last().is_some_and(|&(_, highest)| revision < highest)
        };
        self.reads.iter().filter(is_stale).count()
    }
}

/// The clock that both processes share.
fn now() -> Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64)
}

#[derive(Clone)]
struct Recorder<C>(C, History);

impl<C: Contender> Call for Recorder<C> {
    async fn call(&mut self, ids: &mut Ids) -> Result<i64> {
        let (id, is_write, began) = (ids.draw(), fastrand::u8(..100) == 0, now()?);
        let (revision, events) = if is_write {
            (self.0.revise(id).await?, &mut self.1.writes)
        } else {
            (self.0.read(id).await?, &mut self.1.reads)
        };
        events.push(Event(id, revision, began, now()?));
        Ok(revision)
    }
}

pub async fn child(rig: &Rig, who: &str) -> Result<()> {
    match who {
        "plain sqlx" => record(PlainSqlx(rig.pool.clone()), 100).await,
        "deadpool checkout" => record(Deadpool::new(rig, TASKS_PER_PROCESS)?, ROWS).await,
        "hand-written" => record(rig.hand_written().await?, ROWS).await,
        "cached" => record(CachedCrate::new(rig).await?, ROWS).await,
        "multi-tier-cache" => record(MultiTier::new(rig).await?, ROWS).await,
        "Larder, checked" => record(rig.larder(Freshness::Checked).await?, ROWS).await,
        "Larder, leased" => record(rig.larder(Freshness::leased()).await?, ROWS).await,
        _ => bail!("there is no contender `{who}`"),
    }
}

/// Warms up, says so, waits for the word to start, and prints what it saw.
async fn record(contender: impl Contender, rows_to_warm: i64) -> Result<()> {
    let ids = Ids::zipf(ROWS);
    read_each_once(&contender, rows_to_warm, TASKS_PER_PROCESS).await?;
    announce_ready().await?;
    let recorder = Recorder(contender, History::default());
    let (_, recorders) = repeat(&recorder, &ids, TASKS_PER_PROCESS, TURN).await?;
    let history = recorders.into_iter().fold(recorder.1, |all, one| all.absorb(one.1));
    println!("{}", serde_json::to_string(&history)?);
    Ok(())
}

async fn in_two_processes(rig: &Rig, who: &str) -> Result<History> {
    rig.flush().await?;
    let mut history = History::default();
    for worker in Worker::start_all(2, &[CHILD, who]).await? {
        history = history.absorb(worker.result().await?);
    }
    Ok(history)
}

struct Turn {
    reads: usize,
    stale: usize,
    p50: f64,
    p99: f64,
}

pub async fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    let mut turns = CONTENDERS.map(|_| Vec::new());
    for _ in 0..REPEATS {
        for (who, turns) in CONTENDERS.iter().zip(&mut turns) {
            let history = in_two_processes(rig, who).await?;
            let seconds =
                |&Event(.., began, ended): &Event| ended.saturating_sub(began) as f64 / 1e9;
            let mut seconds: Vec<f64> = history.reads.iter().map(seconds).collect();
            turns.push(Turn {
                reads: history.reads.len(),
                stale: history.stale_reads(),
                p50: quantile(&mut seconds, 0.5),
                p99: quantile(&mut seconds, 0.99),
            });
        }
    }
    let mut table = Table::new(
        "Two processes, 99% reads and 1% writes",
        &["Cache", "Reads/s", "p50", "p99", "Reads", "Stale", "Share"],
    );
    for (who, turns) in CONTENDERS.iter().zip(turns) {
        let reads: usize = turns.iter().map(|turn| turn.reads).sum();
        let stale: usize = turns.iter().map(|turn| turn.stale).sum();
        if who.starts_with("Larder") {
            *report.stale_reads.get_or_insert(0) += stale;
        }
        table.row([
            who.to_string(),
            count(median(turns.iter().map(|turn| turn.reads as f64 / TURN.as_secs_f64()))),
            time(median(turns.iter().map(|turn| turn.p50))),
            time(median(turns.iter().map(|turn| turn.p99))),
            count(reads as f64),
            stale.to_string(),
            format!("{:.2}%", 100.0 * stale as f64 / reads as f64),
        ]);
    }
    table.print();
    Ok(())
}
