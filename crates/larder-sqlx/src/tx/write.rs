//! Typed writes. The old values of a row come from the database under its lock, never from the
//! caller's struct, which may be out of date.

use larder_core::codec::{encode_column, encode_columns};
use larder_core::model::Role;
use larder_core::{AsKey, Error, ErrorKind, Key, KeyText, Result};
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
struct Held<M> {
    row: M,
    image: Image,
}

impl<M> Held<M> {
    fn decode<DB: Dialect>(rows: &[DB::Row]) -> Result<Option<Self>>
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
fn image_at<DB: Dialect>(row: &DB::Row, column: usize) -> Result<Image> {
    Ok(DB::text(row, column)?.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
}

impl<DB: Dialect> Tx<'_, DB> {
    /// Inserts a row and returns it as stored. Its `generated` fields are ignored.
    pub async fn insert<M: Stored<DB>>(&mut self, row: &M) -> Result<M> {
        let plan = self.plan::<M>().await?;
        self.try_insert(&plan, row, false).await?.ok_or_else(|| not_written(&plan))
    }

    /// Overwrites the row that has this one's id, and returns it as stored. Its `generated` and
    /// write-behind fields are ignored.
    ///
    /// Fails with `is_not_found` if there is no such row, and with `is_conflict` if the model has
    /// a `version` field and the row's has moved on.
    pub async fn update<M: Stored<DB>>(&mut self, row: &M) -> Result<M> {
        let plan = self.plan::<M>().await?;
        if let Some(stored) = self.update_unlocked(&plan, row).await? {
            return Ok(stored);
        }
        let old =
            self.lock::<M>(&plan, &row.id(), Among::Live).await?.ok_or_else(|| not_found(&plan))?;
        let mut version = plan.columns_where(|role| role == Role::Version);
        if version.any(|column| encode_column(row, column) != encode_column(&old.row, column)) {
            let name = plan.model.name;
            return Err(ErrorKind::Conflict.error(format!(
                "this `{name}` has been changed since it was read; read it again"
            )));
        }
        self.overwrite(&plan, old, row).await
    }

    /// Reads a row under its lock, lets `change` edit it, and writes the fields that differ. If
    /// none does, nothing is written or invalidated. Returns the row as stored.
    ///
    /// Fails with `is_not_found` if there is no such row.
    pub async fn modify<M: Stored<DB>>(
        &mut self,
        id: impl AsKey<M::Id>,
        change: impl FnOnce(&mut M) + Send,
    ) -> Result<M> {
        self.try_modify(id, |row: &mut M| {
            change(row);
            Ok::<(), Error>(())
        })
        .await
    }

    /// Like [`modify`](Self::modify), but `change` may refuse, and then nothing is written.
    pub async fn try_modify<M: Stored<DB>, E: From<Error>>(
        &mut self,
        id: impl AsKey<M::Id>,
        change: impl FnOnce(&mut M) -> Result<(), E> + Send,
    ) -> Result<M, E> {
        let (plan, id) = (self.plan::<M>().await?, id.into_key());
        let Held { mut row, image } =
            self.lock::<M>(&plan, &id, Among::Live).await?.ok_or_else(|| not_found(&plan))?;
        let before = encode_columns(&row);
        change(&mut row)?;
        let differs = |&column: &usize| {
            before[column].is_none() || before[column] != encode_column(&row, column)
        };
        let columns: Vec<usize> =
            plan.columns_where(|role| role != Role::Version).filter(differs).collect();
        if columns.is_empty() {
            return Ok(row);
        }
        Ok(self.set(&plan, &id, image, &row, &columns).await?.unwrap_or(row))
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

    async fn lock<M: Stored<DB>>(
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

    /// Saves a round trip. `None` if nothing was written, and only the row's lock can tell why.
    async fn update_unlocked<M: Stored<DB>>(&mut self, plan: &Plan, row: &M) -> Result<Option<M>> {
        let id = row.id();
        let Some(sql) = statements::update_unlocked(
            plan,
            &|part, arguments| M::bind_id(&id, part, arguments),
            &|column, arguments| row.bind_column(column, arguments),
            &overwritten_columns(plan),
        )?
        else {
            return Ok(None);
        };
        self.work.unfinished.push(plan.table.clone());
        let rows = DB::fetch(self, sql).await?;
        let Some((new, returned)) = Held::<M>::decode::<DB>(&rows)?.zip(rows.first()) else {
            self.work.unfinished.pop();
            return Ok(None);
        };
        let spell = |id: &M::Id| KeyText::spelled(|out| id.spell_parts(out));
        let old = if !plan.image_is_id {
            image_at::<DB>(returned, returned.len() - 2)?
        } else if spell(&id) == spell(&new.row.id()) {
            new.image.clone()
        } else {
            // The database computes the id from other columns.
            Image::default()
        };
        Ok(Some(self.finish_write(plan, Some(old), new)))
    }

    async fn overwrite<M: Stored<DB>>(&mut self, plan: &Plan, old: Held<M>, row: &M) -> Result<M> {
        let columns = overwritten_columns(plan);
        Ok(self.set(plan, &row.id(), old.image, row, &columns).await?.unwrap_or(old.row))
    }

    /// `None` if there is nothing to set.
    async fn set<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        id: &M::Id,
        old: Image,
        row: &M,
        columns: &[usize],
    ) -> Result<Option<M>> {
        let by_id: Binder<'_, DB> = &|part, arguments| M::bind_id(id, part, arguments);
        let Some(sql) = statements::update(
            plan,
            by_id,
            &|column, arguments| row.bind_column(column, arguments),
            columns,
        )?
        else {
            return Ok(None);
        };
        self.write(plan, sql, Some(old), row, false)
            .await?
            .ok_or_else(|| not_written(plan))
            .map(Some)
    }

    /// Runs an INSERT or, given the old image, an UPDATE. Returns the row as stored, if it was.
    async fn write<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        mut sql: Sql<DB>,
        old: Option<Image>,
        row: &M,
        unless_taken: bool,
    ) -> Result<Option<M>> {
        self.work.unfinished.push(plan.table.clone());
        let new: Option<Held<M>> = if DB::RETURNING {
            sql.push(" RETURNING ").push(&statements::row_and_image(plan));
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

    fn finish_write<M: Stored<DB>>(&mut self, plan: &Plan, old: Option<Image>, new: Held<M>) -> M {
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

fn overwritten_columns(plan: &Plan) -> Vec<usize> {
    let is_ours = |role: Role| !matches!(role, Role::Generated | Role::Version | Role::Buffered);
    plan.columns_where(is_ours).filter(|column| !plan.model.id.contains(column)).collect()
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

fn not_found(plan: &Plan) -> Error {
    ErrorKind::NotFound.error(format!("there is no `{}` with that id", plan.model.name))
}

fn not_written(plan: &Plan) -> Error {
    ErrorKind::Other.error(format!(
        "the database gave no `{}` back; a trigger or a policy may have dropped the write",
        plan.model.name
    ))
}
