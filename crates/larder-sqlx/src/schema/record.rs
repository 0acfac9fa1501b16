//! The record: the keys that any program reads each table by, kept in `larder_meta`. Nodes only add to it.
//!
//! Record-first: a reader commits a key, deletes the table's keys guard, and only then relies on it.
//! Compare-after-commit: a writer stamps that guard before it reads the record, and compares it after
//! COMMIT. If it has changed, the writer reads the record again, and invalidates a table whose keys it
//! did not all follow.
//!
//! Without Redis, a node is its own only writer, and the record is in its memory.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use larder_core::guard::{Guard, TableGuards};
use larder_core::store::Token;
use larder_core::task::Turns;
use larder_core::{Engine, ErrorKind, Result};
use parking_lot::RwLock;
use sqlx::Pool;
use xxhash_rust::xxh3::xxh3_128;

use super::changes::{Changes, Followed};
use super::keys::{TableKey, TableKeys};
use crate::dialect::outbox::{Written, guards_payload};
use crate::dialect::{Dialect, Pooled, Sql};

/// Begins the name of each of its rows. The number is their format.
const PREFIX: &str = "keys1:";

const ROWS_PER_STATEMENT: usize = 256;

/// Bounded by the keys that programs have had.
#[derive(Default)]
pub(crate) struct KeyRecord {
    /// The quoted name of `larder_meta`, if other nodes share the record.
    meta: Option<String>,
    /// Whether every writer follows it. Release 0.1 does not.
    is_followed: AtomicBool,
    /// Whether there is one that this node may not read, so that it can follow no key for certain.
    is_unreadable: AtomicBool,
    /// Whether rows that this node had seen are gone.
    has_loss: AtomicBool,
    state: RwLock<State>,
    restamps: Turns,
}

#[derive(Default)]
struct State {
    tables: HashMap<TableGuards, Recorded>,
    /// How many rows `larder_meta` had before the last read of it.
    rows: i64,
    /// For each table that this node writes, what its keys guard held before a read of the record.
    stamps: HashMap<TableGuards, Option<Token>>,
    /// What this node may rely on.
    announced: HashSet<(TableGuards, TableKey)>,
}

#[derive(Default)]
struct Recorded {
    keys: TableKeys,
    /// Of the keys, in any order.
    version: u64,
}

impl State {
    fn add(&mut self, table: TableGuards, key: TableKey) {
        let hash = xxh3_128(value_of(&table, &key).as_bytes()) as u64;
        let recorded = self.tables.entry(table).or_default();
        if recorded.keys.insert(key) {
            recorded.version = recorded.version.wrapping_add(hash);
        }
    }

    fn all(&self) -> HashSet<(TableGuards, TableKey)> {
        let tables = self.tables.iter();
        tables
            .flat_map(|(table, it)| it.keys.iter().map(|key| (table.clone(), key.clone())))
            .collect()
    }

    fn version(&self, table: &TableGuards) -> u64 {
        self.tables.get(table).map_or(0, |recorded| recorded.version)
    }
}

fn value_of(table: &TableGuards, key: &TableKey) -> String {
    serde_json::json!([table.spelling(), key]).to_string()
}

fn parse(value: &str) -> Option<(TableGuards, TableKey)> {
    let (table, key): (String, serde_json::Value) = serde_json::from_str(value).ok()?;
    let known = serde::Deserialize::deserialize(&key);
    Some((
        TableGuards::spelled(&table),
        known.unwrap_or_else(|_| TableKey::Unknown(key.to_string())),
    ))
}

/// Adds rows to `larder_meta`, but for those that it has.
pub(crate) fn insert_rows<DB: Dialect>(meta: &str, rows: &[(String, String)]) -> Result<Sql<DB>> {
    let mut sql = Sql::new(format!("INSERT INTO {meta} (name, value) VALUES "));
    for (at, (name, value)) in rows.iter().enumerate() {
        sql.separate(at, ", ").push("(").bind_text(name)?.push(", ").bind_text(value)?.push(")");
    }
    sql.push(&DB::unless_taken(&["name"]));
    Ok(sql)
}

