//! Transactions, through Larder and from outside, each entered in the ledger.

use std::sync::Arc;

use async_trait::async_trait;
use fastrand::Rng;
use larder::{Policy, Result, Tx, in_request};
use larder_tests::{Backend, each_database};
use sqlx::Pool;

use crate::database::{Database, next_version, write_item, write_place};
use crate::items::{Filter, HOT_ITEMS, ITEMS, Item, Owner, Place};
use crate::judge::Violation;
use crate::ledger::{Fate, Ledger, SECOND, now};
use crate::node::Node;

/// A later write would heal a lost invalidation before it is late, so a cold item rests this long.
const REST: i64 = 2 * SECOND;

/// The mark of a row that will be rolled back.
const DOOMED: i64 = -1;

pub async fn write_forever<DB: Writes>(node: Arc<Node<DB>>, mut random: Rng) {
    loop {
        node.judge.ledger.pause(random.i64(0..node.role.pace.write_pause)).await;
        let began = node.judge.begin();
        // MariaDB's locks on gaps can deadlock, whatever order the rows are taken in.
        if let Err(error) = in_request(DB::transact(&node, &mut random)).await
            && !error.is_retryable()
        {
            node.judge.failed(began, "a transaction", &error);
        }
    }
}

#[async_trait]
pub trait Writes: Database {
    async fn transact(node: &Node<Self>, random: &mut Rng) -> Result<()>;

    /// As a program that knows nothing of the cache.
    async fn write_from_outside(ledger: &Ledger, pool: &Pool<Self>, random: Rng);
}

each_database!(
    #[async_trait]
    impl Writes for DB {
        async fn transact(node: &Node<DB>, random: &mut Rng) -> Result<()> {
            let ledger = &*node.judge.ledger;
            let db = node.db.with_policy(Policy::new().write_through(random.u8(..4) == 0));
            let mut tx = db.begin().await?;
            let mut versions = Vec::new();
            for id in Change::pick(ledger, random) {
                versions.push((id, DB::integers_of(&mut tx, next_version(id)).await?[0]));
            }
            let change = Change::new(ledger, versions);
            let doomed = random.u8(..8) == 0;
            // For all its rows or none: Larder believes a transaction that names the rows of a table.
            let declares = random.u8(..4) == 0;
            let mut written = Vec::new();
            for &(id, version) in &change.versions {
                let item = Item::at(id, version, if doomed { DOOMED } else { change.attempt });
                written.push(item.clone());
                write(&mut tx, (id, version), item, node.role.captured, declares, random).await?;
                match Place::at(id, version) {
                    _ if !Place::changes_at(id, version) => {}
                    Some(place) => _ = tx.upsert(&place).await?,
                    None => _ = tx.delete::<Place>(id).await?,
                }
                if random.u8(..16) == 0 {
                    let mut savepoint = tx.savepoint().await?;
                    write_typed(
                        &mut savepoint,
                        id,
                        version + 1,
                        Item::at(id, version + 1, DOOMED),
                        random,
                    )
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
            change
                .end(ledger, if committed.is_deferred() { Fate::Deferred } else { Fate::Returned });
            // The request began before its commit, and must see it all the same.
            let began = node.judge.begin();
            for id in change.ids().into_iter().filter(|_| node.aside.is_none()) {
                let row = Vec::from_iter(node.db.repo::<Item>().get(id).await?.as_deref().cloned());
                if let Some((violation, detail)) = node.judge.check(began, Filter::Id(id), &row) {
                    node.judge.report(
                        violation,
                        began,
                        format!("its writer read {row:?}; {detail}"),
                    );
                }
            }
            Ok(())
        }

        async fn write_from_outside(ledger: &Ledger, pool: &Pool<DB>, mut random: Rng) {
            loop {
                ledger.pause(random.i64(0..600)).await;
                if let Err(error) = write_outside(ledger, pool, &mut random).await {
                    assert!(error.is_retryable(), "{error}");
                }
            }
        }
    }

    async fn write_outside(ledger: &Ledger, pool: &Pool<DB>, random: &mut Rng) -> Result<()> {
        let (mut tx, mut versions) = (pool.begin().await?, Vec::new());
        for id in Change::pick(ledger, random) {
            versions.push((id, DB::integers_of(&mut *tx, next_version(id)).await?[0]));
        }
        let change = Change::new(ledger, versions);
        for &(id, version) in &change.versions {
            let item = Item::at(id, version, change.attempt);
            DB::run_script(&mut tx, &write_item::<DB>(id, item.as_ref())).await?;
            if Place::changes_at(id, version) {
                DB::run_script(&mut tx, &write_place::<DB>(id, version)).await?;
            }
        }
        change.announce(ledger);
        tx.commit().await?;
        change.end(ledger, Fate::Outside);
        Ok(())
    }

    /// What invalidates the whole table is rare, since it also hides the invalidations that were lost before it.
    async fn write(
        tx: &mut Tx<'_, DB>,
        (id, version): (i64, i64),
        item: Option<Item>,
        is_captured: bool,
        declares: bool,
        random: &mut Rng,
    ) -> Result<()> {
        let sql = write_item::<DB>(id, item.as_ref());
        if item.is_none() && random.u8(..4) == 0 {
            tx.delete::<Owner>(id).await?;
            return tx.insert(&Owner { id }).await.map(drop);
        }
        match random.u8(..if is_captured { 8 } else { 24 }) {
            0 => DB::run_script(tx, &sql).await?,
            1 => drop(DB::integers_of(&mut *tx, sql).await?),
            _ => return write_typed(tx, id, version, item, random).await,
        }
        match random.u8(..8) {
            _ if !declares => {}
            0 => tx.invalidate_model::<Item>(),
            _ => tx.invalidate_row::<Item>(id),
        }
        Ok(())
    }

    async fn write_typed(
        tx: &mut Tx<'_, DB>,
        id: i64,
        version: i64,
        item: Option<Item>,
        random: &mut Rng,
    ) -> Result<()> {
        let Some(item) = item else { return tx.delete::<Item>(id).await.map(drop) };
        let exists = Item::at(id, version - 1, 0).is_some();
        match random.u8(..4) {
            0 => tx.upsert(&item).await,
            _ if !exists => tx.insert(&item).await,
            1 => tx.update(&item).await,
            2 => {
                let replace = |row: &mut Item| {
                    *row = item;
                    Ok(())
                };
                tx.try_modify::<Item, larder::Error>(id, replace).await
            }
            _ => tx.modify::<Item>(id, |row| *row = item).await,
        }
        .map(drop)
    }
);

/// What one transaction writes.
struct Change {
    /// Ids, each with its new version.
    versions: Vec<(i64, i64)>,
    attempt: i64,
}

impl Change {
    /// Takes a hot item, a cold one, or one of each in that order, so nothing deadlocks.
    fn pick(ledger: &Ledger, random: &mut Rng) -> Vec<i64> {
        let is_rested = |&id: &i64| {
            let log = ledger.item(id);
            log.write(log.latest.get()).fate() == Fate::Returned
                || log.announced.get() < now() - REST
        };
        let cold = Some(random.i64(HOT_ITEMS..ITEMS)).filter(is_rested);
        let hot = (cold.is_none() || random.bool()).then(|| random.i64(0..HOT_ITEMS));
        hot.into_iter().chain(cold).collect()
    }

    /// Made under the locks, so of two attempts at a version the later has the higher number.
    fn new(ledger: &Ledger, versions: Vec<(i64, i64)>) -> Self {
        Self { versions, attempt: ledger.attempts.add(1) }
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
