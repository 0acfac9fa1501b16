//! Watches the run from outside the nodes: when commits land, and whether the machine keeps up.

use std::time::Duration;

use sqlx::PgPool;
use tokio::time::sleep;

use crate::ledger::{Ledger, MILLISECOND, now};

const PAUSE: Duration = Duration::from_millis(5);

/// The most that one beat adds to the steady clock.
const BEAT: i64 = 15 * MILLISECOND;

/// A writer that dies cannot say whether its commit landed, so the database is asked.
pub async fn note_commits(ledger: &Ledger, pool: &PgPool) {
    loop {
        let versions = sqlx::query_as::<_, (i64, i64)>("SELECT id, version FROM versions");
        for (id, latest) in versions.fetch_all(pool).await.unwrap() {
            // A writer notes its own commit, so an older one may be unnoted behind a noted one.
            for version in (1..=latest).rev().take(16) {
                ledger.note_landed(ledger.item(id).write(version));
            }
        }
        sleep(PAUSE).await;
    }
}

/// A beat ends when the database has answered and every node has run a timer. A steady second thus
/// gives each of them over 60 turns, however long they wait for the CPU.
pub async fn keep_steady_time(ledger: &Ledger, pool: &PgPool) {
    loop {
        let began = now();
        sqlx::query("SELECT 1").execute(pool).await.unwrap();
        sleep(PAUSE).await;
        while ledger.running_nodes().any(|node| node.pulse.get() < began) {
            sleep(PAUSE).await;
        }
        ledger.steady.add(BEAT.min(now() - began));
    }
}
