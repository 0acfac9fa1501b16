//! Which rows the database changes by itself when one of this table is written: through foreign
//! keys, and through the application's triggers.
//!
//! Those rows are never seen, so their whole tables are invalidated, unless capture reports them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};

use larder_core::Result;
use larder_core::guard::Guard;

use super::triggers::written_tables;
use crate::catalog::{Action, Catalog, ForeignKey, TableName};
use crate::dialect::{Dialect, TriggerStatus, Watched};

#[derive(Debug)]
pub struct SideEffects {
    pub cascades: Vec<Cascade>,
    pub of_any_write: Vec<Guard>,
}

#[derive(Debug)]
pub struct Cascade {
    /// The positions of the columns that the foreign key points at.
    pub referenced: Vec<usize>,
    pub on_delete: Vec<Guard>,
    pub on_update: Vec<Guard>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RowEvent {
    Deleted,
    Updated,
}

/// Something that happens to unknown rows of a table.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Step {
    table: TableName,
    event: RowEvent,
    fires_triggers: bool,
    /// It may happen during COMMIT, after what capture reports has been collected.
    is_deferred: bool,
}

impl ForeignKey {
    fn step<DB: Dialect>(&self, of_parent: RowEvent) -> Option<Step> {
        let event = match (of_parent, self.on_delete, self.on_update) {
            (RowEvent::Deleted, Action::Nothing, _) | (RowEvent::Updated, _, Action::Nothing) => {
                return None;
            }
            (RowEvent::Updated, _, Action::AsDelete) => return self.step::<DB>(RowEvent::Deleted),
            (RowEvent::Deleted, Action::Cascade, _) => RowEvent::Deleted,
            _ => RowEvent::Updated,
        };
        let (table, fires_triggers) = (self.table.clone(), DB::CASCADES_FIRE_TRIGGERS);
        Some(Step { table, event, fires_triggers, is_deferred: false })
    }
}

fn steps_of_any_write<DB: Dialect>(catalog: &Catalog) -> Vec<Step> {
    let replaced = catalog.replaces_on_conflict.then(|| catalog.table_name());
    let either_event = |table: TableName| {
        [RowEvent::Deleted, RowEvent::Updated].map(|event| Step {
            table: table.clone(),
            event,
            fires_triggers: true,
            is_deferred: catalog.has_deferred_triggers,
        })
    };
    written_tables::<DB>(catalog).into_iter().chain(replaced).flat_map(either_event).collect()
}

pub(super) async fn of<DB: Dialect>(
    connection: &mut DB::Connection,
    catalog: &Catalog,
    follows_capture: bool,
) -> Result<SideEffects> {
    let mut walk = Walk::<DB> { connection, follows_capture, described: HashMap::new() };
    let mut cascades = Vec::new();
    for foreign_key in &catalog.foreign_keys {
        let referenced = foreign_key.referenced.iter().filter_map(|column| catalog.find(column));
        cascades.push(Cascade {
            referenced: referenced.collect(),
            on_delete: walk
                .reach(Vec::from_iter(foreign_key.step::<DB>(RowEvent::Deleted)))
                .await?,
            on_update: walk
                .reach(Vec::from_iter(foreign_key.step::<DB>(RowEvent::Updated)))
                .await?,
        });
    }
    Ok(SideEffects { cascades, of_any_write: walk.reach(steps_of_any_write::<DB>(catalog)).await? })
}

struct Walk<'c, DB: Dialect> {
    connection: &'c mut DB::Connection,
    follows_capture: bool,
    /// Many paths may lead to one table.
    described: HashMap<TableName, Option<Catalog>>,
}

impl<DB: Dialect> Walk<'_, DB> {
    async fn reach(&mut self, mut next: Vec<Step>) -> Result<Vec<Guard>> {
        let (mut guards, mut seen) = (HashSet::new(), HashSet::new());
        while let Some(step) = next.pop() {
            if !seen.insert(step.clone()) {
                continue;
            }
            let described = match self.described.entry(step.table.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(DB::describe(self.connection, &step.table).await?),
            };
            let Some(catalog) = described else { continue };
            if !catalog.parents.is_empty() {
                let parents = catalog.parents.iter().cloned();
                next.extend(parents.map(|table| Step { table, ..step.clone() }));
                continue;
            }
            let triggers = DB::check_triggers(Watched { catalog, columns: &BTreeSet::new() });
            // What capture reports leads on to its own side effects.
            let is_reported = self.follows_capture && step.fires_triggers && !step.is_deferred;
            if is_reported && triggers.sees_every_write {
                continue;
            }
            guards.extend(wide_guards(catalog, &triggers));
            let cascaded =
                catalog.foreign_keys.iter().filter_map(|child| child.step::<DB>(step.event));
            let triggered = step.fires_triggers.then(|| steps_of_any_write::<DB>(catalog));
            for mut following in cascaded.chain(triggered.unwrap_or_default()) {
                following.is_deferred |= step.is_deferred;
                next.push(following);
            }
        }
        Ok(Vec::from_iter(guards))
    }
}

/// Everything that a change to unknown rows of this table alone invalidates.
pub(super) fn wide_guards(catalog: &Catalog, triggers: &TriggerStatus) -> Vec<Guard> {
    let declared = catalog.declared_families().chain(triggers.foreign_families.iter().cloned());
    [catalog.guards().whole(), catalog.guards().any_change()].into_iter().chain(declared).collect()
}
