//! The rows under test. What a row holds follows from its id and version, so no history is kept.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

pub const ITEMS: i64 = 32;
/// The first few items are written all the time, so that loads race with commits.
pub const HOT_ITEMS: i64 = 2;
pub const SHELVES: i64 = 8;
/// Each item moves among this many unique codes.
pub const CODES: i64 = 2;

larder::cache_key! {
    /// Built from an index read.
    pub Shelf(shelf: i64) -> Vec<Item> = "shelf:{shelf}";
    /// Built from a row and a `Shelf`.
    pub Page(id: i64) -> (Option<Item>, Vec<Item>) = "page:{id}";
    /// Loaded by its own SQL, and declared by the model.
    pub Stock(shelf: i64) -> Vec<Item> = "stock:{shelf}";
    /// Loaded by its own SQL on `&cx`.
    pub Inventory -> Vec<Item> = "inventory";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, sqlx::FromRow, larder::Cached)]
#[cache(table = "items", invalidates(Stock(shelf)))]
pub struct Item {
    #[cache(id)]
    pub id: i64,
    #[cache(unique)]
    pub code: i64,
    #[cache(index)]
    pub shelf: i64,
    pub version: i64,
    /// The transaction that wrote it. One that is rolled back leaves its version to the next.
    pub attempt: i64,
}

/// Deleting one deletes the item with its id, by a cascade.
#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "owners")]
pub struct Owner {
    #[cache(id)]
    pub id: i64,
}

/// Repeats an item's shelf, and is written only when that changes. So a join from here hears of the
/// item's other changes by its witnesses alone.
#[derive(PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "places")]
pub struct Place {
    #[cache(id)]
    pub id: i64,
    pub shelf: i64,
}

impl Place {
    pub fn at(id: i64, version: i64) -> Option<Self> {
        Item::at(id, version, 0).map(|item| Self { id, shelf: item.shelf })
    }

    pub fn changes_at(id: i64, version: i64) -> bool {
        Self::at(id, version) != Self::at(id, version - 1)
    }
}

impl Item {
    /// The row at a version, unless that deletes it. Every other version leaves the keys alone.
    pub fn at(id: i64, version: i64, attempt: i64) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        (id, (version + 1) / 2).hash(&mut hasher);
        let [presence, code, shelf, ..] = hasher.finish().to_le_bytes().map(i64::from);
        let (code, shelf) = (id * CODES + code % CODES, (id + shelf % 2) % SHELVES);
        (presence % 8 > 0).then_some(Self { id, code, shelf, version, attempt })
    }
}

/// The rows that a read asks for.
#[derive(Clone, Copy, Debug)]
pub enum Filter {
    Id(i64),
    Code(i64),
    Shelf(i64),
}

impl Filter {
    pub fn matches(self, id: i64, version: i64) -> bool {
        Item::at(id, version, 0).is_some_and(|item| match self {
            Self::Id(id) => item.id == id,
            Self::Code(code) => item.code == code,
            Self::Shelf(shelf) => item.shelf == shelf,
        })
    }

    /// The ids that match at some version.
    pub fn candidates(self) -> impl Iterator<Item = i64> {
        (0..ITEMS).filter(move |&id| match self {
            Self::Id(wanted) => id == wanted,
            Self::Code(code) => id == code / CODES,
            Self::Shelf(shelf) => id % SHELVES == shelf || (id + 1) % SHELVES == shelf,
        })
    }
}
