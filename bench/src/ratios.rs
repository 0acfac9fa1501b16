//! Larder's throughput over a peer's, from turns that alternate.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use larder::Freshness;

use crate::contenders::{Contender, HandWritten, Larder};
use crate::load::{
    Call, Ids, Reads, Revisions, call, median, quantile, read_each_once, throughput,
};
use crate::product::{Product, TTL};
use crate::report::{Ratio, Report, Table, count};
use crate::rig::{ROWS, Rig};
use crate::{forum, hot_rows, lists, web};

/// How many pairs of turns, and how long each is.
type Pace = (usize, Duration);

/// The shorter the turns, the more of the machine's noise both sides share.
const READS: Pace = (61, Duration::from_millis(50));

/// The relay works for up to 50 ms into the peer's turn, so these must be much longer.
pub const WRITES: Pace = (9, Duration::from_millis(400));

const BATCH: usize = 100;

const LEASED: Freshness = Freshness::leased();

/// Ten guards: the namespace's, two of the table and seven of rows.
const QUERY: &str = "SELECT id, sku, name, description, category_id, price_cents, revision
    FROM products WHERE id IN ($1, 1, 2, 3, 4, 5, 6) ORDER BY id = $1 DESC LIMIT 1";

#[derive(Clone, Copy)]
enum Kind {
    LeasedHit,
    BareLookup,
    QueryHit(Freshness),
    CheckedHit,
    RedisHit,
    Batch,
    Miss,
    Commit,
    CommitInTx,
    Modify,
    Mixed,
    HotRows,
    Joins { percent_of_writes: u8 },
    Page,
    Request,
    Response,
    InsertMany { returning: bool },
}

pub struct Scenario {
    pub name: &'static str,
    pub peer: &'static str,
    /// The least ratio that Larder aims for.
    pub floor: Option<f64>,
    kind: Kind,
    tasks: usize,
}

const fn scenario(
    name: &'static str,
    kind: Kind,
    tasks: usize,
    peer: &'static str,
    floor: Option<f64>,
) -> Scenario {
    Scenario { name, peer, floor, kind, tasks }
}

pub static SCENARIOS: [Scenario; 24] = [
    scenario("leased_hit_1", Kind::LeasedHit, 1, "moka", Some(2.8)),
    scenario("leased_hit_64", Kind::LeasedHit, 64, "moka", Some(4.0)),
    scenario("checked_hit_1", Kind::CheckedHit, 1, "GET", Some(0.9)),
    scenario("checked_hit_64", Kind::CheckedHit, 64, "GET", Some(3.5)),
    scenario("redis_hit_1", Kind::RedisHit, 1, "GET", Some(0.85)),
    scenario("redis_hit_64", Kind::RedisHit, 64, "GET", Some(1.2)),
    scenario("batch_100", Kind::Batch, 1, "MGET", Some(0.8)),
    scenario("miss_64", Kind::Miss, 64, "GET, SELECT, SET", Some(0.85)),
    scenario("commit_64", Kind::Commit, 64, "UPDATE, DEL", Some(0.9)),
    scenario("transaction_64", Kind::CommitInTx, 64, "UPDATE, DEL", Some(0.9)),
    scenario("mixed_64", Kind::Mixed, 64, "GET; UPDATE, DEL", Some(2.2)),
    scenario("hot_rows_64", Kind::HotRows, 64, "plain sqlx", Some(0.95)),
    scenario("joins_5", Kind::Joins { percent_of_writes: 5 }, 64, "plain sqlx", Some(1.5)),
    scenario("joins_1", Kind::Joins { percent_of_writes: 1 }, 64, "plain sqlx", Some(3.0)),
    scenario("query_leased_1", Kind::QueryHit(LEASED), 1, "a row", Some(0.5)),
    scenario("query_leased_64", Kind::QueryHit(LEASED), 64, "a row", Some(0.5)),
    scenario("query_checked_64", Kind::QueryHit(Freshness::Checked), 64, "a row", Some(0.5)),
    scenario("long_list_page", Kind::Page, 1, "a short list's", Some(0.9)),
    scenario(
        "insert_many",
        Kind::InsertMany { returning: true },
        1,
        "INSERT, RETURNING",
        Some(0.7),
    ),
    scenario("insert_many_bare", Kind::InsertMany { returning: false }, 1, "INSERT", Some(0.7)),
    scenario("request_10", Kind::Request, 1, "ten GETs", Some(6.0)),
    scenario("response_64", Kind::Response, 64, "a constant", Some(0.85)),
    scenario("modify_64", Kind::Modify, 64, "SELECT, UPDATE, DEL", None),
    scenario("bare_lookup_1", Kind::BareLookup, 1, "quick_cache", None),
];