impl KeyRecord {
    /// One that no other node shares.
    pub fn in_memory(is_followed: bool) -> Self {
        Self { is_followed: is_followed.into(), ..Self::default() }
    }

    pub async fn open<DB: Dialect>(connection: &mut DB::Connection, meta: &str) -> Result<Self> {
        let record = Self { meta: Some(meta.to_owned()), ..Self::default() };
        record.read::<DB>(connection).await?;
        Ok(record)
    }

    pub fn is_shared(&self) -> bool {
        self.meta.is_some()
    }

    /// Whether this node has Redis, and has found no `larder_meta` so far.
    pub fn is_absent(&self) -> bool {
        !(self.is_shared() || self.is_followed() || self.is_unreadable.load(SeqCst))
    }

    pub fn set_unreadable(&self) {
        self.is_unreadable.store(true, SeqCst);
    }

    pub(super) fn take_loss(&self) -> bool {
        self.has_loss.swap(false, SeqCst)
    }

    pub fn is_followed(&self) -> bool {
        self.is_followed.load(SeqCst)
    }

    pub fn set_followed(&self) {
        self.is_followed.store(true, SeqCst);
    }

    pub fn keys(&self, table: &TableGuards) -> TableKeys {
        self.state.read().tables.get(table).map(|it| it.keys.clone()).unwrap_or_default()
    }

    /// Whether it has a key of the table that is not among these.
    pub fn has_more(&self, table: &TableGuards, keys: &TableKeys) -> bool {
        self.state.read().tables.get(table).is_some_and(|it| !it.keys.is_subset(keys))
    }

    /// The connection must be in no transaction, whose snapshot could be old.
    pub async fn read<DB: Dialect>(&self, connection: &mut DB::Connection) -> Result<()> {
        let Some(meta) = &self.meta else { return Ok(()) };
        let count = DB::fetch(connection, Sql::new(format!("SELECT count(*) FROM {meta}"))).await?;
        let count = count.first().map_or(Ok(0), |row| DB::integer(row, 0))?;
        if count != self.state.read().rows {
            let before = self.state.read().all();
            let select = format!("SELECT value FROM {meta} WHERE name LIKE '{PREFIX}%'");
            let rows = DB::fetch(connection, Sql::new(select)).await?;
            let values: Vec<_> = rows.iter().map(|row| DB::text(row, 0)).collect::<Result<_>>()?;
            let found =
                HashSet::from_iter(values.iter().flatten().filter_map(|value| parse(value)));
            let mut state = self.state.write();
            if !before.is_subset(&found) {
                let kept = &state.all() - &before;
                (state.tables, state.announced) = Default::default();
                kept.into_iter().for_each(|(table, key)| state.add(table, key));
                self.has_loss.store(true, SeqCst);
            }
            found.into_iter().for_each(|(table, key)| state.add(table, key));
            state.rows = count;
        }
        Ok(())
    }

    pub(super) fn unannounced(
        &self,
        keys: impl IntoIterator<Item = (TableGuards, TableKey)>,
    ) -> Vec<(TableGuards, TableKey)> {
        let announced = &self.state.read().announced;
        keys.into_iter().filter(|key| !announced.contains(key)).collect()
    }

    /// Once this has succeeded, the node may rely on the keys.
    ///
    /// It deletes the guards for keys that are there already too: their node may have died before it could.
    pub(super) async fn announce<DB: Dialect>(
        &self,
        pool: &Pool<DB>,
        engine: &Engine,
        keys: Vec<(TableGuards, TableKey)>,
    ) -> Result<()> {
        if let Some(meta) = self.meta.as_ref().filter(|_| !keys.is_empty()) {
            let is_new = |(table, key): &&(TableGuards, TableKey)| !self.keys(table).contains(key);
            let values = keys.iter().filter(is_new).map(|(table, key)| value_of(table, key));
            let name = |value: &String| format!("{PREFIX}{:032x}", xxh3_128(value.as_bytes()));
            let mut rows = Vec::from_iter(values.map(|value| (name(&value), value)));
            // In one order on every node, so that two do not deadlock.
            rows.sort();
            for rows in rows.chunks(ROWS_PER_STATEMENT) {
                let mut connection = Pooled::acquire(pool).await?;
                let inserted = DB::execute(&mut connection, insert_rows(meta, rows)?).await;
                connection.release(inserted)?;
            }
            let guards = HashSet::<Guard>::from_iter(keys.iter().map(|(table, _)| table.keys()));
            if !engine.try_invalidate(&Vec::from_iter(guards)).await {
                return Err(ErrorKind::Overloaded.error("Redis did not delete a keys guard"));
            }
        }
        let mut state = self.state.write();
        for (table, key) in keys {
            state.add(table.clone(), key.clone());
            state.announced.insert((table, key));
        }
        Ok(())
    }

