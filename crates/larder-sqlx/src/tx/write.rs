//! Every typed write ends here: it writes rows, reads them back, and notes their old and new images.
//!
//! The old image comes from the database under the row's lock, never from the caller's struct, which
//! may be out of date. Until both images are known the whole table counts as changed, so a write
//! that fails or is dropped midway is still invalidated.

use std::slice;

use larder_core::model::{Role, key_of};
use larder_core::{Cached, Error, ErrorKind, Result};

use super::Tx;
use super::rows::RawRow;
use super::statements::{self, Ids, RowFilter};
use crate::dialect::{Binder, Change, Dialect, Executed, Image};
use crate::repo::{Insertable, Stored, is_same};
use crate::schema::Plan;

/// One statement.
pub(super) enum Write<'a, M: Cached, DB: Dialect> {
    Insert {
        /// Only one if either of the following is set.
        rows: &'a [&'a dyn Insertable<M, DB>],
        unless: Option<Taken>,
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
        ids: &'a [M::Id],
        /// Of those that exist.
        locked: Vec<Image>,
    },
    Restore {
        id: &'a M::Id,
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

impl<'a, M: Cached, DB: Dialect> Write<'a, M, DB> {
    /// None for an insert.
    pub fn ids(&self) -> &'a [M::Id] {
        match *self {
            Self::Insert { .. } => &[],
            Self::Update { id, .. } | Self::Restore { id, .. } => slice::from_ref(id),
            Self::Delete { ids, .. } => ids,
        }
    }

    fn len(&self) -> usize {
        if let Self::Insert { rows, .. } = self { rows.len() } else { self.ids().len() }
    }
}

impl<DB: Dialect> Tx<'_, DB> {
    /// Runs an insert or an update, and returns the rows that were stored, as they were.
    pub(super) async fn store<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        write: Write<'_, M, DB>,
    ) -> Result<Vec<M>> {
        let rows = self.execute(plan, write).await?.rows;
        let stored: Vec<M> = rows.iter().map(RawRow::decode).collect::<Result<_>>()?;
        let of_call = self.client.call.policy.as_deref();
        if self.client.node.engine.policy(of_call, &plan.model.policy).writes_through() {
            stored.iter().for_each(|row| self.state.write_through::<M>(row.id()));
        }
        Ok(stored)
    }

    pub(super) async fn execute<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        write: Write<'_, M, DB>,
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
        let rows = self.read_back(plan, &write, &executed, returned).await?;
        let mut written = Written { changed: executed.rows, rows };
        // If what became of a row is unknown, the table stays unfinished.
        if let Some(changes) = changes_of(plan, write, &mut written)? {
            let invalidations = &mut self.state.invalidations;
            let before = invalidations.changes.len();
            changes.iter().for_each(|change| invalidations.changes.add_row(&plan.table, change));
            self.state.typed_guards += invalidations.changes.len().saturating_sub(before);
            // What else it writes depends on the `search_path`, and a relay may have another.
            self.state.has_uncaptured_write |=
                !plan.table.is_captured || plan.table.has_side_effects();
            // A trigger can run though no row changes.
            invalidations.changes.add(plan.table.guards_of_triggers().iter().cloned());
            invalidations.unfinished.pop();
        }
        Ok(written)
    }

    /// The rows as the statement and the application's triggers have left them.
    async fn read_back<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        write: &Write<'_, M, DB>,
        executed: &Executed,
        returned: Vec<RawRow<DB>>,
    ) -> Result<Vec<RawRow<DB>>> {
        let catalog = &plan.table.catalog;
        let found = match write {
            // An AFTER trigger may have changed them since RETURNING read them.
            _ if !returned.is_empty() && catalog.has_other_triggers() => {
                let ids = returned.iter().map(|row| Ok(row.decode::<M>()?.id()));
                self.lock_all::<M>(plan, &ids.collect::<Result<Vec<_>>>()?, RowFilter::All).await?
            }
            _ if !returned.is_empty() => returned,
            // A soft delete, or a trigger, may have left them with other values.
            Write::Delete { .. } | Write::Restore { .. }
                if plan.live.is_some() || catalog.has_other_triggers() =>
            {
                self.lock_all::<M>(plan, write.ids(), RowFilter::All).await?
            }
            Write::Insert { unless: Some(_), .. } if executed.rows == 0 => Vec::new(),
            Write::Insert { rows, .. } if !DB::RETURNING => {
                self.lock_written(plan, rows, executed.inserted_id).await?
            }
            &Write::Update { row, .. } if !DB::RETURNING => {
                self.lock_written::<M>(plan, &[row], None).await?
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
            Write::Insert { rows: [row], may_be_diverted: true, .. } => {
                let values: Binder<'_, DB> = &|column, out| row.bind_column(column, out);
                let Some(sql) = statements::find_diverted(plan, values)? else { return Ok(found) };
                self.fetch_rows(plan, sql, 1).await
            }
            _ => Ok(found),
        }
    }

    /// Locks the rows that have the ids of these. `first_id` is what the first one's generated id became.
    pub(super) async fn lock_written<M: Stored<DB>>(
        &mut self,
        plan: &Plan,
        rows: &[&dyn Insertable<M, DB>],
        first_id: Option<i64>,
    ) -> Result<Vec<RawRow<DB>>> {
        let has_steps = rows.len() > 1 && plan.generated_id().next().is_some();
        let step = if has_steps { DB::id_step(self.connection()).await? } else { 0 };
        let bind = |row: usize, part: usize, arguments: &mut DB::Arguments| match (
            plan.model.id[part],
            first_id,
        ) {
            (column, Some(first)) if plan.model.columns[column].role == Role::Generated => {
                DB::add_inserted_id(arguments, first.wrapping_add(step * row as i64))
            }
            (column, _) => rows[row].bind_column(column, arguments),
        };
        let sql =
            statements::lock(plan, &Ids { count: rows.len(), bind: &bind }, RowFilter::All, None)?;
        self.fetch_rows(plan, sql, rows.len()).await
    }
}

