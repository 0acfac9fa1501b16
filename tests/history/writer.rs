//! Transactions, through Larder and from outside, each entered in the ledger.

use std::sync::Arc;

use fastrand::Rng;
use larder::{Policy, Result, Tx};
use sqlx::{PgConnection, PgPool, Postgres};

use crate::items::{HOT_ITEMS, ITEMS, Item, next_version, write_raw};
use crate::judge::Violation;
use crate::ledger::{Fate, Ledger, SECOND, now};
use crate::node::Node;

/// A later write would heal a lost invalidation before it is late, so a cold item rests this long.
const REST: i64 = 2 * SECOND;

/// The mark of a row that will be rolled back.
const DOOMED: i64 = -1;

pub async fn write_forever(node: Arc<Node>, mut random: Rng) {
    loop {
        node.judge.ledger.pause(random.i64(0..node.role.pace.write_pause)).await;
        let began = node.judge.begin();
        if let Err(error) = transact(&node, &mut random).await {
            node.judge.failed(began, "a transaction", &error);
        }
    }
}

async fn transact(node: &Node, random: &mut Rng) -> Result<()> {
    let ledger = &*node.judge.ledger;
    let db = node.db.with_policy(Policy::new().write_through(random.u8(..4) == 0));
    let mut tx = db.begin().await?;
    let change = Change::lock(ledger, &mut tx, random).await?;
    let doomed = random.u8(..8) == 0;
    let mut written = Vec::new();
    for &(id, version) in &change.versions {
        let item = Item::at(id, version, if doomed { DOOMED } else { change.attempt });
        written.push(item.clone());
        if node.role.outbox && random.u8(..4) == 0 {
            write_raw(&mut tx, id, item).await?;
        } else if random.u8(..64) == 0 {
            // Seldom, since a wide guard also hides the invalidations that were lost before it.
            write_raw(&mut tx, id, item).await?;
            tx.invalidate_model::<Item>();
        } else {
            write_typed(&mut tx, id, version, item, random).await?;
        }
        if random.u8(..16) == 0 {
            let mut savepoint = tx.savepoint().await?;
            write_typed(&mut savepoint, id, version + 1, Item::at(id, version + 1, DOOMED), random)
                .await?;
            savepoint.rollback().await?;
        }
    }
    if doomed || random.u8(..4) == 0 {
        let began = node.judge.begin();
        let seen = tx.get_many::<Item>(change.ids()).await?;
        if seen != written {
            node.judge.report(
                Violation::Unseen,
                began,
                format!("wrote {written:?}, read {seen:?}"),
            );
        }
    }
    if doomed {
        ledger.transactions[Fate::RolledBack as usize].add(1);
        return if random.bool() { tx.rollback().await } else { Ok(()) };
    }
    change.announce(ledger);
    let committed = tx.commit().await?;
    if let Some(aside) = &node.aside {
        aside.delete(change.ids()).await;
    }
    change.end(ledger, if committed.is_deferred() { Fate::Deferred } else { Fate::Returned });
    Ok(())
}

async fn write_typed(
    tx: &mut Tx<'_, Postgres>,
    id: i64,
    version: i64,
    item: Option<Item>,
    random: &mut Rng,
) -> Result<()> {
    let Some(item) = item else { return tx.delete::<Item>(id).await.map(drop) };
    let exists = Item::at(id, version - 1, 0).is_some();
    match random.u8(..3) {
        0 => tx.upsert(&item).await,
        _ if !exists => tx.insert(&item).await,
        1 => tx.update(&item).await,
        _ => tx.modify::<Item>(id, |row| *row = item).await,
    }
    .map(drop)
}

/// As a program that knows nothing of the cache.
pub async fn write_from_outside(ledger: &Ledger, pool: &PgPool, mut random: Rng) {
    loop {
        ledger.pause(random.i64(0..600)).await;
        let mut tx = pool.begin().await.unwrap();
        let change = Change::lock(ledger, &mut tx, &mut random).await.unwrap();
        for &(id, version) in &change.versions {
            write_raw(&mut tx, id, Item::at(id, version, change.attempt)).await.unwrap();
        }
        change.announce(ledger);
        tx.commit().await.unwrap();
        change.end(ledger, Fate::Outside);
    }
}

/// What one transaction writes.
struct Change {
    /// Ids, each with its new version.
    versions: Vec<(i64, i64)>,
    attempt: i64,
}

impl Change {
    /// Takes a hot item, a cold one, or one of each in that order, so nothing deadlocks.
    async fn lock(
        ledger: &Ledger,
        connection: &mut PgConnection,
        random: &mut Rng,
    ) -> sqlx::Result<Self> {
        let is_rested = |&id: &i64| {
            let log = ledger.item(id);
            log.write(log.latest.get()).fate() == Fate::Returned
                || log.announced.get() < now() - REST
        };
        let cold = Some(random.i64(HOT_ITEMS..ITEMS)).filter(is_rested);
        let hot = (cold.is_none() || random.bool()).then(|| random.i64(0..HOT_ITEMS));
        let mut versions = Vec::new();
        for id in hot.into_iter().chain(cold) {
            versions.push((id, next_version(connection, id).await?));
        }
        // Drawn under the locks, so of two attempts at a version the later has the higher number.
        Ok(Self { versions, attempt: ledger.attempts.add(1) })
    }

    fn ids(&self) -> Vec<i64> {
        self.versions.iter().map(|&(id, _)| id).collect()
    }

    /// From here on a read may see it.
    fn announce(&self, ledger: &Ledger) {
        for &(id, version) in &self.versions {
            let log = ledger.item(id);
            log.write(version).attempt.raise(self.attempt);
            log.announced.raise(now());
            log.latest.raise(version);
        }
        ledger.transactions[Fate::Unanswered as usize].add(1);
    }

    fn end(&self, ledger: &Ledger, fate: Fate) {
        let returned = now();
        for &(id, version) in &self.versions {
            let write = ledger.item(id).write(version);
            write.returned.set(returned);
            write.process.set(std::process::id().into());
            write.fate.set(fate as i64);
            ledger.note_landed(write);
        }
        ledger.transactions[Fate::Unanswered as usize].add(-1);
        ledger.transactions[fate as usize].add(1);
    }
}
