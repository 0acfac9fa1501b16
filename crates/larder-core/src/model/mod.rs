//! Models and key families as the macros describe them.
//!
//! The `Debug` text of [`Column`], [`Role`], [`Order`] and [`KeyKind`] feeds the fingerprints of
//! entries. Renaming one of their fields or variants makes a release start cold.

pub mod family;
mod lists;
pub mod macro_support;
pub mod relation;
mod repository;
mod row;

use std::sync::OnceLock;

use serde::de::{DeserializeOwned, SeqAccess};
use serde::{Serialize, Serializer};

use self::family::Family;
pub use self::lists::{Listed, Listing, encode_listed, index_digest, list_keyspace, rows_keyspace};
pub use self::repository::CachedRepository;
pub use self::row::{encode_column, encode_row};
use crate::config::Policy;
use crate::entry::Keyspace;
use crate::key::{Key, KeyKind, KeyText};

/// A struct that stands for the rows of a table. Only `derive(Cached)` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a cached model",
    note = "add `#[derive(larder::Cached)]` to it"
)]
pub trait Cached: Sized + Send + Sync + 'static {
    /// The type of the `#[cache(id)]` field, or a tuple if there are several.
    type Id: Key + Serialize + DeserializeOwned;

    /// The row's id.
    fn id(&self) -> Self::Id;

    #[doc(hidden)]
    fn model() -> &'static Model;

    /// Spells a column that is part of the id or of an index.
    #[doc(hidden)]
    fn spell_column(&self, column: usize, out: &mut KeyText);

    #[doc(hidden)]
    fn serialize_column<S: Serializer>(&self, column: usize, out: S) -> Result<S::Ok, S::Error>;

    /// Reads every column, in order.
    #[doc(hidden)]
    fn deserialize_columns<'de, A: SeqAccess<'de>>(columns: &mut A) -> Result<Self, A::Error>;
}

/// A value of one of a model's indexes, such as `ProductBySku("A-1".into())`.
///
/// `derive(Cached)` declares one such type for each index. Nothing else implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the lookup type of an index",
    note = "each `#[cache(index)]` and `#[cache(unique)]` declares one, such as `CommentByPostId`"
)]
pub trait Lookup: Send + Sync + 'static {
    /// The model that has the index.
    type Model: Cached;

    /// The indexed column, or a tuple if there are several.
    type Key: Key;

    /// `Option<T>` for a unique index, `Vec<T>` for any other.
    type Found<T>: IntoIterator<Item = T>;

    /// The position in [`Model::indexes`].
    #[doc(hidden)]
    const INDEX: usize;

    #[doc(hidden)]
    fn into_key(self) -> Self::Key;

    #[doc(hidden)]
    fn found<T>(rows: Vec<T>) -> Self::Found<T>;
}

/// What a model declares. Columns are referred to by their position in `columns`.
#[derive(Debug)]
pub struct Model {
    /// The name of the Rust type, for messages and metrics.
    pub name: &'static str,
    /// The table's schema, unless the connection's default finds it.
    pub schema: Option<&'static str>,
    /// The table's name, unquoted.
    pub table: &'static str,
    /// Every field that is a column, in the order of the struct.
    pub columns: &'static [Column],
    /// The columns of the id.
    pub id: &'static [usize],
    /// The unique and non-unique indexes. The last has no columns, and so lists the whole table.
    pub indexes: &'static [Index],
    /// Lists the variants of the enums in its id and indexes.
    pub variants: fn(&mut Vec<Variant>),
    /// The keys and tags that every write invalidates.
    pub invalidates: &'static [Declared],
    /// What the declaration sets.
    pub policy: Policy,
    /// The manual version of the entries.
    pub version: u32,
    /// Starts empty.
    pub keyspace: OnceLock<Keyspace>,
}

/// A field that is a column.
#[derive(Debug)]
pub struct Column {
    /// The column's name, unquoted.
    pub name: &'static str,
    /// The field's type as written, and any sqlx attribute that changes how it is read.
    pub shape: &'static str,
    /// `Opaque` unless the column is part of the id or of an index.
    pub kind: KeyKind,
    /// Who writes it.
    pub role: Role,
    /// `#[sqlx(default)]`: the table need not have it.
    pub optional: bool,
    /// Whether the field is an `Option`.
    pub nullable: bool,
    /// `#[cache(with = ..)]`: a module serializes it in place of its type.
    pub has_module: bool,
}

/// A value of an enum, and what sqlx sends for it.
#[derive(Debug)]
pub struct Variant {
    /// The database that gets this, by sqlx's name.
    pub database: &'static str,
    /// The field's column.
    pub column: usize,
    /// As keys spell it.
    pub spelled: KeyText,
    /// `Integer` or `Text`.
    pub kind: KeyKind,
    /// The digits or the text.
    pub sent: String,
}

/// Who writes a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The application.
    Plain,
    /// The database. `insert` and `update` leave it out.
    Generated,
    /// Larder, which adds one on every update.
    Version,
    /// A soft delete sets it to the current time. It is NULL in live rows.
    DeletedAt,
    /// A soft delete sets it to true. It is false in live rows.
    DeletedFlag,
    /// Write-behind. `update` leaves it alone.
    Buffered,
}

/// An index that has a finder, or the whole table.
#[derive(Debug)]
pub struct Index {
    /// Such as `Product.by_sku`, for messages and metrics.
    pub name: &'static str,
    /// The columns that are looked up.
    pub columns: &'static [usize],
    /// Whether at most one row holds each value.
    pub unique: bool,
    /// The order of the rows under a value. The id breaks ties.
    pub order: &'static [Order],
    /// One for each kind of [`Listing`]. They start empty.
    pub keyspaces: [OnceLock<Keyspace>; 4],
}

/// One column of an ORDER BY.
#[derive(Debug)]
pub struct Order {
    /// The column.
    pub column: usize,
    /// Whether it is DESC.
    pub descending: bool,
}

/// A key or tag in `invalidates(..)`.
#[derive(Debug)]
pub struct Declared {
    /// Its family.
    pub family: fn() -> &'static Family,
    /// The column that fills each field of the key's struct.
    pub columns: &'static [usize],
}

/// Lists a model for the whole program.
///
/// A write through one model of a table must invalidate the indexes and keys of the others, even
/// on a node that has never used them.
#[derive(Debug)]
pub struct Registered(pub &'static Model);

inventory::collect!(Registered);

impl Model {
    /// Every model that the program derives.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        inventory::iter::<Registered>().map(|registered| registered.0)
    }

    /// The position of the whole table among the indexes.
    pub fn whole_table(&self) -> usize {
        self.indexes.len().saturating_sub(1)
    }

    /// Changes whenever an entry written by another release might mean something else.
    fn shape(&self) -> String {
        let Self { schema, table, columns, id, version, .. } = self;
        format!("{schema:?} {table} {columns:?} {id:?} {version}")
    }
}

/// Where the rows of a model live.
#[inline]
pub fn row_keyspace<M: Cached>() -> &'static Keyspace {
    let model = M::model();
    model.keyspace.get_or_init(|| {
        Keyspace::new::<M>(model.name, &model.shape(), &model.policy, row::codec::<M>())
    })
}

/// Spells some columns of a row as a key.
pub fn key_of<M: Cached>(row: &M, columns: &[usize]) -> KeyText {
    KeyText::spelled(|out| columns.iter().for_each(|&column| row.spell_column(column, out)))
}
