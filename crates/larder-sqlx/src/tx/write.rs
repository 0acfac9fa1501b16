//! Typed writes. The old values of a row come from the database under its lock, never from the
//! caller's struct, which may be out of date.

use larder_core::model::Role;
use larder_core::{AsKey, Error, ErrorKind, Result};
use sqlx::Row;

use super::Tx;
use super::statements::{self, Among};
use crate::dialect::Dialect;
use crate::schema::{Change, Image, Plan};
use crate::sql::{Binder, Sql};
use crate::stored::Stored;

/// Each retry takes another transaction that inserts the same id and a third that deletes it.
const UPSERT_TRIES: usize = 4;

/// A row as the database holds it.
pub(super) struct Held<M> {
    pub row: M,
    pub image: Image,
}

impl<M> Held<M> {
    pub fn decode<DB: Dialect>(rows: &[DB::Row]) -> Result<Option<Self>>
    where
        M: Stored<DB>,
    {
        let Some(row) = rows.first() else { return Ok(None) };
        if rows.len() > 1 {
            let name = M::model().name;
            return Err(
                ErrorKind::Setup.error(format!("several rows have the id of this `{name}`"))
            );
        }
        Ok(Some(Self { row: M::from_row(row)?, image: image_at::<DB>(row, row.len() - 1)? }))
    }
}

/// An image that does not parse lacks its columns, which invalidates the whole table.
pub(super) fn image_at<DB: Dialect>(row: &DB::Row, column: usize) -> Result<Image> {
    Ok(DB::text(row, column)?.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
}

impl<DB: Dialect> Tx<'_, DB> {
    /// Inserts a row and returns it as stored. Its `generated` fields are ignored.
    pub async fn insert<M: Stored<DB>>(&mut self, row: &M) -> Result<M> {
        let plan = self.plan::<M>().await?;
        self.try_insert(&plan, row, false).await?.ok_or_else(|| not_written(&plan))
    }

    /// Overwrites the row that has this one's id, whatever its version, or inserts it if there is
    /// none. Returns it as stored.
    pub async fn upsert<M: Stored<DB>>(&mut self, row: &M) -> Result<M> {
        let plan = self.plan::<M>().await?;
        // MySQL locks the gap in which a missing row would be, where two upserts would deadlock.
        if !DB::RETURNING
            && plan.generated_id().next().is_none()
            && let Some(stored) = self.try_insert(&plan, row, true).await?
        {
            return Ok(stored);
        }
        for _ in 0..UPSERT_TRIES {
            if let Some(old) = self.lock::<M>(&plan, &row.id(), Among::All).await? {
                return self.overwrite(&plan, old, row).await;
            }
            // MySQL would also turn the row away for another unique value, which is an error.
            if let Some(stored) = self.try_insert(&plan, row, DB::RETURNING).await? {
                return Ok(stored);
            }
        }
        Err(not_written(&plan))
    }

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
    ) -> Result<Option<Held<M>>> {
        self.lock_by(plan, &|part, arguments| M::bind_id(id, part, arguments), among).await
    }

    async fn lock_by<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        id: Binder<'_, DB>,
        among: Among,
    ) -> Result<Option<Held<M>>> {
        Held::decode::<DB>(&DB::fetch(self, statements::lock(plan, id, among)?).await?)
    }

    async fn try_insert<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        row: &M,
        unless_taken: bool,
    ) -> Result<Option<M>> {
        if !DB::RETURNING {
            check_id_is_reported::<DB>(plan)?;
        }
        let sql = statements::insert(
            plan,
            &|column, arguments| row.bind_column(column, arguments),
            unless_taken,
        )?;
        self.write(plan, sql, None, row, unless_taken).await
    }

    /// Runs an INSERT or, given the old image, an UPDATE. Returns the row as stored, if it was.
    pub(super) async fn write<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        mut sql: Sql<DB>,
        old: Option<Image>,
        row: &M,
        unless_taken: bool,
    ) -> Result<Option<M>> {
        self.work.unfinished.push(plan.table.clone());
        let new: Option<Held<M>> = if DB::RETURNING {
            statements::push_returning(&mut sql, plan, &[]);
            match Held::<M>::decode::<DB>(&DB::fetch(self, sql).await?)? {
                Some(new) if plan.table.catalog.has_other_triggers => {
                    self.lock(plan, &new.row.id(), Among::All).await?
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
        Ok(new.map(|new| self.finish_write(plan, old, new)))
    }

    pub(super) fn finish_write<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        old: Option<Image>,
        new: Held<M>,
    ) -> M {
        self.finish(plan, Change { old, new: Some(new.image) });
        let of_call = self.db.call.policy.as_deref();
        if self.db.shared.engine.policy(of_call, &plan.model.policy).writes_through() {
            self.work.write_through::<M>(new.row.id());
        }
        new.row
    }

    fn finish(&mut self, plan: &Plan, change: Change) {
        self.work.changes.add_row(&plan.table, &change);
        self.work.unfinished.pop();
    }
}

/// Without RETURNING, an inserted row can be read back only by an id that is known.
fn check_id_is_reported<DB: Dialect>(plan: &Plan) -> Result<()> {
    let catalog = &plan.table.catalog;
    let mut names = plan.generated_id().map(|column| plan.model.columns[column].name);
    match names.find(|name| catalog.find::<DB>(name) != catalog.auto_increment) {
        None => Ok(()),
        Some(name) => Err(ErrorKind::Setup.error(format!(
            "`{}` cannot be inserted: MySQL reports only an AUTO_INCREMENT id, which `{name}` is not; \
             drop `generated` and make the id in the application",
            plan.model.name
        ))),
    }
}

pub(super) fn not_written(plan: &Plan) -> Error {
    ErrorKind::Other.error(format!(
        "the database gave no `{}` back; a trigger or a policy may have dropped the write",
        plan.model.name
    ))
}
