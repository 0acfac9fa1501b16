//! Guard names, format 1. Two releases run side by side, so these never change meaning.
//!
//! `docs/formats.md` lists them. A name that starts with a capital is wide: it never expires.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use xxhash_rust::xxh3::xxh3_64;

use crate::key::{KeyText, NULL};

/// Local counters for wide guards, apart from the rest so that row traffic never moves them.
const WIDE_SLOTS: u64 = 1 << 12;
const NARROW_SLOTS: u64 = 1 << 17;
pub(crate) const SLOTS: usize = (WIDE_SLOTS + NARROW_SLOTS) as usize;

/// Few names are longer.
pub(crate) const USUAL_LENGTH: usize = 40;

/// No guard's own name begins with it.
const HASHED: char = '#';

const NAMESPACE: &str = "N";
static NAMESPACE_GUARD: LazyLock<Guard> = LazyLock::new(|| Guard::named(NAMESPACE));

/// The name of something that has a current version, within a namespace.
#[derive(Clone, PartialEq, Eq)]
pub struct Guard {
    place: Place,
    name: Arc<str>,
}

impl Guard {
    /// A guard whose name came from the bus, the outbox or a stamp.
    pub fn named(name: &str) -> Self {
        Self { place: Place::of(name.as_bytes()), name: name.into() }
    }

    /// The guard that every entry carries.
    pub fn namespace() -> Self {
        NAMESPACE_GUARD.clone()
    }

    /// The guard of all the keys of a template.
    pub fn family(template: &str) -> Self {
        Self::named(&["F", escape(template).as_str()].concat())
    }

    /// Carried by the queries that call a function of the application's, and deleted when its text changes.
    pub fn function(name: &str, version: u64) -> Self {
        Self::named(&format!("f{}:{version:016x}", escape(name).as_str()))
    }

    /// Stands for what a node knows of the tables, as scopes of one kind find them.
    pub fn of_scopes(hash: u64) -> Self {
        Self::named(&format!("p:{hash:016x}"))
    }

    /// Printable ASCII without spaces, braces or wildcards.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the bus may carry in place of a narrow guard's name, which can hold values.
    pub(crate) fn hashed_name(&self) -> String {
        format!("{HASHED}{:016x}", xxh3_64(self.name.as_bytes()))
    }

    /// Wide guards are few, and do not expire.
    pub fn is_wide(&self) -> bool {
        is_wide(self.name.as_bytes())
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        self.place
    }
}

impl Hash for Guard {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn is_wide(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_uppercase)
}

/// Where the local tier counts a guard's invalidations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub slot: u32,
    /// 24 more bits of the name's hash, which tell apart the guards of one slot.
    pub fingerprint: u32,
}

impl Place {
    pub fn of(name: &[u8]) -> Self {
        let given = name.strip_prefix(&[HASHED as u8]);
        let given = given.and_then(|it| u64::from_str_radix(str::from_utf8(it).ok()?, 16).ok());
        let hash = given.unwrap_or_else(|| xxh3_64(name));
        let slot = match name {
            _ if name == NAMESPACE.as_bytes() => 0,
            _ if is_wide(name) => 1 + hash % (WIDE_SLOTS - 1),
            _ => WIDE_SLOTS + hash % NARROW_SLOTS,
        };
        Self { slot: slot as u32, fingerprint: (hash >> 40) as u32 }
    }
}

fn escape(name: &str) -> KeyText {
    KeyText::spelled(|out| out.text(name))
}

/// Names one guard for each value of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuardsByKey {
    prefix: Arc<str>,
    /// Which part of the key comes at each place in the name, unless all do and in order.
    order: Option<Arc<[usize]>>,
    /// The labels of each part that has some, and the guard of a key with a value that is not among them.
    labels: Option<Arc<(HashMap<usize, Labels>, Guard)>>,
}

/// How guards spell the values of an enum, by how keys spell them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(HashMap<String, String>);

impl Labels {
    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn get<'a>(&'a self, part: &'a str) -> Option<&'a str> {
        if part == NULL { Some(part) } else { self.0.get(part).map(String::as_str) }
    }
}

