//! Which rows the database changes by itself when one of this table is written: through foreign
//! keys, and through the application's triggers.
//!
//! Those rows are never seen, so their whole tables are invalidated, unless capture reports them. Where
//! the tables are unknown too, [`unknown_tables`] stands among the guards.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::slice;

use larder_core::Result;
use larder_core::guard::Guard;

use super::changes::unknown_tables;
use super::triggers::{self, Triggered};
use crate::catalog::{Action, Catalog, ForeignKey, TableName, Version};
use crate::dialect::{Dialect, TriggerStatus, Watched};

/// The tables that a description was made from, as they were just before.
pub type Sources = HashMap<TableName, Option<Version>>;

#[derive(Debug, PartialEq)]
pub struct SideEffects {
    pub cascades: Vec<Cascade>,
    pub of_any_write: Vec<Guard>,
}

#[derive(Debug, PartialEq)]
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

fn steps_of_any_write(catalog: &Catalog, triggered: &Triggered) -> Vec<Step> {
    let replaced = catalog.replaces_on_conflict.then(|| catalog.table_name());
    let either_event = |table: TableName| {
        [RowEvent::Deleted, RowEvent::Updated].map(|event| Step {
            table: table.clone(),
            event,
            fires_triggers: true,
            is_deferred: catalog.has_deferred_triggers,
        })
    };
    triggered.tables.iter().cloned().chain(replaced).flat_map(either_event).collect()
}

/// What stands for the tables that a trigger writes and no text tells. Nothing can be asked after COMMIT.
fn guard_of_unknown(is_deferred: bool) -> Guard {
    if is_deferred { Guard::namespace() } else { unknown_tables() }
}

/// Reads the version first, so that a change during the description is noticed later.
pub(super) async fn describe<DB: Dialect>(
    connection: &mut DB::Connection,
    name: &TableName,
    sources: &mut Sources,
) -> Result<Option<Catalog>> {
    let version = DB::versions(connection, slice::from_ref(name)).await?.pop().flatten();
    let found = version.as_ref().map(|version| version.table.clone());
    sources.entry(found.clone().unwrap_or_else(|| name.clone())).or_insert(version);
    match found {
        Some(name) => DB::describe(connection, &name).await,
        None => Ok(None),
    }
}

pub(super) async fn of<DB: Dialect>(
    connection: &mut DB::Connection,
    catalog: &Catalog,
    follows_capture: bool,
    sources: &mut Sources,
) -> Result<SideEffects> {
    let triggered = triggers::of::<DB>(connection, catalog).await?;
    let mut walk = Walk::<DB> { connection, follows_capture, sources, described: HashMap::new() };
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
    let mut of_any_write = walk.reach(steps_of_any_write(catalog, &triggered)).await?;
    of_any_write
        .extend(triggered.is_unknown.then(|| guard_of_unknown(catalog.has_deferred_triggers)));
    Ok(SideEffects { cascades, of_any_write })
}

struct Walk<'c, DB: Dialect> {
    connection: &'c mut DB::Connection,
    follows_capture: bool,
    sources: &'c mut Sources,
    /// Many paths may lead to one table.
    described: HashMap<TableName, Option<(Catalog, Triggered)>>,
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
                Entry::Vacant(new) => new.insert(
                    match describe::<DB>(self.connection, &step.table, self.sources).await? {
                        Some(catalog) => {
                            let triggered = triggers::of::<DB>(self.connection, &catalog).await?;
                            Some((catalog, triggered))
                        }
                        None => None,
                    },
                ),
            };
            let Some((catalog, triggered)) = described else { continue };
            if catalog.is_view {
                guards.insert(guard_of_unknown(step.is_deferred));
                continue;
            }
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
            if step.fires_triggers && triggered.is_unknown {
                guards.insert(guard_of_unknown(step.is_deferred || catalog.has_deferred_triggers));
            }
            let triggered = step.fires_triggers.then(|| steps_of_any_write(catalog, triggered));
            for mut following in cascaded.chain(triggered.unwrap_or_default()) {
                following.is_deferred |= step.is_deferred;
                next.push(following);
            }
        }
        let mut guards = Vec::from_iter(guards);
        // So that two descriptions can be compared.
        guards.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(guards)
    }
}

/// Everything that a change to unknown rows of this table alone invalidates.
pub(super) fn wide_guards(catalog: &Catalog, triggers: &TriggerStatus) -> Vec<Guard> {
    [catalog.table_name().wide_guards(), triggers.foreign_families.clone()].concat()
}

impl SideEffects {
    /// Those whose change sets off a cascade.
    pub fn referenced_columns(&self) -> impl Iterator<Item = usize> {
        let on_update = self.cascades.iter().filter(|it| !it.on_update.is_empty());
        on_update.flat_map(|cascade| &cascade.referenced).copied()
    }
}
