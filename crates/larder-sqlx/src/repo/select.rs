//! Finding the rows of many keys in few queries.
//!
//! Loads [`Decode`] rows to values that hide their type, so that the rest is compiled once for all models.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use larder_core::codec::{LoadedValue, Raw, Value};
use larder_core::model::{encode_row, key_of};
use larder_core::{ErrorKind, KeyText, Result};
use sqlx::{Column, Database, Row};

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

/// Makes a value of a row, and spells the key that is in these columns of its model.
pub(crate) type Decode<T, DB> = fn(&Arc<<DB as Database>::Row>, &[usize]) -> Result<(T, KeyText)>;

pub(crate) fn to_model<M: Stored<DB>, DB: Dialect>(
    row: &Arc<DB::Row>,
    key: &[usize],
) -> Result<(M, KeyText)> {
    let model = M::from_row(row)?;
    let key = key_of(&model, key);
    Ok((model, key))
}

pub(super) fn to_value<M: Stored<DB>, DB: Dialect>(
    row: &Arc<DB::Row>,
    key: &[usize],
) -> Result<(Value, KeyText)> {
    let (model, key) = to_model::<M, DB>(row, key)?;
    Ok((Arc::new(model), key))
}

pub(super) fn to_loaded<M: Stored<DB>, DB: Dialect>(
    row: &Arc<DB::Row>,
    key: &[usize],
) -> Result<(LoadedValue, KeyText)> {
    let ((model, key), row) = (to_model::<M, DB>(row, key)?, row.clone());
    let encode = move |model: &M| {
        let raw = |column: usize| raw::<DB>(&row, M::model().columns[column].name);
        encode_row(model, &raw, |it, at| it.encode_column(at).ok())
    };
    Ok((LoadedValue::new(model, encode), key))
}

fn raw<DB: Dialect>(row: &DB::Row, name: &str) -> Raw {
    let position = row.columns().iter().position(|column| column.name() == name);
    position.map_or(Raw::Unknown, |position| DB::raw(row, position))
}

/// The rows of each key, in the order of the index.
pub(crate) async fn select<T, DB: Dialect>(
    connection: &mut DB::Connection,
    plan: &Plan,
    access: &Access,
    keys: &Keys<DB>,
    decode: Decode<T, DB>,
) -> Result<Vec<Vec<T>>> {
    let count = keys.texts.len();
    let (form, most) = match access.columns {
        _ if count == 1 => (Form::Alternatives, 1),
        _ if !access.exact => (Form::Flags, MOST_FLAGS),
        [_] if !keys.texts.iter().flat_map(KeyText::nulls).any(|is_null| is_null) => {
            (Form::InList, MOST_IN_LIST)
        }
        _ => (Form::Alternatives, MOST_ALTERNATIVES),
    };
    let spelled = if count == 1 || form == Form::Flags { &[] } else { access.columns };
    let mut found: Vec<Vec<T>> = (0..count).map(|_| Vec::new()).collect();
    for start in (0..count).step_by(most) {
        let chunk = start..count.min(start + most);
        let rows =
            DB::fetch(connection, statement(plan, access, keys, chunk.clone(), form)?).await?;
        let mut by_text: HashMap<&KeyText, Vec<usize>> = HashMap::new();
        chunk.clone().for_each(|key| by_text.entry(&keys.texts[key]).or_default().push(key));
        for row in rows.into_iter().map(Arc::new) {
            let (decoded, key) = decode(&row, spelled)?;
            let owners = match form {
                _ if count == 1 => vec![0],
                Form::Flags => flagged::<DB>(&row, chunk.clone())?,
                _ => by_text
                    .get(&key)
                    .cloned()
                    .ok_or_else(|| misfit(plan, "a row whose key it decodes as another"))?,
            };
            let mut decoded = Some(decoded);
            for owner in owners {
                let again = || decode(&row, &[]).map(|(value, _)| value);
                found[owner].push(decoded.take().map_or_else(again, Ok)?);
            }
        }
    }
    if access.unique && found.iter().any(|rows| rows.len() > 1) {
        return Err(misfit(plan, "several rows for a key that it takes to be unique"));
    }
    Ok(found)
}

/// The row of each id.
pub(crate) async fn rows_by_id<T, DB: Dialect>(
    connection: &mut DB::Connection,
    plan: &Plan,
    ids: &Keys<DB>,
    decode: Decode<T, DB>,
) -> Result<Vec<Option<T>>> {
    let found = select(connection, plan, &plan.by_id, ids, decode).await?;
    Ok(found.into_iter().map(|mut rows| rows.pop()).collect())
}

fn statement<DB: Dialect>(
    plan: &Plan,
    access: &Access,
    keys: &Keys<DB>,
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
