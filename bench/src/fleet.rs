//! What a few real nodes cost Redis, and what probes, the bus and the relay cost many.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use larder::Freshness;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, PushInfo};

use crate::load::{Ids, Reads, call, median, throughput};
use crate::report::{Table, count, time};
use crate::rig::{ROWS, Rig, Worker, announce_ready};

pub const CHILD: &str = "--fleet-child";

const SIZES: [usize; 3] = [10, 100, 1000];
const COMMITS_A_SECOND: f64 = 100.0;
const TURN: Duration = Duration::from_secs(2);
const REDIS_CPU: [&str; 2] = ["used_cpu_user", "used_cpu_sys"];

/// Something that each node keeps asking of a server.
struct Demand {
    name: String,
    a_second: f64,
    /// The server's time for each.
    seconds: f64,
}

pub async fn run(rig: &Rig) -> Result<()> {
    rig.flush().await?;
    processes(rig).await?;
    let bounded = Freshness::Bounded(Duration::from_millis(100));
    let demands = [
        probes(rig, "checked", Freshness::Checked).await?,
        probes(rig, "leased 5 ms", Freshness::leased()).await?,
        probes(rig, "bounded 100 ms", bounded).await?,
        bus(rig).await?,
        relay(rig).await?,
    ];
    let mut table = Table::new(
        "Cores of the server that a fleet keeps busy",
        &["Demand", "A node, a second", "Each", "10 nodes", "100 nodes", "1,000 nodes"],
    );
    for Demand { name, a_second, seconds } in demands {
        let cores = SIZES.map(|nodes| format!("{:.3}", nodes as f64 * a_second * seconds));
        table.row([name, count(a_second), time(seconds)].into_iter().chain(cores));
    }
    table.print();
    Ok(())
}

call!(Chores(MultiplexedConnection), |redis, _ids| {
    // About 50 µs of work.
    let chore = "local sum = 0 for n = 1, 5000 do sum = sum + n end return sum";
    Ok(redis::cmd("EVAL").arg(chore).arg(0).query_async(redis).await?)
});

/// A checked node that does nothing but hit. It prints its reads a second.
pub async fn child(rig: &Rig) -> Result<()> {
    let (larder, ids) = (rig.larder(Freshness::Checked).await?, Ids::zipf(ROWS));
    larder.products.get_many(1..=ROWS).await?;
    announce_ready().await?;
    println!("{:?}", throughput(&Reads(larder), &ids, 64, 2 * TURN).await?);
    Ok(())
}

/// Such nodes as processes, with Redis to themselves and beside a client that keeps it busy.
async fn processes(rig: &Rig) -> Result<()> {
    let mut table = Table::new(
        "Checked nodes that do nothing but hit",
        &["Processes", "Other clients", "Reads/s in all", "Probes/s a node", "Redis's core"],
    );
    let (chores, ids) = (Chores(rig.redis().await?), Ids::zipf(1));
    for (nodes, other_tasks) in [(1, 0), (2, 0), (4, 0), (8, 0), (1, 8), (2, 8)] {
        let workers = Worker::start_all(nodes, &[CHILD]).await?;
        let (cpu, sent) = (rig.redis_info(&REDIS_CPU).await?, deletes(rig).await?);
        let started = Instant::now();
        throughput(&chores, &ids, other_tasks, 2 * TURN).await?;
        let mut reads = 0.0;
        for worker in workers {
            reads += worker.result::<f64>().await?;
        }
        let seconds = started.elapsed().as_secs_f64();
        table.row([
            nodes.to_string(),
            if other_tasks > 0 { "Busy" } else { "None" }.into(),
            count(reads),
            count((deletes(rig).await? - sent) / seconds / nodes as f64),
            format!("{:.2}", (rig.redis_info(&REDIS_CPU).await? - cpu) / seconds),
        ]);
    }
    table.print();
    Ok(())
}

