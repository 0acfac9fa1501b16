//! The SQL of typed writes. Statements that give a row end with its image.

use larder_core::Result;
use larder_core::model::Role;

use super::write::{Taken, Write};
use crate::catalog::DefaultLookup;
use crate::dialect::{BindKeyPart, Binder, Dialect, Sql};
use crate::repo::Keys;
use crate::schema::Plan;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowFilter {
    Live,
    /// Those that a soft delete has hidden.
    Hidden,
    All,
}

/// How many rows a statement may have. Batches of all sizes share a few prepared statements, and those
/// of a round size need just one.
const LENGTHS: [usize; 10] = [1_000, 500, 200, 100, 50, 20, 10, 5, 2, 1];

/// In a statement that finds rows by id. It stays under every database's limit on the depth of an expression.
pub(super) const MOST_IDS: usize = 500;

/// SQLite's limit, which is the lowest.
const MOST_ARGUMENTS: usize = 32_766;

/// Binds the columns of some rows, or the parts of their ids.
pub(super) struct Values<'a, DB: Dialect> {
    pub count: usize,
    pub bind: &'a BindKeyPart<'a, DB>,
}

impl<'a, DB: Dialect> Values<'a, DB> {
    pub fn of(ids: &'a Keys<DB>) -> Self {
        Self { count: ids.texts.len(), bind: &*ids.bind }
    }
}

/// How many of this many rows go into the next statement.
pub(super) fn chunk_length(rows: usize, arguments_each: usize) -> usize {
    let fits = |&length: &usize| length <= rows && length * arguments_each <= MOST_ARGUMENTS;
    LENGTHS.into_iter().find(fits).unwrap_or(1)
}

/// The statement of a write, without RETURNING.
pub(super) fn of<DB: Dialect>(plan: &Plan, write: &Write<'_, DB>) -> Result<Sql<DB>> {
    match *write {
        Write::Insert { rows, unless, .. } => insert(plan, rows, unless),
        Write::Update { id, row, columns, ref locked } => {
            update(plan, &Values::of(id), row, columns, locked.is_none())
        }
        Write::Delete { ids, .. } => delete(plan, &Values::of(ids)),
        Write::Restore { id, .. } => restore(plan, &Values::of(id)),
    }
}

