//! The names in Redis, format 1. Two releases run side by side, so these never change meaning.
//!
//! | Name | Holds |
//! |---|---|
//! | `larder:<namespace>:g1:<guard>` | the incarnation and the token, 8 big-endian bytes each |
//! | `larder:<namespace>:e:<entry>` | the entry, or the size of a large one |
//! | `larder:<namespace>:b:<entry>` | a large entry |
//! | `larder:<namespace>:l:<lock>` | its owner, 8 big-endian bytes |
//! | `larder:<namespace>:w1:<buffer>` | the writes that wait for one column |
//! | `larder:<namespace>:p:{<name>}` | nothing: probes delete it, in the slot of `<name>` |
//! | `larder:<namespace>:bus1:<database>` | the bus: a shard channel on a cluster, else a plain one |
//!
//! With hashed keys, `#` and the SHA-256 of a guard's, an entry's or a lock's name stand for it.
//!
//! Only the probe's key has a hash tag, so the others spread over all shards.

use std::io::Write;

use redis::{Cmd, RedisWrite, ToRedisArgs};
use sha2::{Digest, Sha256};

const HASH_DIGITS: usize = 64;

/// Spells the names of one namespace.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    guards: String,
    entries: String,
    large_entries: String,
    locks: String,
    buffers: String,
    probes: String,
    channel: String,
    pub are_hashed: bool,
}

impl Keys {
    pub fn new(namespace: &str, database: i64) -> Self {
        Self {
            are_hashed: false,
            guards: format!("larder:{namespace}:g1:"),
            entries: format!("larder:{namespace}:e:"),
            large_entries: format!("larder:{namespace}:b:"),
            locks: format!("larder:{namespace}:l:"),
            buffers: format!("larder:{namespace}:w1:"),
            probes: format!("larder:{namespace}:p:"),
            // Channels are shared by all the databases of a server.
            channel: format!("larder:{namespace}:bus1:{database}"),
        }
    }

    pub fn guard<'a>(&'a self, name: &'a (impl AsRef<[u8]> + ?Sized)) -> Key<'a> {
        Key { prefix: &self.guards, name: name.as_ref(), is_hashed: self.are_hashed }
    }

    pub fn entry<'a>(&'a self, name: &'a (impl AsRef<[u8]> + ?Sized)) -> Key<'a> {
        Key { prefix: &self.entries, name: name.as_ref(), is_hashed: self.are_hashed }
    }

    /// Where the entry under this key is if it is large.
    pub fn large<'a>(&'a self, entry: Key<'a>) -> Key<'a> {
        Key { prefix: &self.large_entries, ..entry }
    }

    pub fn lock<'a>(&'a self, name: &'a str) -> Key<'a> {
        Key { prefix: &self.locks, name: name.as_bytes(), is_hashed: self.are_hashed }
    }

    pub fn buffer<'a>(&'a self, name: &'a str) -> Key<'a> {
        Key { prefix: &self.buffers, name: name.as_bytes(), is_hashed: false }
    }

    pub fn channel(&self) -> &str {
        &self.channel
    }

    /// A key that is never set, in the slot of `name`, which has no braces.
    pub fn unused_beside(&self, name: &[u8]) -> Vec<u8> {
        [self.probes.as_bytes(), b"{", name, b"}"].concat()
    }

    /// A write that changes nothing. A full primary accepts it, and a replica does not.
    pub fn probe_beside(&self, name: &[u8]) -> Cmd {
        let key = self.unused_beside(name);
        let mut probe = Cmd::with_capacity(2, 3 + key.len());
        probe.arg("DEL").arg(key.as_slice());
        probe
    }
}

/// A key that is written straight into its command.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key<'a> {
    prefix: &'a str,
    name: &'a [u8],
    is_hashed: bool,
}

impl Key<'_> {
    pub fn len(&self) -> usize {
        self.prefix.len() + if self.is_hashed { 1 + HASH_DIGITS } else { self.name.len() }
    }
}

impl ToRedisArgs for Key<'_> {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        let mut arg = out.writer_for_next_arg();
        // Writing to memory cannot fail.
        let _ = arg.write_all(self.prefix.as_bytes());
        let _ = match self.is_hashed {
            true => write!(arg, "#{}", hex::encode(Sha256::digest(self.name))),
            false => arg.write_all(self.name),
        };
    }
}

/// The command `name` on several keys.
pub(crate) fn command_on(name: &str, keys: &[Key<'_>]) -> Cmd {
    let bytes = name.len() + keys.iter().map(Key::len).sum::<usize>();
    let mut command = Cmd::with_capacity(1 + keys.len(), bytes);
    command.arg(name);
    for key in keys {
        command.arg(key);
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_the_released_ones() {
        let keys = Keys::new("shop", 3);
        let names = [keys.guard("N"), keys.entry("a:1"), keys.lock("a:1")];
        assert_eq!(
            names.map(|key| key.to_redis_args().concat()),
            ["larder:shop:g1:N", "larder:shop:e:a:1", "larder:shop:l:a:1"].map(str::as_bytes)
        );
        assert_eq!(keys.channel(), "larder:shop:bus1:3");
        assert_eq!(keys.unused_beside(b"x"), b"larder:shop:p:{x}");
    }

    #[test]
    fn a_hashed_name_is_its_sha_256() {
        let keys = Keys { are_hashed: true, ..Keys::new("shop", 0) };
        let name =
            "larder:shop:g1:#ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(keys.guard("abc").to_redis_args().concat(), name.as_bytes());
        assert_eq!(keys.guard("abc").len(), name.len());
    }
}