call!(MokaHits(moka::future::Cache<i64, Arc<Product>>), |cache, ids| {
    Ok(cache.get(&ids.draw()).await.context("moka missed")?.revision)
});
call!(BareLookups(Arc<quick_cache::sync::Cache<i64, Arc<Product>>>), |cache, ids| {
    Ok(cache.get(&ids.draw()).context("quick_cache missed")?.revision)
});
call!(LarderBatches(Larder), |larder, ids| {
    Ok(larder.products.get_many(batch(ids)).await?.iter().flatten().map(|row| row.revision).sum())
});
call!(HandWrittenBatches(HandWritten), |peer, ids| {
    Ok(peer.read_many(&batch(ids)).await?.iter().map(|row| row.revision).sum())
});
call!(QueryHits(Larder), |larder, ids| {
    Ok(larder.db.query_as::<Product>(QUERY).bind(ids.draw()).fetch_one().await?.revision)
});
call!(LarderUpdates(Larder), |larder, ids| larder.update(ids.draw()).await);
call!(LarderTransactions(Larder), |larder, ids| {
    let mut tx = larder.db.begin().await?;
    let stored = tx.update(&Product::edited(ids.draw())).await?;
    tx.commit().await?;
    Ok(stored.revision)
});
call!(HandWrittenUpdates(HandWritten), |peer, ids| peer.update(ids.draw()).await);

/// Distinct ids, as a page would ask for.
fn batch(ids: &mut Ids) -> Vec<i64> {
    let mut batch = Vec::with_capacity(BATCH);
    let mut taken = [false; ROWS as usize + 1];
    while batch.len() < BATCH {
        let id = ids.draw();
        if !std::mem::replace(&mut taken[id as usize], true) {
            batch.push(id);
        }
    }
    batch
}

/// Makes the second call once in a hundred, and otherwise the first.
#[derive(Clone)]
pub struct Mix<R, W>(pub R, pub W);

impl<R: Call, W: Call> Call for Mix<R, W> {
    async fn call(&mut self, ids: &mut Ids) -> Result<i64> {
        if fastrand::u8(..100) == 0 { self.1.call(ids).await } else { self.0.call(ids).await }
    }
}

pub async fn run(rig: &Rig, wanted: impl Fn(&str) -> bool, report: &mut Report) -> Result<()> {
    let ids = Ids::zipf(ROWS);
    let mut table = Table::new(
        "Throughput",
        &["Scenario", "Peer", "Larder, calls/s", "Peer, calls/s", "Ratio", "Quartiles", "Floor"],
    );
    for scenario in SCENARIOS.iter().filter(|scenario| wanted(scenario.name)) {
        rig.flush().await?;
        let turns = measure(rig, scenario, &ids, report).await.context(scenario.name)?;
        let ratios = || turns.iter().map(|(larder, peer)| larder / peer);
        let ratio = Ratio {
            scenario,
            median: median(ratios()),
            low: quantile(&mut Vec::from_iter(ratios()), 0.25),
            high: quantile(&mut Vec::from_iter(ratios()), 0.75),
        };
        table.row([
            format!("`{}`", scenario.name),
            scenario.peer.into(),
            count(median(turns.iter().map(|turn| turn.0))),
            count(median(turns.iter().map(|turn| turn.1))),
            format!("{:.2}", ratio.median),
            format!("{:.2} to {:.2}", ratio.low, ratio.high),
            match scenario.floor {
                Some(floor) if ratio.median < floor => format!("{floor}, missed"),
                Some(floor) => floor.to_string(),
                None => String::new(),
            },
        ]);
        report.ratios.push(ratio);
    }
    table.print();
    let mut table = Table::new(
        "The forum",
        &["Writes", "Hits", "Postgres's CPU a request, Larder", "Plain sqlx"],
    );
    report.forum.drain(..).for_each(|row| table.row(row));
    table.print();
    Ok(())
}

/// Larder's calls a second and the peer's, for each repeat.
pub type Turns = Vec<(f64, f64)>;

