//! A column's value as the database sent it, before any type of the application's had a say.

use serde::de::IgnoredAny;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::coverage::{Coverage, NULL, hash_text};

/// Longer bytes are not worth spelling as a list of numbers.
const MOST_BYTES_SPELLED: usize = 4096;

/// The value of one column in one row.
#[allow(missing_debug_implementations, reason = "it holds a cached value")]
#[derive(Hash)]
pub enum Raw {
    /// SQL's NULL.
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer, a float or a decimal, in digits.
    Number(String),
    /// Text, a label of an enum, a time in RFC 3339, or JSON.
    Text(String),
    /// Bytes, or a UUID.
    Bytes(Vec<u8>),
    /// An array of one dimension.
    Array(Vec<Raw>),
    /// Of a type that Larder does not read.
    Unknown,
}

impl Raw {
    /// The JSON document that it holds, if it is one.
    pub(crate) fn document(&self) -> Option<String> {
        let text = match self {
            Self::Text(text) => text,
            Self::Bytes(bytes) => str::from_utf8(bytes).ok()?,
            Self::Array(items) => return list(items, Self::document),
            _ => return None,
        };
        serde_json::from_str::<IgnoredAny>(text).ok().map(|_| text.to_owned())
    }

    /// As JSON that a `Deserialize` for such a column is likely to take: in the plainest form, or
    /// else as a string.
    pub(crate) fn json(&self, as_string: bool) -> Option<String> {
        match self {
            Self::Bool(flag) => Some(flag.to_string()),
            Self::Number(digits) if !as_string => Some(digits.clone()),
            Self::Number(text) | Self::Text(text) => Some(json!(text).to_string()),
            Self::Bytes(bytes) if as_string => Some(json!(uuid(bytes)?).to_string()),
            Self::Bytes(bytes) if bytes.len() <= MOST_BYTES_SPELLED => {
                Some(json!(bytes).to_string())
            }
            Self::Array(items) => list(items, |item| item.json(as_string)),
            _ => None,
        }
    }

    /// Adds the hash of each scalar in it, or `None` for one that is unknown. A document counts as
    /// its scalars unless `is_exposed` knows it whole.
    pub(crate) fn scalars(&self, is_exposed: &impl Fn(u64) -> bool, out: &mut Vec<Option<u64>>) {
        let hash = match self {
            Self::Null => NULL,
            Self::Bool(flag) => hash_text(if *flag { "1" } else { "0" }),
            Self::Number(text) | Self::Text(text) => hash_text(text),
            Self::Bytes(bytes) => uuid(bytes).map_or_else(|| xxh3_64(bytes), |id| hash_text(&id)),
            Self::Array(items) => return items.iter().for_each(|it| it.scalars(is_exposed, out)),
            Self::Unknown => return out.push(None),
        };
        let inside = (!is_exposed(hash)).then(|| {
            Coverage::scalars_of(
                &serde_json::from_str::<serde_json::Value>(&self.document()?).ok()?,
            )
        });
        match inside.flatten() {
            Some(scalars) => out.extend(scalars.iter().map(|scalar| Some(scalar.hash))),
            None => out.push(Some(hash)),
        }
    }
}

fn list(items: &[Raw], spell: impl Fn(&Raw) -> Option<String>) -> Option<String> {
    let item =
        |item: &Raw| if matches!(item, Raw::Null) { Some("null".into()) } else { spell(item) };
    Some(format!("[{}]", items.iter().map(item).collect::<Option<Vec<_>>>()?.join(",")))
}

fn uuid(bytes: &[u8]) -> Option<String> {
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
    (bytes.len() == 16).then(|| groups.map(|group| hex::encode(&bytes[group])).join("-"))
}
