//! The entries that an index has for each of its values.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Cached, Index, key_of};
use crate::codec::Encoded;
use crate::codec::value::{DIFFERS, round_trip};
use crate::entry::Keyspace;
use crate::key::KeyText;

/// What an entry tells about the rows under a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// The ids of them all.
    Ids,
    /// The ids of one page.
    Page,
    /// How many they are.
    Count,
    /// Whether there is one.
    Exists,
}

/// Each row's id with its [`index_digest`] as it was then, and the cursor of the next page.
pub type Listed<M> = (Vec<(<M as Cached>::Id, u32)>, Option<String>);

/// Where an index's entries of one kind live.
#[inline]
pub fn list_keyspace<M: Cached>(index: &'static Index, listing: Listing) -> &'static Keyspace {
    index.keyspaces[listing as usize].get_or_init(|| match listing {
        Listing::Ids => keyspace::<M, Listed<M>>(index, ""),
        Listing::Page => keyspace::<M, Listed<M>>(index, ".page"),
        Listing::Count => keyspace::<M, u64>(index, ".count"),
        Listing::Exists => keyspace::<M, u64>(index, ".exists"),
    })
}

fn keyspace<M: Cached, T>(Index { name, columns, order, .. }: &Index, suffix: &str) -> Keyspace
where
    T: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    // Once for each index of the program.
    let label: &'static str = format!("{name}{suffix}").leak();
    let model = M::model();
    let shape = format!("{} {label} {columns:?} {order:?}", model.shape());
    Keyspace::of_values::<T>(label, &shape, &model.policy)
}

/// For the rows themselves that the entries of `ids` list, where one query has to give them all.
pub fn rows_keyspace<M: Cached>(ids: &Keyspace) -> Keyspace {
    Keyspace::uncached::<Vec<M>>(ids.label())
}

/// Tells whether a row still holds the value that an entry listed it under.
pub fn index_digest<M: Cached>(row: &M, index: &Index) -> u32 {
    xxhash_rust::xxh3::xxh3_64(key_of(row, index.columns).as_bytes()) as u32
}

/// Checks the copy by its spelling, since ids that differ are spelled differently.
pub fn encode_listed<M: Cached>(listed: &Listed<M>) -> Encoded {
    let (bytes, copy) = round_trip(listed)?;
    let is_same = listed.0.iter().zip(&copy.0).all(|(a, b)| KeyText::of(&a.0) == KeyText::of(&b.0));
    if is_same { Ok(bytes) } else { Err(DIFFERS.into()) }
}
