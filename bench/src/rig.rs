//! The servers that `scripts/bench` started.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use larder::{Cache, CacheBuilder, Db, Freshness};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo};
use sqlx::PgPool;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::contenders::{HandWritten, Larder};
use crate::{product, slow_link};

pub const ROWS: i64 = 10_000;

#[derive(Clone)]
pub struct Rig {
    pub postgres_url: String,
    pub redis_url: String,
    /// With sqlx's defaults, and the same for every contender.
    pub pool: PgPool,
}

pub fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name} is not set; run scripts/bench"))
}

impl Rig {
    /// Connects to servers that have been set up already.
    pub async fn join() -> Result<Self> {
        let postgres_url = variable("LARDER_BENCH_POSTGRES")?;
        let pool = PgPool::connect(&postgres_url).await?;
        Ok(Self { postgres_url, redis_url: variable("LARDER_BENCH_REDIS")?, pool })
    }

    pub async fn create() -> Result<Self> {
        let rig = Self::join().await?;
        sqlx::query(product::CREATE).execute(&rig.pool).await?;
        larder::migrate(&rig.pool).await?;
        rig.grow_to(ROWS).await?;
        Ok(rig)
    }

    /// The same servers, with 1 ms added to each round trip to Redis.
    pub fn with_distant_redis(&self) -> Result<Self> {
        let redis = self.redis_url.trim_start_matches("redis://").parse()?;
        let proxy = slow_link::start(redis, Duration::from_millis(1))?;
        Ok(Self { redis_url: format!("redis://{proxy}"), ..self.clone() })
    }

    pub async fn grow_to(&self, rows: i64) -> Result<()> {
        sqlx::query(product::GROW).bind(rows).execute(&self.pool).await?;
        sqlx::query("VACUUM ANALYZE products").execute(&self.pool).await?;
        Ok(())
    }

    pub async fn redis(&self) -> Result<MultiplexedConnection> {
        self.redis_with(AsyncConnectionConfig::new()).await
    }

    async fn redis_with(&self, config: AsyncConnectionConfig) -> Result<MultiplexedConnection> {
        let nodelay = std::env::var_os("LARDER_BENCH_NODELAY").is_some();
        let server = self.redis_url.as_str().into_connection_info()?;
        let server = server.set_tcp_settings(TcpSettings::default().set_nodelay(nodelay));
        Ok(Client::open(server)?.get_multiplexed_async_connection_with_config(&config).await?)
    }

    pub async fn flush(&self) -> Result<()> {
        // Freeing millions of keys outlasts the default timeout.
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        Ok(redis::cmd("FLUSHALL").exec_async(&mut self.redis_with(patient).await?).await?)
    }

    /// The sum of these fields of Redis's `INFO`.
    pub async fn redis_info(&self, fields: &[&str]) -> Result<f64> {
        let info: redis::InfoDict =
            redis::cmd("INFO").query_async(&mut self.redis().await?).await?;
        fields.iter().map(|&field| info.get::<f64>(field).context(field.to_owned())).sum()
    }

    /// Starts to count the CPU time of the database's processes.
    pub async fn postgres_clock(&self) -> Result<CpuClock> {
        let pids = sqlx::query_scalar("SELECT pid FROM pg_stat_activity").fetch_all(&self.pool);
        Ok(CpuClock(
            pids.await?.into_iter().filter_map(|pid| Some((pid, cpu_seconds(pid)?))).collect(),
        ))
    }

    pub async fn hand_written(&self) -> Result<HandWritten> {
        Ok(HandWritten { pool: self.pool.clone(), redis: self.redis().await? })
    }

    pub async fn larder(&self, freshness: Freshness) -> Result<Larder> {
        self.larder_with(|cache| cache.freshness(freshness)).await
    }

    pub async fn larder_without_local_tier(&self) -> Result<Larder> {
        self.larder_with(|cache| cache.local_capacity(0)).await
    }

    async fn larder_with(&self, set: impl FnOnce(CacheBuilder) -> CacheBuilder) -> Result<Larder> {
        let cache = set(Cache::builder("bench").redis(&self.redis_url)).build().await?;
        Ok(Larder::new(Db::new(self.pool.clone(), cache).await?))
    }
}

/// Starts this program again, with pipes to talk to it.
pub fn spawn_child(arguments: &[&str]) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    Ok(command.spawn()?)
}

/// A child process that gets ready, works when it is told to, and may print its result. Dropping it ends it.
pub struct Worker {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    /// They begin together, once all are ready.
    pub async fn start_all(count: usize, arguments: &[&str]) -> Result<Vec<Self>> {
        let mut workers = Vec::new();
        for _ in 0..count {
            let mut child = spawn_child(arguments)?;
            let output = BufReader::new(child.stdout.take().context("no pipe")?).lines();
            workers.push(Self { child, output });
        }
        for Self { output, .. } in &mut workers {
            ensure!(output.next_line().await?.is_some(), "{arguments:?} failed to start");
        }
        for Self { child, .. } in &mut workers {
            child.stdin.take().context("no pipe")?.write_all(b"\n").await?;
        }
        Ok(workers)
    }

    pub async fn result<T: serde::de::DeserializeOwned>(mut self) -> Result<T> {
        Ok(serde_json::from_str(&self.output.next_line().await?.context("a process failed")?)?)
    }
}

/// In a [`Worker`]: waits for the word to start.
pub async fn announce_ready() -> Result<()> {
    println!("ready");
    BufReader::new(tokio::io::stdin()).read_line(&mut String::new()).await?;
    Ok(())
}

/// What each of some processes had used.
pub struct CpuClock(Vec<(i32, f64)>);

impl CpuClock {
    /// In seconds. Zero where the system does not tell.
    pub fn elapsed(&self) -> f64 {
        self.0.iter().filter_map(|&(pid, then)| Some(cpu_seconds(pid)? - then)).sum()
    }
}

fn cpu_seconds(pid: i32) -> Option<f64> {
    let times = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?;
    Some(times.split(' ').next()?.parse::<f64>().ok()? / 1e9)
}
