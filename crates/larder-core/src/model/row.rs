//! A model's row as an array of its columns. The model's own serde attributes play no part.
//!
//! A column goes by its field's `Serialize` where that is shown to keep the value. Otherwise it
//! goes by the value that the database sent, as JSON text for the field's `Deserialize`. The array
//! then follows [`WITH_JSON`] and a list of the positions of such columns.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, SeqAccess, Visitor};
use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Cached, Column};
use crate::codec::coverage::Coverage;
use crate::codec::measure::Measure;
use crate::codec::value::serialize_alike;
use crate::codec::{Codec, Encoded, Raw, WITH_JSON, encode};

pub(super) fn codec<M: Cached>() -> Codec {
    Codec {
        encode: |value| encode(&Columns(value.downcast_ref::<M>()?)),
        decode: |bytes| Some(Arc::new(decode_row::<M>(bytes).ok()?)),
        measure: |value| Measure::of(&Columns(value.downcast_ref::<M>()?), size_of::<M>()),
    }
}

/// One way to carry a column.
enum Form {
    Serialized,
    /// The column's own JSON, which is what sqlx decoded the field from.
    Document(String),
    Spelled(String),
}

/// The forms that are left to try for a column, the next one last.
struct Choice {
    /// Whether its `Serialize` visibly leaves nothing out.
    is_exposed: bool,
    has_raw_forms: bool,
    forms: Vec<Form>,
}

/// Encodes a row. `raw` gives what the database sent for a column, and `sent` what sqlx would send.
pub fn encode_row<M: Cached>(
    row: &M,
    raw: &dyn Fn(usize) -> Raw,
    sent: fn(&M, usize) -> Option<Vec<u8>>,
) -> Encoded {
    let check = |bytes: &[u8], choices: &[Choice]| {
        let copy = decode_row::<M>(bytes)?;
        let is_alike = |at: usize| serialize_alike(&OneColumn(row, at), &OneColumn(&copy, at));
        check_copy(choices, &is_alike, &|at| sent(row, at).zip(sent(&copy, at)))
    };
    let coverage = |column: usize| Coverage::of_field(&OneColumn(row, column));
    choose_forms(M::model().columns, raw, &coverage, &|column| encode_column(row, column), &check)
}

/// Gives something of a column. It keeps what takes it from being compiled for each model.
type OfColumn<'a, T> = &'a dyn Fn(usize) -> T;

/// The error is the first column that a row's copy has lost something of.
fn check_copy(
    choices: &[Choice],
    serializes_alike: OfColumn<'_, bool>,
    both_sent: OfColumn<'_, Option<(Vec<u8>, Vec<u8>)>>,
) -> Result<(), usize> {
    let survives = |column: usize| match choices[column].forms.last() {
        Some(Form::Serialized) if choices[column].is_exposed => serializes_alike(column),
        // A map in a document lists its items in any order.
        Some(Form::Document(_)) => both_sent(column).is_some_and(|(a, b)| sorted(a) == sorted(b)),
        _ => both_sent(column).is_some_and(|(a, b)| a == b),
    };
    (0..choices.len()).find(|&column| !survives(column)).map_or(Ok(()), Err)
}

/// Says which column of an encoded row does not come back as it was.
type Check<'a> = &'a dyn Fn(&[u8], &[Choice]) -> Result<(), usize>;

/// Encodes each column in the first of its forms that passes the check.
fn choose_forms(
    columns: &[Column],
    raw: OfColumn<'_, Raw>,
    coverage: OfColumn<'_, Option<Coverage>>,
    serialized: OfColumn<'_, Option<Vec<u8>>>,
    check: Check<'_>,
) -> Encoded {
    let raw_forms = |column: usize| {
        Form::all_of(&raw(column), columns[column].nullable && !columns[column].has_module)
    };
    let first_choice = |column: usize| {
        // What a module serializes says nothing about the field.
        let is_exposed =
            !columns[column].has_module && coverage(column).is_some_and(|it| it.is_complete());
        let forms = if is_exposed { vec![Form::Serialized] } else { raw_forms(column) };
        Choice { is_exposed, has_raw_forms: !is_exposed, forms }
    };
    let mut choices: Vec<Choice> = (0..columns.len()).map(first_choice).collect();
    // Each round drops one form of one column.
    loop {
        let attempt =
            write(&choices, serialized).and_then(|bytes| check(&bytes, &choices).map(|()| bytes));
        let column = match attempt {
            Ok(bytes) => return Ok(bytes),
            Err(column) => column.min(columns.len().saturating_sub(1)),
        };
        let choice = &mut choices[column];
        choice.forms.pop();
        if !std::mem::replace(&mut choice.has_raw_forms, true) {
            choice.forms = raw_forms(column);
            choice.forms.retain(|form| !matches!(form, Form::Serialized));
        }
        if choice.forms.is_empty() {
            return Err(format!(
                "the column `{}` does not come back from its type's `Serialize` and `Deserialize` \
                 as it was; have `Deserialize` take the value that the database holds",
                columns[column].name
            ));
        }
    }
}

