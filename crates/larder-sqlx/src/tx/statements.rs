//! The SQL of typed writes. Statements that give a row end with its image.

use larder_core::Result;
use larder_core::model::Role;

use super::write::Write;
use crate::catalog::DefaultLookup;
use crate::dialect::{Binder, Dialect, Sql};
use crate::repo::Stored;
use crate::schema::Plan;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowFilter {
    Live,
    /// Also the rows that a soft delete has hidden.
    All,
}

/// The statement of a write, without RETURNING.
pub(super) fn of<M: Stored<DB>, DB: Dialect>(plan: &Plan, write: &Write<'_, M>) -> Result<Sql<DB>> {
    match *write {
        Write::Insert { row, unless_taken, .. } => {
            insert(plan, &|column, out| row.bind_column(column, out), unless_taken)
        }
        Write::Update { id, row, columns, ref locked } => {
            let values: Binder<'_, DB> = &|column, out| row.bind_column(column, out);
            update(plan, &|part, out| M::bind_id(id, part, out), values, columns, locked.is_none())
        }
        Write::Delete { id, .. } => delete(plan, &|part, out| M::bind_id(id, part, out)),
    }
}

/// Locks a row and reads it. Before its image comes whether `compared` hold the values of `row`.
pub(super) fn lock<DB: Dialect>(
    plan: &Plan,
    id: Binder<'_, DB>,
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
    push_image(&mut sql, plan).push(" FROM ").push(&plan.quoted_table);
    push_where_id(&mut sql, plan, id)?;
    if let Some(live) = plan.live.as_ref().filter(|_| filter == RowFilter::Live) {
        sql.push(" AND ").push(live);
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
    push_image(sql.push(&plan.select_list), plan)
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

/// With `unless_taken`, a row that has the same id makes it do nothing.
fn insert<DB: Dialect>(plan: &Plan, row: Binder<'_, DB>, unless_taken: bool) -> Result<Sql<DB>> {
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
    sql.push(&format!(" ({}) VALUES (", names(&[&columns[..], &generated].concat()).join(", ")));
    for (position, &column) in columns.iter().enumerate() {
        sql.separate(position, ", ").bind(|arguments| row(column, arguments))?;
    }
    for (position, default) in defaults.into_iter().enumerate() {
        sql.separate(columns.len() + position, ", ").push(default);
    }
    sql.push(")");
    if unless_taken {
        sql.push(&DB::unless_taken(&names(plan.model.id)));
    }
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
    id: Binder<'_, DB>,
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
        sql.push(&format!(" FROM (SELECT {} AS larder_old FROM {}", plan.image, plan.quoted_table));
        push_where_id(&mut sql, plan, id)?;
        sql.push(DB::FOR_UPDATE).push(") AS larder_before");
    }
    push_where_id(&mut sql, plan, id)?;
    if takes_lock {
        if let Some(live) = &plan.live {
            sql.push(" AND ").push(live);
        }
        for version in plan.columns_where(|role| role == Role::Version) {
            plan.push_equals(sql.push(" AND "), version, |arguments| row(version, arguments))?;
        }
    }
    Ok(sql)
}

/// A DELETE, or with soft delete the UPDATE that hides the row.
fn delete<DB: Dialect>(plan: &Plan, id: Binder<'_, DB>) -> Result<Sql<DB>> {
    let hide = |role: Role, value: &str| {
        let column = plan.columns_where(move |other| other == role).next()?;
        Some(format!("{} = {value}", plan.column(column)))
    };
    let mut sql = Sql::new(
        match hide(Role::DeletedAt, "CURRENT_TIMESTAMP").or_else(|| hide(Role::DeletedFlag, "TRUE"))
        {
            Some(hide) => {
                let assignments: Vec<String> =
                    [hide].into_iter().chain(next_version(plan)).collect();
                format!("UPDATE {} SET {}", plan.quoted_table, assignments.join(", "))
            }
            None => format!("DELETE FROM {}", plan.quoted_table),
        },
    );
    push_where_id(&mut sql, plan, id)?;
    Ok(sql)
}

/// Returns the row, then its old image if only this statement can tell that, then its new one.
pub(super) fn push_returning<M: Stored<DB>, DB: Dialect>(
    sql: &mut Sql<DB>,
    plan: &Plan,
    write: &Write<'_, M>,
) {
    sql.push(" RETURNING ").push(&plan.select_list);
    if matches!(write, Write::Update { locked: None, .. }) && !plan.image_is_id {
        sql.push(", larder_old");
    }
    push_image(sql, plan);
}

fn push_image<'a, DB: Dialect>(sql: &'a mut Sql<DB>, plan: &Plan) -> &'a mut Sql<DB> {
    sql.push(", ").push(&plan.image).push(" AS larder_image")
}

fn next_version(plan: &Plan) -> Option<String> {
    let version = plan.column(plan.columns_where(|role| role == Role::Version).next()?);
    Some(format!("{version} = {version} + 1"))
}

fn push_where_id<DB: Dialect>(sql: &mut Sql<DB>, plan: &Plan, id: Binder<'_, DB>) -> Result<()> {
    sql.push(" WHERE ");
    for (part, &column) in plan.model.id.iter().enumerate() {
        plan.push_equals(sql.separate(part, " AND "), column, |arguments| id(part, arguments))?;
    }
    Ok(())
}