/// Locks rows and reads them, in the order of `ids`. Before each image comes whether `compared` hold
/// the values of `row`.
pub(super) fn lock<DB: Dialect>(
    plan: &Plan,
    ids: &Values<'_, DB>,
    filter: RowFilter,
    compared: Option<(&[usize], Binder<'_, DB>)>,
) -> Result<Sql<DB>> {
    let mut sql = Sql::new("SELECT ");
    sql.push(&plan.select_list);
    if let Some((columns, row)) = compared {
        sql.push(", CASE WHEN 1 = 1");
        for &column in columns {
            let Some(described) = plan.described(column) else { continue };
            let [before, after] = DB::holds(plan.column(column), described);
            sql.push(" AND ").push(&before).bind(|arguments| row(column, arguments))?.push(&after);
        }
        sql.push(" THEN 1 ELSE 0 END AS larder_holds");
    }
    push_image(&mut sql, plan, "new").push(" FROM ").push(&plan.quoted_table);
    push_where(&mut sql, plan, ids, filter)?;
    if ids.count > 1 {
        sql.push(" ORDER BY CASE");
        for row in 0..ids.count {
            push_is_row(sql.push(" WHEN "), plan, ids, row)?;
            sql.push(&format!(" THEN {row}"));
        }
        sql.push(" END");
    }
    sql.push(DB::FOR_UPDATE);
    Ok(sql)
}

/// Reads the row that the last INSERT did not return. `None` if its id cannot be known.
pub(super) fn find_diverted<DB: Dialect>(
    plan: &Plan,
    row: Binder<'_, DB>,
) -> Result<Option<Sql<DB>>> {
    let mut sql = Sql::new("SELECT ");
    push_image(sql.push(&plan.select_list), plan, "new")
        .push(" FROM ")
        .push(&plan.quoted_table)
        .push(" WHERE ");
    for (part, &column) in plan.model.id.iter().enumerate() {
        sql.separate(part, " AND ");
        if plan.model.columns[column].role != Role::Generated {
            plan.push_equals(&mut sql, column, |arguments| row(column, arguments))?;
        } else if let Some(default_lookup) = default_lookup(plan, column) {
            // A subquery is computed once, so that an index can be used.
            sql.push(&format!("{} = (SELECT {})", plan.column(column), default_lookup.select));
        } else {
            return Ok(None);
        }
    }
    Ok(Some(sql))
}

fn default_lookup(plan: &Plan, column: usize) -> Option<&DefaultLookup> {
    plan.described(column)?.default_lookup.as_ref().filter(|_| plan.table.catalog.diverts_inserts)
}

fn insert<DB: Dialect>(
    plan: &Plan,
    rows: &Values<'_, DB>,
    unless: Option<Taken>,
) -> Result<Sql<DB>> {
    let names = |columns: &[usize]| -> Vec<&str> {
        columns.iter().map(|&column| plan.column(column)).collect()
    };
    let columns: Vec<usize> = plan.columns_where(|role| role != Role::Generated).collect();
    let remembered = |column: usize| Some((column, default_lookup(plan, column)?.insert.as_ref()?));
    let (generated, defaults): (Vec<usize>, Vec<&String>) =
        plan.generated_id().filter_map(remembered).unzip();
    let mut sql = Sql::new(format!("INSERT INTO {}", plan.quoted_table));
    if columns.is_empty() && generated.is_empty() {
        sql.push(DB::NO_VALUES);
        return Ok(sql);
    }
    sql.push(&format!(" ({}) VALUES ", names(&[&columns[..], &generated].concat()).join(", ")));
    for row in 0..rows.count {
        sql.separate(row, ", ").push("(");
        for (position, &column) in columns.iter().enumerate() {
            sql.separate(position, ", ").bind(|arguments| (rows.bind)(row, column, arguments))?;
        }
        for (position, default) in defaults.iter().enumerate() {
            sql.separate(columns.len() + position, ", ").push(default);
        }
        sql.push(")");
    }
    match unless {
        Some(Taken::Id) => sql.push(&DB::unless_taken(&names(plan.model.id))),
        Some(Taken::AnyUnique) => sql.push(&DB::unless_duplicate(&names(plan.model.id))),
        None => &mut sql,
    };
    Ok(sql)
}

/// Whether an update of these columns would change anything, if only the version.
pub(super) fn has_assignments(plan: &Plan, columns: &[usize]) -> bool {
    !columns.is_empty() || next_version(plan).is_some()
}

/// Whether an UPDATE can take the row's lock and tell its old image, which saves a round trip.
pub(super) fn can_lock_in_update<DB: Dialect>(plan: &Plan) -> bool {
    let catalog = &plan.table.catalog;
    let is_plain = !catalog.has_other_triggers() && catalog.children.is_empty();
    DB::RETURNING && is_plain && (plan.image_is_id || DB::RETURNS_OLD_ROW)
}

/// With `takes_lock`, it changes only a live row of the given version.
fn update<DB: Dialect>(
    plan: &Plan,
    id: &Values<'_, DB>,
    row: Binder<'_, DB>,
    columns: &[usize],
    takes_lock: bool,
) -> Result<Sql<DB>> {
    let mut sql = Sql::new(format!("UPDATE {} SET ", plan.quoted_table));
    for (position, &column) in columns.iter().enumerate() {
        sql.separate(position, ", ").push(plan.column(column)).push(" = ");
        sql.bind(|arguments| row(column, arguments))?;
    }
    // `update` leaves write-behind columns alone, so it need not conflict with a change of them.
    let is_buffered = |&column: &usize| plan.model.columns[column].role == Role::Buffered;
    let keeps_version = !columns.is_empty() && columns.iter().all(is_buffered);
    if let Some(next_version) = next_version(plan).filter(|_| !keeps_version) {
        sql.separate(columns.len(), ", ").push(&next_version);
    }
    if takes_lock && !plan.image_is_id {
        // The lock makes this the latest version, not that of the statement's snapshot.
        push_image(sql.push(" FROM (SELECT 1 AS larder_found"), plan, "old");
        sql.push(" FROM ").push(&plan.quoted_table);
        push_where(&mut sql, plan, id, RowFilter::All)?;
        sql.push(DB::FOR_UPDATE).push(") AS larder_before");
    }
    push_where(&mut sql, plan, id, if takes_lock { RowFilter::Live } else { RowFilter::All })?;
    if takes_lock {
        for version in plan.columns_where(|role| role == Role::Version) {
            plan.push_equals(sql.push(" AND "), version, |arguments| row(version, arguments))?;
        }
    }
    Ok(sql)
}

/// A DELETE, or with soft delete the UPDATE that hides the rows.
fn delete<DB: Dialect>(plan: &Plan, ids: &Values<'_, DB>) -> Result<Sql<DB>> {
    let hide = set_deletion(plan, "CURRENT_TIMESTAMP", "TRUE");
    let mut sql = Sql::new(hide.unwrap_or_else(|| format!("DELETE FROM {}", plan.quoted_table)));
    push_where(&mut sql, plan, ids, RowFilter::Live)?;
    Ok(sql)
}

fn restore<DB: Dialect>(plan: &Plan, id: &Values<'_, DB>) -> Result<Sql<DB>> {
    let mut sql = Sql::new(set_deletion(plan, "NULL", "FALSE").unwrap_or_default());
    push_where(&mut sql, plan, id, RowFilter::All)?;
    Ok(sql)
}

/// `None` without soft delete.
fn set_deletion(plan: &Plan, time: &str, flag: &str) -> Option<String> {
    let set = |role: Role, value: &str| {
        let column = plan.columns_where(move |other| other == role).next()?;
        Some(format!("{} = {value}", plan.column(column)))
    };
    let set = set(Role::DeletedAt, time).or_else(|| set(Role::DeletedFlag, flag))?;
    let assignments: Vec<String> = [set].into_iter().chain(next_version(plan)).collect();
    Some(format!("UPDATE {} SET {}", plan.quoted_table, assignments.join(", ")))
}

/// Returns the row, then its old image if only this statement can tell that, then its new one.
pub(super) fn push_returning<DB: Dialect>(sql: &mut Sql<DB>, plan: &Plan, write: &Write<'_, DB>) {
    sql.push(" RETURNING ").push(&plan.select_list);
    if matches!(write, Write::Update { locked: None, .. }) && !plan.image_is_id {
        (0..plan.image.len()).for_each(|at| _ = sql.push(&format!(", larder_old_{at}")));
    }
    push_image(sql, plan, "new");
}

fn push_image<'a, DB: Dialect>(sql: &'a mut Sql<DB>, plan: &Plan, age: &str) -> &'a mut Sql<DB> {
    for (at, (_, value)) in plan.image.iter().enumerate() {
        sql.push(", ").push(value).push(&format!(" AS larder_{age}_{at}"));
    }
    sql
}

