//! The options that models and keys share.

use std::collections::BTreeMap;
use std::time::Duration;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Lit, LitStr, Meta};

use crate::errors::refusal;
use crate::setting;

/// Models also have `write_through`.
pub(crate) const OPTIONS: &[&str] = &[
    "version",
    "ttl",
    "missing_ttl",
    "stale_while_reloading",
    "stale_if_error",
    "jitter",
    "early_refresh",
    "lock",
    "local_only",
];

/// The limit that `Policy` applies at run time.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 60 * 60);

#[derive(Default)]
pub(crate) struct Policy {
    /// The argument for each method of `larder::Policy` that is called.
    calls: BTreeMap<&'static str, TokenStream>,
    version: Option<u32>,
}

impl Policy {
    pub fn set(&mut self, option: &'static str, given: &Meta) -> syn::Result<()> {
        let argument = match option {
            "version" => return setting::once(&mut self.version, version(given)?, given),
            "jitter" => jitter(given)?,
            "early_refresh" => early_refresh(setting::string(given, "10s")?)?,
            "lock" | "write_through" | "local_only" => {
                setting::switch(given).map(|on| quote!(#on))?
            }
            _ => {
                let text = setting::string(given, "5m")?;
                let duration = duration(text, "a duration such as \"30s\", \"5m\" or \"1h 30m\"")?;
                if option == "ttl" && duration.is_zero() {
                    return Err(refusal(text, "`ttl` must be above zero, such as \"1s\""));
                }
                duration_tokens(duration)
            }
        };
        match self.calls.insert(option, argument) {
            Some(_) => Err(setting::repeated(given)),
            None => Ok(()),
        }
    }

    pub fn is_local_only(&self) -> bool {
        self.calls.get("local_only").is_some_and(|on| on.to_string() == "true")
    }

    /// The `policy` and `version` fields of a `Model` or a `Family`.
    pub fn fields(&self) -> TokenStream {
        let methods = self.calls.keys().map(|method| format_ident!("{method}"));
        let arguments = self.calls.values();
        let version = self.version.unwrap_or(0);
        quote!(policy: ::larder::Policy::new() #(.#methods(#arguments))*, version: #version)
    }
}

fn version(given: &Meta) -> syn::Result<u32> {
    match setting::literal(given) {
        Some(Lit::Int(number)) => number.base10_parse().ok(),
        _ => None,
    }
    .ok_or_else(|| refusal(given, "`version` takes a whole number here, as in `version = 2`"))
}

fn jitter(given: &Meta) -> syn::Result<TokenStream> {
    match setting::literal(given) {
        Some(Lit::Float(share)) => share.base10_parse::<f64>().ok(),
        Some(Lit::Int(share)) => share.base10_parse().ok(),
        _ => None,
    }
    .filter(|share| (0.0..=1.0).contains(share))
    .map(|share| quote!(#share))
    .ok_or_else(|| refusal(given, "`jitter` is a share from 0 to 1, as in `jitter = 0.1`"))
}

fn early_refresh(text: &LitStr) -> syn::Result<TokenStream> {
    Ok(match text.value().trim().to_lowercase().as_str() {
        "off" => quote!(::larder::EarlyRefresh::Off),
        "probabilistic" => quote!(::larder::EarlyRefresh::Probabilistic(1.0)),
        _ => {
            let expected = "\"probabilistic\", \"off\" or a duration such as \"10s\"";
            let before = duration_tokens(duration(text, expected)?);
            quote!(::larder::EarlyRefresh::Before(#before))
        }
    })
}

fn duration(text: &LitStr, expected: &str) -> syn::Result<Duration> {
    let typed = text.value();
    // The one unit whose meaning depends on its case.
    if typed.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err(refusal(text, "`M` is ambiguous; write `m` for minutes, or `months`"));
    }
    match humantime::parse_duration(typed.to_lowercase().trim()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err(refusal(text, "a duration must be at most 366 days"))
        }
        Err(_) => Err(refusal(text, format!("expected {expected}"))),
    }
}

fn duration_tokens(duration: Duration) -> TokenStream {
    let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
    quote!(::core::time::Duration::new(#seconds, #nanoseconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for typed in ["90m", " 90 min ", "1h30m", "1h 30m", "1.5h", "1 Hour 30 Minutes", "5400S"] {
            let read = duration(&syn::parse_quote!(#typed), "").ok();
            assert_eq!(read, Some(Duration::from_secs(5400)), "{typed}");
        }
        for typed in ["", "90", "5M", "-1s", "367d", "99999999999999999999y", "soon"] {
            assert!(duration(&syn::parse_quote!(#typed), "").is_err(), "{typed}");
        }
    }
}
