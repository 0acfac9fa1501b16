//! Every typed write ends here: it writes rows, reads them back, and notes their old and new images.
//!
//! The old image comes from the database under the row's lock, never from the caller's struct, which
//! may be out of date. Until both images are known the whole table counts as changed, so a write
//! that fails or is dropped midway is still invalidated.
//!
//! A write hides its model's type, so that this is compiled once for all models.

use larder_core::model::Role;
use larder_core::{Error, ErrorKind, Result};
use sqlx::error::BoxDynError;

use super::Tx;
use super::rows::RawRow;
use super::statements::{self, RowFilter, Values};
use crate::dialect::{Binder, Change, Dialect, Executed, Image};
use crate::repo::{Insertable, Keys, Stored, is_same};
use crate::schema::Plan;

/// One statement.
pub(super) enum Write<'a, DB: Dialect> {
    Insert {
        /// Only one if either of the following is set.
        rows: &'a Values<'a, DB>,
        unless: Option<Taken>,
        /// Whether to look for the row if a trigger keeps it from being returned.
        may_be_diverted: bool,
    },
    Update {
        id: &'a Keys<DB>,
        row: Binder<'a, DB>,
        columns: &'a [usize],
        /// `None` has the statement take the lock, and check the row's version. See
        /// [`statements::can_lock_in_update`].
        locked: Option<Image>,
    },
    Delete {
        ids: &'a Keys<DB>,
        /// Of those that exist.
        locked: Vec<Image>,
    },
    Restore {
        id: &'a Keys<DB>,
        locked: Image,
    },
}

/// What another row must have for an insert to do nothing.
#[derive(Clone, Copy)]
pub(super) enum Taken {
    Id,
    AnyUnique,
}

/// What came of a [`Write`].
pub(super) struct Written<DB: Dialect> {
    /// How many rows the statement itself changed.
    pub changed: u64,
    /// The rows afterwards, but for those that are gone or were not written.
    pub rows: Vec<RawRow<DB>>,
}

/// [`RawRow::id`] for the model that is written.
type IdOf<DB> = fn(&RawRow<DB>) -> Result<Keys<DB>>;

impl<DB: Dialect> Write<'_, DB> {
    fn len(&self) -> usize {
        match self {
            Self::Insert { rows, .. } => rows.count,
            Self::Update { .. } | Self::Restore { .. } => 1,
            Self::Delete { ids, .. } => ids.texts.len(),
        }
    }
}

