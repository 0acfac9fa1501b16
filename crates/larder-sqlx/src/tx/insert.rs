//! Typed writes that may add a row.

use larder_core::{ErrorKind, Result};

use super::Tx;
use super::statements::RowFilter;
use super::write::{Write, check_nothing_is_dropped, not_written};
use crate::dialect::Dialect;
use crate::repo::Stored;
use crate::schema::Plan;

/// Each retry takes another transaction that inserts the same id and a third that deletes it.
const UPSERT_TRIES: usize = 4;

impl<DB: Dialect> Tx<'_, DB> {
    /// Inserts a row and returns it as stored. Its `generated` fields are ignored.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mug = Product { id: 0, sku: "MUG-1".into(), category_id: 8, price_cents: 1500 };
    /// let mut tx = db.begin().await?;
    /// assert_eq!(tx.insert(&mug).await?.id, 3);
    /// tx.commit().await?;
    /// # Ok(()) });
    /// ```
    pub async fn insert<M: Stored<DB>>(&mut self, row: &M) -> Result<M> {
        let plan = self.plan::<M>().await?;
        check_nothing_is_dropped(&plan, row)?;
        self.try_insert(&plan, row, false).await?.ok_or_else(|| not_written(&plan))
    }

    /// Overwrites the row that has this one's id, whatever its version, or inserts it if there is
    /// none. Returns it as stored.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let tea = Product { id: 1, sku: "TEA-1".into(), category_id: 7, price_cents: 990 };
    /// let mut tx = db.begin().await?;
    /// tx.upsert(&tea).await?;
    /// tx.commit().await?;
    /// # Ok(()) });
    /// ```
    pub async fn upsert<M: Stored<DB>>(&mut self, row: &M) -> Result<M> {
        let plan = self.plan::<M>().await?;
        check_nothing_is_dropped(&plan, row)?;
        let has_own_id = plan.generated_id().next().is_none();
        // MySQL locks the gap in which a missing row would be, where two upserts would deadlock.
        if !DB::RETURNING
            && has_own_id
            && let Some(stored) = self.try_insert(&plan, row, true).await?
        {
            return Ok(stored);
        }
        // MySQL would also turn the row away for another unique value, which is an error. And a
        // row that a trigger diverts must not be taken for one that was turned away.
        let unless_taken = DB::RETURNING && (has_own_id || !plan.table.catalog.diverts_inserts);
        for _ in 0..UPSERT_TRIES {
            if let Some(old) = self.lock::<M>(&plan, &row.id(), RowFilter::All).await? {
                return self.overwrite(&plan, old, row).await;
            }
            match self.try_insert(&plan, row, unless_taken).await? {
                Some(stored) => return Ok(stored),
                None if unless_taken => {}
                None => break,
            }
        }
        Err(not_written(&plan))
    }

    async fn try_insert<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        row: &M,
        unless_taken: bool,
    ) -> Result<Option<M>> {
        if !DB::RETURNING {
            check_id_is_reported(plan)?;
        }
        // A row that had the id before proves nothing: the trigger may have dropped a duplicate.
        let may_be_diverted = plan.table.catalog.diverts_inserts
            && !unless_taken
            && (plan.generated_id().next().is_some()
                || self.lock::<M>(plan, &row.id(), RowFilter::All).await?.is_none());
        self.store(plan, Write::Insert { row, unless_taken, may_be_diverted }).await
    }
}

/// Without RETURNING, an inserted row can be read back only by an id that is known.
fn check_id_is_reported(plan: &Plan) -> Result<()> {
    let catalog = &plan.table.catalog;
    let mut names = plan.generated_id().map(|column| plan.model.columns[column].name);
    match names.find(|name| catalog.find(name) != catalog.auto_increment) {
        None => Ok(()),
        Some(name) => Err(ErrorKind::Setup.error(format!(
            "`{}` cannot be inserted: MySQL reports only an AUTO_INCREMENT id, which `{name}` is not; \
             drop `generated` and make the id in the application",
            plan.model.name
        ))),
    }
}
