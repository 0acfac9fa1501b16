//! Typed writes that change a row which exists.

use larder_core::model::{Role, encode_column};
use larder_core::{AsKey, Error, ErrorKind, Result};

use super::Tx;
use super::rows::RawRow;
use super::statements::{self, RowFilter};
use super::write::{Write, check_nothing_is_dropped, columns_of, no_column, not_written};
use crate::dialect::{Dialect, Sent};
use crate::repo::{Keys, Stored, is_same};
use crate::schema::Plan;

impl<DB: Dialect> Tx<'_, DB> {
    /// Overwrites the row that has this one's id, and returns it as stored. Its `generated` and
    /// write-behind fields are ignored.
    ///
    /// Fails with `is_not_found` if there is no such row, and with `is_conflict` if the model has
    /// a `version` field and the row's has moved on.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let tea = Product { id: 1, sku: "TEA-1".into(), category_id: 7, price_cents: 990 };
    /// let mut tx = db.begin().await?;
    /// tx.update(&tea).await?;
    /// tx.commit().await?;
    /// # Ok(()) });
    /// ```
    pub async fn update<M: Stored<DB>>(&mut self, row: &M) -> Result<M> {
        let plan = self.plan(M::model()).await?;
        check_nothing_is_dropped::<M, DB>(&plan, row)?;
        let (id, values) = (&Keys::of_id::<M>(row.id()), &columns_of::<M, DB>(row));
        let columns = &overwritten_columns(&plan);
        if statements::can_lock_in_update::<DB>(&plan)
            && statements::has_assignments(&plan, columns)
            && let Some(stored) = self
                .store(&plan, Write::Update { id, row: values, columns, locked: None })
                .await?
                .pop()
        {
            return Ok(stored);
        }
        // If that found no row, only the lock can tell why.
        let version: Vec<usize> = plan.columns_where(|role| role == Role::Version).collect();
        let locked = self.lock_and_compare(&plan, id, RowFilter::Live, (values, &version)).await?;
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
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mut tx = db.begin().await?;
    /// tx.modify::<Product>(1, |product| product.price_cents += 50).await?;
    /// tx.commit().await?;
    /// # Ok(()) });
    /// ```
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
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mut tx = db.begin().await?;
    /// let refused = tx.try_modify::<Product, _>(1, |_| Err(larder::Error::other("sold out")));
    /// assert!(refused.await.is_err());
    /// # Ok(()) });
    /// ```
    pub async fn try_modify<M: Stored<DB>, E: From<Error>>(
        &mut self,
        id: impl AsKey<M::Id>,
        change: impl FnOnce(&mut M) -> Result<(), E> + Send,
    ) -> Result<M, E> {
        let (plan, id) = (self.plan(M::model()).await?, &Keys::of_id::<M>(id.into_key()));
        let old = self.lock(&plan, id, RowFilter::Live).await?.ok_or_else(|| not_found(&plan))?;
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
        let row = &columns_of::<M, DB>(&row);
        let write = Write::Update { id, row, columns: &columns, locked: Some(old.image) };
        Ok(self.store(&plan, write).await?.pop().ok_or_else(|| not_written(&plan))?)
    }

    pub(super) async fn overwrite<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        old: RawRow<DB>,
        row: &M,
    ) -> Result<M> {
        let (id, columns) = (&Keys::of_id::<M>(row.id()), &overwritten_columns(plan));
        if !statements::has_assignments(plan, columns) {
            return old.decode();
        }
        let row = &columns_of::<M, DB>(row);
        let write = Write::Update { id, row, columns, locked: Some(old.image) };
        self.store(plan, write).await?.pop().ok_or_else(|| not_written(plan))
    }
}

fn overwritten_columns(plan: &Plan) -> Vec<usize> {
    let is_ours = |role: Role| !matches!(role, Role::Generated | Role::Version | Role::Buffered);
    plan.columns_where(is_ours).filter(|column| !plan.model.id.contains(column)).collect()
}

fn not_found(plan: &Plan) -> Error {
    ErrorKind::NotFound.error(format!("there is no `{}` with that id", plan.model.name))
}
