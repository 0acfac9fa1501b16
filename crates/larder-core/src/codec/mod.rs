//! Values as bytes: named MessagePack, in serde's human-readable forms, which is the only
//! combination that carries decimals, JSON, NaN, and flattened, skipped and untagged fields.
//!
//! A type's `Serialize` may mask, round or skip. So each value is checked as it is stored, and one
//! that cannot be shown to come back as it was stays out of Redis. What shows that depends on what
//! is known about the value:
//!
//! | Value | Is held against |
//! |---|---|
//! | A model's row (`model::row`) | What sqlx would send for each column |
//! | A query's rows (`query`) | What the database sent |
//! | The value of a key (`value`) | Its own `PartialEq` |
//!
//! None of that is needed for a value whose `Serialize` visibly leaves nothing out (`coverage`).

pub(crate) mod coverage;
mod layouts;
pub(crate) mod measure;
mod query;
mod raw;
pub(crate) mod value;

use std::any::Any;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::measure::Measure;
pub use self::query::encode_query;
pub use self::raw::Raw;
pub use self::value::{Comparer, Traits, WithoutTraits};

/// MessagePack never uses this byte. It begins a value that holds JSON text.
pub(crate) const WITH_JSON: u8 = 0xc1;

/// A cached value of any type.
pub type Value = Arc<dyn Any + Send + Sync>;

/// A value as Redis is to hold it, or why it cannot and what would help. That quotes no value.
pub type Encoded = Result<Vec<u8>, String>;

/// A value that has just been loaded.
#[allow(missing_debug_implementations, reason = "it holds a cached value")]
pub struct LoadedValue {
    pub(crate) value: Value,
    pub(crate) encode: Box<dyn FnOnce() -> Encoded + Send>,
}

impl LoadedValue {
    /// `encode` runs only if the value is to be stored in Redis.
    pub fn new<T: Send + Sync + 'static>(
        value: T,
        encode: impl FnOnce(&T) -> Encoded + Send + 'static,
    ) -> Self {
        let value = Arc::new(value);
        Self { value: value.clone(), encode: Box::new(move || encode(&value)) }
    }

    /// A value of a space that is not cached.
    pub fn uncached<T: Send + Sync + 'static>(value: T) -> Self {
        Self::new(value, |_| Err("it is never cached".into()))
    }
}

/// The functions for one type, so that the read path is compiled once for all of them.
///
/// Failures are `None`: serde's messages quote values, which must not reach a log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Codec {
    /// Unchecked, and so only good for comparing two values.
    pub encode: fn(&Value) -> Option<Vec<u8>>,
    pub decode: fn(&[u8]) -> Option<Value>,
    pub measure: fn(&Value) -> Option<Measure>,
}

impl Codec {
    pub const NONE: Self = Self { encode: |_| None, decode: |_| None, measure: |_| None };

    pub fn of_value<T: Serialize + DeserializeOwned + Send + Sync + 'static>() -> Self {
        Self {
            encode: |value| encode(value.downcast_ref::<T>()?),
            decode: |bytes| Some(Arc::new(value::decode_value::<T>(bytes)?)),
            measure: |value| Measure::of(value.downcast_ref::<T>()?, size_of::<T>()),
        }
    }
}

/// A value as bytes.
pub fn encode(value: &impl Serialize) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(128);
    let mut out = rmp_serde::Serializer::new(&mut bytes).with_struct_map().with_human_readable();
    value.serialize(&mut out).ok()?;
    Some(bytes)
}

/// The value that [`encode`] was given.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    T::deserialize(&mut rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable()).ok()
}

/// Encoded bytes with every map sorted, so that equal values give equal bytes.
pub(crate) fn canonical(mut encoded: &[u8]) -> Option<Vec<u8>> {
    fn sort_maps(value: &mut rmpv::Value) {
        match value {
            rmpv::Value::Array(items) => items.iter_mut().for_each(sort_maps),
            rmpv::Value::Map(entries) => {
                entries.iter_mut().for_each(|(_, value)| sort_maps(value));
                entries.sort_by_cached_key(|(key, _)| key.to_string());
            }
            _ => {}
        }
    }
    let (mut value, mut sorted) = (rmpv::decode::read_value(&mut encoded).ok()?, Vec::new());
    sort_maps(&mut value);
    rmpv::encode::write_value(&mut sorted, &value).ok().map(|()| sorted)
}