impl FromIterator<(KeyText, KeyText)> for Labels {
    fn from_iter<I: IntoIterator<Item = (KeyText, KeyText)>>(pairs: I) -> Self {
        let part = |text: KeyText| text.joined_parts().to_owned();
        Self(pairs.into_iter().map(|(of_key, of_guard)| (part(of_key), part(of_guard))).collect())
    }
}

/// A part of a key that tells guards apart.
#[derive(Clone, Debug)]
pub struct ExactPart {
    /// Its position in the key.
    pub at: usize,
    /// `None` if keys and guards spell its values alike.
    pub labels: Option<Labels>,
}

impl GuardsByKey {
    /// The guards of the keys of a template.
    pub fn of_family(template: &str) -> Self {
        Self { prefix: ["k", escape(template).as_str()].concat().into(), order: None, labels: None }
    }

    /// The same guards for a key of which their columns are these parts.
    pub fn by_parts(self, parts: &[ExactPart], unlabelled: Guard) -> Self {
        let order = self.order.map_or_else(|| Vec::from_iter(0..parts.len()), |it| it.to_vec());
        let labels = parts.iter().filter_map(|part| Some((part.at, part.labels.clone()?)));
        Self {
            prefix: self.prefix,
            order: Some(order.into_iter().filter_map(|at| Some(parts.get(at)?.at)).collect()),
            labels: Some(Arc::new((labels.collect(), unlabelled))),
        }
    }

    /// The guard of one value.
    pub fn guard(&self, key: &KeyText) -> Guard {
        let mut name = Vec::with_capacity(USUAL_LENGTH);
        self.spell(key, &mut name);
        // Only ASCII is ever spelled.
        Guard::named(str::from_utf8(&name).unwrap_or(NAMESPACE))
    }

    pub(crate) fn spell(&self, key: &KeyText, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend(self.prefix.as_bytes());
        let Some(order) = &self.order else { return out.extend(key.as_bytes()) };
        for at in order.iter() {
            let mut part = key.parts().nth(*at).unwrap_or_default();
            if let Some((of_parts, unlabelled)) = self.labels.as_deref()
                && let Some(labels) = of_parts.get(at)
            {
                let Some(label) = labels.get(part) else {
                    out.truncate(start);
                    return out.extend(unlabelled.name().as_bytes());
                };
                part = label;
            }
            out.push(b':');
            out.extend(part.as_bytes());
        }
    }
}

/// Names the guards of one table, from the catalogue's spelling of it and of its columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableGuards {
    /// As it is spelled in names, with the colon before it.
    table: Arc<str>,
}

impl TableGuards {
    /// The guards of `schema.table`.
    pub fn new(schema: &str, table: &str) -> Self {
        Self::spelled(escape(&format!("{schema}.{table}")).joined_parts())
    }

    /// Undoes [`spelling`](Self::spelling).
    pub fn spelled(table: &str) -> Self {
        Self { table: [":", table].concat().into() }
    }

    /// The table's part of a name.
    pub fn spelling(&self) -> &str {
        &self.table[1..]
    }

    /// The table whose [`any_change`](Self::any_change) this is, if it is one.
    pub fn changed_by(guard: &Guard) -> Option<Self> {
        guard.name().strip_prefix("c:").map(Self::spelled)
    }

    /// No entry carries it. It is deleted after an addition to the table's record, which tells writers.
    pub fn keys(&self) -> Guard {
        Guard::named(&["K", &self.table].concat())
    }

    /// The wide guard, which every entry that came from the table carries.
    pub fn whole(&self) -> Guard {
        Guard::named(&["T", &self.table].concat())
    }

    /// The wide guard of what is looked up by an index. It is deleted when a row is invalidated
    /// by id alone, since the values that it held are then unknown.
    pub fn lookups(&self) -> Guard {
        Guard::named(&["I", &self.table].concat())
    }

    /// Deleted when the table's definition changes. Every query that mentions the table carries it.
    pub fn definition(&self) -> Guard {
        Guard::named(&["S", &self.table].concat())
    }

    /// No entry carries it. It exists once a node has invalidated the table for this version of it.
    pub fn version(&self, version: u64) -> Guard {
        Guard::named(&format!("v{}:{version:016x}", self.table))
    }

