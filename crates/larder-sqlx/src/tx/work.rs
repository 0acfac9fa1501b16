//! What a transaction owes once it commits.

use std::any::{Any, TypeId};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use larder_core::family::guard_of;
use larder_core::guard::Guard;
use larder_core::model::Model;
use larder_core::{AsKey, Cached, KeyText, Result, Tag};

use super::save::EarlySave;
use crate::changes::{Changes, MOST_ROWS};
use crate::db::Db;
use crate::dialect::Dialect;
use crate::repo::Repo;
use crate::schema::{Plan, Schema, Table, TableName};
use crate::stored::Stored;

pub(super) type Hook = BoxFuture<'static, ()>;

pub(crate) struct Work<DB: Dialect> {
    pub(super) changes: Changes,
    /// Tables with a write that failed or was dropped before its change was known.
    pub(super) unfinished: Vec<Arc<Table>>,
    /// Explicit invalidations, whose guards take the catalogue to name.
    rows: Vec<(&'static Model, KeyText)>,
    tables: HashSet<TableName>,
    pub(super) write_through: HashMap<TypeId, Box<dyn Refill<DB>>>,
    pub(super) hooks: Vec<Hook>,
    /// Set while a savepoint begins or ends, and for good if that does not finish.
    pub(super) interrupted: bool,
    pub(super) early_save: EarlySave,
}

impl<DB: Dialect> Default for Work<DB> {
    fn default() -> Self {
        let (changes, unfinished, rows, tables, write_through, hooks, early_save) =
            Default::default();
        Self {
            changes,
            unfinished,
            rows,
            tables,
            write_through,
            hooks,
            interrupted: false,
            early_save,
        }
    }
}

impl<DB: Dialect> Work<DB> {
    pub fn invalidate<T: Tag>(&mut self, key: &T) {
        self.changes.add_key(T::family().guard(), guard_of(key));
    }

    pub fn invalidate_family<T: Tag>(&mut self) {
        self.changes.add([T::family().guard()]);
    }

    pub fn invalidate_row<M: Cached>(&mut self, id: impl AsKey<M::Id>) {
        self.add_row(M::model(), KeyText::spelled(|out| id.spell_key(out)));
    }

    pub fn invalidate_model<M: Cached>(&mut self) {
        self.invalidate_table(TableName::of(M::model()));
    }

    pub fn invalidate_table(&mut self, table: TableName) {
        self.tables.insert(table);
    }

    pub fn invalidate_all(&mut self) {
        self.changes.add([Guard::namespace()]);
    }

    /// Has the commit read this row back into the cache.
    pub(super) fn write_through<M: Stored<DB>>(&mut self, id: M::Id) {
        self.add_refill(TypeId::of::<M>(), Box::new(Ids::<M>(vec![id])));
    }

    /// The work of a new savepoint.
    pub(super) fn branch(&self) -> Self {
        Self { changes: self.changes.branch(), ..Self::default() }
    }

    /// Takes over the work of a savepoint, and returns its hooks.
    pub(super) fn absorb(&mut self, inner: Self) -> Vec<Hook> {
        self.changes.merge(inner.changes);
        self.unfinished.extend(inner.unfinished);
        inner.rows.into_iter().for_each(|(model, id)| self.add_row(model, id));
        self.tables.extend(inner.tables);
        inner.write_through.into_iter().for_each(|(model, refill)| self.add_refill(model, refill));
        inner.hooks
    }

    /// Turns into `changes` all that concerns tables which have been described. False if more is left.
    pub(super) fn name_known_guards(&mut self, schema: &Schema) -> bool {
        let Self { changes, unfinished, rows, tables, .. } = self;
        unfinished.drain(..).for_each(|table| changes.add(table.wide_guards()));
        rows.retain(|(model, id)| {
            schema.known_plan(model).map(|plan| add_unseen_change(changes, &plan, id)).is_none()
        });
        tables.retain(|name| {
            schema.known_table(name).map(|table| changes.add(table.wide_guards())).is_none()
        });
        rows.is_empty() && tables.is_empty()
    }

    /// Turns everything into `changes`.
    pub(super) async fn name_guards(
        &mut self,
        schema: &Schema,
        connection: &mut DB::Connection,
    ) -> Result<()> {
        self.name_known_guards(schema);
        for (model, id) in &self.rows {
            let plan = schema.plan_on::<DB>(connection, model).await?;
            add_unseen_change(&mut self.changes, &plan, id);
        }
        for table in &self.tables {
            let table = Box::pin(schema.table_on::<DB>(connection, table)).await?;
            self.changes.add(table.wide_guards());
        }
        Ok(())
    }

    fn add_row(&mut self, model: &'static Model, id: KeyText) {
        if self.rows.len() < MOST_ROWS {
            self.rows.push((model, id));
        } else {
            self.invalidate_table(TableName::of(model));
        }
    }

    fn add_refill(&mut self, model: TypeId, refill: Box<dyn Refill<DB>>) {
        match self.write_through.get_mut(&model) {
            Some(earlier) => earlier.absorb(refill),
            None => drop(self.write_through.insert(model, refill)),
        }
    }
}

fn add_unseen_change(changes: &mut Changes, plan: &Plan, id: &KeyText) {
    changes.add_within(&plan.table, || Some(plan.guards_of_unseen_change(id)));
}

/// The rows of one model to write through.
pub(super) trait Refill<DB: Dialect>: Any + Send + Sync {
    fn absorb(&mut self, more: Box<dyn Any>);

    fn run(self: Box<Self>, db: Db<DB>) -> BoxFuture<'static, Result<()>>;
}

struct Ids<M: Cached>(Vec<M::Id>);

impl<M: Stored<DB>, DB: Dialect> Refill<DB> for Ids<M> {
    /// A bulk load is not worth caching, so only the first rows are.
    fn absorb(&mut self, more: Box<dyn Any>) {
        if let Ok(more) = more.downcast::<Self>() {
            self.0.extend(more.0);
            self.0.truncate(MOST_ROWS);
        }
    }

    fn run(self: Box<Self>, db: Db<DB>) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move { Repo::<M, DB>::new(db.refresh()).get_many(&self.0).await.map(drop) })
    }
}