    /// The tables whose keys guards have to be compared after these guards are deleted.
    pub fn tables_to_compare(&self, guards: &[Guard]) -> Vec<TableGuards> {
        guards.iter().filter(|_| self.is_shared()).filter_map(TableGuards::changed_by).collect()
    }

    /// Whether the keys guards still hold this node's stamps, so that it knows the tables' records.
    pub fn has_stamps(&self, tables: &[TableGuards], tokens: &[Option<Token>]) -> bool {
        let stamps = &self.state.read().stamps;
        let is_same = |(table, token)| Option::is_some(token) && stamps.get(table) == Some(token);
        tables.len() == tokens.len() && tables.iter().zip(tokens).all(is_same)
    }

    /// Stamps the keys guards, of these tables too, and then has `read` call [`read`](Self::read). Callers
    /// that wait together share one turn.
    pub async fn restamp(
        &self,
        tables: Vec<TableGuards>,
        engine: &Engine,
        read: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        tables
            .into_iter()
            .for_each(|table| _ = self.state.write().stamps.entry(table).or_default());
        if !self.is_shared() {
            return Ok(());
        }
        let restamp = async {
            let tables = Vec::from_iter(self.state.read().stamps.keys().cloned());
            // They are wide, and have no expiry.
            let tokens =
                engine.mint(tables.iter().map(TableGuards::keys).collect(), Duration::ZERO).await;
            read.await?;
            let stamps = tables.into_iter().zip(tokens.into_iter().flatten().map(Some));
            self.state.write().stamps.extend(stamps);
            Ok(())
        };
        self.restamps.take(restamp).await
    }

    /// What these changes lack, for the keys that this node knows of by now.
    pub fn missed(&self, changes: &Changes) -> Vec<Guard> {
        let (state, mut missed) = (self.state.read(), Vec::new());
        for table in changes.tables() {
            missed.extend(self.is_unreadable.load(SeqCst).then(|| table.whole()));
            let Some(recorded) = state.tables.get(&table) else { continue };
            let is_behind = changes.followed(&table).any(|followed| match followed {
                Followed::Keys(keys) => !recorded.keys.is_subset(keys),
                Followed::Version(version) => *version != recorded.version,
                Followed::OwnModels => self.is_followed(),
            });
            missed.extend(is_behind.then(|| table.whole()));
            if is_behind || changes.has(&table.whole()) || changes.has(&table.lookups()) {
                missed.extend(recorded.keys.iter().filter_map(TableKey::family));
            }
        }
        missed.retain(|guard| !changes.has(guard));
        missed
    }

    /// The families of the table's declared keys.
    pub fn families(&self, table: &TableGuards) -> Vec<Guard> {
        self.keys(table).iter().filter_map(TableKey::family).collect()
    }

    /// The outbox row of these changes, which it completes. `None` if there are none.
    pub fn payload(&self, changes: &mut Changes) -> Option<String> {
        let under =
            |table: TableGuards| Written { version: self.state.read().version(&table), table };
        // The versions come first, since the record may grow meanwhile.
        let written = Vec::from_iter(changes.tables().map(under));
        changes.add(self.missed(changes));
        Some(changes.guards()).filter(|it| !it.is_empty()).map(|it| guards_payload(&it, &written))
    }
}
