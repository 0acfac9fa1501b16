//! Images: the columns of a row that name guards, as the database spells them.
//!
//! Typed writes and triggers use the same SQL for each value, so both invalidate the same guards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use super::Syntax;
use crate::catalog::Catalog;

/// The watched columns of a row, each with its name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<Arc<str>, Option<String>>")]
pub struct Image(pub Vec<(Arc<str>, Option<String>)>);

impl Image {
    pub fn get(&self, column: &str) -> Option<&Option<String>> {
        self.0.iter().find(|(name, _)| **name == *column).map(|(_, value)| value)
    }
}

impl From<BTreeMap<Arc<str>, Option<String>>> for Image {
    fn from(columns: BTreeMap<Arc<str>, Option<String>>) -> Self {
        Self(columns.into_iter().collect())
    }
}

/// A row before and after a write. With neither image, any row may have changed.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Change {
    pub old: Option<Image>,
    pub new: Option<Image>,
}

/// A table, and the positions of the columns that its images hold.
#[derive(Clone, Copy, Debug)]
pub struct Watched<'a> {
    pub catalog: &'a Catalog,
    pub columns: &'a BTreeSet<usize>,
}

impl Watched<'_> {
    /// The name of each column, and SQL for its value in a typed write.
    pub fn values_sql<DB: Syntax>(self) -> Vec<(Arc<str>, String)> {
        let value = |&column: &usize| {
            let column = &self.catalog.columns[column];
            let sql = DB::spell(&DB::quote(&column.name), column)
                + &DB::spell_more("", column, self.catalog);
            (column.name.as_str().into(), sql)
        };
        self.columns.iter().map(value).collect()
    }

    /// SQL for the image of a row in a trigger, as JSON. `row` is a name and a dot.
    pub fn image_sql<DB: Syntax>(self, row: &str) -> String {
        let member = |&column: &usize| {
            let more = DB::spell_more(row, &self.catalog.columns[column], self.catalog);
            self.member_sql::<DB>(row, column) + &more
        };
        let members: Vec<String> = self.columns.iter().map(member).collect();
        format!("{}({})", DB::JSON_OBJECT, members.join(", "))
    }

    /// Every release looks for this very text in the triggers, so it can only be added to.
    pub fn member_sql<DB: Syntax>(self, row: &str, column: usize) -> String {
        let column = &self.catalog.columns[column];
        let value = format!("{row}{}", DB::quote(&column.name));
        format!("{}, {}", DB::literal(&column.name), DB::spell(&value, column))
    }
}
