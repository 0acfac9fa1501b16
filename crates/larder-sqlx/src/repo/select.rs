//! Finding the rows of many keys in few queries.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use larder_core::codec::{LoadedValue, Raw};
use larder_core::model::{encode_row, key_of};
use larder_core::{ErrorKind, KeyText, Result};
use sqlx::{Column, Row};

use super::{Keys, Stored};
use crate::dialect::Dialect;
use crate::dialect::Sql;
use crate::schema::{Access, Plan};

/// Keys in one query. Each stays under every database's limits on arguments, on the depth of an
/// expression and on columns.
const MOST_IN_LIST: usize = 4096;
pub(super) const MOST_ALTERNATIVES: usize = 512;
const MOST_FLAGS: usize = 128;

/// How one query asks for several keys, and how its rows are sorted back to them.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `a IN (..)`; a row belongs to the key that is spelled like its own.
    InList,
    /// `a = ? AND b = ? OR ..`; likewise.
    Alternatives,
    /// Alternatives, and a column for each key that says whether the row matches it. Only the
    /// database knows that `FOO` finds `foo`.
    Flags,
}

/// A row, and what the database sent for it.
pub(crate) struct Selected<M, DB: Dialect> {
    pub model: M,
    raw: Arc<DB::Row>,
}

impl<M: Stored<DB>, DB: Dialect> Selected<M, DB> {
    fn into_loaded(self) -> LoadedValue {
        let Self { model, raw: row } = self;
        let raw = move |column: usize| {
            let name = M::model().columns[column].name;
            let position = row.columns().iter().position(|column| column.name() == name);
            position.map_or(Raw::Unknown, |position| DB::raw(&row, position))
        };
        LoadedValue::new(model, |model| encode_row(model, raw, |it, at| it.encode_column(at).ok()))
    }
}

/// The rows of each key, in the order of the index.
pub(crate) async fn select<M: Stored<DB>, DB: Dialect>(
    connection: &mut DB::Connection,
    plan: &Plan,
    access: &Access,
    keys: &Keys<'_, DB>,
) -> Result<Vec<Vec<Selected<M, DB>>>> {
    let count = keys.texts.len();
    let (form, most) = match access.columns {
        _ if count == 1 => (Form::Alternatives, 1),
        _ if !access.exact => (Form::Flags, MOST_FLAGS),
        [_] if !keys.texts.iter().flat_map(KeyText::nulls).any(|is_null| is_null) => {
            (Form::InList, MOST_IN_LIST)
        }
        _ => (Form::Alternatives, MOST_ALTERNATIVES),
    };
    let mut found: Vec<Vec<Selected<M, DB>>> = (0..count).map(|_| Vec::new()).collect();
    for start in (0..count).step_by(most) {
        let chunk = start..count.min(start + most);
        let rows =
            DB::fetch(connection, statement(plan, access, keys, chunk.clone(), form)?).await?;
        let mut by_text: HashMap<&KeyText, Vec<usize>> = HashMap::new();
        chunk.clone().for_each(|key| by_text.entry(&keys.texts[key]).or_default().push(key));
        for row in rows.into_iter().map(Arc::new) {
            let decoded = M::from_row(&row)?;
            let owners = match form {
                _ if count == 1 => vec![0],
                Form::Flags => flagged::<DB>(&row, chunk.clone())?,
                _ => by_text
                    .get(&key_of(&decoded, access.columns))
                    .cloned()
                    .ok_or_else(|| misfit(plan, "a row whose key it decodes as another"))?,
            };
            let mut decoded = Some(decoded);
            for owner in owners {
                let model = decoded.take().map_or_else(|| M::from_row(&row), Ok)?;
                found[owner].push(Selected { model, raw: row.clone() });
            }
        }
    }
    if access.unique && found.iter().any(|rows| rows.len() > 1) {
        return Err(misfit(plan, "several rows for a key that it takes to be unique"));
    }
    Ok(found)
}

/// The row of each id.
pub(super) async fn rows_by_id<M: Stored<DB>, DB: Dialect>(
    connection: &mut DB::Connection,
    plan: &Plan,
    ids: &[&M::Id],
) -> Result<Vec<Option<LoadedValue>>> {
    let keys = Keys::new(ids.iter().copied(), M::bind_id);
    let found = select::<M, DB>(connection, plan, &plan.by_id, &keys).await?;
    Ok(found.into_iter().map(|mut rows| rows.pop().map(Selected::into_loaded)).collect())
}

fn statement<DB: Dialect>(
    plan: &Plan,
    access: &Access,
    keys: &Keys<'_, DB>,
    chunk: Range<usize>,
    form: Form,
) -> Result<Sql<DB>> {
    let mut sql = Sql::new("SELECT ");
    sql.push(&plan.select_list);
    if form == Form::Flags {
        for key in chunk.clone() {
            keys.push_condition(sql.push(", CASE WHEN "), plan, access, key)?;
            sql.push(&format!(" THEN 1 ELSE 0 END AS larder_key_{}", key - chunk.start));
        }
    }
    sql.push(" FROM ").push(&plan.quoted_table).push(" WHERE (");
    if form == Form::InList {
        sql.push(plan.column(access.columns[0])).push(" IN ");
        sql.bind_list(chunk.len(), &|at, arguments| keys.bind(chunk.start + at, 0, arguments))?;
    } else {
        for key in chunk.clone() {
            keys.push_condition(sql.separate(key - chunk.start, " OR "), plan, access, key)?;
        }
    }
    sql.push(")");
    if let Some(live) = &plan.live {
        sql.push(" AND ").push(live);
    }
    sql.push(&access.order_by);
    Ok(sql)
}

fn flagged<DB: Dialect>(row: &DB::Row, chunk: Range<usize>) -> Result<Vec<usize>> {
    let first_flag = row.len() - chunk.len();
    let mut owners = Vec::new();
    for (flag, key) in chunk.enumerate() {
        if DB::integer(row, first_flag + flag)? != 0 {
            owners.push(key);
        }
    }
    Ok(owners)
}

fn misfit(plan: &Plan, what: &str) -> larder_core::Error {
    ErrorKind::Setup.error(format!(
        "`{}` does not fit {}: it found {what}",
        plan.model.name,
        plan.table.catalog.table_name()
    ))
}