/// The probes of a node that does nothing but hit.
async fn probes(rig: &Rig, name: &str, freshness: Freshness) -> Result<Demand> {
    let larder = rig.larder(freshness).await?;
    larder.products.get_many(1..=ROWS).await?;
    let ids = Ids::zipf(ROWS);
    // What Redis spends on its own housekeeping would swamp a few probes.
    let resting = rig.redis_info(&REDIS_CPU).await?;
    tokio::time::sleep(TURN).await;
    let (cpu, sent) = (rig.redis_info(&REDIS_CPU).await?, deletes(rig).await?);
    throughput(&Reads(larder), &ids, 64, TURN).await?;
    let spent = rig.redis_info(&REDIS_CPU).await? - cpu - (cpu - resting);
    let probes = deletes(rig).await? - sent;
    Ok(Demand {
        name: format!("Redis: probes, {name}"),
        a_second: probes / TURN.as_secs_f64(),
        seconds: spent.max(0.0) / probes,
    })
}

/// How many `DEL`s Redis has run. A probe is one.
async fn deletes(rig: &Rig) -> Result<f64> {
    let mut ask = redis::cmd("INFO");
    let info: redis::InfoDict =
        ask.arg("commandstats").query_async(&mut rig.redis().await?).await?;
    let stats: String = info.get("cmdstat_del").unwrap_or_else(|| "calls=0".into());
    let calls = stats.split(',').find_map(|field| field.strip_prefix("calls="));
    Ok(calls.context("Redis does not count calls")?.parse()?)
}

/// Messages of a commit's size, each written to every subscriber before the next is published.
async fn bus(rig: &Rig) -> Result<Demand> {
    const SUBSCRIBERS: usize = 100;
    const MESSAGES: usize = 1000;
    let client = redis::Client::open(format!("{}?protocol=resp3", rig.redis_url))?;
    let config = AsyncConnectionConfig::new().set_push_sender(|_: PushInfo| Ok::<(), ()>(()));
    let mut subscribers = Vec::new();
    for _ in 0..SUBSCRIBERS {
        let mut subscriber = client.get_multiplexed_async_connection_with_config(&config).await?;
        subscriber.subscribe("fleet").await?;
        subscribers.push(subscriber);
    }
    let (mut redis, cpu) = (rig.redis().await?, rig.redis_info(&REDIS_CPU).await?);
    for _ in 0..MESSAGES {
        let message = "1\nc:public.products\nr:public.products:id:1234";
        redis::cmd("PUBLISH").arg("fleet").arg(message).exec_async(&mut redis).await?;
    }
    Ok(Demand {
        name: format!("Redis: bus, {COMMITS_A_SECOND} commits/s in all"),
        a_second: COMMITS_A_SECOND,
        seconds: (rig.redis_info(&REDIS_CPU).await? - cpu) / (SUBSCRIBERS * MESSAGES) as f64,
    })
}

/// The statements of idle nodes. A poll's whole round trip is counted as the server's time.
async fn relay(rig: &Rig) -> Result<Demand> {
    const NODES: usize = 20;
    let statements = async || {
        let sql = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()";
        sqlx::query_scalar::<_, i64>(sql).fetch_one(&rig.pool).await
    };
    let mut nodes = Vec::new();
    for _ in 0..NODES {
        nodes.push(rig.larder(Freshness::Checked).await?);
    }
    // An idle connection reports its earlier statements up to ten seconds late.
    tokio::time::sleep(Duration::from_secs(11)).await;
    let before = statements().await?;
    tokio::time::sleep(2 * TURN).await;
    let made = (statements().await? - before) as f64;

    let (mut connection, mut seconds) = (rig.pool.acquire().await?, Vec::new());
    for _ in 0..1000 {
        let started = Instant::now();
        let poll = sqlx::query("SELECT id FROM larder_outbox ORDER BY id LIMIT 10000");
        poll.fetch_all(&mut *connection).await?;
        seconds.push(started.elapsed().as_secs_f64());
    }
    Ok(Demand {
        name: "Postgres: relay".into(),
        a_second: made / NODES as f64 / (2 * TURN).as_secs_f64(),
        seconds: median(seconds),
    })
}
