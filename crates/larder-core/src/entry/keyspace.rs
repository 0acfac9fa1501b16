//! How entries are named.
//!
//! A name in Redis begins with a fingerprint of the value's type, so that two releases never decode
//! each other's entries. Guards are named by the database alone, so each still invalidates them.

use std::any::{TypeId, type_name};
use std::hash::{Hash, Hasher};

use quick_cache::Equivalent;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::format;
use crate::codec::Codec;
use crate::config::Policy;
use crate::key::KeyText;

/// The entries that hold one type and are told apart by a key: the rows of a model, the values
/// of an index, the keys of a family.
#[derive(Clone, Debug)]
pub struct Keyspace {
    pub(crate) label: &'static str,
    /// Of its values, for warnings.
    pub(crate) type_name: &'static str,
    /// Names the keyspace in Redis. Releases whose types or formats differ get different ones.
    fingerprint: u64,
    /// Names the keyspace in this process, where it also tells apart types of the same name.
    pub(crate) id: u64,
    pub(crate) codec: Codec,
    /// Not the policy itself, since each hit on a query copies its keyspace.
    pub(crate) policy: &'static Policy,
    /// If not, its loads are still capped, shared and counted.
    pub(crate) is_cached: bool,
}

impl Keyspace {
    /// A keyspace for values that serde carries.
    pub fn of_values<T>(label: &'static str, shape: &str, policy: &'static Policy) -> Self
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        Self::new::<T>(label, shape, policy, Codec::of_value::<T>())
    }

    /// What statistics and metrics call it.
    pub fn label(&self) -> &'static str {
        self.label
    }

    pub(crate) fn uncached<T: 'static>(label: &'static str) -> Self {
        Self {
            is_cached: false,
            ..Self::new::<T>(label, label, const { &Policy::new() }, Codec::NONE)
        }
    }

    pub(crate) fn new<T: 'static>(
        label: &'static str,
        shape: &str,
        policy: &'static Policy,
        codec: Codec,
    ) -> Self {
        let type_name = type_name::<T>();
        let named = [type_name, " ", shape].concat();
        let fingerprint = xxh3_64_with_seed(named.as_bytes(), format::FORMAT.into());
        let mut id = Xxh3::new();
        (fingerprint, TypeId::of::<T>()).hash(&mut id);
        Self { label, type_name, fingerprint, id: id.finish(), codec, policy, is_cached: true }
    }

    #[inline]
    pub(crate) fn id_in(&self, ScopeId([first, second]): ScopeId) -> KeyspaceId {
        KeyspaceId(self.id ^ first, second)
    }

    /// How the names of its entries begin, for a node that has this [`Engine::set_salt`](crate::Engine::set_salt).
    pub(crate) fn prefix(&self, salt: u64, scope: ScopeId) -> SmallVec<[u8; 16]> {
        let mut digits = [0; 16];
        // Fails only on a buffer of the wrong length.
        let _ = hex::encode_to_slice((self.fingerprint ^ salt).to_be_bytes(), &mut digits);
        let mut prefix = SmallVec::from_buf(digits);
        if let ScopeId([first, second]) = scope
            && scope != ScopeId::NONE
        {
            prefix.extend_from_slice(format!("{first:016x}{second:016x}").as_bytes());
        }
        prefix
    }
}

/// Keeps the entries and the loads of one scope apart from all others. Guards are shared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ScopeId([u64; 2]);

impl ScopeId {
    /// Of reads that have no scope.
    pub const NONE: Self = Self([0; 2]);

    /// By SHA-256, since a tenant may choose its own name.
    pub fn of<'p>(parts: impl IntoIterator<Item = &'p str>) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        let bits = hash.finalize().first_chunk().copied().map_or(0, u128::from_be_bytes);
        Self([(bits >> 64) as u64, bits as u64])
    }
}

/// A keyspace within a scope.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyspaceId(u64, u64);

impl KeyspaceId {
    #[inline]
    pub fn hash(self) -> u64 {
        self.0
    }
}

/// Names an entry in this process.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct EntryKey {
    pub keyspace: KeyspaceId,
    pub key: KeyText,
}

impl EntryKey {
    pub fn new(keyspace: KeyspaceId, key: &KeyText) -> Self {
        Self { keyspace, key: key.clone() }
    }
}

impl Hash for EntryKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        EntryKeyRef(self.keyspace, &self.key).hash(state);
    }
}

/// Looks an [`EntryKey`] up without copying the key.
pub(crate) struct EntryKeyRef<'a>(pub KeyspaceId, pub &'a KeyText);

impl Hash for EntryKeyRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash());
        state.write(self.1.as_bytes());
    }
}

impl Equivalent<EntryKey> for EntryKeyRef<'_> {
    #[inline]
    fn equivalent(&self, other: &EntryKey) -> bool {
        self.0 == other.keyspace && self.1.as_bytes() == other.key.as_bytes()
    }
}
