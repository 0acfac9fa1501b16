//! Which history of which server a guard belongs to.
//!
//! A snapshot, a lagging replica or a returning slot can bring a deleted guard back. Each guard
//! therefore names the incarnation that minted it, and counts on no other.

use larder_core::store::{Fault, Token};
use redis::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::fault::{self, Outcome};

/// The XXH3 hash of `<run id>:<replication id>:<cluster epoch, or nothing>`. Part of format 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Incarnation(pub u64);

impl Incarnation {
    /// Fails unless `replication` describes a primary.
    pub fn of(run_id: &str, replication: Info<'_>, cluster: Option<Info<'_>>) -> Outcome<Self> {
        if replication.field("role")? != "master" {
            return Err(Fault::Lost("the Redis server is a replica, not the primary".into()));
        }
        let history = replication.field("master_replid")?;
        // A shard that takes a slot back has a higher epoch than when it gave the slot away.
        let epoch = cluster.map_or(Ok(""), |cluster| cluster.field("cluster_my_epoch"))?;
        Ok(Self(xxh3_64(format!("{run_id}:{history}:{epoch}").as_bytes())))
    }

    /// The value of a guard.
    pub fn join(self, token: Token) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(token)).to_be_bytes()
    }

    /// The parts of a guard's value, if it is one.
    pub fn split(value: &Value) -> Option<(Self, Token)> {
        let Value::BulkString(bytes) = value else { return None };
        let both = u128::from_be_bytes(bytes.as_slice().try_into().ok()?);
        Some((Self((both >> 64) as u64), both as Token))
    }
}

/// The reply to `INFO` or `CLUSTER INFO`.
#[derive(Clone, Copy)]
pub(crate) struct Info<'a>(&'a str);

impl<'a> Info<'a> {
    pub fn new(reply: &'a Value) -> Outcome<Self> {
        match fault::accepted(reply)? {
            Value::VerbatimString { text, .. } => Ok(Self(text)),
            Value::BulkString(text) => str::from_utf8(text).map(Self).or(Err(fault::unexpected())),
            _ => Err(fault::unexpected()),
        }
    }

    pub fn field(self, name: &str) -> Outcome<&'a str> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.ok_or_else(|| {
            Fault::Unusable(format!("the server's INFO lacks `{name}`, which Larder needs"))
        })
    }

    pub fn has(self, name: &str) -> bool {
        self.field(name).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guard_holds_the_incarnation_and_then_the_token() {
        let stored = Incarnation(0x0102).join(0x0304);
        assert_eq!(stored, [0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 3, 4]);
        let split = |bytes: &[u8]| Incarnation::split(&Value::BulkString(bytes.into()));
        assert_eq!(split(&stored), Some((Incarnation(0x0102), 0x0304)));
        assert_eq!(split(&stored[1..]), None);
    }

    #[test]
    fn the_incarnation_is_the_released_hash() {
        let replication = Info("role:master\r\nmaster_replid2:0\r\nmaster_replid:b\r\n");
        let of = |cluster| Incarnation::of("a", replication, cluster).unwrap().0;
        assert_eq!(of(None), xxh3_64(b"a:b:"));
        assert_eq!(of(Some(Info("cluster_my_epoch:7\r\n"))), xxh3_64(b"a:b:7"));
    }
}