impl Form {
    /// A document comes first: sqlx sends one through `Serialize` too, which would hide a mask.
    fn all_of(raw: &Raw, is_nullable: bool) -> Vec<Self> {
        let wrap = |json: String| if is_nullable { format!("[{json}]") } else { json };
        let spelled = [true, false].into_iter().filter_map(|as_string| raw.json(as_string));
        let mut forms: Vec<Self> = spelled.map(wrap).map(Self::Spelled).collect();
        forms.push(Self::Serialized);
        forms.extend(raw.document().map(wrap).map(Self::Document));
        forms
    }
}

fn sorted(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.sort_unstable();
    bytes
}

/// The error is the column that does not serialize.
fn write(choices: &[Choice], serialized: OfColumn<'_, Option<Vec<u8>>>) -> Result<Vec<u8>, usize> {
    let json = |column: usize| match choices[column].forms.last() {
        Some(Form::Document(json) | Form::Spelled(json)) => Some(json),
        _ => None,
    };
    let as_json: Vec<usize> = (0..choices.len()).filter(|&at| json(at).is_some()).collect();
    let mut bytes = Vec::with_capacity(128);
    if !as_json.is_empty() {
        bytes.push(WITH_JSON);
        bytes.extend(encode(&as_json).ok_or(0_usize)?);
    }
    rmp::encode::write_array_len(&mut bytes, choices.len() as u32).or(Err(0_usize))?;
    for column in 0..choices.len() {
        let encoded = json(column).map_or_else(|| serialized(column), encode);
        bytes.extend(encoded.ok_or(column)?);
    }
    Ok(bytes)
}

/// The error is the column that does not deserialize.
fn decode_row<M: Cached>(bytes: &[u8]) -> Result<M, usize> {
    let (bytes, has_json) =
        bytes.strip_prefix(&[WITH_JSON]).map_or((bytes, false), |it| (it, true));
    let mut input = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    let as_json =
        if has_json { Vec::deserialize(&mut input).or(Err(0_usize))? } else { Vec::new() };
    let position = Cell::new(0);
    let visitor = RowVisitor { as_json: &as_json, position: &position, model: PhantomData };
    input.deserialize_tuple(M::model().columns.len(), visitor).map_err(|_| position.get())
}

/// One column as its field serializes.
pub fn encode_column<M: Cached>(row: &M, column: usize) -> Option<Vec<u8>> {
    encode(&OneColumn(row, column))
}

/// Every column as its field serializes.
struct Columns<'a, M>(pub &'a M);

struct OneColumn<'a, M>(&'a M, usize);

impl<M: Cached> Serialize for OneColumn<'_, M> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.0.serialize_column(self.1, out)
    }
}

impl<M: Cached> Serialize for Columns<'_, M> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let count = M::model().columns.len();
        let mut tuple = out.serialize_tuple(count)?;
        for column in 0..count {
            tuple.serialize_element(&OneColumn(self.0, column))?;
        }
        tuple.end()
    }
}

struct RowVisitor<'a, M> {
    as_json: &'a [usize],
    /// The column that is being read.
    position: &'a Cell<usize>,
    model: PhantomData<M>,
}

impl<'de, M: Cached> Visitor<'de> for RowVisitor<'_, M> {
    type Value = M;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the columns of a row")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, columns: A) -> Result<M, A::Error> {
        let Self { as_json, position, .. } = self;
        M::deserialize_columns(&mut ColumnAccess { columns, as_json, position })
    }
}

struct ColumnAccess<'a, A> {
    columns: A,
    as_json: &'a [usize],
    position: &'a Cell<usize>,
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for ColumnAccess<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let column = if self.as_json.contains(&self.position.get()) {
            let parse = |json| seed.deserialize(&mut serde_json::Deserializer::from_str(json));
            self.columns.next_element()?.map(parse).transpose().map_err(de::Error::custom)?
        } else {
            self.columns.next_element_seed(seed)?
        };
        self.position.set(self.position.get() + 1);
        Ok(column)
    }
}

/// Writes a column as its value alone. The newtype only lets a serializer see its type.
pub fn serialize_column<T: Serialize, S: Serializer>(
    column: &T,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.serialize_newtype_struct("Column", column)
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
