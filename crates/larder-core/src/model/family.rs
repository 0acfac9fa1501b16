//! Named keys and tags: what `cache_key!` expands to.

use std::sync::OnceLock;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::Comparer;
use crate::config::Policy;
use crate::entry::Keyspace;
use crate::guard::{Guard, GuardsByKey};
use crate::key::{KeyKind, KeyText};

/// A name that can be invalidated: a key or a tag. Only `cache_key!` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a cache key or a tag",
    note = "declare it with `larder::cache_key!`"
)]
pub trait Tag: Send + Sync + 'static {
    #[doc(hidden)]
    fn family() -> &'static Family;

    /// Spells the arguments in the order of the template.
    #[doc(hidden)]
    fn spell_arguments(&self, out: &mut KeyText);
}

/// A key that holds a value. Only `cache_key!` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key that holds a value",
    note = "declare it with a value type: `larder::cache_key! {{ Name -> Value = \"name\"; }}`"
)]
pub trait CacheKey: Tag {
    /// What is cached under the key. It is `Serialize + DeserializeOwned`.
    type Value: CacheValue<Self::HasSerde> + Send + Sync + 'static;

    #[doc(hidden)]
    type HasSerde;

    #[doc(hidden)]
    const COMPARER: Comparer<Self::Value>;
}

/// The value of a key, where `Has` says whether it implements serde's traits.
///
/// If it does not, no impl matches. rustc then reports this trait, and not each of those.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "needs `serde::Serialize` and `serde::Deserialize`",
    note = "derive both for a type of your own, or turn on the `serde` feature of its crate"
)]
pub trait CacheValue<Has>: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> CacheValue<HasSerde<true>> for T {}

/// See [`CacheValue`].
#[derive(Debug)]
pub struct HasSerde<const YES: bool>;

/// All the keys of one template.
#[derive(Debug)]
pub struct Family {
    /// The name of the Rust type, for messages and metrics.
    pub name: &'static str,
    /// The template with each placeholder blanked to `{}`, so renaming an argument renames no guard.
    pub template: &'static str,
    /// One for each placeholder, in the order of the template.
    pub arguments: &'static [Argument],
    /// What the declaration sets.
    pub policy: Policy,
    /// The manual version of the value.
    pub version: u32,
    /// Starts empty.
    pub keyspace: OnceLock<Keyspace>,
}

/// A placeholder of a template.
#[derive(Debug)]
pub struct Argument {
    /// The position of its field in the key's struct.
    pub field: usize,
    /// The kind of that field.
    pub kind: KeyKind,
}

impl Family {
    /// The wide guard that every key of the family carries.
    pub fn guard(&self) -> Guard {
        Guard::family(self.template)
    }

    /// Names the guard of each key.
    pub fn key_guards(&self) -> GuardsByKey {
        GuardsByKey::of_family(self.template)
    }
}

/// The guard of one key or tag.
pub fn guard_of<T: Tag>(tag: &T) -> Guard {
    T::family().key_guards().guard(&KeyText::spelled(|out| tag.spell_arguments(out)))
}

/// Where the values of a key family live.
#[inline]
pub fn keyspace_of<K: CacheKey>() -> &'static Keyspace {
    let family = K::family();
    family.keyspace.get_or_init(|| {
        let shape = format!("{} {}", family.template, family.version);
        Keyspace::of_values::<K::Value>(family.name, &shape, &family.policy)
    })
}
