//! Typed writes that may add a row.

use larder_core::model::Role;
use larder_core::{ErrorKind, KeyKind, Result};

use super::Tx;
use super::statements::{MOST_IDS, RowFilter, Values, chunk_length};
use super::write::{Taken, Write, check_nothing_is_dropped, not_written};
use crate::dialect::Dialect;
use crate::repo::{Insertable, Keys, Stored};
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
        self.insert_new::<M>(row).await
    }

    /// [Inserts](Self::insert) the struct that a model's `insertable(..)` declares, which has no `generated` fields.
    pub async fn insert_new<M: Stored<DB>>(&mut self, row: &impl Insertable<M, DB>) -> Result<M> {
        let plan = self.plan(M::model()).await?;
        self.try_insert(&plan, &[row], None).await?.pop().ok_or_else(|| not_written(&plan))
    }

    /// Inserts a row, or gives `None` if another has its id or one of its unique values. That is no failure,
    /// so the transaction goes on.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let again = Product { id: 0, sku: "TEA-1".into(), category_id: 7, price_cents: 900 };
    /// assert!(db.begin().await?.insert_or_ignore(&again).await?.is_none());
    /// # Ok(()) });
    /// ```
    pub async fn insert_or_ignore<M: Stored<DB>>(
        &mut self,
        row: &impl Insertable<M, DB>,
    ) -> Result<Option<M>> {
        let plan = self.plan(M::model()).await?;
        if plan.table.catalog.diverts_inserts {
            return Err(ErrorKind::Setup.error(format!(
                "a trigger may store a `{}` by itself, which cannot be told from a duplicate; use `insert` in a savepoint",
                plan.model.name
            )));
        }
        Ok(self.try_insert(&plan, &[row], Some(Taken::AnyUnique)).await?.pop())
    }

    /// Inserts any number of rows in few statements, and returns them as stored, in the same order.
    ///
    /// After an error some may have been inserted, so roll the transaction back.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let mugs = ["MUG-1", "MUG-2"].map(|sku| Product { id: 0, sku: sku.into(), category_id: 8, price_cents: 1500 });
    /// let mut tx = db.begin().await?;
    /// assert_eq!(tx.insert_many(&mugs).await?[1].id, 4);
    /// tx.commit().await?;
    /// # Ok(()) });
    /// ```
    pub async fn insert_many<M: Stored<DB>>(
        &mut self,
        rows: &[impl Insertable<M, DB>],
    ) -> Result<Vec<M>> {
        let rows = Vec::from_iter(rows.iter().map(|row| row as &dyn Insertable<M, DB>));
        let (plan, mut stored) = (self.plan(M::model()).await?, Vec::with_capacity(rows.len()));
        while let rest @ [_, ..] = &rows[stored.len()..] {
            let chunk = &rest[..insertable_at_once(&plan, rest)];
            let inserted = self.try_insert(&plan, chunk, None).await?;
            if inserted.len() != chunk.len() {
                return Err(not_written(&plan));
            }
            stored.extend(inserted);
        }
        Ok(stored)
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
        let plan = self.plan(M::model()).await?;
        check_nothing_is_dropped::<M, DB>(&plan, row)?;
        let has_own_id = plan.generated_id().next().is_none();
        // MySQL locks the gap in which a missing row would be, where two upserts would deadlock.
        if !DB::RETURNING
            && has_own_id
            && let Some(stored) = self.try_insert::<M>(&plan, &[row], Some(Taken::Id)).await?.pop()
        {
            return Ok(stored);
        }
        // MySQL would also turn the row away for another unique value, which is an error. And a
        // row that a trigger diverts must not be taken for one that was turned away.
        let unless_taken = DB::RETURNING && (has_own_id || !plan.table.catalog.diverts_inserts);
        for _ in 0..UPSERT_TRIES {
            if let Some(old) = self.lock(&plan, &Keys::of_id::<M>(row.id()), RowFilter::All).await?
            {
                return self.overwrite(&plan, old, row).await;
            }
            match self
                .try_insert::<M>(&plan, &[row], unless_taken.then_some(Taken::Id))
                .await?
                .pop()
            {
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
        rows: &[&dyn Insertable<M, DB>],
        unless: Option<Taken>,
    ) -> Result<Vec<M>> {
        rows.iter().try_for_each(|&row| check_nothing_is_dropped(plan, row))?;
        if !DB::RETURNING {
            check_id_is_reported(plan)?;
        }
        let bind =
            &|row: usize, column, out: &mut DB::Arguments| rows[row].bind_column(column, out);
        let rows = &Values { count: rows.len(), bind };
        // A row that had the id before proves nothing: the trigger may have dropped a duplicate.
        let may_be_diverted = plan.table.catalog.diverts_inserts
            && unless.is_none()
            && (plan.generated_id().next().is_some()
                || self.lock_written(plan, rows, None).await?.is_empty());
        self.store(plan, Write::Insert { rows, unless, may_be_diverted }).await
    }
}

/// How many of the first rows go into one statement.
fn insertable_at_once<M, DB: Dialect>(plan: &Plan, rows: &[&dyn Insertable<M, DB>]) -> usize {
    let catalog = &plan.table.catalog;
    let columns = Vec::from_iter(plan.columns_where(|role| role != Role::Generated));
    // A trigger could set an id, and then none could be told from the first.
    let has_unknown_ids =
        !DB::RETURNING && catalog.has_other_triggers() && plan.generated_id().next().is_some();
    if columns.is_empty() || catalog.diverts_inserts || has_unknown_ids {
        return 1;
    }
    let is_read_back = !DB::RETURNING || catalog.has_other_triggers();
    let most = if is_read_back { rows.len().min(MOST_IDS) } else { rows.len() };
    let mut count = chunk_length(most, columns.len());
    if let Some(most) = DB::MOST_BYTES {
        let may_be_large =
            |&column: &usize| plan.described(column).is_none_or(|it| it.kind != KeyKind::Integer);
        let (columns, mut bytes) = (Vec::from_iter(columns.into_iter().filter(may_be_large)), 0);
        let fits = |row: &&&dyn Insertable<M, DB>| {
            bytes += columns
                .iter()
                .flat_map(|&column| row.encode_column(column))
                .map(|it| it.len())
                .sum::<usize>();
            bytes <= most
        };
        count = chunk_length(rows[..count].iter().take_while(fits).count(), 1);
    }
    count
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
