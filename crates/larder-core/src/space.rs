use std::any::{TypeId, type_name};
use std::hash::{Hash, Hasher};

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use crate::codec::Codec;
use crate::key::KeyText;
use crate::model::Cached;
use crate::policy::Policy;
use crate::wire;

/// The entries that hold one type and are told apart by a key: the rows of a model, the values
/// of an index, the keys of a family.
#[derive(Clone, Debug)]
pub struct Space {
    pub(crate) label: &'static str,
    /// Of its values, for warnings.
    pub(crate) type_name: &'static str,
    /// Names the space in Redis. Releases whose types or formats differ get different ones.
    fingerprint: String,
    /// Names the space in this process, where it also tells apart types of the same name.
    pub(crate) id: u64,
    pub(crate) codec: Codec,
    pub(crate) policy: Policy,
    /// If not, its loads are still capped, shared and counted.
    pub(crate) is_cached: bool,
}

impl Space {
    /// A space for values that serde carries.
    pub fn of_values<T>(label: &'static str, shape: &str, policy: Policy) -> Self
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        Self::new::<T>(label, shape, policy, Codec::of_value::<T>())
    }

    pub(crate) fn of_rows<M: Cached>(label: &'static str, shape: &str, policy: Policy) -> Self {
        Self::new::<M>(label, shape, policy, Codec::of_row::<M>())
    }

    pub(crate) fn uncached<T: 'static>(label: &'static str) -> Self {
        Self { is_cached: false, ..Self::new::<T>(label, label, Policy::new(), Codec::NONE) }
    }

    fn new<T: 'static>(label: &'static str, shape: &str, policy: Policy, codec: Codec) -> Self {
        let type_name = type_name::<T>();
        let named = [type_name, " ", shape].concat();
        let fingerprint = xxh3_64_with_seed(named.as_bytes(), wire::FORMAT.into());
        let mut id = Xxh3::new();
        (fingerprint, TypeId::of::<T>()).hash(&mut id);
        let fingerprint = format!("{fingerprint:016x}");
        Self { label, type_name, fingerprint, id: id.finish(), codec, policy, is_cached: true }
    }

    pub(crate) fn entry_name(&self, key: &KeyText) -> String {
        [&self.fingerprint, key.as_str()].concat()
    }

    /// Appends the [`entry_name`](Self::entry_name).
    pub(crate) fn spell_entry(&self, key: &KeyText, out: &mut Vec<u8>) {
        out.extend(self.fingerprint.as_bytes());
        out.extend(key.as_bytes());
    }
}
