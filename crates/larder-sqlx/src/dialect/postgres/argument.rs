//! Arguments in Postgres's binary format.

use larder_sql::analysis::Scalar;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgTypeInfo};
use sqlx::{Arguments, Encode, Postgres, Type};

use super::raw::elements;
use crate::catalog::CatalogColumn;
use crate::dialect::Argument;

pub(super) fn read(type_name: &str, sent: &[u8]) -> Option<Argument> {
    let Some(item) = type_name.strip_suffix("[]") else {
        return scalar(type_name, sent).map(Argument::One);
    };
    let values = elements(sent)?.into_iter().flatten().map(|bytes| scalar(item, bytes));
    values.collect::<Option<_>>().map(|values| Argument::Many(values, sent.to_vec()))
}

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
