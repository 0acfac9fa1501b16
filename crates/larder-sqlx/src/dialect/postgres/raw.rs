//! Values in Postgres's binary format.

use std::time::{Duration, SystemTime};

use larder_core::codec::Raw;
use sqlx::postgres::{PgRow, PgTypeInfo, PgTypeKind};
use sqlx::{Row, TypeInfo, ValueRef};

/// Postgres counts from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

const MICROS_PER_DAY: i64 = 86_400_000_000;

pub(super) fn column(row: &PgRow, column: usize) -> Option<Raw> {
    let raw = row.try_get_raw(column).ok()?;
    if raw.is_null() { Some(Raw::Null) } else { value(&raw.type_info(), raw.as_bytes().ok()?) }
}

fn value(type_info: &PgTypeInfo, mut bytes: &[u8]) -> Option<Raw> {
    let text = |bytes: &[u8]| Some(Raw::Text(str::from_utf8(bytes).ok()?.to_owned()));
    let number = |number: &dyn ToString| Some(Raw::Number(number.to_string()));
    match (type_info.kind(), type_info.name()) {
        (PgTypeKind::Domain(base), _) => value(base, bytes),
        (PgTypeKind::Array(item), _) => array(item, bytes),
        (PgTypeKind::Enum(_), _) => text(bytes),
        (_, "TEXT" | "VARCHAR" | "CHAR" | "NAME" | "citext" | "JSON") => text(bytes),
        // After its version.
        (_, "JSONB") => text(bytes.get(1..)?),
        (_, "BYTEA" | "UUID") => Some(Raw::Bytes(bytes.to_vec())),
        (_, "BOOL") => Some(Raw::Bool(bytes != [0])),
        (_, "INT2") => number(&i16::from_be_bytes(take(&mut bytes)?)),
        (_, "INT4") => number(&i32::from_be_bytes(take(&mut bytes)?)),
        (_, "INT8") => number(&i64::from_be_bytes(take(&mut bytes)?)),
        (_, "FLOAT4") => number(&f32::from_be_bytes(take(&mut bytes)?)),
        (_, "FLOAT8") => number(&f64::from_be_bytes(take(&mut bytes)?)),
        (_, "NUMERIC") => numeric(bytes).map(Raw::Number),
        (_, "TIMESTAMPTZ") => time(i64::from_be_bytes(take(&mut bytes)?)).map(Raw::Text),
        (_, "TIMESTAMP") => {
            text(time(i64::from_be_bytes(take(&mut bytes)?))?.strip_suffix('Z')?.as_bytes())
        }
        (_, "DATE") => {
            let days = i64::from(i32::from_be_bytes(take(&mut bytes)?));
            text(time(days.checked_mul(MICROS_PER_DAY)?)?.split_once('T')?.0.as_bytes())
        }
        _ => None,
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// From 1970 to 9999.
fn time(micros: i64) -> Option<String> {
    use std::fmt::Write;
    let since = Duration::from_micros(micros.checked_add(EPOCH_MICROS)?.try_into().ok()?);
    let (time, mut text) = (SystemTime::UNIX_EPOCH.checked_add(since)?, String::new());
    write!(text, "{}", humantime::format_rfc3339_micros(time)).ok().map(|()| text)
}

fn array(item: &PgTypeInfo, bytes: &[u8]) -> Option<Raw> {
    let element = |bytes: Option<&[u8]>| bytes.map_or(Some(Raw::Null), |bytes| value(item, bytes));
    elements(bytes)?.into_iter().map(element).collect::<Option<_>>().map(Raw::Array)
}

/// Of an array of one dimension.
pub(super) fn elements(mut bytes: &[u8]) -> Option<Vec<Option<&[u8]>>> {
    // After the count of dimensions come flags and the items' type, then each one's bounds.
    let header = match i32::from_be_bytes(take(&mut bytes)?) {
        0 => 8,
        1 => 16,
        _ => return None,
    };
    let (mut bytes, mut items) = (bytes.get(header..)?, Vec::new());
    while !bytes.is_empty() {
        items.push(match usize::try_from(i32::from_be_bytes(take(&mut bytes)?)) {
            Ok(length) => Some(bytes.split_off(..length)?),
            Err(_) => None,
        });
    }
    Some(items)
}

/// Its digits are to the base 10,000, and `weight` is the power of the first.
fn numeric(mut bytes: &[u8]) -> Option<String> {
    let [_count, weight, sign, scale] = [(); 4].map(|()| take(&mut bytes).map(i16::from_be_bytes));
    let (weight, scale) = (i32::from(weight?), usize::try_from(scale?).ok()?);
    let digit = |power: i32| {
        let at = usize::try_from(weight - power).ok()?;
        take(&mut bytes.get(2 * at..)?).map(u16::from_be_bytes)
    };
    let spell = |power: i32| format!("{:04}", digit(power).unwrap_or(0));
    let whole: String = (0..=weight).rev().map(spell).collect();
    let whole = Some(whole.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0");
    let fraction: String = (1..=scale.div_ceil(4)).map(|place| spell(-(place as i32))).collect();
    let sign = match sign? {
        0 => "",
        0x4000 => "-",
        // NaN or an infinity.
        _ => return None,
    };
    Some(format!("{sign}{whole}{}{}", if scale == 0 { "" } else { "." }, &fraction[..scale]))
}
