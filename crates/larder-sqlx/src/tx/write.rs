//! What typed writes share. The old values of a row come from the database under its lock, never
//! from the caller's struct, which may be out of date.

use larder_core::model::Role;
use larder_core::{AsKey, Error, ErrorKind, Result};
use sqlx::Row;

use super::Tx;
use super::statements::{self, Among};
use crate::dialect::Dialect;
use crate::schema::{Change, Image, Plan};
use crate::sql::{Binder, Sql};
use crate::stored::{Stored, is_same};

/// A row as the database holds it. It is decoded only where a write needs that, since it may hold
/// a value that this release does not know.
pub(super) struct Held<DB: Dialect> {
    pub row: DB::Row,
    pub image: Image,
}

impl<DB: Dialect> Held<DB> {
    pub fn of(plan: &Plan, mut rows: Vec<DB::Row>) -> Result<Option<Self>> {
        let Some(row) = rows.pop() else { return Ok(None) };
        if !rows.is_empty() {
            let name = plan.model.name;
            return Err(
                ErrorKind::Setup.error(format!("several rows have the id of this `{name}`"))
            );
        }
        Ok(Some(Self { image: image_at::<DB>(&row, row.len() - 1)?, row }))
    }

    pub fn decode<M: Stored<DB>>(&self) -> Result<M> {
        Ok(M::from_row(&self.row)?)
    }
}

/// An image that does not parse lacks its columns, which invalidates the whole table.
pub(super) fn image_at<DB: Dialect>(row: &DB::Row, column: usize) -> Result<Image> {
    Ok(DB::text(row, column)?.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
}

impl<DB: Dialect> Tx<'_, DB> {
    /// Deletes a row, or hides it if the model has a `soft_delete` field. Says whether there was one.
    pub async fn delete<M: Stored<DB>>(&mut self, id: impl AsKey<M::Id>) -> Result<bool> {
        let (plan, id) = (self.plan::<M>().await?, id.into_key());
        let Some(old) = self.lock::<M>(&plan, &id, Among::Live).await? else { return Ok(false) };
        let sql = statements::delete(&plan, &|part, arguments| M::bind_id(&id, part, arguments))?;
        self.work.unfinished.push(plan.table.clone());
        let deleted = DB::execute(self, sql).await?.rows > 0;
        // A soft delete, or a trigger, may have left the row with other values.
        let may_remain = plan.live.is_some() || plan.table.catalog.has_other_triggers;
        let new = if may_remain { self.lock::<M>(&plan, &id, Among::All).await? } else { None };
        self.finish(&plan, Change { old: Some(old.image), new: new.map(|new| new.image) });
        Ok(deleted)
    }

    pub(super) async fn lock<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        id: &M::Id,
        among: Among,
    ) -> Result<Option<Held<DB>>> {
        self.lock_by(plan, &|part, arguments| M::bind_id(id, part, arguments), among).await
    }

    /// Also says whether these columns hold what writing `row` would put there.
    pub(super) async fn lock_and_compare<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        id: &M::Id,
        among: Among,
        (row, columns): (&M, &[usize]),
    ) -> Result<Option<(Held<DB>, bool)>> {
        let id: Binder<'_, DB> = &|part, arguments| M::bind_id(id, part, arguments);
        let values: Binder<'_, DB> = &|column, arguments| row.bind_column(column, arguments);
        let sql = statements::lock(plan, id, among, Some((columns, values)))?;
        let Some(held) = Held::<DB>::of(plan, DB::fetch(self, sql).await?)? else {
            return Ok(None);
        };
        let holds = DB::integer(&held.row, held.row.len() - 2)? != 0;
        Ok(Some((held, holds)))
    }

    async fn lock_by(
        &mut self,
        plan: &Plan,
        id: Binder<'_, DB>,
        among: Among,
    ) -> Result<Option<Held<DB>>> {
        Held::of(plan, DB::fetch(self, statements::lock(plan, id, among, None)?).await?)
    }

    /// Runs an INSERT or, given the old image, an UPDATE. Returns the row as stored, if it was.
    pub(super) async fn write<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        mut sql: Sql<DB>,
        old: Option<&Image>,
        row: &M,
        unless_taken: bool,
    ) -> Result<Option<M>> {
        self.work.unfinished.push(plan.table.clone());
        let new = if DB::RETURNING {
            statements::push_returning(&mut sql, plan, &[]);
            match Held::<DB>::of(plan, DB::fetch(self, sql).await?)? {
                Some(new) if plan.table.catalog.has_other_triggers => {
                    let id = new.decode::<M>()?.id();
                    self.lock::<M>(plan, &id, Among::All).await?
                }
                new => new,
            }
        } else {
            let mut inserted_id = None;
            if !unless_taken {
                inserted_id = DB::execute(self, sql).await?.inserted_id.filter(|_| old.is_none());
            } else if !DB::insert_unless_taken(self, sql).await? {
                // Unless that ran the application's triggers, nothing has changed.
                self.work.unfinished.pop_if(|table| !table.catalog.has_other_triggers);
                return Ok(None);
            }
            let id: Binder<'_, DB> = &|part, arguments| match (plan.model.id[part], inserted_id) {
                (column, Some(id)) if plan.model.columns[column].role == Role::Generated => {
                    DB::add_inserted_id(arguments, id)
                }
                (column, _) => row.bind_column(column, arguments),
            };
            self.lock_by(plan, id, Among::All).await?
        };
        new.map(|new| self.finish_write(plan, old.cloned(), new)).transpose()
    }

    pub(super) fn finish_write<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        old: Option<Image>,
        new: Held<DB>,
    ) -> Result<M> {
        let stored: M = new.decode()?;
        self.finish(plan, Change { old, new: Some(new.image) });
        let of_call = self.db.call.policy.as_deref();
        if self.db.shared.engine.policy(of_call, &plan.model.policy).writes_through() {
            self.work.write_through::<M>(stored.id());
        }
        Ok(stored)
    }

    fn finish(&mut self, plan: &Plan, change: Change) {
        self.work.changes.add_row(&plan.table, &change);
        self.work.unfinished.pop();
    }
}

/// A field whose column the table lacks reads back as its default, so nothing else can be written.
pub(super) fn check_nothing_is_dropped<M: Stored<DB>, DB: Dialect>(
    plan: &Plan,
    row: &M,
) -> Result<()> {
    let is_dropped = |&column: &usize| {
        plan.model.columns[column].role != Role::Generated
            && !is_same(&row.encode_column(column), &M::encode_default(column))
    };
    plan.lacking_columns().find(is_dropped).map_or(Ok(()), |column| Err(no_column(plan, column)))
}

pub(super) fn no_column(plan: &Plan, column: usize) -> Error {
    ErrorKind::Setup.error(format!(
        "`{}` cannot be written, since {} has no column `{}` yet; run the migration, or leave the field at its default",
        plan.model.name,
        plan.table.catalog.table_name(),
        plan.model.columns[column].name,
    ))
}

pub(super) fn not_written(plan: &Plan) -> Error {
    ErrorKind::Other.error(format!(
        "the database gave no `{}` back; a trigger or a policy may have dropped the write",
        plan.model.name
    ))
}
