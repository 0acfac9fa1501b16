//! Key parts from other crates. Each is spelled from its numbers, which no feature flag or new
//! version of that crate can change.

#[cfg(feature = "uuid")]
impl super::KeyPart for uuid::Uuid {
    const KIND: super::KeyKind = super::KeyKind::Bytes;

    fn spell(&self, out: &mut super::KeyText) {
        out.bytes(self.as_bytes());
    }
}

macro_rules! spelled_by_numbers {
    ($($feature:literal $foreign:ty: |$value:ident| [$($number:expr),+];)+) => {$(
        #[cfg(feature = $feature)]
        impl super::KeyPart for $foreign {
            fn spell(&self, out: &mut super::KeyText) {
                let $value = self;
                out.group(|out| { $(super::KeyPart::spell(&$number, out);)+ });
            }
        }
    )+};
}

#[cfg(feature = "chrono")]
use chrono::{Datelike, Timelike};

spelled_by_numbers! {
    "chrono" chrono::NaiveDate: |date| [date.year(), date.ordinal()];
    "chrono" chrono::NaiveTime: |time| [time.num_seconds_from_midnight(), time.nanosecond()];
    "chrono" chrono::NaiveDateTime: |at| [at.date(), at.time()];
    "chrono" chrono::DateTime<chrono::Utc>: |at| [at.naive_utc()];
    "chrono" chrono::DateTime<chrono::FixedOffset>: |at| [at.naive_utc(), at.offset().local_minus_utc()];
    "time" time::Date: |date| [date.year(), date.ordinal()];
    "time" time::Time: |time| [time.hour(), time.minute(), time.second(), time.nanosecond()];
    "time" time::PrimitiveDateTime: |at| [at.date(), at.time()];
    "time" time::OffsetDateTime: |at| [at.unix_timestamp_nanos(), at.offset().whole_seconds()];
    "rust_decimal" rust_decimal::Decimal: |number| [number.mantissa(), number.scale()];
}
