//! Which tables the application's triggers write, with the routines that they call.
//!
//! A name that could mean several tables counts for each. Whatever `larder-sql` does not understand
//! may write any table.

use std::collections::HashSet;

use larder_core::Result;
use larder_sql::{Effects, Name, Write};

use crate::catalog::{Catalog, Routine, TableName};
use crate::dialect::Dialect;

/// Triggers in C that come with Postgres, and change their own row at most.
const OF_OWN_ROW: [&str; 5] = [
    "insert_username",
    "moddatetime",
    "suppress_redundant_updates_trigger",
    "tsvector_update_trigger_bycolumn",
    "tsvector_update_trigger_byid",
];

/// Where a name without a schema may be found. `None` is wherever the session looks.
type Path = Vec<Option<String>>;

/// What a write to a table sets off, foreign keys aside.
#[derive(Clone, Default)]
pub(super) struct Triggered {
    pub tables: Vec<TableName>,
    pub is_unknown: bool,
}

/// Leaves out an UPDATE of the very row that fired the trigger, which a typed write reads back.
pub(super) async fn of<DB: Dialect>(
    connection: &mut DB::Connection,
    catalog: &Catalog,
) -> Result<Triggered> {
    let mut path: Path = vec![Some(catalog.schema.clone())];
    path.extend(DB::TRIGGERS_USE_SESSION_PATH.then_some(None));
    let triggers =
        catalog.triggers.iter().filter(|it| !(it.is_opaque && OF_OWN_ROW.contains(&&*it.body)));
    let mut next = Vec::from_iter(triggers.map(|it| (effects::<DB>(it), path_of(it, &path), true)));
    let expressions = catalog.expressions.iter().map(|it| Effects::of_routine(DB::SQL, it));
    next.extend(expressions.map(|it| (it, path.clone(), false)));

    let mut triggered = Triggered { tables: Vec::new(), is_unknown: catalog.has_rules };
    let (mut followed, mut may_be_own) = (HashSet::new(), Vec::new());
    while let Some((effects, path, is_trigger)) = next.pop() {
        triggered.is_unknown |=
            !effects.is_understood || effects.writes.iter().any(|it| it.truncates);
        for write in &effects.writes {
            let tables = qualified(&write.table, &path).map(TableName::from);
            match is_trigger && is_by_own_key(write, catalog) {
                true => may_be_own.extend(tables),
                false => triggered.tables.extend(tables),
            }
        }
        let called =
            effects.calls.iter().chain(&effects.procedures).flat_map(|it| qualified(it, &path));
        let called =
            Vec::from_iter(called.filter(|it| followed.insert((it.clone(), path.clone()))));
        if called.is_empty() {
            continue;
        }
        let routines = DB::routines(connection, &called).await?;
        // MySQL hides a procedure from a user who may not run it, though its trigger may.
        let is_hidden = |procedure: &Name| {
            called.iter().any(|it| it.name == procedure.name)
                && !routines.iter().any(|it| it.name.eq_ignore_ascii_case(&procedure.name))
        };
        triggered.is_unknown |= effects.procedures.iter().any(is_hidden);
        next.extend(routines.iter().map(|it| (self::effects::<DB>(it), path_of(it, &path), false)));
    }
    if !may_be_own.is_empty() {
        let (found, own) = (DB::versions(connection, &may_be_own).await?, catalog.table_name());
        let others = may_be_own
            .into_iter()
            .zip(found)
            .filter(|(_, it)| it.as_ref().is_none_or(|it| it.table != own));
        triggered.tables.extend(others.map(|(name, _)| name));
    }
    Ok(triggered)
}

fn effects<DB: Dialect>(routine: &Routine) -> Effects {
    if routine.is_opaque { Effects::default() } else { Effects::of_routine(DB::SQL, &routine.body) }
}

fn path_of(routine: &Routine, of_caller: &Path) -> Path {
    routine.schemas.as_ref().unwrap_or(of_caller).clone()
}

fn qualified(name: &Name, path: &Path) -> impl Iterator<Item = Name> {
    let schemas = if name.schema.is_some() { vec![name.schema.clone()] } else { path.clone() };
    schemas.into_iter().map(|schema| Name { schema, name: name.name.clone() })
}

/// A deferred trigger runs after the row has been read back.
fn is_by_own_key(write: &Write, catalog: &Catalog) -> bool {
    let Some(column) = write.own_row_by.as_ref().filter(|_| !catalog.has_deferred_triggers) else {
        return false;
    };
    column.eq_ignore_ascii_case("rowid") && catalog.find(column).is_none()
        || catalog.find(column).is_some_and(|column| catalog.is_unique(column))
}