fn next_version(plan: &Plan) -> Option<String> {
    let version = plan.column(plan.columns_where(|role| role == Role::Version).next()?);
    Some(format!("{version} = {version} + 1"))
}

fn push_where<DB: Dialect>(
    sql: &mut Sql<DB>,
    plan: &Plan,
    ids: &Values<'_, DB>,
    filter: RowFilter,
) -> Result<()> {
    sql.push(" WHERE (");
    if let (&[column], true) = (plan.model.id, plan.by_id.exact && ids.count > 1) {
        sql.push(plan.column(column)).push(" IN ");
        let bind = ids.bind;
        sql.bind_list(ids.count, &move |row, arguments| bind(row, 0, arguments))?;
    } else {
        for row in 0..ids.count {
            push_is_row(sql.separate(row, " OR "), plan, ids, row)?;
        }
    }
    sql.push(")");
    match (&plan.live, filter) {
        (Some(live), RowFilter::Live) => sql.push(" AND ").push(live),
        (Some(live), RowFilter::Hidden) => sql.push(&format!(" AND ({live}) IS NOT TRUE")),
        _ => sql,
    };
    Ok(())
}

fn push_is_row<DB: Dialect>(
    sql: &mut Sql<DB>,
    plan: &Plan,
    ids: &Values<'_, DB>,
    row: usize,
) -> Result<()> {
    for (part, &column) in plan.model.id.iter().enumerate() {
        plan.push_equals(sql.separate(part, " AND "), column, |arguments| {
            (ids.bind)(row, part, arguments)
        })?;
    }
    Ok(())
}
