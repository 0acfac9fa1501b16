//! Shows that the rows of a query survive serde.
//!
//! Nothing is known of their type but that it came from a row. So where it does not visibly expose
//! everything, what it exposes must account for what the database sent.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::coverage::{Coverage, Hidden, MadeBy, Scalar};
use super::value::round_trip;
use super::{Encoded, Raw};

const CURE: &str = "serialize every field as the database holds it, and select no column that \
                    the type does not keep";

/// Encodes `value`, which consists of `rows`, decoded from `raw`.
pub fn encode_query<V: Serialize + DeserializeOwned, T: Serialize>(
    value: &V,
    rows: &[T],
    raw: &[Vec<Raw>],
) -> Encoded {
    let survives = |(row, raw): (&T, &Vec<Raw>)| {
        let Some(coverage) = Coverage::of(row) else { return false };
        match coverage.hidden {
            _ if coverage.is_complete() => true,
            Hidden::Yes => false,
            _ => Coverage::scalars_of(row).is_some_and(|scalars| accounts_for(scalars, raw)),
        }
    };
    if rows.len() != raw.len() || !rows.iter().zip(raw).all(survives) {
        return Err(format!("its `Serialize` may change or leave out a column; {CURE}"));
    }
    round_trip(value).map(|(bytes, _)| bytes)
}

/// Each scalar from the database must be among the exposed ones, or be left to a field of a
/// lossless type, which may spell it differently. A plain field that matches none was not selected,
/// unless a column is of an unknown type. Each that hand-written code made must be one from the
/// database.
fn accounts_for(mut exposed: Vec<Scalar>, columns: &[Raw]) -> bool {
    let hashes: HashSet<u64> = exposed.iter().map(|scalar| scalar.hash).collect();
    let mut sent = Vec::new();
    columns.iter().for_each(|column| column.scalars(&|hash| hashes.contains(&hash), &mut sent));
    let mut unmatched: HashMap<Option<u64>, usize> = HashMap::new();
    sent.into_iter().for_each(|scalar| *unmatched.entry(scalar).or_default() += 1);

    // Custom code comes last, so that a mask cannot pass for the value of another field.
    exposed.sort_by_key(|scalar| scalar.made_by);
    let (mut respelled_fields, mut plain_fields) = (HashSet::new(), 0);
    for Scalar { hash, made_by, field } in exposed {
        match (unmatched.get_mut(&Some(hash)).filter(|count| **count > 0), made_by) {
            (Some(count), _) => *count -= 1,
            (None, MadeBy::LosslessType) => drop(respelled_fields.insert(field)),
            (None, MadeBy::PlainField) => plain_fields += 1,
            (None, MadeBy::Omission) => {}
            (None, MadeBy::CustomCode) => return false,
        }
    }
    let unknown = unmatched.get(&None).copied().unwrap_or(0);
    unmatched.values().sum::<usize>() <= respelled_fields.len() + plain_fields.min(unknown)
}
