//! Reads the values in replies.

use bytes::Bytes;
use redis::Value;

use crate::fault::{self, Outcome};

/// The values in a reply to `MGET`.
pub(crate) fn values_of(reply: Value) -> Outcome<Vec<Value>> {
    match reply {
        Value::Array(values) => Ok(values),
        Value::ServerError(error) => Err(fault::of_reply(&error)),
        _ => Err(fault::unexpected()),
    }
}

pub(crate) fn bytes_of(value: Value) -> Option<Bytes> {
    match value {
        Value::BulkString(bytes) => Some(bytes.into()),
        _ => None,
    }
}
