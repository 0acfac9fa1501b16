//! Every typed write ends here: it writes a row, reads it back, and notes the old and new images.
//!
//! The old image comes from the database under the row's lock, never from the caller's struct, which
//! may be out of date. Until both images are known the whole table counts as changed, so a write
//! that fails or is dropped midway is still invalidated.

use larder_core::model::{Role, key_of};
use larder_core::{Cached, Error, ErrorKind, Result};
use sqlx::Row;

use super::Tx;
use super::statements::{self, RowFilter};
use crate::dialect::{Binder, Change, Dialect, Image, Sql, is_unknown_column};
use crate::repo::{Stored, is_same};
use crate::schema::Plan;

/// A write of one row.
pub(super) enum Write<'a, M: Cached> {
    Insert {
        row: &'a M,
        /// Does nothing if a row has that id.
        unless_taken: bool,
        /// Whether to look for the row if a trigger keeps it from being returned.
        may_be_diverted: bool,
    },
    Update {
        id: &'a M::Id,
        row: &'a M,
        columns: &'a [usize],
        /// `None` has the statement take the lock, and check the row's version. See
        /// [`statements::can_lock_in_update`].
        locked: Option<Image>,
    },
    Delete {
        id: &'a M::Id,
        locked: Image,
    },
}

/// What came of a [`Write`].
pub(super) struct Written<DB: Dialect> {
    /// Whether the statement itself changed a row.
    pub changed: bool,
    /// The row afterwards. `None` if it is gone, or if an insert or update did not happen.
    pub row: Option<RawRow<DB>>,
}

/// A row as the database holds it. It is decoded only where a write needs that, since it may hold
/// a value that this release does not know.
pub(super) struct RawRow<DB: Dialect> {
    row: DB::Row,
    pub image: Image,
}

impl<DB: Dialect> RawRow<DB> {
    fn of(plan: &Plan, mut rows: Vec<DB::Row>) -> Result<Option<Self>> {
        let Some(row) = rows.pop() else { return Ok(None) };
        if !rows.is_empty() {
            let message = format!("several rows have the id of this `{}`", plan.model.name);
            return Err(ErrorKind::Setup.error(message));
        }
        Ok(Some(Self { image: image_at::<DB>(&row, row.len() - 1)?, row }))
    }

    pub fn decode<M: Stored<DB>>(&self) -> Result<M> {
        Ok(M::from_row(&self.row)?)
    }
}

