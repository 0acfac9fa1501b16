//! What is to be invalidated, in a transaction or outside one, and what that came to.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use larder_core::guard::{Guard, TableGuards};
use larder_core::model::Model;
use larder_core::model::family::guard_of;
use larder_core::read::{note_deferred_commit, renew_request};
use larder_core::{AsKey, Cached, ErrorKind, KeyText, Result, Tag};

use super::{Client, Database, Node};
use crate::catalog::TableName;
use crate::dialect::outbox::insert_guards;
use crate::dialect::{Dialect, Pooled, in_time};
use crate::schema::{Changes, MOST_ROWS, Plan, Schema, Table};

/// The commit has succeeded by then, and must not wait long for a connection.
const RECORD_TIMEOUT: Duration = Duration::from_secs(2);

/// What a commit did to the cache.
#[derive(Clone, Debug, Default)]
pub struct Committed {
    guards: Vec<Guard>,
    deferred: bool,
}

impl Committed {
    /// Whether Redis was out of reach. The commit stands: this node sees it at once, and the
    /// others within a second, unless the [outbox](crate::DbBuilder::outbox) is off.
    pub fn is_deferred(&self) -> bool {
        self.deferred
    }

    /// The names of the guards that it deleted, in no order. They hold ids and indexed values.
    pub fn guards(&self) -> impl ExactSizeIterator<Item = &str> {
        self.guards.iter().map(Guard::name)
    }
}

#[derive(Default)]
pub(crate) struct Invalidations {
    pub changes: Changes,
    /// Tables with a write that failed or was dropped before its change was known.
    pub unfinished: Vec<Arc<Table>>,
    /// The wide guards of the tables that the application has spoken for, once those are named.
    pub declared: HashSet<Guard>,
    /// Explicit invalidations, whose guards take the catalogue to name.
    rows: Vec<(&'static Model, KeyText)>,
    tables: HashSet<TableName>,
}

impl Invalidations {
    pub fn of(declare: impl FnOnce(&mut Self)) -> Self {
        let mut invalidations = Self::default();
        declare(&mut invalidations);
        invalidations
    }

    pub fn add_key<T: Tag>(&mut self, key: &T) {
        self.changes.add_key(T::family().guard(), guard_of(key));
    }

    pub fn add_family<T: Tag>(&mut self) {
        self.changes.add([T::family().guard()]);
    }

    pub fn add_row<M: Cached>(&mut self, id: impl AsKey<M::Id>) {
        self.add_row_of(M::model(), KeyText::spelled(|out| id.spell_key(out)));
    }

    pub fn add_model<M: Cached>(&mut self) {
        self.add_table(TableName::of(M::model()));
    }

    pub fn add_table(&mut self, table: TableName) {
        self.tables.insert(table);
    }

    pub fn add_everything(&mut self) {
        self.changes.add([Guard::namespace()]);
    }

    /// For a new savepoint.
    pub fn branch(&self) -> Self {
        Self { changes: self.changes.branch(), ..Self::default() }
    }

    /// Takes over those of a savepoint.
    pub fn merge(&mut self, branch: Self) {
        self.changes.merge(branch.changes);
        self.unfinished.extend(branch.unfinished);
        branch.rows.into_iter().for_each(|(model, id)| self.add_row_of(model, id));
        self.tables.extend(branch.tables);
    }

    /// Turns into `changes` all that concerns tables which have been described. False if more is left.
    fn name_known_guards(&mut self, schema: &Schema) -> bool {
        let Self { changes, unfinished, declared, rows, tables } = self;
        unfinished.drain(..).for_each(|table| changes.add(table.wide_guards()));
        rows.retain(|(model, id)| {
            schema
                .known_plan(model)
                .map(|plan| add_unseen_change(changes, declared, &plan, id))
                .is_none()
        });
        tables.retain(|name| {
            // A query may have described a view or a partition, whose guards no entry carries.
            let table =
                schema.known_table(name).and_then(|it| schema.require_table(name, Some(it)).ok());
            table.map(|table| add_whole(changes, declared, &table)).is_none()
        });
        rows.is_empty() && tables.is_empty()
    }

    /// Turns everything into `changes`.
    pub async fn name_guards<DB: Dialect>(
        &mut self,
        schema: &Schema,
        connection: &mut DB::Connection,
    ) -> Result<()> {
        self.name_known_guards(schema);
        for (model, id) in &self.rows {
            let plan = schema.plan_on::<DB>(connection, model).await?;
            add_unseen_change(&mut self.changes, &mut self.declared, &plan, id);
        }
        for table in &self.tables {
            let table = Box::pin(schema.table_on::<DB>(connection, table)).await?;
            add_whole(&mut self.changes, &mut self.declared, &table);
        }
        Ok(())
    }

