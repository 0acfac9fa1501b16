//! The tables as scopes find them. A role and a `search_path` decide what a name means, so each
//! [kind](Scope::kind) of scope has its own descriptions.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Instant;

use foldhash::fast::RandomState;
use larder_core::Result;
use larder_core::guard::Guard;
use parking_lot::Mutex;
use sqlx::Pool;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_64;

use super::{Schema, Statement, Table};
use crate::dialect::{Dialect, Pooled};
use crate::scope::Scope;

/// Past either of these, the kinds that were used least recently are forgotten.
const MOST_KINDS: usize = 2_000;
const MOST_TABLES: usize = 20_000;

/// What sets the schema of one kind of scope apart.
pub(super) struct Scoped {
    pub kind: Scope,
    pub for_catalogue: Scope,
    /// Carried by its entries, and deleted when this node stops watching its names.
    guard: Guard,
    /// Keeps its statements apart from those of any other, also of an earlier one of its kind.
    pub seed: u64,
    models_checked: OnceCell<()>,
}

/// Each with the time of its last miss or transaction.
#[derive(Default)]
pub(super) struct ByScope(Mutex<HashMap<Scope, (Arc<Schema>, Instant)>>);

impl ByScope {
    pub fn all(&self) -> Vec<Arc<Schema>> {
        self.0.lock().values().map(|(schema, _)| schema.clone()).collect()
    }

    pub fn forget_past_limit(&self) {
        let mut kinds = self.0.lock();
        let size = |schema: &Schema| schema.tables.read().len();
        let mut tables: usize = kinds.values().map(|(schema, _)| size(schema)).sum();
        while tables > MOST_TABLES
            && let Some(forgotten) = take_oldest(&mut kinds)
        {
            tables = tables.saturating_sub(size(&forgotten));
            forgotten.abandon();
        }
    }
}

/// Not one that a load or a transaction holds, which relies on its being watched.
fn take_oldest(kinds: &mut HashMap<Scope, (Arc<Schema>, Instant)>) -> Option<Arc<Schema>> {
    let unused = kinds.iter().filter(|(_, (schema, _))| Arc::strong_count(schema) == 1);
    let oldest = unused.min_by_key(|(_, (_, used))| *used)?.0.clone();
    kinds.remove(&oldest).map(|(schema, _)| schema)
}

impl Schema {
    pub fn in_scope(&self, scope: &Scope) -> Arc<Self> {
        let (kind, mut kinds) = (scope.kind(), self.by_scope.0.lock());
        if let Some((schema, used)) = kinds.get_mut(&kind) {
            *used = Instant::now();
            return schema.clone();
        }
        while kinds.len() >= MOST_KINDS
            && let Some(forgotten) = take_oldest(&mut kinds)
        {
            forgotten.abandon();
        }
        let schema = Arc::new(self.sibling(kind.clone()));
        kinds.insert(kind, (schema.clone(), Instant::now()));
        schema
    }

    fn sibling(&self, kind: Scope) -> Self {
        let spelled = Vec::from_iter(kind.settings().flat_map(<[&str; 2]>::from)).join("\0");
        let guard = Guard::of_scopes(xxh3_64(spelled.as_bytes()));
        let seed = RandomState::default().hash_one(&kind);
        let (schemas, families, tables, retired, plans, describing) = Default::default();
        Self {
            scoped: Some(Scoped {
                for_catalogue: kind.for_catalogue(),
                kind,
                guard,
                seed,
                models_checked: OnceCell::new(),
            }),
            by_scope: ByScope::default(),
            versions: self.versions.clone(),
            record: self.record.clone(),
            next_announcement: self.next_announcement.clone(),
            report: self.report.clone(),
            history: self.history.clone(),
            statements: self.statements.clone(),
            functions: self.functions.clone(),
            built_in: self.built_in.clone(),
            schemas,
            families,
            tables,
            retired,
            plans,
            describing,
            ..*self
        }
    }

    fn abandon(&self) {
        self.outdate_all();
        if let Some((versions, guard)) = self.versions.as_ref().zip(self.guard()) {
            let engine = versions.engine.clone();
            versions.engine.spawn_service(async move { _ = engine.invalidate(&[guard]).await });
        }
    }

    /// Carried by every entry whose guards it has chosen.
    pub fn guard(&self) -> Option<Guard> {
        self.scoped.as_ref().map(|scoped| scoped.guard.clone())
    }

    /// A comment to end the application's SQL with. Postgres keeps a prepared statement on its old table when
    /// another takes the name over, and fails it if another tenant's table has other types.
    pub fn comment<DB: Dialect>(&self) -> Option<String> {
        if !DB::HAS_SCOPES || self.scoped.is_none() && self.schemas.read().len() < 2 {
            return None;
        }
        let with_path = self.scoped.as_ref().filter(|it| it.kind.path().is_some());
        let (seed, revision) = (with_path.map_or(0, |it| it.seed), self.revision());
        (seed != 0 || revision != 0).then(|| format!("\n/* larder {seed:x} {revision} */"))
    }

    /// [`check_models`](Self::check_models), once for a kind of scope.
    pub async fn check_models_in_scope<DB: Dialect>(&self, pool: &Pool<DB>) -> Result<()> {
        let Some(scoped) = &self.scoped else { return Ok(()) };
        let check = || {
            Box::pin(async {
                let mut connection = self.connect(pool).await?;
                let checked = self.check_models::<DB>(&mut connection).await;
                connection.release(checked)
            })
        };
        scoped.models_checked.get_or_try_init(check).await.copied()
    }

    /// A connection on which names mean what they do for this schema.
    pub(super) async fn connect<DB: Dialect>(&self, pool: &Pool<DB>) -> Result<Pooled<DB>> {
        Pooled::acquire_in(pool, self.scoped.as_ref().map(|it| &it.for_catalogue)).await
    }

    /// What reads all of the table, if a scope sees it through policies. Its first use is of the table itself.
    pub async fn policies<DB: Dialect>(
        &self,
        pool: &Pool<DB>,
        table: &Table,
    ) -> Result<Option<Arc<Statement>>> {
        if !(table.is_scoped && table.catalog.row_security_applies) {
            return Ok(None);
        }
        let name = table.catalog.table_name();
        let statement =
            self.statement(pool, &format!("SELECT 1 FROM {}", name.quoted::<DB>())).await?;
        if statement.is_first_use() {
            statement.tables().for_each(|table| self.report.note_use(table));
            if let Some(cause) = statement.uncached_because() {
                self.report.note_cause(format!("{} in a scope", name.plain()), Some(cause));
            }
        }
        Ok(Some(statement))
    }
}
