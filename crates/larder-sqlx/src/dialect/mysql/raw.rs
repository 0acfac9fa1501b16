//! Values in MySQL's binary protocol.

use larder_core::codec::Raw;
use sqlx::mysql::MySqlRow;
use sqlx::{Row, TypeInfo, ValueRef};

pub(super) fn column(row: &MySqlRow, column: usize) -> Option<Raw> {
    let raw = row.try_get_raw(column).ok()?;
    if raw.is_null() {
        return Some(Raw::Null);
    }
    let number = |number: &dyn ToString| Some(Raw::Number(number.to_string()));
    let bytes: &[u8] = row.try_get_unchecked(column).ok()?;
    match raw.type_info().name() {
        "BOOLEAN" if matches!(bytes, [0 | 1]) => Some(Raw::Bool(bytes == [1])),
        name if name.ends_with("INT UNSIGNED") => {
            number(&row.try_get_unchecked::<u64, _>(column).ok()?)
        }
        name if name.ends_with("INT") || name == "BOOLEAN" => {
            number(&row.try_get_unchecked::<i64, _>(column).ok()?)
        }
        "FLOAT" => number(&row.try_get_unchecked::<f32, _>(column).ok()?),
        "DOUBLE" => number(&row.try_get_unchecked::<f64, _>(column).ok()?),
        "DECIMAL" => number(&str::from_utf8(bytes).ok()?),
        "DATE" => time(bytes)?.split_once('T').map(|(date, _)| Raw::Text(date.to_owned())),
        // sqlx sets the session's zone to UTC.
        "DATETIME" | "TIMESTAMP" => time(bytes).map(|time| Raw::Text(time + "Z")),
        "TIME" | "YEAR" | "BIT" | "GEOMETRY" | "VECTOR" => None,
        // Text in a binary collation is reported as bytes too, so the content has to tell.
        _ => Some(match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Raw::Text(text.to_owned()),
            _ => Raw::Bytes(bytes.to_vec()),
        }),
    }
}

/// After its length, a time has as many of its parts as are not zero.
fn time(bytes: &[u8]) -> Option<String> {
    let mut parts = [0; 11];
    parts.get_mut(..bytes.len().checked_sub(1)?)?.copy_from_slice(&bytes[1..]);
    let [year_low, year_high, month, day, hour, minute, second, micros @ ..] = parts;
    let (year, micros) = (u16::from_le_bytes([year_low, year_high]), u32::from_le_bytes(micros));
    Some(format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{micros:06}"))
}
