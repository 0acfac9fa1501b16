//! Arguments in Postgres's binary format.

use std::cell::RefCell;

use larder_sql::analysis::Scalar;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgTypeInfo};
use sqlx::{Arguments, Encode, Postgres, Type};

use super::raw::elements;
use crate::catalog::CatalogColumn;
use crate::dialect::Argument;

/// The types whose arguments are bound only on a miss, which spares a hit two allocations.
const PLAIN: [&str; 7] = ["INT8", "INT4", "INT2", "BOOL", "TEXT", "UUID", "BYTEA"];

/// Of what a thread keeps to encode them into.
const MOST_SCRATCH: usize = 4096;

thread_local! {
    static SCRATCH: RefCell<PgArgumentBuffer> = RefCell::default();
}

#[inline]
pub(super) fn read_plain<'q>(
    value: &impl Encode<'q, Postgres>,
    type_name: &str,
) -> Option<(Argument, u8)> {
    let plain_type = PLAIN.iter().position(|&name| name == type_name)?;
    let read = |scratch: &RefCell<PgArgumentBuffer>| {
        let mut scratch = scratch.try_borrow_mut().ok()?;
        scratch.clear();
        let read = match value.encode_by_ref(&mut scratch).ok()? {
            IsNull::Yes => Some(Argument::Null),
            IsNull::No => scalar(type_name, &scratch).map(Argument::One),
        };
        scratch.clear();
        scratch.shrink_to(MOST_SCRATCH);
        read
    };
    Some((SCRATCH.try_with(read).ok()??, plain_type as u8))
}

pub(super) fn add_plain(
    arguments: &mut PgArguments,
    value: &Argument,
    plain_type: u8,
) -> Result<(), BoxDynError> {
    let (integer, text, bytes) = match value {
        Argument::One(Scalar::Integer(number)) => (Some(*number), None, None),
        Argument::One(Scalar::Text(text)) => (None, Some(text), None),
        Argument::One(Scalar::Bytes(bytes)) => (None, None, Some(bytes)),
        _ => (None, None, None),
    };
    match PLAIN[usize::from(plain_type)] {
        "INT8" => arguments.add(integer),
        "INT4" => arguments.add(integer.map(i32::try_from).transpose()?),
        "INT2" => arguments.add(integer.map(i16::try_from).transpose()?),
        "BOOL" => arguments.add(integer.map(|number| number != 0)),
        "TEXT" => arguments.add(text),
        "UUID" => arguments.add(bytes.map(|bytes| Uuid(bytes))),
        _ => arguments.add(bytes),
    }
}

pub(super) fn read(type_name: &str, sent: &[u8]) -> Option<Argument> {
    let Some(item) = type_name.strip_suffix("[]") else {
        return scalar(type_name, sent).map(Argument::One);
    };
    let values = elements(sent)?.into_iter().flatten().map(|bytes| scalar(item, bytes));
    values.collect::<Option<_>>().map(|values| Argument::Many(values, sent.into()))
}

#[inline]
fn scalar(type_name: &str, sent: &[u8]) -> Option<Scalar> {
    Some(match type_name {
        "INT8" => Scalar::Integer(i64::from_be_bytes(sent.try_into().ok()?)),
        "INT4" => Scalar::Integer(i32::from_be_bytes(sent.try_into().ok()?).into()),
        "INT2" => Scalar::Integer(i16::from_be_bytes(sent.try_into().ok()?).into()),
        "BOOL" => Scalar::Integer((sent != [0]).into()),
        "TEXT" | "VARCHAR" => Scalar::Text(str::from_utf8(sent).ok()?.to_owned()),
        "UUID" | "BYTEA" => Scalar::Bytes(sent.to_vec()),
        _ => return None,
    })
}

pub(super) fn add(
    arguments: &mut PgArguments,
    value: &Scalar,
    column: &CatalogColumn,
) -> Result<(), BoxDynError> {
    match (value, &*column.type_name) {
        (Scalar::Integer(number), "bool") => arguments.add(*number != 0),
        (Scalar::Integer(number), _) => arguments.add(number),
        (Scalar::Text(text), _) => arguments.add(text),
        (Scalar::Bytes(bytes), "uuid") => arguments.add(Uuid(bytes)),
        (Scalar::Bytes(bytes), _) => arguments.add(bytes),
    }
}

/// sqlx has a type for it only with a feature that the application may not want.
struct Uuid<'a>(&'a [u8]);

impl Type<Postgres> for Uuid<'_> {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(2950))
    }
}

impl Encode<'_, Postgres> for Uuid<'_> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(self.0);
        Ok(IsNull::No)
    }
}
