//! Making load, and timing it.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::contenders::Contender;

const ZIPF_EXPONENT: f64 = 0.99;

/// A hit in memory never waits. A server's task would, between requests.
const CALLS_PER_YIELD: u64 = 256;

/// An endless Zipf sequence of ids, drawn beforehand so that drawing costs nothing.
#[derive(Clone)]
pub struct Ids {
    drawn: Arc<[u32]>,
    at: usize,
}

impl Ids {
    pub fn zipf(rows: i64) -> Self {
        let mut total = 0.0;
        let add = |rank: i64| {
            total += (rank as f64).powf(-ZIPF_EXPONENT);
            total
        };
        let cumulative: Vec<f64> = (1..=rows).map(add).collect();
        let mut random = fastrand::Rng::with_seed(1);
        let draw = |_| {
            let point = random.f64() * total;
            cumulative.partition_point(|&sum| sum < point) as u32 + 1
        };
        let length = (rows as usize * 8).next_power_of_two().max(1 << 20);
        Self { drawn: (0..length).map(draw).collect(), at: 0 }
    }

    /// The same sequence, from some other place.
    pub fn fork(&self) -> Self {
        Self { drawn: self.drawn.clone(), at: fastrand::usize(..self.drawn.len()) }
    }

    #[inline]
    pub fn draw(&mut self) -> i64 {
        self.at = (self.at + 1) & (self.drawn.len() - 1);
        self.drawn[self.at].into()
    }
}

/// One thing to measure. Each task works on a clone of its own.
pub trait Call: Clone + Send + 'static {
    fn call(&mut self, ids: &mut Ids) -> impl Future<Output = Result<i64>> + Send;
}

/// Defines a [`Call`] that wraps a value. Async closures cannot promise that they are `Send`.
macro_rules! call {
    ($name:ident $(<$generic:ident>)? ($inner:ty), |$this:ident, $ids:ident| $body:expr) => {
        #[derive(Clone)]
        pub struct $name$(<$generic>)?(pub $inner);

        impl$(<$generic: crate::contenders::Contender>)? crate::load::Call for $name$(<$generic>)? {
            #[inline]
            async fn call(&mut self, $ids: &mut crate::load::Ids) -> anyhow::Result<i64> {
                let $this = &mut self.0;
                $body
            }
        }
    };
}
pub(crate) use call;

call!(Reads<C>(C), |contender, ids| contender.read(ids.draw()).await);
call!(Revisions<C>(C), |contender, ids| contender.revise(ids.draw()).await);

/// Makes the call over and over in each task. Returns the calls a second, and each task's clone.
pub async fn repeat<C: Call>(
    call: &C,
    ids: &Ids,
    tasks: usize,
    time: Duration,
) -> Result<(f64, Vec<C>)> {
    let (stop, started) = (Arc::new(AtomicBool::new(false)), Instant::now());
    let mut running = JoinSet::new();
    for _ in 0..tasks {
        let (mut call, mut ids, stop) = (call.clone(), ids.fork(), stop.clone());
        running.spawn(async move {
            let mut calls = 0_u64;
            while !stop.load(Relaxed) {
                black_box(call.call(&mut ids).await?);
                calls += 1;
                if calls.is_multiple_of(CALLS_PER_YIELD) {
                    tokio::task::yield_now().await;
                }
            }
            anyhow::Ok((calls, call))
        });
    }
    // Not tokio's timer: a pending one would change what the contenders' own timers cost.
    let alarm = move || {
        std::thread::sleep(time);
        stop.store(true, Relaxed);
    };
    tokio::task::spawn_blocking(alarm).await?;
    let (counts, clones): (Vec<u64>, _) =
        running.join_all().await.into_iter().collect::<Result<_>>()?;
    Ok((counts.iter().sum::<u64>() as f64 / started.elapsed().as_secs_f64(), clones))
}

/// Calls a second.
pub async fn throughput(call: &impl Call, ids: &Ids, tasks: usize, time: Duration) -> Result<f64> {
    Ok(repeat(call, ids, tasks, time).await?.0)
}

/// Reads each of the first `rows` rows once. Returns the reads a second.
pub async fn read_each_once(contender: &impl Contender, rows: i64, tasks: usize) -> Result<f64> {
    let (mut running, started) = (JoinSet::new(), Instant::now());
    for first in 1..=tasks as i64 {
        let mut contender = contender.clone();
        running.spawn(async move {
            for id in (first..=rows).step_by(tasks) {
                contender.read(id).await?;
            }
            anyhow::Ok(())
        });
    }
    running.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(rows as f64 / started.elapsed().as_secs_f64())
}

#[derive(Clone)]
struct Timed<C>(C, Vec<f64>);

impl<C: Call> Call for Timed<C> {
    async fn call(&mut self, ids: &mut Ids) -> Result<i64> {
        let started = Instant::now();
        let answer = self.0.call(ids).await;
        self.1.push(started.elapsed().as_secs_f64());
        answer
    }
}

/// How many seconds each call took, in one task.
pub async fn latencies(call: &impl Call, ids: &Ids, time: Duration) -> Result<Vec<f64>> {
    let (_, timed) = repeat(&Timed(call.clone(), Vec::new()), ids, 1, time).await?;
    Ok(timed.into_iter().flat_map(|Timed(_, seconds)| seconds).collect())
}

/// The sample that has this share of the others below it.
pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    let at = ((samples.len() - 1) as f64 * share).round() as usize;
    *samples.select_nth_unstable_by(at, f64::total_cmp).1
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&mut Vec::from_iter(samples), 0.5)
}
