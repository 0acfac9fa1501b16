//! The nodes' processes, and their links to the database.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use larder::Freshness;
use larder_tests::{Proxy, TestDatabase, eventually};
use rustix::process::{Pid, Signal, kill_process};
use sqlx::{Connection, MySql, Postgres, Sqlite};

use crate::database::{Database, Kind};
use crate::ledger::{Ledger, NODES, NodeLog};
use crate::node::{ROLE, Role};
use crate::plan::Plan;
use crate::replica::Replica;
use crate::servers::Servers;

pub struct Member<'a> {
    /// SQLite has none.
    database_link: Option<Proxy>,
    /// The URL of the database itself.
    direct: String,
    pub log: &'a NodeLog,
    role: Role,
    process: Option<Child>,
}

pub async fn start<'a, DB: Database>(
    plan: &Plan,
    folder: &Path,
    ledger: &'a Ledger,
    database: &TestDatabase<DB>,
    servers: &Servers,
    replica: Option<&Replica>,
) -> Vec<Member<'a>> {
    let mut fleet = Vec::new();
    for index in 0..NODES {
        let database_link =
            if plan.database == Kind::Sqlite { None } else { Some(database.proxy().await) };
        let direct = database.url().to_owned();
        let role = Role {
            index,
            seed: plan.seed.wrapping_add(index as u64),
            folder: folder.into(),
            kind: plan.database,
            database: database_link
                .as_ref()
                .map_or(direct.clone(), |link| database.url_through(link.port())),
            replica: replica.map(|replica| database.url_through(replica.port())),
            redis: servers.address_for(index),
            freshness: spell(if index == 0 { plan.first_node } else { plan.freshness }),
            outbox: plan.outbox,
            captured: plan.captured,
            cache_aside: plan.cache_aside,
            bound: plan.bound,
            pace: plan.pace,
        };
        fleet.push(Member {
            database_link,
            direct,
            log: &ledger.nodes[index],
            role,
            process: None,
        });
    }
    futures_util::future::join_all(fleet.iter_mut().map(Member::start)).await;
    fleet
}

fn spell(freshness: Freshness) -> String {
    match freshness {
        Freshness::Leased(lease) => format!("leased {}ms", lease.as_millis()),
        Freshness::Bounded(bound) => format!("bounded {}ms", bound.as_millis()),
        _ => "checked".into(),
    }
}

async fn migrate<DB: Database>(url: &str) {
    let mut connection = DB::Connection::connect_with(&DB::connect_options(url)).await.unwrap();
    for step in <DB as Database>::MIGRATION {
        eventually("the migration gets its lock", async || {
            DB::run_script(&mut connection, step).await.is_ok()
        })
        .await;
        // Some nodes notice this step, and some only the next.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

impl Member<'_> {
    pub fn link(&self) -> &Proxy {
        self.database_link.as_ref().unwrap()
    }

    pub fn database(&self) -> Kind {
        self.role.kind
    }

    pub async fn migrate(&self) {
        match self.role.kind {
            Kind::Postgres => migrate::<Postgres>(&self.direct).await,
            Kind::MariaDb => migrate::<MySql>(&self.direct).await,
            Kind::Sqlite => migrate::<Sqlite>(&self.direct).await,
        }
    }

    pub async fn start(&mut self) {
        self.role.seed = self.role.seed.wrapping_add(NODES as u64);
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "node_process", "--ignored", "--nocapture"]);
        command.env(ROLE, serde_json::to_string(&self.role).unwrap());
        self.process = Some(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
        eventually("the node starts", async || {
            self.assert_running();
            self.log.pulse.get() > 0
        })
        .await;
    }

    pub fn assert_running(&mut self) {
        let status = self.process.as_mut().unwrap().try_wait().unwrap();
        assert_eq!(status, None, "node {} ended by itself", self.role.index);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
        self.log.pulse.set(0);
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.kill();
    }
}
