//! Throughput and memory when every row of a large table is cached. Each figure comes from a
//! process of its own, whose memory holds nothing else.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use larder::Freshness;
use serde::{Deserialize, Serialize};

use crate::contenders::Contender;
use crate::load::{Ids, Reads, median, throughput};
use crate::report::{Table, count};
use crate::rig::{Rig, spawn_child};

pub const CHILD: &str = "--growth-child";

const SIZES: [i64; 2] = [100_000, 1_000_000];
const CONTENDERS: [&str; 3] = ["hand-written", "Larder, checked", "Larder, leased"];
const ROWS_PER_FILL: usize = 1000;
const REPEATS: usize = 5;
const TURN: Duration = Duration::from_millis(600);

#[derive(Serialize, Deserialize)]
struct Figures {
    reads_a_second: f64,
    /// The peak above the idle process, where the system tells.
    mebibytes: Option<f64>,
}

pub async fn run(rig: &Rig) -> Result<()> {
    let mut table = Table::new(
        "Growth, 64 tasks",
        &["Rows", "Cache", "Reads/s", "Redis bytes a row", "Process peak above idle"],
    );
    for rows in SIZES {
        rig.grow_to(rows).await?;
        for who in CONTENDERS {
            rig.flush().await?;
            let empty = rig.redis_info(&["used_memory"]).await?;
            let output = spawn_child(&[CHILD, who, &rows.to_string()])?.wait_with_output().await?;
            ensure!(output.status.success(), "`{who}` failed with {rows} rows");
            let figures: Figures = serde_json::from_slice(&output.stdout)?;
            let bytes = rig.redis_info(&["used_memory"]).await? - empty;
            table.row([
                count(rows as f64),
                who.into(),
                count(figures.reads_a_second),
                count(bytes / rows as f64),
                figures.mebibytes.map_or("unknown".into(), |size| format!("{size:.0} MiB")),
            ]);
        }
    }
    table.print();
    Ok(())
}

pub async fn child(rig: &Rig, who: &str, rows: i64) -> Result<()> {
    let (ids, all) = (Ids::zipf(rows), Vec::from_iter(1..=rows));
    let freshness = match who {
        "hand-written" => None,
        "Larder, checked" => Some(Freshness::Checked),
        "Larder, leased" => Some(Freshness::leased()),
        _ => bail!("there is no contender `{who}`"),
    };
    let (idle, reads_a_second) = if let Some(freshness) = freshness {
        let (larder, idle) = (rig.larder(freshness).await?, mebibytes("VmRSS"));
        for ids in all.chunks(ROWS_PER_FILL) {
            larder.products.get_many(ids).await?;
        }
        (idle, hits(larder, &ids).await?)
    } else {
        let (mut peer, idle) = (rig.hand_written().await?, mebibytes("VmRSS"));
        for ids in all.chunks(ROWS_PER_FILL) {
            peer.fill(ids).await?;
        }
        (idle, hits(peer, &ids).await?)
    };
    let mebibytes = mebibytes("VmHWM").zip(idle).map(|(peak, idle)| peak - idle);
    let figures = serde_json::to_string(&Figures { reads_a_second, mebibytes });
    println!("{}", figures.context("the figures are not numbers")?);
    Ok(())
}

async fn hits(contender: impl Contender, ids: &Ids) -> Result<f64> {
    let (reads, mut rates) = (Reads(contender), Vec::new());
    for _ in 0..REPEATS {
        rates.push(throughput(&reads, ids, 64, TURN).await?);
    }
    Ok(median(rates))
}

/// A size that Linux reports for this process.
fn mebibytes(field: &str) -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}
