//! Types whose `Serialize` masks, rounds or skips. No write is lost to that, and no value altered.

mod keys;
mod models;
mod queries;
mod write_behind;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Keeps itself out of JSON and of logs.
#[derive(Clone, Deserialize, sqlx::Type, larder::KeyPart)]
#[sqlx(transparent)]
struct Secret(String);

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str("***")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

fn secret(text: &str) -> Secret {
    Secret(text.to_owned())
}

/// Milliseconds that serde counts in whole seconds, so that only some values survive.
#[derive(Clone, Copy, Debug, PartialEq, sqlx::Type)]
#[sqlx(transparent)]
struct Millis(i64);

impl Serialize for Millis {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_i64(self.0 / 1000)
    }
}

impl<'de> Deserialize<'de> for Millis {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self(i64::deserialize(input)?.saturating_mul(1000)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Settings {
    theme: String,
    key: Secret,
}
