//! The SQL of typed writes. Statements that give a row end with its image.

use larder_core::Result;
use larder_core::model::Role;

use crate::dialect::Dialect;
use crate::outbox::push_insert_guards;
use crate::schema::{Plan, Recall};
use crate::sql::{Binder, Sql};

/// What [`update_unlocked`] can return, unless an image holds nothing but the id.
pub(super) const OLD_IMAGE: &str = "larder_old";

/// What a statement can return after [`save_guards`].
pub(super) const SAVED_ID: &str = "(SELECT id FROM larder_saved) AS larder_saved_id";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Among {
    Live,
    /// Also the rows that a soft delete has hidden.
    All,
}

/// Locks a row and reads it. Before its image comes whether `compared` hold the values of `row`.
pub(super) fn lock<DB: Dialect>(
    plan: &Plan,
    id: Binder<'_, DB>,
    among: Among,
    compared: Option<(&[usize], Binder<'_, DB>)>,
) -> Result<Sql<DB>> {
    let mut sql = Sql::new("SELECT ");
    sql.push(&plan.select_list);
    if let Some((columns, row)) = compared {
        sql.push(", CASE WHEN 1 = 1");
        for &column in columns {
            let Some(described) = plan.described::<DB>(column) else { continue };
            let [before, after] = DB::holds(plan.column(column), described);
            sql.push(" AND ").push(&before).bind(|arguments| row(column, arguments))?.push(&after);
        }
        sql.push(" THEN 1 ELSE 0 END AS larder_holds");
    }
    push_image(&mut sql, plan).push(" FROM ").push(&plan.quoted_table);
    push_where_id(&mut sql, plan, id)?;
    if let Some(live) = plan.live.as_ref().filter(|_| among == Among::Live) {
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
    push_row(&mut sql, plan, &[]);
    sql.push(" FROM ").push(&plan.quoted_table).push(" WHERE ");
    for (part, &column) in plan.model.id.iter().enumerate() {
        sql.separate(part, " AND ");
        if plan.model.columns[column].role != Role::Generated {
            plan.push_equals(&mut sql, column, |arguments| row(column, arguments))?;
        } else if let Some(recall) = recall::<DB>(plan, column) {
            // A subquery is computed once, so that an index can be used.
            sql.push(&format!("{} = (SELECT {})", plan.column(column), recall.select));
        } else {
            return Ok(None);
        }
    }
    Ok(Some(sql))
}

fn recall<DB: Dialect>(plan: &Plan, column: usize) -> Option<&Recall> {
    plan.described::<DB>(column)?.recall.as_ref().filter(|_| plan.table.catalog.diverts_inserts)
}

/// With `unless_taken`, a row that has the same id makes it do nothing.
pub(super) fn insert<DB: Dialect>(
    plan: &Plan,
    row: Binder<'_, DB>,
    unless_taken: bool,
) -> Result<Sql<DB>> {
    let names = |columns: &[usize]| -> Vec<&str> {
        columns.iter().map(|&column| plan.column(column)).collect()
    };
    let columns: Vec<usize> = plan.columns_where(|role| role != Role::Generated).collect();
    let remembered = |column: usize| Some((column, recall::<DB>(plan, column)?.insert.as_ref()?));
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

/// `None` if there is nothing to set.
pub(super) fn update<DB: Dialect>(
    plan: &Plan,
    id: Binder<'_, DB>,
    row: Binder<'_, DB>,
    columns: &[usize],
) -> Result<Option<Sql<DB>>> {
    let Some(mut sql) = update_set(plan, row, columns)? else { return Ok(None) };
    push_where_id(&mut sql, plan, id)?;
    Ok(Some(sql))
}

/// Overwrites a live row of the given version that has not been locked yet. `None` if one
/// statement will not do.
pub(super) fn update_unlocked<DB: Dialect>(
    plan: &Plan,
    id: Binder<'_, DB>,
    row: Binder<'_, DB>,
    columns: &[usize],
) -> Result<Option<Sql<DB>>> {
    let catalog = &plan.table.catalog;
    let is_plain = !catalog.has_other_triggers && catalog.children.is_empty();
    if !(DB::RETURNING && is_plain && (plan.image_is_id || DB::RETURNS_OLD_ROW)) {
        return Ok(None);
    }
    let Some(mut sql) = update_set(plan, row, columns)? else { return Ok(None) };
    if !plan.image_is_id {
        // The lock makes this the latest version, not that of the statement's snapshot.
        sql.push(&format!(
            " FROM (SELECT {} AS {OLD_IMAGE} FROM {}",
            plan.image, plan.quoted_table
        ));
        push_where_id(&mut sql, plan, id)?;
        sql.push(DB::FOR_UPDATE).push(") AS larder_before");
    }
    push_where_id(&mut sql, plan, id)?;
    if let Some(live) = &plan.live {
        sql.push(" AND ").push(live);
    }
    for version in plan.columns_where(|role| role == Role::Version) {
        plan.push_equals(sql.push(" AND "), version, |arguments| row(version, arguments))?;
    }
    Ok(Some(sql))
}

fn update_set<DB: Dialect>(
    plan: &Plan,
    row: Binder<'_, DB>,
    columns: &[usize],
) -> Result<Option<Sql<DB>>> {
    let mut sql = Sql::new(format!("UPDATE {} SET ", plan.quoted_table));
    for (position, &column) in columns.iter().enumerate() {
        sql.separate(position, ", ")
            .push(plan.column(column))
            .push(" = ")
            .bind(|arguments| row(column, arguments))?;
    }
    // `update` leaves write-behind columns alone, so it need not conflict with a change of them.
    let is_buffered = |&column: &usize| plan.model.columns[column].role == Role::Buffered;
    let keeps_version = !columns.is_empty() && columns.iter().all(is_buffered);
    match next_version(plan).filter(|_| !keeps_version) {
        Some(next_version) => drop(sql.separate(columns.len(), ", ").push(&next_version)),
        None if columns.is_empty() => return Ok(None),
        None => {}
    }
    Ok(Some(sql))
}

/// A DELETE, or with soft delete the UPDATE that hides the row.
pub(super) fn delete<DB: Dialect>(plan: &Plan, id: Binder<'_, DB>) -> Result<Sql<DB>> {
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

/// Makes a write also insert an outbox row.
pub(super) fn save_guards<DB: Dialect>(
    sql: &mut Sql<DB>,
    outbox: &str,
    payload: &str,
) -> Result<()> {
    let write = std::mem::replace(&mut sql.text, "WITH larder_saved AS (".into());
    push_insert_guards(sql, outbox, payload)?;
    sql.push(" RETURNING id) ").push(&write);
    Ok(())
}

pub(super) fn push_returning<DB: Dialect>(sql: &mut Sql<DB>, plan: &Plan, also: &[&str]) {
    push_row(sql.push(" RETURNING "), plan, also);
}

fn push_row<DB: Dialect>(sql: &mut Sql<DB>, plan: &Plan, also: &[&str]) {
    sql.push(&plan.select_list);
    for term in also {
        sql.push(", ").push(term);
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
