//! Rows as a write reads them: under their locks, and with their images.

use larder_core::{ErrorKind, Result};
use sqlx::Row;

use super::Tx;
use super::statements::{self, RowFilter, Values};
use crate::dialect::{Binder, Dialect, Image, Sql, is_unknown_column};
use crate::repo::{Keys, Stored};
use crate::schema::Plan;

/// A row as the database holds it. It is decoded only where a write needs that, since it may hold
/// a value that this release does not know.
pub(super) struct RawRow<DB: Dialect> {
    row: DB::Row,
    pub image: Image,
}

impl<DB: Dialect> RawRow<DB> {
    pub fn decode<M: Stored<DB>>(&self) -> Result<M> {
        Ok(M::from_row(&self.row)?)
    }

    pub fn id<M: Stored<DB>>(&self) -> Result<Keys<DB>> {
        Ok(Keys::of_id::<M>(self.decode::<M>()?.id()))
    }

    /// The old image, where the statement has returned that too.
    pub fn image_before(&self, plan: &Plan) -> Result<Image> {
        image_up_to::<DB>(plan, &self.row, self.row.len() - plan.image.len())
    }

    pub fn take_image(&mut self) -> Image {
        std::mem::take(&mut self.image)
    }
}

fn image_up_to<DB: Dialect>(plan: &Plan, row: &DB::Row, end: usize) -> Result<Image> {
    let columns = plan.image.iter().zip(end - plan.image.len()..);
    columns
        .map(|((name, _), at)| Ok((name.clone(), DB::text(row, at)?)))
        .collect::<Result<_>>()
        .map(Image)
}

impl<DB: Dialect> Tx<'_, DB> {
    /// Runs a statement for this many ids that ends with an image, which names columns that a migration may
    /// have dropped.
    pub(super) async fn fetch_rows(
        &mut self,
        plan: &Plan,
        sql: Sql<DB>,
        ids: usize,
    ) -> Result<Vec<RawRow<DB>>> {
        let rows = DB::fetch(self.connection(), sql).await;
        if rows.as_ref().is_err_and(is_unknown_column) {
            self.database.schema.retire(&plan.table);
        }
        let rows = self.state.conflicts.note(rows)?;
        if rows.len() > ids {
            let message = format!("several rows have the id of this `{}`", plan.model.name);
            return Err(ErrorKind::Setup.error(message));
        }
        let with_image =
            |row: DB::Row| Ok(RawRow { image: image_up_to::<DB>(plan, &row, row.len())?, row });
        rows.into_iter().map(with_image).collect()
    }

    /// Locks a row and reads it.
    pub(super) async fn lock(
        &mut self,
        plan: &Plan,
        id: &Keys<DB>,
        filter: RowFilter,
    ) -> Result<Option<RawRow<DB>>> {
        Ok(self.lock_all(plan, id, filter).await?.pop())
    }

    /// Locks those that exist, and reads them in this order.
    pub(super) async fn lock_all(
        &mut self,
        plan: &Plan,
        ids: &Keys<DB>,
        filter: RowFilter,
    ) -> Result<Vec<RawRow<DB>>> {
        let sql = statements::lock(plan, &Values::of(ids), filter, None)?;
        self.fetch_rows(plan, sql, ids.texts.len()).await
    }

    /// Also says whether these columns hold what writing `row` would put there.
    pub(super) async fn lock_and_compare(
        &mut self,
        plan: &Plan,
        id: &Keys<DB>,
        filter: RowFilter,
        (row, columns): (Binder<'_, DB>, &[usize]),
    ) -> Result<Option<(RawRow<DB>, bool)>> {
        let sql = statements::lock(plan, &Values::of(id), filter, Some((columns, row)))?;
        let Some(raw) = self.fetch_rows(plan, sql, 1).await?.pop() else { return Ok(None) };
        let holds = DB::integer(&raw.row, raw.row.len() - plan.image.len() - 1)? != 0;
        Ok(Some((raw, holds)))
    }
}
