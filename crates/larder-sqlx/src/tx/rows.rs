//! Rows as a write reads them: under their locks, and with their images.

use std::slice;

use larder_core::{ErrorKind, Result};
use sqlx::Row;

use super::Tx;
use super::statements::{self, Ids, RowFilter};
use crate::dialect::{Binder, Dialect, Image, Sql, is_unknown_column};
use crate::repo::Stored;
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
    pub(super) async fn lock<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        id: &M::Id,
        filter: RowFilter,
    ) -> Result<Option<RawRow<DB>>> {
        Ok(self.lock_all::<M>(plan, slice::from_ref(id), filter).await?.pop())
    }

    /// Locks those that exist, and reads them in this order.
    pub(super) async fn lock_all<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        ids: &[M::Id],
        filter: RowFilter,
    ) -> Result<Vec<RawRow<DB>>> {
        let bind = &statements::binder::<M, DB>(ids);
        let sql = statements::lock(plan, &Ids { count: ids.len(), bind }, filter, None)?;
        self.fetch_rows(plan, sql, ids.len()).await
    }

    /// Also says whether these columns hold what writing `row` would put there.
    pub(super) async fn lock_and_compare<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        id: &M::Id,
        filter: RowFilter,
        (row, columns): (&M, &[usize]),
    ) -> Result<Option<(RawRow<DB>, bool)>> {
        let bind = &statements::binder::<M, DB>(slice::from_ref(id));
        let values: Binder<'_, DB> = &|column, arguments| row.bind_column(column, arguments);
        let sql = statements::lock(plan, &Ids { count: 1, bind }, filter, Some((columns, values)))?;
        let Some(raw) = self.fetch_rows(plan, sql, 1).await?.pop() else { return Ok(None) };
        let holds = DB::integer(&raw.row, raw.row.len() - plan.image.len() - 1)? != 0;
        Ok(Some((raw, holds)))
    }
}