/// An image that does not parse lacks its columns, which invalidates the whole table.
fn image_at<DB: Dialect>(row: &DB::Row, column: usize) -> Result<Image> {
    Ok(DB::text(row, column)?.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
}

impl<DB: Dialect> Tx<'_, DB> {
    /// Runs an insert or an update, and returns the row as stored, if it was.
    pub(super) async fn store<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        write: Write<'_, M>,
    ) -> Result<Option<M>> {
        let Some(row) = self.execute(plan, write).await?.row else { return Ok(None) };
        let stored: M = row.decode()?;
        let of_call = self.client.call.policy.as_deref();
        if self.client.node.engine.policy(of_call, &plan.model.policy).writes_through() {
            self.state.write_through::<M>(stored.id());
        }
        Ok(Some(stored))
    }

    pub(super) async fn execute<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        write: Write<'_, M>,
    ) -> Result<Written<DB>> {
        let mut sql = statements::of(plan, &write)?;
        self.state.invalidations.unfinished.push(plan.table.clone());
        let (changed, returned, inserted_id) = match write {
            Write::Insert { unless_taken: true, .. } if !DB::RETURNING => {
                (DB::insert_unless_taken(self.connection(), sql).await?, None, None)
            }
            Write::Insert { .. } | Write::Update { .. } if DB::RETURNING => {
                statements::push_returning(&mut sql, plan, &write);
                let returned = self.fetch_row(plan, sql).await?;
                (returned.is_some(), returned, None)
            }
            _ => DB::execute(self.connection(), sql)
                .await
                .map(|it| (it.rows > 0, None, it.inserted_id))?,
        };
        self.state.typed_rows += i64::from(changed);
        let row = self.read_back(plan, &write, changed, returned, inserted_id).await?;

        let new = row.as_ref().map(|row| row.image.clone());
        let change = match (write, &row) {
            (Write::Delete { locked, .. }, _)
            | (Write::Update { locked: Some(locked), .. }, Some(_)) => {
                Some(Change { old: Some(locked), new })
            }
            (Write::Update { row, .. }, Some(stored)) => {
                Some(Change { old: Some(old_image(plan, row, stored)?), new })
            }
            (Write::Insert { .. }, Some(_)) => Some(Change { old: None, new }),
            // No row had that id and version.
            (Write::Update { locked: None, .. }, None) => None,
            // Another row had the id, and MySQL ran no trigger of the application's on finding it.
            (Write::Insert { unless_taken: true, .. }, None)
                if !(DB::RETURNING || changed || plan.table.catalog.has_other_triggers()) =>
            {
                None
            }
            // What became of the row is unknown, so the table stays unfinished.
            (_, None) => return Ok(Written { changed, row }),
        };
        let invalidations = &mut self.state.invalidations;
        change.inspect(|change| invalidations.changes.add_row(&plan.table, change));
        invalidations.unfinished.pop();
        Ok(Written { changed, row })
    }

    /// The row as the statement and the application's triggers have left it.
    async fn read_back<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        write: &Write<'_, M>,
        changed: bool,
        returned: Option<RawRow<DB>>,
        inserted_id: Option<i64>,
    ) -> Result<Option<RawRow<DB>>> {
        let catalog = &plan.table.catalog;
        let found = match (write, returned) {
            // An AFTER trigger may have changed it since RETURNING read it.
            (_, Some(row)) if catalog.has_other_triggers() => {
                let id = row.decode::<M>()?.id();
                self.lock::<M>(plan, &id, RowFilter::All).await?
            }
            (_, Some(row)) => Some(row),
            // A soft delete, or a trigger, may have left the row with other values.
            (Write::Delete { id, .. }, _)
                if plan.live.is_some() || catalog.has_other_triggers() =>
            {
                self.lock::<M>(plan, id, RowFilter::All).await?
            }
            (Write::Insert { unless_taken: true, .. }, _) if !changed => None,
            (Write::Insert { row, .. } | Write::Update { row, .. }, _) if !DB::RETURNING => {
                let inserted_id = inserted_id.filter(|_| matches!(write, Write::Insert { .. }));
                let id: Binder<'_, DB> = &|part, arguments| match (plan.model.id[part], inserted_id)
                {
                    (column, Some(id)) if plan.model.columns[column].role == Role::Generated => {
                        DB::add_inserted_id(arguments, id)
                    }
                    (column, _) => row.bind_column(column, arguments),
                };
                let sql = statements::lock(plan, id, RowFilter::All, None)?;
                self.fetch_row(plan, sql).await?
            }
            _ => None,
        };
        match write {
            _ if found.is_some() => Ok(found),
            // A trigger has skipped the row. Nothing is lost if it holds these values all the same.
            &Write::Update { id, row, columns, locked: Some(_) } => {
                let found = self.lock_and_compare(plan, id, RowFilter::All, (row, columns)).await?;
                let is_redundant = catalog.skips_only_redundant_updates();
                Ok(found.filter(|&(_, holds)| holds || is_redundant).map(|(row, _)| row))
            }
            Write::Insert { row, may_be_diverted: true, .. } => {
                let values: Binder<'_, DB> = &|column, out| row.bind_column(column, out);
                let Some(sql) = statements::find_diverted(plan, values)? else { return Ok(None) };
                self.fetch_row(plan, sql).await
            }
            _ => Ok(None),
        }
    }

    /// Runs a statement that ends with an image, which names columns that a migration may have dropped.
    async fn fetch_row(&mut self, plan: &Plan, sql: Sql<DB>) -> Result<Option<RawRow<DB>>> {
        let rows = DB::fetch(self.connection(), sql).await;
        if rows.as_ref().is_err_and(is_unknown_column) {
            self.client.node.database.schema.retire(&plan.table);
        }
        RawRow::of(plan, rows?)
    }

    /// Locks a row and reads it.
    pub(super) async fn lock<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        id: &M::Id,
        filter: RowFilter,
    ) -> Result<Option<RawRow<DB>>> {
        let sql = statements::lock(plan, &|part, out| M::bind_id(id, part, out), filter, None)?;
        self.fetch_row(plan, sql).await
    }

    /// Also says whether these columns hold what writing `row` would put there.
    pub(super) async fn lock_and_compare<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        id: &M::Id,
        filter: RowFilter,
        (row, columns): (&M, &[usize]),
    ) -> Result<Option<(RawRow<DB>, bool)>> {
        let id: Binder<'_, DB> = &|part, arguments| M::bind_id(id, part, arguments);
        let values: Binder<'_, DB> = &|column, arguments| row.bind_column(column, arguments);
        let sql = statements::lock(plan, id, filter, Some((columns, values)))?;
        let Some(raw) = self.fetch_row(plan, sql).await? else {
            return Ok(None);
        };
        let holds = DB::integer(&raw.row, raw.row.len() - 2)? != 0;
        Ok(Some((raw, holds)))
    }
}

/// The old image of an update that took its own lock, given the row that it wrote and returned.
fn old_image<M: Stored<DB>, DB: Dialect>(
    plan: &Plan,
    written: &M,
    stored: &RawRow<DB>,
) -> Result<Image> {
    if !plan.image_is_id {
        return image_at::<DB>(&stored.row, stored.row.len() - 2);
    }
    // The database may compute the id from other columns.
    let kept_id = key_of(written, plan.model.id) == key_of(&stored.decode::<M>()?, plan.model.id);
    Ok(if kept_id { stored.image.clone() } else { Image::default() })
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
