//! Durations in settings, read as the macros read them.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

/// Reads `"5m"`, `"1h 30m"`, `"250 ms"` and the like.
pub fn parse(typed: &str) -> Result<Duration, String> {
    // The one unit whose meaning depends on its case.
    if typed.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("in {typed:?}, `M` is ambiguous; write `m` for minutes, or `months`"));
    }
    humantime::parse_duration(typed.to_lowercase().trim())
        .map_err(|cause| format!("{typed:?} is not a duration such as \"5m\": {cause}"))
}

/// For `deserialize_with`, on a `Duration` or an `Option` of one.
pub fn deserialize<'de, D: Deserializer<'de>, T: From<Duration>>(input: D) -> Result<T, D::Error> {
    parse(&String::deserialize(input)?).map(T::from).map_err(de::Error::custom)
}
