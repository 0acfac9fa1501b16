//! Reading guards, in the order that makes a stamp sound: marks, then tokens, then the value.

use super::batch::Batch;
use crate::counters::Mark;
use crate::entry::{Seen, Stamp};
use crate::guard::Guard;
use crate::key::KeyText;
use crate::store::Token;

/// The guards of some keys, with their counters marked. Tokens can only be read after this
/// exists, which is the rule mark-first.
pub(super) struct Marked {
    /// The common guards, then one for each key if they have their own.
    pub guards: Vec<Guard>,
    marks: Vec<Mark>,
    common: usize,
}

impl Batch {
    pub fn mark<'k>(&self, keys: impl Iterator<Item = &'k KeyText>) -> Marked {
        let of_source = self.source.guards();
        let mut guards = Vec::with_capacity(1 + of_source.common.len() + keys.size_hint().0);
        guards.push(Guard::namespace());
        guards.extend_from_slice(&of_source.common);
        let common = guards.len();
        if let Some(by_key) = &of_source.by_key {
            guards.extend(keys.map(|key| by_key.guard(key)));
        }
        Marked { common, ..self.mark_guards(guards) }
    }

    pub fn mark_guards(&self, guards: Vec<Guard>) -> Marked {
        let marks = guards.iter().map(|guard| self.engine.counters.mark(guard)).collect();
        Marked { common: guards.len(), guards, marks }
    }
}

impl Marked {
    /// The stamp of the key at `position`, unless one of its guards is pending or has no token.
    pub fn stamp(&self, position: usize, token: impl Fn(usize) -> Option<Token>) -> Option<Stamp> {
        let own = Some(self.common + position).filter(|&own| own < self.guards.len());
        let seen = |at: usize| {
            let mark = Some(self.marks[at]).filter(|mark| !mark.is_pending())?;
            Some(Seen { guard: self.guards[at].clone(), mark, token: token(at)? })
        };
        (0..self.common).chain(own).map(seen).collect()
    }
}