impl<DB: Dialect> Tx<'_, DB> {
    /// Runs an insert or an update, and returns the rows that were stored, as they were.
    pub(super) async fn store<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        write: Write<'_, DB>,
    ) -> Result<Vec<M>> {
        let rows = self.execute(plan, write, RawRow::id::<M>).await?.rows;
        let stored: Vec<M> = rows.iter().map(RawRow::decode).collect::<Result<_>>()?;
        let of_call = self.client.call.policy.as_deref();
        if self.client.node.engine.policy(of_call, &plan.model.policy).writes_through() {
            stored.iter().for_each(|row| self.state.write_through::<M>(row.id()));
        }
        Ok(stored)
    }

    pub(super) async fn execute(
        &mut self,
        plan: &Plan,
        write: Write<'_, DB>,
        id_of: IdOf<DB>,
    ) -> Result<Written<DB>> {
        let mut sql = statements::of(plan, &write)?;
        self.state.invalidations.unfinished.push(plan.table.clone());
        let mut returned = Vec::new();
        let executed = match write {
            Write::Insert { unless: Some(_), .. } if !DB::RETURNING => {
                DB::insert_unless_taken(self.connection(), sql).await
            }
            Write::Insert { .. } | Write::Update { .. } if DB::RETURNING => {
                statements::push_returning(&mut sql, plan, &write);
                returned = self.fetch_rows(plan, sql, write.len()).await?;
                Ok(Executed { rows: returned.len() as u64, inserted_id: None })
            }
            _ => DB::execute(self.connection(), sql).await,
        };
        let executed = self.state.conflicts.note(executed)?;
        self.state.typed_rows += executed.rows.cast_signed();
        let rows = self.read_back(plan, &write, &executed, returned, id_of).await?;
        let mut written = Written { changed: executed.rows, rows };
        // If what became of a row is unknown, the table stays unfinished.
        if let Some(changes) = changes_of(plan, write, &mut written, id_of)? {
            let invalidations = &mut self.state.invalidations;
            let before = invalidations.changes.len();
            changes.iter().for_each(|change| invalidations.changes.add_row(&plan.table, change));
            self.state.typed_guards += invalidations.changes.len().saturating_sub(before);
            // A relay may have another `search_path` for what else it writes, and no model with the
            // keys that the triggers lack.
            self.state.has_uncaptured_write |= !plan.table.is_captured
                || plan.table.has_side_effects()
                || plan.table.triggers.fault.is_some();
            // A trigger can run though no row changes.
            invalidations.changes.add(plan.table.guards_of_triggers().iter().cloned());
            invalidations.unfinished.pop();
        }
        Ok(written)
    }

    /// The rows as the statement and the application's triggers have left them.
    async fn read_back(
        &mut self,
        plan: &Plan,
        write: &Write<'_, DB>,
        executed: &Executed,
        returned: Vec<RawRow<DB>>,
        id_of: IdOf<DB>,
    ) -> Result<Vec<RawRow<DB>>> {
        let catalog = &plan.table.catalog;
        let found = match write {
            // An AFTER trigger may have changed them since RETURNING read them.
            _ if !returned.is_empty() && catalog.has_other_triggers() => {
                let ids: Vec<Keys<DB>> = returned.iter().map(id_of).collect::<Result<_>>()?;
                self.lock_all(plan, &Keys::concat(&ids), RowFilter::All).await?
            }
            _ if !returned.is_empty() => returned,
            // A soft delete, or a trigger, may have left them with other values.
            Write::Delete { ids, .. } | Write::Restore { id: ids, .. }
                if plan.live.is_some() || catalog.has_other_triggers() =>
            {
                self.lock_all(plan, ids, RowFilter::All).await?
            }
            Write::Insert { unless: Some(_), .. } if executed.rows == 0 => Vec::new(),
            Write::Insert { rows, .. } if !DB::RETURNING => {
                self.lock_written(plan, rows, executed.inserted_id).await?
            }
            &Write::Update { row, .. } if !DB::RETURNING => {
                let bind = &|_, column, out: &mut DB::Arguments| row(column, out);
                self.lock_written(plan, &Values { count: 1, bind }, None).await?
            }
            _ => Vec::new(),
        };
        match write {
            _ if !found.is_empty() => Ok(found),
            // A trigger has skipped the row. Nothing is lost if it holds these values all the same.
            &Write::Update { id, row, columns, locked: Some(_) } => {
                let found = self.lock_and_compare(plan, id, RowFilter::All, (row, columns)).await?;
                let is_redundant = catalog.skips_only_redundant_updates();
                Ok(Vec::from_iter(
                    found.filter(|&(_, holds)| holds || is_redundant).map(|(row, _)| row),
                ))
            }
            Write::Insert { rows, may_be_diverted: true, .. } if rows.count == 1 => {
                let values: Binder<'_, DB> = &|column, out| (rows.bind)(0, column, out);
                let Some(sql) = statements::find_diverted(plan, values)? else { return Ok(found) };
                self.fetch_rows(plan, sql, 1).await
            }
            _ => Ok(found),
        }
    }

    /// Locks the rows that have the ids of these. `first_id` is what the first one's generated id became.
    pub(super) async fn lock_written(
        &mut self,
        plan: &Plan,
        rows: &Values<'_, DB>,
        first_id: Option<i64>,
    ) -> Result<Vec<RawRow<DB>>> {
        let has_steps = rows.count > 1 && plan.generated_id().next().is_some();
        let step = if has_steps { DB::id_step(self.connection()).await? } else { 0 };
        let bind = |row: usize, part: usize, arguments: &mut DB::Arguments| match (
            plan.model.id[part],
            first_id,
        ) {
            (column, Some(first)) if plan.model.columns[column].role == Role::Generated => {
                DB::add_inserted_id(arguments, first.wrapping_add(step * row as i64))
            }
            (column, _) => (rows.bind)(row, column, arguments),
        };
        let sql = statements::lock(
            plan,
            &Values { count: rows.count, bind: &bind },
            RowFilter::All,
            None,
        )?;
        self.fetch_rows(plan, sql, rows.count).await
    }
}