/// Takes each row that a write changed, before and after. `None` if that is not known.
fn changes_of<M: Stored<DB>, DB: Dialect>(
    plan: &Plan,
    write: Write<'_, M, DB>,
    Written { changed, rows }: &mut Written<DB>,
) -> Result<Option<Vec<Change>>> {
    let catalog = &plan.table.catalog;
    // Another transaction may have added a row since they were locked, and a trigger may have spared one.
    let took_just = |locked: usize| {
        let left = if plan.live.is_some() { locked } else { 0 };
        *changed == locked as u64 && (!catalog.has_other_triggers() || rows.len() == left)
    };
    let old = match (write, rows.first()) {
        (Write::Delete { ids, locked }, _) if ids.len() > 1 && !took_just(locked.len()) => {
            return Ok(None);
        }
        (Write::Delete { locked, .. }, _) => locked,
        (Write::Restore { locked, .. }, _)
        | (Write::Update { locked: Some(locked), .. }, Some(_)) => vec![locked],
        (Write::Update { row, .. }, Some(stored)) => vec![old_image(plan, row, stored)?],
        (Write::Insert { rows: given, .. }, _) if given.len() == rows.len() => Vec::new(),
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

/// The old image of an update that took its own lock, given the row that it wrote and returned.
fn old_image<M: Stored<DB>, DB: Dialect>(
    plan: &Plan,
    written: &M,
    stored: &RawRow<DB>,
) -> Result<Image> {
    if !plan.image_is_id {
        return stored.image_before(plan);
    }
    // The database may compute the id from other columns.
    let kept_id = key_of(written, plan.model.id) == key_of(&stored.decode::<M>()?, plan.model.id);
    Ok(if kept_id { stored.image.clone() } else { Image::default() })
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