    /// Deleted by every write to the table.
    pub fn any_change(&self) -> Guard {
        Guard::named(&["c", &self.table].concat())
    }

    /// Deleted by every write to a row that holds the value, before or after.
    pub fn rows(&self, columns: &[&str]) -> GuardsByKey {
        self.by_key("r", columns)
    }

    /// Deleted by a write that adds, removes or reorders a row under the value.
    pub fn index_values(&self, columns: &[&str]) -> GuardsByKey {
        self.by_key("i", columns)
    }

    /// Deleted with the guard of any value of the index. Without columns, that of the whole table's list.
    pub fn whole_index(&self, columns: &[&str]) -> Guard {
        Guard::named(&self.by_key("x", columns).prefix)
    }

    fn by_key(&self, kind: &str, columns: &[&str]) -> GuardsByKey {
        let mut order: Vec<usize> = (0..columns.len()).collect();
        order.sort_by_key(|&at| columns[at]);
        let sorted: Vec<&str> = order.iter().map(|&at| columns[at]).collect();
        GuardsByKey {
            prefix: [kind, &self.table, escape(&sorted.join(".")).as_str()].concat().into(),
            order: (!order.is_sorted()).then(|| order.into()),
            labels: None,
        }
    }
}

/// The guards that the entries of one read carry, besides the namespace's.
#[derive(Clone, Debug)]
pub struct Guards {
    /// Carried by every entry.
    pub common: Arc<[Guard]>,
    /// Gives each entry a guard of its own.
    pub by_key: Option<GuardsByKey>,
}

impl Guards {
    /// Those that all the entries carry, in the order of their stamps.
    pub(crate) fn shared(&self) -> impl Iterator<Item = &Guard> {
        [&*NAMESPACE_GUARD].into_iter().chain(self.common.iter())
    }

    /// The shared guards, then one for each key if they have their own.
    pub(crate) fn of<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k KeyText>,
    ) -> impl Iterator<Item = Guard> {
        let own = keys.into_iter().filter_map(|key| Some(self.by_key.as_ref()?.guard(key)));
        self.shared().cloned().chain(own)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::Key;

    fn key(key: impl Key) -> KeyText {
        KeyText::of(&key)
    }

    #[test]
    fn the_names_are_the_released_ones() {
        let table = TableGuards::new("public", "Order Lines");
        let names = [
            Guard::namespace(),
            table.whole(),
            table.lookups(),
            Guard::family("page:{}"),
            table.any_change(),
            table.rows(&["id"]).guard(&key(7)),
            table.index_values(&["b", "a"]).guard(&key((2, 1))),
            table.whole_index(&["b", "a"]),
            GuardsByKey::of_family("page:{}").guard(&key(7)),
        ];
        assert_eq!(
            names.each_ref().map(Guard::name),
            [
                "N",
                "T:public.Order%20Lines",
                "I:public.Order%20Lines",
                "F:page%3A%7B%7D",
                "c:public.Order%20Lines",
                "r:public.Order%20Lines:id:7",
                "i:public.Order%20Lines:a.b:1:2",
                "x:public.Order%20Lines:a.b",
                "k:page%3A%7B%7D:7",
            ]
        );
        assert_eq!(names.iter().filter(|guard| guard.is_wide()).count(), 4);
    }

    #[test]
    fn a_key_is_guarded_by_its_exact_parts_and_their_labels() {
        let table = TableGuards::new("s", "t");
        let labels = Labels::from_iter([(key("Open".to_owned()), key("is open".to_owned()))]);
        let parts = [ExactPart { at: 0, labels: None }, ExactPart { at: 2, labels: Some(labels) }];
        let guards = table.rows(&["user", "state"]).by_parts(&parts, table.any_change());
        let of = |state: Option<&str>| guards.guard(&key((7, 1.5, state.map(str::to_owned))));
        assert_eq!(of(Some("Open")).name(), "r:s.t:state.user:is%20open:7");
        assert_eq!(of(None).name(), "r:s.t:state.user:!:7");
        assert_eq!(of(Some("Other")).name(), "c:s.t");
    }
}
