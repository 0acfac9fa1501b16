//! One run, from starting its servers to its report.

use fastrand::Rng;
use futures_util::future::OptionFuture;
use larder_tests::{PATIENCE, TestDatabase, eventually};
use sqlx::{MySql, Postgres, Sqlite};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::database::{self, Kind};
use crate::fleet::{self, Member};
use crate::ledger::{Ledger, Mapping, now};
use crate::nemesis::Nemesis;
use crate::plan::Plan;
use crate::replica::Replica;
use crate::report::Report;
use crate::servers::Servers;
use crate::witness;
use crate::writer::Writes;

/// One at a time: a run is a dozen processes, and several runs would starve a small machine.
pub fn run(plan: Plan) -> Report {
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = TURN.lock();
    match plan.database {
        Kind::Postgres => run_alone::<Postgres>(plan),
        Kind::MariaDb => run_alone::<MySql>(plan),
        Kind::Sqlite => run_alone::<Sqlite>(plan),
    }
}

#[tokio::main(worker_threads = 2)]
async fn run_alone<DB: Writes>(plan: Plan) -> Report {
    let folder = TempDir::with_prefix("larder-").unwrap();
    let ledger = Mapping::open(folder.path());
    let replica = if plan.replica { Some(Replica::start().await) } else { None };
    let database = async {
        match &replica {
            Some(replica) => TestDatabase::<DB>::on_server(&replica.primary.url()).await,
            None => TestDatabase::new().await,
        }
    };
    let (database, mut servers) = tokio::join!(database, Servers::start(plan.topology));
    let pool = database.pool(3).await;
    database::create(&pool, plan.outbox, plan.captured).await;
    ledger.started.set(now());
    ledger.steady.set(1);
    let mut fleet =
        fleet::start(&plan, folder.path(), &ledger, &database, &servers, replica.as_ref()).await;

    let mut random = Rng::with_seed(plan.seed);
    let outsider = DB::write_from_outside(&ledger, &pool, random.fork());
    let lag = OptionFuture::from(replica.as_ref().map(|it| it.misbehave(random.fork())));
    let nemesis = Nemesis::new(&plan, &ledger);
    let faults = async {
        nemesis.run(&mut servers, &mut fleet, &mut random).await;
        if plan.expected.is_none() {
            // If it never comes, the report's assertions say what is missing.
            let _ = timeout(PATIENCE, calm(&ledger)).await;
        }
    };
    tokio::select! {
        () = faults => {}
        Some(()) = lag => {}
        () = outsider, if plan.captured => {}
        () = witness::note_commits(&ledger, &pool) => {}
        () = witness::keep_steady_time(&ledger, &pool) => {}
    }
    fleet.iter_mut().for_each(Member::assert_running);
    drop(fleet);
    if let Some(replica) = &replica {
        let url = database.url_through(replica.port());
        eventually("the replica has been read", async || replica.was_read(&url).await).await;
    }
    Report {
        ended: now(),
        worst_resume: nemesis.worst_resume.get(),
        faults: nemesis.dealt.take(),
        described: std::fs::read_to_string(folder.path().join("violations")).unwrap_or_default(),
        ledger,
        plan,
    }
}

/// Lets the last faults' second pass, and a slow machine make up the hits that they cost.
async fn calm(ledger: &Ledger) {
    ledger.pause(1_100).await;
    while !Report::was_cached(ledger) {
        ledger.pause(50).await;
    }
}
