//! Values as bytes: named MessagePack, in serde's human-readable forms, which is the only
//! combination that carries decimals, JSON, NaN, and flattened, skipped and untagged fields.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{self, DeserializeOwned, SeqAccess, Visitor};
use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::Cached;
use crate::survey::Survey;

/// A cached value of any type.
pub type Value = Arc<dyn Any + Send + Sync>;

/// The functions for one type, so that the read path is compiled once for all of them.
///
/// Failures are `None`: serde's messages quote values, which must not reach a log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Codec {
    pub encode: fn(&Value) -> Option<Vec<u8>>,
    pub decode: fn(&[u8]) -> Option<Value>,
    pub survey: fn(&Value) -> Option<Survey>,
}

impl Codec {
    pub fn of_value<T: Serialize + DeserializeOwned + Send + Sync + 'static>() -> Self {
        Self {
            encode: |value| encode(value.downcast_ref::<T>()?),
            decode: |bytes| Some(Arc::new(decode::<T>(bytes)?)),
            survey: |value| Survey::of(value.downcast_ref::<T>()?, size_of::<T>()),
        }
    }

    pub fn of_row<M: Cached>() -> Self {
        Self {
            encode: |value| encode(&Columns(value.downcast_ref::<M>()?)),
            decode: |bytes| Some(Arc::new(decode::<Columns<M>>(bytes)?.0)),
            survey: |value| Survey::of(&Columns(value.downcast_ref::<M>()?), size_of::<M>()),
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

/// Each column of a row as bytes, to tell which ones a closure changed.
pub fn encode_columns<M: Cached>(row: &M) -> Vec<Option<Vec<u8>>> {
    (0..M::model().columns.len()).map(|column| encode_column(row, column)).collect()
}

/// One column of a row as bytes.
pub fn encode_column<M: Cached>(row: &M, column: usize) -> Option<Vec<u8>> {
    encode(&OneColumn(row, column))
}

/// A row as a tuple of its columns. The model's own serde attributes play no part.
struct Columns<R>(R);

struct OneColumn<'a, M>(&'a M, usize);

impl<M: Cached> Serialize for OneColumn<'_, M> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.0.serialize_column(self.1, out)
    }
}

impl<M: Cached> Serialize for Columns<&M> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let count = M::model().columns.len();
        let mut tuple = out.serialize_tuple(count)?;
        for column in 0..count {
            tuple.serialize_element(&OneColumn(self.0, column))?;
        }
        tuple.end()
    }
}

impl<'de, M: Cached> Deserialize<'de> for Columns<M> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_tuple(M::model().columns.len(), ColumnsVisitor(PhantomData)).map(Self)
    }
}

struct ColumnsVisitor<M>(PhantomData<M>);

impl<'de, M: Cached> Visitor<'de> for ColumnsVisitor<M> {
    type Value = M;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the columns of a row")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut columns: A) -> Result<M, A::Error> {
        M::deserialize_columns(&mut columns)
    }
}

/// Reads the next column of a row.
pub fn next_column<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(
    columns: &mut A,
) -> Result<T, A::Error> {
    columns.next_element()?.ok_or_else(|| de::Error::custom("a column is missing"))
}

/// Writes a nullable column as `nil` or `[value]`, since a bare JSON `null` would read back as NULL.
pub fn serialize_nullable<T: Serialize, S: Serializer>(
    column: &Option<T>,
    out: S,
) -> Result<S::Ok, S::Error> {
    column.as_ref().map(|value| (value,)).serialize(out)
}

/// Reads a column that [`serialize_nullable`] wrote.
pub fn next_nullable<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(
    columns: &mut A,
) -> Result<Option<T>, A::Error> {
    Ok(next_column::<Option<(T,)>, A>(columns)?.map(|(value,)| value))
}
