//! Shows that a value which came from no row survives serde.

use std::fmt::{self, Debug, Write};
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::coverage::{Coverage, Hidden};
use super::layouts::layouts_in;
use super::measure::Measure;
use super::{Encoded, WITH_JSON, decode, encode};

pub(crate) const DIFFERS: &str =
    "it comes back from its `Serialize` and `Deserialize` as another value";

type Equal<T> = fn(&T, &T) -> bool;

/// What a type offers for comparing two of its values. Macros fill it in from [`Traits`].
#[derive(Debug)]
pub struct Comparer<T> {
    /// Its `PartialEq`.
    pub equal: Option<Equal<T>>,
    /// Compares what its `Debug` prints.
    pub print_alike: Option<Equal<T>>,
}

/// Where `T` is a concrete type, each constant is the one below if `T` has the trait, and else
/// that of [`WithoutTraits`].
#[derive(Debug)]
pub struct Traits<T>(PhantomData<T>);

impl<T: PartialEq> Traits<T> {
    /// See [`Comparer::equal`].
    pub const EQUAL: Option<Equal<T>> = Some(T::eq);
}

impl<T: Debug> Traits<T> {
    /// See [`Comparer::print_alike`].
    pub const PRINT_ALIKE: Option<Equal<T>> = Some(|a, b| printed(a) == printed(b));
}

impl<T: Serialize + DeserializeOwned> Traits<T> {
    /// Whether serde can carry it.
    pub const HAS_SERDE: bool = true;
}

/// See [`Traits`].
pub trait WithoutTraits<T> {
    /// It cannot.
    const HAS_SERDE: bool = false;
    /// Nothing.
    const EQUAL: Option<Equal<T>> = None;
    /// Nothing.
    const PRINT_ALIKE: Option<Equal<T>> = None;
}

impl<T> WithoutTraits<T> for Traits<T> {}

/// A sum over the pieces that are printed, which the order of a map does not change.
fn printed(value: &dyn Debug) -> Option<u64> {
    struct Sum(u64);

    impl Write for Sum {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            self.0 = self.0.wrapping_add(xxh3_64(piece.as_bytes()));
            Ok(())
        }
    }

    let mut sum = Sum(0);
    write!(sum, "{value:?}").ok().map(|()| sum.0)
}

impl<T: Serialize + DeserializeOwned> Comparer<T> {
    /// Encodes the value of a key.
    pub fn encode(&self, value: &T) -> Encoded {
        let (bytes, copy) = round_trip(value)?;
        self.check(value, &copy).map(|()| bytes)
    }

    /// Whether `copy`, which was decoded from `value`, is known to be as good as it.
    pub(crate) fn check(&self, value: &T, copy: &T) -> Result<(), String> {
        let coverage = Coverage::of(value);
        let is_complete = coverage.as_ref().is_some_and(Coverage::is_complete);
        let prints_alike = || self.print_alike.map(|alike| alike(value, copy));
        // A value that holds a NaN equals nothing.
        if let Some(equal) = self.equal.filter(|equal| equal(value, value)) {
            // A hand-written `PartialEq` may compare no more than an id.
            let is_same = equal(value, copy) && (is_complete || prints_alike() != Some(false));
            return if is_same { Ok(()) } else { Err(DIFFERS.into()) };
        }
        if !serialize_alike(value, copy) {
            return Err(DIFFERS.into());
        }
        // A secret hides from `Debug` too, which therefore settles only what may be padding.
        let is_kept = is_complete
            || coverage.is_some_and(|coverage| !coverage.is_custom)
                && match hidden_in_structs(value) {
                    Hidden::No => true,
                    Hidden::Maybe => prints_alike() == Some(true),
                    Hidden::Yes => false,
                };
        let unknown = "nothing shows that its `Serialize` keeps all of it; derive `PartialEq`";
        if is_kept { Ok(()) } else { Err(unknown.into()) }
    }
}

/// Whether the fields that are serialized leave room for another, also in lists and maps.
fn hidden_in_structs<T: Serialize + DeserializeOwned>(value: &T) -> Hidden {
    let layouts = layouts_in::<T>(&encode(value).unwrap_or_default());
    Coverage::with_layouts(value, layouts).map_or(Hidden::Yes, |coverage| coverage.hidden)
}

/// A value's bytes and what they decode to, provided that this serializes as the value did.
pub(crate) fn round_trip<T: Serialize + DeserializeOwned>(
    value: &T,
) -> Result<(Vec<u8>, T), String> {
    let decoded = |bytes: Vec<u8>| {
        let copy = decode_value::<T>(&bytes).filter(|copy| serialize_alike(value, copy))?;
        Some((bytes, copy))
    };
    // serde_json's `RawValue` deserializes from nothing but JSON.
    let as_json = || {
        let mut bytes = vec![WITH_JSON];
        serde_json::to_writer(&mut bytes, value).ok().map(|()| bytes)
    };
    encode(value).and_then(decoded).or_else(|| decoded(as_json()?)).ok_or_else(|| DIFFERS.into())
}

pub(crate) fn decode_value<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    match bytes.strip_prefix(&[WITH_JSON]) {
        Some(json) => serde_json::from_slice(json).ok(),
        None => decode(bytes),
    }
}

/// Whether two values serialize alike, but for the order in which sets and maps list their items.
pub(crate) fn serialize_alike<T: Serialize>(value: &T, copy: &T) -> bool {
    // Bytes do not tell `Some(None)` from `None`.
    let structure = |value: &T| Some(Measure::of(value, 0)?.structure);
    let scalars = |value: &T| {
        let mut hashes = Vec::from_iter(Coverage::scalars_of(value)?.iter().map(|it| it.hash));
        hashes.sort_unstable();
        Some(hashes)
    };
    let Some((bytes, of_copy)) = encode(value).zip(encode(copy)) else { return false };
    structure(value) == structure(copy)
        && (bytes == of_copy || bytes.len() == of_copy.len() && scalars(value) == scalars(copy))
}
