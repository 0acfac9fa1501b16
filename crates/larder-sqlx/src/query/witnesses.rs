//! Reads the values that a query's joins lead to, in one statement.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use larder_core::Result;

use super::bounds::{Bounds, MOST_VALUES, Use, Witness};
use crate::dialect::{Dialect, Sql};
use crate::node::Witnessed;

/// Past this many rows, a witness is given up.
const MOST_ROWS: usize = 1_000;

/// In place of a witness's position, in a row that says so.
const REWRITTEN: &str = "rewritten";

/// `None` if the condition `is_rewritten` holds.
pub(super) async fn read<DB: Dialect>(
    connection: &mut DB::Connection,
    bounds: &Bounds,
    is_rewritten: Option<&str>,
) -> Result<Option<Witnessed>> {
    let mut sql = statement(bounds)?;
    if let Some(condition) = is_rewritten {
        sql.push(&format!(" UNION ALL SELECT '{REWRITTEN}', NULL WHERE ")).push(condition);
    }
    let found = DB::fetch(connection, sql).await?;
    let says_rewritten = |row| DB::text(row, 0).is_ok_and(|it| it.as_deref() == Some(REWRITTEN));
    if is_rewritten.is_some() && found.iter().any(says_rewritten) {
        return Ok(None);
    }
    values_in::<DB>(&found, bounds).map(Some)
}

fn values_in<DB: Dialect>(found: &[DB::Row], bounds: &Bounds) -> Result<Witnessed> {
    let mut values: Witnessed = vec![Some(BTreeSet::new()); bounds.witnesses.len()];
    let mut rows = vec![0; values.len()];
    for row in found {
        let witness: Option<usize> =
            DB::text(row, 0)?.and_then(|it| it.parse().ok()).filter(|&it| it < rows.len());
        // A value of another kind than its column may equal one that is spelled differently.
        let Some(witness) = witness else { return Ok(vec![None; rows.len()]) };
        rows[witness] += 1;
        values[witness].get_or_insert_default().extend(DB::text(row, 1)?);
    }
    for (at, Witness { of, .. }) in bounds.witnesses.iter().enumerate() {
        let has_lost_source = bounds.uses[*of].joined.is_some_and(|(_, it)| values[it].is_none());
        values[at].take_if(|it| has_lost_source || rows[at] > MOST_ROWS || it.len() > MOST_VALUES);
    }
    Ok(values)
}

/// Whether every value that was found had been guessed, for the witnesses that were.
pub(super) fn are_among(found: &Witnessed, guessed: &Witnessed) -> bool {
    let is_among = |(found, guessed): (&Option<BTreeSet<_>>, &Option<_>)| {
        guessed
            .as_ref()
            .is_none_or(|guessed| found.as_ref().is_some_and(|it| it.is_subset(guessed)))
    };
    found.iter().zip(guessed).all(is_among)
}

/// Stands for the statement that reads them, which calls with other arguments may share.
pub(super) fn hash(bounds: &Bounds, state: &mut impl Hasher) {
    for Witness { of, column } in &bounds.witnesses {
        let Use { given, joined, .. } = &bounds.uses[*of];
        (of, column, joined, given.as_ref().filter(|_| joined.is_none())).hash(state);
    }
}

/// Each row is the position of a witness and one of its values.
fn statement<DB: Dialect>(bounds: &Bounds) -> Result<Sql<DB>> {
    let (mut sql, mut selects) = (Sql::new("WITH "), Vec::new());
    for (at, Witness { of, column }) in bounds.witnesses.iter().enumerate() {
        let bound = &bounds.uses[*of];
        let (table, column) =
            (bound.table.catalog.table_name(), &bound.table.catalog.columns[*column]);
        let (table, name) = (table.quoted::<DB>(), DB::quote(&column.name));
        sql.separate(at, ", ")
            .push(&format!("larder_{at} AS (SELECT t.{name} AS v FROM {table} t WHERE "));
        push_bound(&mut sql, bound)?;
        sql.push(&format!(" LIMIT {})", MOST_ROWS + 1));
        let (is_odd, value) = (DB::is_of_other_kind("v", column), DB::spell("v", column));
        selects.push(format!(
            "SELECT CASE WHEN {is_odd} THEN '' ELSE '{at}' END, {value} FROM larder_{at}"
        ));
    }
    sql.push(" ").push(&selects.join(" UNION ALL "));
    Ok(sql)
}

fn push_bound<DB: Dialect>(sql: &mut Sql<DB>, bound: &Use) -> Result<()> {
    let columns = &bound.table.catalog.columns;
    let among = |column: usize| format!("t.{} IN ", DB::quote(&columns[column].name));
    match (&bound.joined, &bound.given) {
        (Some((column, witness)), _) => {
            sql.push(&among(*column)).push(&format!("(SELECT v FROM larder_{witness})"))
        }
        (None, Some((column, values))) if !values.is_empty() => {
            sql.push(&among(*column)).bind_list(values.len(), &|at, out| {
                DB::add_scalar(out, &values[at], &columns[*column])
            })?
        }
        _ => sql.push("1 = 0"),
    };
    Ok(())
}
