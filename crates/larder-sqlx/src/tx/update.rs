//! Typed writes that change a row which exists.

use larder_core::codec::encode_column;
use larder_core::model::{Role, key_of};
use larder_core::{AsKey, Error, ErrorKind, Result};
use sqlx::Row;

use super::Tx;
use super::statements::{self, Among};
use super::write::{Held, check_nothing_is_dropped, image_at, no_column, not_written};
use crate::dialect::{Dialect, Sent};
use crate::schema::{Image, Plan};
use crate::sql::Binder;
use crate::stored::{Stored, is_same};

impl<DB: Dialect> Tx<'_, DB> {
    /// Overwrites the row that has this one's id, and returns it as stored. Its `generated` and
    /// write-behind fields are ignored.
    ///
    /// Fails with `is_not_found` if there is no such row, and with `is_conflict` if the model has
    /// a `version` field and the row's has moved on.
    pub async fn update<M: Stored<DB>>(&mut self, row: &M) -> Result<M> {
        let plan = self.plan::<M>().await?;
        check_nothing_is_dropped(&plan, row)?;
        if let Some(stored) = self.update_unlocked(&plan, row).await? {
            return Ok(stored);
        }
        let version: Vec<usize> = plan.columns_where(|role| role == Role::Version).collect();
        let locked = self.lock_and_compare(&plan, &row.id(), Among::Live, (row, &version)).await?;
        let (old, is_same_version) = locked.ok_or_else(|| not_found(&plan))?;
        if !is_same_version {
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
        let old = self.lock::<M>(&plan, &id, Among::Live).await?.ok_or_else(|| not_found(&plan))?;
        let mut row: M = old.decode()?;
        // Not by serde, which may mask or round a change away.
        let before: Vec<Sent> =
            (0..plan.model.columns.len()).map(|column| row.encode_column(column)).collect();
        let serialized =
            |column: usize| before[column].is_err().then(|| encode_column(&row, column))?;
        let unbound: Vec<Option<Vec<u8>>> = (0..before.len()).map(serialized).collect();
        change(&mut row)?;
        let differs = |&column: &usize| match (&before[column], row.encode_column(column)) {
            // A field that cannot be bound is in nobody's way while it is left alone.
            (Err(_), Err(_)) => encode_column(&row, column) != unbound[column],
            (before, after) => !is_same(before, &after),
        };
        if let Some(column) = plan.lacking_columns().find(differs) {
            return Err(no_column(&plan, column).into());
        }
        let columns: Vec<usize> =
            plan.columns_where(|role| role != Role::Version).filter(differs).collect();
        if columns.is_empty() {
            return Ok(row);
        }
        Ok(self.set(&plan, &id, &old.image, &row, &columns).await?.unwrap_or(row))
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
        let old_image = (!plan.image_is_id).then_some(statements::OLD_IMAGE);
        let rows = self.fetch_updated(plan, sql, row, old_image).await?;
        let Some(new) = Held::<DB>::of(plan, rows)? else {
            self.work.unfinished.pop();
            return Ok(None);
        };
        let old = if old_image.is_some() {
            image_at::<DB>(&new.row, new.row.len() - 2)?
        } else if key_of(row, plan.model.id) == key_of(&new.decode::<M>()?, plan.model.id) {
            new.image.clone()
        } else {
            // The database computes the id from other columns.
            Image::default()
        };
        self.finish_write(plan, Some(old), new).map(Some)
    }

    pub(super) async fn overwrite<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        old: Held<DB>,
        row: &M,
    ) -> Result<M> {
        let columns = overwritten_columns(plan);
        self.set(plan, &row.id(), &old.image, row, &columns).await?.map_or_else(|| old.decode(), Ok)
    }

    /// `None` if there is nothing to set.
    async fn set<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        id: &M::Id,
        old: &Image,
        row: &M,
        columns: &[usize],
    ) -> Result<Option<M>> {
        let by_id: Binder<'_, DB> = &|part, arguments| M::bind_id(id, part, arguments);
        let values: Binder<'_, DB> = &|column, arguments| row.bind_column(column, arguments);
        let Some(sql) = statements::update(plan, by_id, values, columns)? else { return Ok(None) };
        let stored = if plan.forecast.as_ref().is_some_and(|forecast| forecast.survives(columns)) {
            self.work.unfinished.push(plan.table.clone());
            let new = Held::of(plan, self.fetch_updated(plan, sql, row, None).await?)?;
            new.map(|new| self.finish_write(plan, Some(old.clone()), new)).transpose()?
        } else {
            self.write(plan, sql, Some(old), row, false).await?
        };
        if stored.is_some() {
            return Ok(stored);
        }
        // A trigger has skipped the row. Nothing is lost if it holds these values all the same.
        let is_redundant = plan.table.catalog.skips_only_redundant_updates();
        match self.lock_and_compare(plan, id, Among::All, (row, columns)).await? {
            Some((new, holds)) if holds || is_redundant => {
                self.finish_write(plan, Some(old.clone()), new).map(Some)
            }
            _ => Err(not_written(plan)),
        }
    }
}

fn overwritten_columns(plan: &Plan) -> Vec<usize> {
    let is_ours = |role: Role| !matches!(role, Role::Generated | Role::Version | Role::Buffered);
    plan.columns_where(is_ours).filter(|column| !plan.model.id.contains(column)).collect()
}

fn not_found(plan: &Plan) -> Error {
    ErrorKind::NotFound.error(format!("there is no `{}` with that id", plan.model.name))
}
