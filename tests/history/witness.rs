//! Watches the run from outside the nodes: when commits land, and whether the machine keeps up.

use std::time::Duration;

use sqlx::Pool;
use tokio::time::sleep;

use crate::database::Database;
use crate::items::ITEMS;
use crate::ledger::{Ledger, MILLISECOND, now};

const PAUSE: Duration = Duration::from_millis(10);

/// The most that one beat adds to the steady clock.
const BEAT: i64 = 25 * MILLISECOND;

/// A writer that dies cannot say whether its commit landed, so the database is asked.
pub async fn note_commits<DB: Database>(ledger: &Ledger, pool: &Pool<DB>) {
    // For each item, the last version that is known to have landed.
    let mut noted = [0; ITEMS as usize];
    loop {
        let is_open = |&id: &i64| ledger.item(id).latest.get() > noted[id as usize];
        let open: Vec<i64> = (0..ITEMS).filter(is_open).collect();
        if !open.is_empty() {
            let versions =
                DB::integers(pool, "SELECT version FROM versions ORDER BY id").await.unwrap();
            for (id, latest) in open.into_iter().map(|id| (id, versions[id as usize])) {
                for version in noted[id as usize] + 1..=latest {
                    ledger.note_landed(ledger.item(id).write(version));
                }
                noted[id as usize] = latest;
            }
        }
        sleep(PAUSE).await;
    }
}

/// A beat ends when the database has answered and every node has run a timer. A steady second thus
/// gives each of them at least 40 turns, however long they wait for the CPU.
pub async fn keep_steady_time<DB: Database>(ledger: &Ledger, pool: &Pool<DB>) {
    loop {
        let began = now();
        DB::integers(pool, "SELECT count(*) FROM versions").await.unwrap();
        sleep(PAUSE).await;
        while ledger.running_nodes().any(|node| node.pulse.get() < began) {
            sleep(PAUSE).await;
        }
        ledger.steady.add(BEAT.min(now() - began));
    }
}
