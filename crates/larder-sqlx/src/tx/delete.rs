//! Typed writes that remove rows, or bring them back.

use larder_core::{AsKey, ErrorKind, KeyText, Result};

use super::Tx;
use super::rows::RawRow;
use super::statements::{MOST_IDS, RowFilter, chunk_length};
use super::write::Write;
use crate::dialect::Dialect;
use crate::repo::{Keys, Stored};
use crate::schema::Plan;

impl<DB: Dialect> Tx<'_, DB> {
    /// Deletes a row, or hides it if the model has a `soft_delete` field. Says whether there was one.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mut tx = db.begin().await?;
    /// assert!(tx.delete::<Product>(2).await?);
    /// tx.commit().await?;
    /// # Ok(()) });
    /// ```
    pub async fn delete<M: Stored<DB>>(&mut self, id: impl AsKey<M::Id>) -> Result<bool> {
        let (plan, id) = (self.plan(M::model()).await?, id.into_key());
        Ok(self.delete_chunk::<M>(&plan, &[id]).await? > 0)
    }

    /// [Deletes](Self::delete) any number of rows in few statements, and says how many there were.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mut tx = db.begin().await?;
    /// assert_eq!(tx.delete_many::<Product>([1, 2, 9]).await?, 2);
    /// tx.commit().await?;
    /// # Ok(()) });
    /// ```
    pub fn delete_many<M: Stored<DB>>(
        &mut self,
        ids: impl IntoIterator<Item: AsKey<M::Id>>,
    ) -> impl Future<Output = Result<u64>> + Send {
        let mut ids: Vec<M::Id> = ids.into_iter().map(AsKey::into_key).collect();
        // In one order for every caller, so that two do not deadlock.
        ids.sort_by_cached_key(|id| KeyText::of(id).as_str().to_owned());
        async move {
            let (mut rest, mut deleted) = (&ids[..], 0);
            while !rest.is_empty() {
                let plan = self.plan(M::model()).await?;
                // Where a row may be skipped unseen, no count shows that only the locked ones were deleted.
                let catalog = &plan.table.catalog;
                let may_skip = catalog.has_rules || catalog.has_row_security;
                let length = if may_skip {
                    1
                } else {
                    chunk_length(rest.len().min(MOST_IDS), 2 * plan.model.id.len())
                };
                deleted += self.delete_chunk::<M>(&plan, &rest[..length]).await?;
                rest = &rest[length..];
            }
            Ok(deleted)
        }
    }

    /// Brings back a row that a soft delete has hidden, and says whether there was one.
    ///
    /// Fails with `is_setup` if the model has no `soft_delete` field, and with `is_unique_violation` if a
    /// live row has taken one of its unique values.
    pub async fn restore<M: Stored<DB>>(&mut self, id: impl AsKey<M::Id>) -> Result<bool> {
        let (plan, id) = (self.plan(M::model()).await?, &Keys::of_id::<M>(id.into_key()));
        if plan.live.is_none() {
            let name = plan.model.name;
            return Err(ErrorKind::Setup.error(format!(
                "`{name}` has no `soft_delete` field, so nothing can be restored"
            )));
        }
        let Some(old) = self.lock(&plan, id, RowFilter::Hidden).await? else {
            return Ok(false);
        };
        let write = Write::Restore { id, locked: old.image };
        Ok(self.execute(&plan, write, RawRow::id::<M>).await?.changed > 0)
    }

    async fn delete_chunk<M: Stored<DB>>(&mut self, plan: &Plan, ids: &[M::Id]) -> Result<u64> {
        let ids = &Keys::new(ids.to_vec(), M::bind_id);
        let locked = self.lock_all(plan, ids, RowFilter::Live).await?;
        if locked.is_empty() {
            return Ok(0);
        }
        let (found, locked) =
            (locked.len() as u64, locked.into_iter().map(|row| row.image).collect());
        let changed =
            self.execute(plan, Write::Delete { ids, locked }, RawRow::id::<M>).await?.changed;
        // MySQL and SQLite do not count a row that the cascade from another has taken first.
        Ok(if ids.texts.len() > 1 && !plan.table.catalog.has_other_triggers() {
            changed.max(found)
        } else {
            changed
        })
    }
}
