//! How Larder's triggers are named and recognised, in every dialect.

use std::collections::BTreeSet;

use larder_core::guard::Guard;

use super::Catalog;

/// In the text of every trigger. The number is the format of the triggers.
pub(crate) const SIGNATURE: &str = "larder capture 1";

/// The [`SIGNATURE`], then the family of each declared key, for nodes whose models lack it.
pub(crate) fn signature(catalog: &Catalog) -> String {
    let families: BTreeSet<String> =
        catalog.declared_families().map(|family| format!(" {}", family.name())).collect();
    format!("{SIGNATURE}{}", String::from_iter(families))
}

/// The families that follow the signatures in the table's triggers.
pub(crate) fn signed_families(catalog: &Catalog) -> impl Iterator<Item = Guard> {
    let lists = catalog.capture_source.iter().filter_map(|source| source.split_once(SIGNATURE));
    let lists = lists.filter_map(|(_, rest)| rest.split(['\n', '\'']).next());
    let names: BTreeSet<&str> = lists.flat_map(str::split_whitespace).collect();
    names.into_iter().map(Guard::named)
}

/// A name for the table's triggers that needs no quotes and fits every database's limit.
pub(crate) fn object_name(catalog: &Catalog) -> String {
    let legible = catalog.name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(24);
    let hash = xxhash_rust::xxh3::xxh3_64(catalog.name.as_bytes()) as u32;
    format!("larder_{}_{hash:08x}", legible.collect::<String>().to_lowercase())
}