/// Takes each row that a write changed, before and after. `None` if that is not known.
fn changes_of<DB: Dialect>(
    plan: &Plan,
    write: Write<'_, DB>,
    Written { changed, rows }: &mut Written<DB>,
    id_of: IdOf<DB>,
) -> Result<Option<Vec<Change>>> {
    let catalog = &plan.table.catalog;
    // Another transaction may have added a row since they were locked, and a trigger may have spared one.
    let took_just = |locked: usize| {
        let left = if plan.live.is_some() { locked } else { 0 };
        *changed == locked as u64 && (!catalog.has_other_triggers() || rows.len() == left)
    };
    let old = match (write, rows.first()) {
        (Write::Delete { ids, locked }, _) if ids.texts.len() > 1 && !took_just(locked.len()) => {
            return Ok(None);
        }
        (Write::Delete { locked, .. }, _) => locked,
        (Write::Restore { locked, .. }, _)
        | (Write::Update { locked: Some(locked), .. }, Some(_)) => vec![locked],
        (Write::Update { id, .. }, Some(stored)) => vec![old_image(plan, id, stored, id_of)?],
        (Write::Insert { rows: given, .. }, _) if given.count == rows.len() => Vec::new(),
        // No row had that id and version.
        (Write::Update { locked: None, .. }, None) => Vec::new(),
        // Another row was in the way. MySQL runs the update triggers on it.
        (Write::Insert { unless: Some(_), .. }, None)
            if *changed == 0
                && !catalog.diverts_inserts
                && (DB::RETURNING || !catalog.has_other_triggers()) =>
        {
            Vec::new()
        }
        _ => return Ok(None),
    };
    let (old, new) = (old.into_iter(), rows.iter_mut().map(RawRow::take_image));
    Ok(Some(if old.len() == new.len() {
        old.zip(new).map(|(old, new)| Change { old: Some(old), new: Some(new) }).collect()
    } else {
        let gone = old.map(|old| Change { old: Some(old), new: None });
        gone.chain(new.map(|new| Change { old: None, new: Some(new) })).collect()
    }))
}

/// The old image of an update that took its own lock, given the id that it wrote and the row that it returned.
fn old_image<DB: Dialect>(
    plan: &Plan,
    id: &Keys<DB>,
    stored: &RawRow<DB>,
    id_of: IdOf<DB>,
) -> Result<Image> {
    if !plan.image_is_id {
        return stored.image_before(plan);
    }
    // The database may compute the id from other columns.
    let kept_id = id.texts == id_of(stored)?.texts;
    Ok(if kept_id { stored.image.clone() } else { Image::default() })
}

pub(super) fn columns_of<M: Stored<DB>, DB: Dialect>(
    row: &M,
) -> impl Fn(usize, &mut DB::Arguments) -> Result<(), BoxDynError> + Send + Sync {
    |column, arguments| row.bind_column(column, arguments)
}

/// A field whose column the table lacks reads back as its default, so nothing else can be written.
pub(super) fn check_nothing_is_dropped<M: Stored<DB>, DB: Dialect>(
    plan: &Plan,
    row: &dyn Insertable<M, DB>,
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
