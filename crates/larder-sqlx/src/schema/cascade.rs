//! Which tables the database changes by itself when a row of this one is deleted or gets a new key.
//!
//! Those rows are never seen, so their whole tables are invalidated, unless triggers report them.

use std::collections::HashSet;

use larder_core::Result;
use larder_core::guard::Guard;

use super::catalog::{Action, Catalog, Referrer, TableName};
use crate::dialect::Dialect;

#[derive(Debug)]
pub struct Cascade {
    /// The positions of the columns that the foreign key points at.
    pub referenced: Vec<usize>,
    pub on_delete: Vec<Guard>,
    pub on_update: Vec<Guard>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Fate {
    Deleted,
    Updated,
}

impl Referrer {
    fn fate(&self, of_parent: Fate) -> Option<(TableName, Fate)> {
        let fate = match (of_parent, self.on_delete, self.on_update) {
            (Fate::Deleted, Action::Nothing, _) | (Fate::Updated, _, Action::Nothing) => {
                return None;
            }
            (Fate::Deleted, Action::Cascade, _) => Fate::Deleted,
            _ => Fate::Updated,
        };
        Some((self.table.clone(), fate))
    }
}

pub(super) async fn of<DB: Dialect>(
    connection: &mut DB::Connection,
    catalog: &Catalog,
    follows_capture: bool,
) -> Result<Vec<Cascade>> {
    let mut cascades = Vec::new();
    for referrer in &catalog.referrers {
        cascades.push(Cascade {
            referenced: referrer
                .referenced
                .iter()
                .filter_map(|column| catalog.find::<DB>(column))
                .collect(),
            on_delete: reach::<DB>(connection, referrer.fate(Fate::Deleted), follows_capture)
                .await?,
            on_update: reach::<DB>(connection, referrer.fate(Fate::Updated), follows_capture)
                .await?,
        });
    }
    Ok(cascades)
}

async fn reach<DB: Dialect>(
    connection: &mut DB::Connection,
    first: Option<(TableName, Fate)>,
    follows_capture: bool,
) -> Result<Vec<Guard>> {
    let (mut guards, mut seen, mut next) = (Vec::new(), HashSet::new(), Vec::from_iter(first));
    while let Some((table, fate)) = next.pop() {
        if !seen.insert((table.clone(), fate)) {
            continue;
        }
        let Some(catalog) = DB::describe(connection, &table).await? else { continue };
        // What its triggers report leads on to its own children.
        if !(follows_capture && DB::CASCADES_FIRE_TRIGGERS && catalog.is_captured::<DB>()) {
            guards.extend(wide_guards(&catalog));
            next.extend(catalog.referrers.iter().filter_map(|referrer| referrer.fate(fate)));
        }
    }
    Ok(guards)
}

/// Everything that a change to unknown rows of this table alone invalidates.
pub(super) fn wide_guards(catalog: &Catalog) -> Vec<Guard> {
    let declared = catalog
        .models()
        .flat_map(|model| model.invalidates)
        .map(|declared| (declared.family)().guard());
    [catalog.guards().whole(), catalog.guards().any_change()].into_iter().chain(declared).collect()
}
