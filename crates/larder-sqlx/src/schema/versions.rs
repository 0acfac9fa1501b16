//! Invalidates a table whose rows a migration may have changed, once for all nodes.
//!
//! The node that does it leaves a guard in Redis that is named after the table's version. So one that
//! starts after the migration can tell too, though it never saw the version before.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use larder_core::Engine;
use larder_core::guard::Guard;
use parking_lot::Mutex;

use super::KeyRecord;
use crate::catalog::{TableName, Version};

/// After this, a node that starts invalidates the table once more.
const REMEMBERED_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Bounded by the tables in the database.
pub(super) struct Versions {
    pub engine: Arc<Engine>,
    /// The version of each table's rows that the cache is known to be right for.
    seen: Mutex<HashMap<TableName, u64>>,
}

/// A version that this node has not seen.
struct Unseen {
    version: Guard,
    guards: Vec<Guard>,
    /// Whether the node has seen another, and may hold local copies from then.
    is_change: bool,
}

impl Versions {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, seen: Mutex::default() }
    }

    pub fn tables(&self) -> Vec<TableName> {
        self.seen.lock().keys().cloned().collect()
    }

    pub async fn note(&self, versions: &[&Version], record: &KeyRecord) {
        let unseen =
            Vec::from_iter(versions.iter().filter_map(|version| self.unseen(version, record)));
        if !unseen.is_empty() {
            self.invalidate(unseen).await;
            self.seen.lock().extend(versions.iter().map(|it| (it.table.clone(), it.of_rows)));
        }
    }

    pub async fn note_dropped(&self, table: &TableName) {
        self.engine.invalidate(&table.guards_of_migration()).await;
        self.seen.lock().remove(table);
    }

    fn unseen(
        &self,
        Version { table, of_rows, .. }: &Version,
        record: &KeyRecord,
    ) -> Option<Unseen> {
        let earlier = self.seen.lock().get(table).copied();
        (earlier != Some(*of_rows)).then(|| {
            let mut guards =
                [table.guards_of_migration(), record.families(&table.guards())].concat();
            // The table may come back to that version.
            guards.extend(earlier.map(|earlier| table.guards().version(earlier)));
            Unseen {
                version: table.guards().version(*of_rows),
                guards,
                is_change: earlier.is_some(),
            }
        })
    }

    async fn invalidate(&self, unseen: Vec<Unseen>) {
        let asked = unseen.iter().flat_map(|it| [&it.version].into_iter().chain(&it.guards));
        let mut have_tokens =
            self.engine.have_tokens(&Vec::from_iter(asked.cloned())).await.map(Vec::into_iter);
        let (mut due, mut versions) = (Vec::new(), Vec::new());
        for Unseen { version, guards, is_change } in unseen {
            let (is_done, is_cached) = match &mut have_tokens {
                Some(found) => (
                    found.next() == Some(true),
                    found.take(guards.len()).filter(|&it| it).count() > 0,
                ),
                None => (false, self.engine.uses_redis()),
            };
            if !is_done {
                versions.push(version);
                // Nodes that start together on an empty Redis must not undo each other's first loads.
                due.extend(guards.into_iter().filter(|_| is_change || is_cached));
            }
        }
        if self.engine.invalidate(&due).await && !versions.is_empty() {
            self.engine.mint(versions, REMEMBERED_FOR).await;
        }
    }
}