async fn measure(rig: &Rig, scenario: &Scenario, ids: &Ids, report: &mut Report) -> Result<Turns> {
    let Scenario { kind, tasks, .. } = *scenario;
    let larder = match kind {
        Kind::Miss => return misses(rig, tasks).await,
        Kind::HotRows => return hot_rows::run(rig, ids, tasks).await,
        Kind::Joins { percent_of_writes } => {
            return forum::run(rig, percent_of_writes, tasks, report).await;
        }
        Kind::Request => return web::requests(rig, ids).await,
        Kind::Response => return web::responses(rig).await,
        Kind::Page => return lists::pages(rig).await,
        Kind::InsertMany { returning } => return lists::inserts(rig, returning).await,
        Kind::LeasedHit | Kind::BareLookup | Kind::Mixed => rig.larder(Freshness::leased()).await?,
        Kind::CheckedHit | Kind::Commit | Kind::CommitInTx | Kind::Modify => {
            rig.larder(Freshness::Checked).await?
        }
        Kind::QueryHit(freshness) => rig.larder(freshness).await?,
        Kind::RedisHit | Kind::Batch => rig.larder_without_local_tier().await?,
    };
    let peer = rig.hand_written().await?;
    let all: Vec<i64> = (1..=ROWS).collect();
    let rows = larder.products.get_many(&all).await?.into_iter().flatten();
    // Copies, so that no peer shares a row's reference count with Larder.
    let rows = rows.map(|row| (row.id, Arc::new(Product::clone(&row))));
    peer.clone().fill(&all).await?;
    for id in all.iter().filter(|_| matches!(kind, Kind::QueryHit(_))) {
        larder.db.query_as::<Product>(QUERY).bind(id).fetch_one().await?;
    }

    let pace = if matches!(kind, Kind::Commit | Kind::CommitInTx | Kind::Modify | Kind::Mixed) {
        WRITES
    } else {
        READS
    };
    let (db, duel) = (larder.db.clone(), Duel { ids, tasks, pace });
    let loads = db.stats().loads;
    let turns = match kind {
        Kind::LeasedHit => {
            let moka = moka::future::Cache::builder().max_capacity(2 * ROWS as u64);
            let moka = moka.time_to_live(TTL).build();
            for (id, row) in rows {
                moka.insert(id, row).await;
            }
            duel.of(Reads(larder), MokaHits(moka)).await?
        }
        Kind::BareLookup => {
            let bare = quick_cache::sync::Cache::new(2 * ROWS as usize);
            rows.for_each(|(id, row)| bare.insert(id, row));
            duel.of(Reads(larder), BareLookups(Arc::new(bare))).await?
        }
        Kind::QueryHit(_) => duel.of(QueryHits(larder.clone()), Reads(larder)).await?,
        Kind::Batch => duel.of(LarderBatches(larder), HandWrittenBatches(peer)).await?,
        Kind::Commit => duel.of(LarderUpdates(larder), HandWrittenUpdates(peer)).await?,
        Kind::CommitInTx => duel.of(LarderTransactions(larder), HandWrittenUpdates(peer)).await?,
        Kind::Modify => duel.of(Revisions(larder), Revisions(peer)).await?,
        Kind::Mixed => {
            let ours = Mix(Reads(larder.clone()), LarderUpdates(larder));
            return duel.of(ours, Mix(Reads(peer.clone()), HandWrittenUpdates(peer))).await;
        }
        _ => duel.of(Reads(larder), Reads(peer)).await?,
    };
    ensure!(db.stats().loads == loads, "reads that were meant to hit went to the database");
    db.shutdown().await?;
    Ok(turns)
}

struct Duel<'a> {
    ids: &'a Ids,
    tasks: usize,
    pace: Pace,
}

impl Duel<'_> {
    async fn of(&self, ours: impl Call, theirs: impl Call) -> Result<Turns> {
        let (repeats, turn) = self.pace;
        alternate(
            repeats,
            async || throughput(&ours, self.ids, self.tasks, turn).await,
            async || throughput(&theirs, self.ids, self.tasks, turn).await,
        )
        .await
    }
}

/// Each turn reads every row once, with nothing cached.
async fn misses(rig: &Rig, tasks: usize) -> Result<Turns> {
    async fn cold(rig: &Rig, contender: &impl Contender, tasks: usize) -> Result<f64> {
        rig.flush().await?;
        read_each_once(contender, ROWS, tasks).await
    }
    let ours = async || {
        let larder = rig.larder(Freshness::Checked).await?;
        let rate = cold(rig, &larder, tasks).await?;
        ensure!(larder.db.stats().absent == ROWS as u64, "some reads were no plain misses");
        Ok(rate)
    };
    alternate(WRITES.0, ours, async || cold(rig, &rig.hand_written().await?, tasks).await).await
}

/// Who goes first alternates too, and the first pair only warms up.
pub async fn alternate(
    repeats: usize,
    ours: impl AsyncFn() -> Result<f64>,
    theirs: impl AsyncFn() -> Result<f64>,
) -> Result<Turns> {
    let mut turns = Vec::new();
    for repeat in 0..=repeats {
        turns.push(if repeat.is_multiple_of(2) {
            (ours().await?, theirs().await?)
        } else {
            let theirs = theirs().await?;
            (ours().await?, theirs)
        });
    }
    Ok(turns.split_off(1))
}