    fn add_row_of(&mut self, model: &'static Model, id: KeyText) {
        if self.rows.len() < MOST_ROWS {
            self.rows.push((model, id));
        } else {
            self.add_table(TableName::of(model));
        }
    }
}

fn add_whole(changes: &mut Changes, declared: &mut HashSet<Guard>, table: &Table) {
    declared.insert(table.whole.clone());
    changes.add(table.wide_guards());
}

fn add_unseen_change(
    changes: &mut Changes,
    declared: &mut HashSet<Guard>,
    plan: &Plan,
    id: &KeyText,
) {
    declared.insert(plan.table.whole.clone());
    changes.add_within(&plan.table, || Some(plan.guards_of_unseen_change(id)));
}

impl<DB: Dialect> Node<DB> {
    /// Runs a commit in a task of its own, which no caller can cut short and a shutdown waits for.
    pub async fn run_to_end(
        &self,
        commit: impl Future<Output = Result<Committed>> + Send + 'static,
    ) -> Result<Committed> {
        let ended = self.engine.commits().spawn(commit).await;
        // It may have relied on another node's commit, or on that node's relay.
        renew_request();
        let committed = ended.map_err(|error| {
            ErrorKind::UnknownCommit
                .caused_by("the commit was cut short and may have landed", error)
        })??;
        if committed.deferred {
            note_deferred_commit();
        }
        Ok(committed)
    }

    /// Invalidates what has been committed, for every key in the record. False if that is deferred.
    pub async fn invalidate(&self, changes: &mut Changes) -> bool {
        let (engine, schema, guards) = (&self.engine, &self.database.schema, changes.guards());
        let tables = schema.record.tables_to_compare(&guards);
        let keys = Vec::from_iter(tables.iter().map(TableGuards::keys));
        let tokens = engine.invalidate_and_read(&guards, &keys).await;
        let is_checked = match &tokens {
            Some(tokens) => schema.record.has_stamps(&tables, tokens),
            // The outbox row says which record it followed.
            None => self.relay.is_some() || tables.is_empty(),
        };
        let mut missed = Vec::new();
        if !is_checked && let Err(error) = Box::pin(self.restamp(tables)).await {
            tracing::warn!(%error, "cannot read the record of keys; invalidating everything");
            missed.push(Guard::namespace());
        }
        missed.extend(schema.record.missed(changes));
        if missed.is_empty() {
            return tokens.is_some();
        }
        schema.follow_record();
        changes.add(missed.iter().cloned());
        engine.invalidate(&missed).await && tokens.is_some()
    }

    async fn restamp(&self, tables: Vec<TableGuards>) -> Result<()> {
        let Database { pool, schema, .. } = &*self.database;
        let through_pool = async {
            let mut connection = Pooled::acquire(pool).await?;
            let read = schema.record.read::<DB>(&mut connection).await;
            connection.release(read)
        };
        let read = async {
            match &self.relay {
                Some(relay) if in_time(RECORD_TIMEOUT, relay.read_record()).await.is_ok() => Ok(()),
                _ => in_time(RECORD_TIMEOUT, through_pool).await,
            }
        };
        // Those who wait for a turn must not each add their own wait to it.
        in_time(3 * RECORD_TIMEOUT, schema.record.restamp(tables, &self.engine, read)).await
    }

    /// Follows the invalidation of these guards. Once it returns, no node serves what they covered.
    pub async fn settle(&self, guards: Vec<Guard>, delivered: bool) -> Committed {
        if delivered && !guards.is_empty() {
            self.wait_out_trust().await;
        }
        Committed { guards, deferred: !delivered }
    }

    async fn wait_out_trust(&self) {
        self.engine.settle().await;
        if let Some(presence) = &self.presence {
            presence.confirm().await;
        }
    }
}

impl<DB: Dialect> Client<DB> {
    /// Invalidates with no transaction, so it needs the database only if Redis is out of reach or
    /// a table has not been described yet.
    pub async fn invalidate_now(&self, mut invalidations: Invalidations) -> Result<Committed> {
        let (node, database) = (self.node.clone(), self.database());
        let invalidate = async move {
            if !invalidations.name_known_guards(&database.schema) {
                let mut connection = database.connect().await?;
                let named =
                    invalidations.name_guards::<DB>(&database.schema, &mut connection).await;
                connection.release(named)?;
            }
            let changes = &mut invalidations.changes;
            let payload = node.database.schema.record.payload(changes);
            let delivered = node.invalidate(changes).await;
            if let Some((relay, payload)) = node.relay.as_ref().zip(payload).filter(|_| !delivered)
            {
                let row = insert_guards(&relay.tables.outbox, &payload)?;
                let mut connection = Pooled::acquire(&node.database.pool).await?;
                let inserted = DB::execute(&mut connection, row).await;
                connection.release(inserted)?;
            }
            Ok(node.settle(changes.guards(), delivered).await)
        };
        self.node.run_to_end(invalidate).await
    }

    pub async fn catch_up(&self) -> Result<Committed> {
        let no_outbox = "`catch_up` needs the outbox; call `larder::migrate`, install `Capture` and leave `outbox` on";
        let relay = self.node.relay.clone().ok_or_else(|| ErrorKind::Setup.error(no_outbox))?;
        let node = self.node.clone();
        let catch_up = async move {
            let delivered = relay.catch_up().await?;
            // Also if the outbox was empty: another node may have relayed its rows just now.
            node.wait_out_trust().await;
            Ok(Committed { guards: Vec::new(), deferred: !delivered })
        };
        self.node.run_to_end(catch_up).await
    }
}
