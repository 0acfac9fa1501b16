//! One process of the application.

use std::iter::repeat_n;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use larder::{Cache, Db};
use larder_tests::{PATIENCE, in_time};
use serde::{Deserialize, Serialize};
use sqlx::pool::PoolOptions;
use sqlx::{MySql, Postgres, Sqlite};
use tokio::time::sleep;

use crate::aside::Aside;
use crate::database::{Database, Kind};
use crate::judge::Judge;
use crate::ledger::{NODES, NodeLog, now};
use crate::plan::{Bound, Pace};
use crate::reader::{self, Reads};
use crate::servers::Address;
use crate::writer::{self, Writes};

/// The variable that holds a node's [`Role`], as JSON.
pub const ROLE: &str = "LARDER_HISTORY_ROLE";

pub const NAMESPACE: &str = "history";

/// For how long a watcher repeats a read.
const WATCH: Duration = Duration::from_millis(400);

#[derive(Clone, Serialize, Deserialize)]
pub struct Role {
    pub index: usize,
    pub seed: u64,
    pub folder: PathBuf,
    pub kind: Kind,
    pub database: String,
    pub replica: Option<String>,
    pub redis: Address,
    pub freshness: String,
    pub outbox: bool,
    pub captured: bool,
    pub cache_aside: bool,
    pub bound: Option<Bound>,
    pub pace: Pace,
}

impl Role {
    /// The last node reads from Redis every time.
    fn has_local_tier(&self) -> bool {
        self.index < NODES - 1
    }

    /// The last two nodes' pools are often busy, so that their loads queue and share queries.
    fn connections(&self) -> u32 {
        let by_node: [u32; NODES] = [4, 4, 1, 2];
        by_node[self.index]
    }
}

pub struct Node<DB: Database> {
    pub role: Role,
    pub db: Db<DB>,
    pub aside: Option<Aside>,
    pub judge: Judge,
}

impl<DB: Database> Node<DB> {
    pub fn log(&self) -> &NodeLog {
        &self.judge.ledger.nodes[self.role.index]
    }
}

pub fn serve_if_asked() {
    let Ok(role) = std::env::var(ROLE) else { return };
    // A panic in any task must fail the run.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("a node {panic}");
        std::process::exit(1);
    }));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
    let role: Role = serde_json::from_str(&role).unwrap();
    match role.kind {
        Kind::Postgres => runtime.spawn(serve::<Postgres>(role)),
        Kind::MariaDb => runtime.spawn(serve::<MySql>(role)),
        Kind::Sqlite => runtime.spawn(serve::<Sqlite>(role)),
    };
    // The pipe closes when the run ends, however it does.
    let _ = std::io::stdin().read_line(&mut String::new());
    std::process::exit(0);
}

async fn serve<DB: Reads + Writes>(role: Role) {
    let db = in_time("the node starts", async {
        loop {
            // A node that the nemesis has locked out of Redis is refused at start-up.
            match connect::<DB>(&role).await {
                Err(error) if error.to_string().contains("password") => {}
                db => break db.unwrap(),
            }
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
    let aside = match &role.redis {
        Address::Single(url) if role.cache_aside => Some(Aside::connect(url).await),
        _ => None,
    };
    let mut random = Rng::with_seed(role.seed);
    let judge = Judge::new(&role.folder, role.index, role.bound);
    let node = Arc::new(Node { role, db, aside, judge });
    let Pace { roamers, watchers, .. } = node.role.pace;
    let watchers = if node.role.has_local_tier() { watchers } else { watchers.div_ceil(8) };
    for stay in repeat_n(Duration::ZERO, roamers).chain(repeat_n(WATCH, watchers)) {
        tokio::spawn(reader::read_forever(node.clone(), stay, random.fork()));
    }
    tokio::spawn(writer::write_forever(node.clone(), random.fork()));
    loop {
        node.log().caching.set(node.db.health().caching.into());
        node.log().pulse.set(now());
        sleep(Duration::from_millis(8)).await;
    }
}

async fn connect<DB: Database>(role: &Role) -> larder::Result<Db<DB>> {
    // Readers would otherwise spend much of the run waiting for the locks of killed nodes.
    let cache = Cache::builder(NAMESPACE).lock_time(Duration::from_millis(100));
    let cache = role.redis.configure(cache).freshness(role.freshness.parse()?);
    let cache = if role.has_local_tier() { cache } else { cache.local_capacity(0) };
    let cache = cache.load_wait(PATIENCE).build().await?;
    let pool =
        PoolOptions::<DB>::new().max_connections(role.connections()).acquire_timeout(PATIENCE);
    let replicas =
        role.replica.iter().map(|url| pool.clone().connect_lazy_with(DB::connect_options(url)));
    let db =
        Db::builder(pool.clone().connect_with(DB::connect_options(&role.database)).await?, cache);
    replicas.fold(db, |db, replica| db.replica(replica)).outbox(role.outbox).build().await
}
