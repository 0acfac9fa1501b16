//! The example shop under `wrk`, with its cache and without.

use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::load::median;
use crate::report::{Table, count};
use crate::rig::{Rig, variable};

const PATHS: [&str; 3] = ["/products/1", "/products/1/page", "/bestsellers"];
const REPEATS: usize = 3;

/// The values of the shop's `CACHE` and `FRESHNESS`.
const SETTINGS: [(&str, &str); 3] = [("off", "checked"), ("on", "checked"), ("on", "leased")];

pub async fn run(rig: &Rig) -> Result<()> {
    rig.flush().await?;
    sqlx::query("CREATE DATABASE shop").execute(&rig.pool).await?;
    let mut shops = Vec::new();
    for (cache, freshness) in SETTINGS {
        shops.push(start(rig, cache, freshness).await?);
    }
    let mut table = Table::new(
        "The shop, requests a second over 64 connections",
        &["Path", "Cache off", "Checked", "Leased"],
    );
    for path in PATHS {
        let mut rates = SETTINGS.map(|_| Vec::new());
        for _ in 0..REPEATS {
            for ((_, address), rates) in shops.iter().zip(&mut rates) {
                rates.push(wrk(&format!("http://{address}{path}")).await?);
            }
        }
        table.row([format!("`{path}`")].into_iter().chain(rates.map(median).map(count)));
    }
    table.print();
    Ok(())
}

async fn start(rig: &Rig, cache: &str, freshness: &str) -> Result<(Child, String)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let shop = Command::new(variable("LARDER_BENCH_SHOP")?)
        .env("DATABASE_URL", rig.postgres_url.replace("/postgres?", "/shop?"))
        .envs([("REDIS_URL", &*rig.redis_url), ("LISTEN", &address)])
        .envs([("CACHE", cache), ("FRESHNESS", freshness)])
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .context("the shop did not start")?;
    for _ in 0..200 {
        if TcpStream::connect(&address).await.is_ok() {
            return Ok((shop, address));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    bail!("the shop does not listen on {address}")
}

pub async fn wrk(url: &str) -> Result<f64> {
    let output = Command::new("wrk").args(["-t1", "-c64", "-d1s", url]).output().await;
    let output = String::from_utf8(output.context("this scenario needs `wrk`")?.stdout)?;
    ensure!(!output.contains("Non-2xx") && !output.contains("Socket errors"), "{output}");
    let rate = output.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    Ok(rate.with_context(|| format!("wrk gave no rate: {output}"))?.trim().parse()?)
}
