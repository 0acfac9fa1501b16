//! The names that one read asks a store for, spelled with two allocations however many they are.

use crate::guard::{Guard, USUAL_LENGTH};

/// The entries and guards that one read asks the store for, in one buffer.
#[derive(Clone, Debug)]
pub struct Names {
    text: Vec<u8>,
    /// Where each name ends: those of the entries, then those of the guards.
    ends: Vec<usize>,
    entries: usize,
}

impl Names {
    /// The names of these entries and guards.
    pub fn new(entries: impl IntoIterator<Item: AsRef<str>>, guards: &[Guard]) -> Self {
        let entries = entries.into_iter();
        let mut names = Self::with_capacity(entries.size_hint().0 + guards.len());
        entries.for_each(|name| names.add_entry(|out| out.extend(name.as_ref().as_bytes())));
        guards.iter().for_each(|guard| names.add_guard(|out| out.extend(guard.name().as_bytes())));
        names
    }

    /// The names of these guards alone.
    pub fn of_guards(guards: &[Guard]) -> Self {
        Self::new(None::<&str>, guards)
    }

    pub(crate) fn with_capacity(names: usize) -> Self {
        let text = Vec::with_capacity(names * USUAL_LENGTH);
        Self { text, ends: Vec::with_capacity(names), entries: 0 }
    }

    /// The names of the entries.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.entries).map(|at| self.name(at))
    }

    /// The names of the guards.
    pub fn guards(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (self.entries..self.ends.len()).map(|at| self.name(at))
    }

    /// The same names in the same order, at most `most` to a part.
    pub fn split(&self, most: usize) -> impl Iterator<Item = Self> {
        (0..self.ends.len()).step_by(most).map(move |start| {
            let mut part = Self::with_capacity(most);
            for at in start..self.ends.len().min(start + most) {
                part.add_guard(|out| out.extend(self.name(at)));
            }
            Self { entries: self.entries.saturating_sub(start).min(most), ..part }
        })
    }

    /// Every entry must be added before the first guard.
    pub(crate) fn add_entry(&mut self, spell: impl FnOnce(&mut Vec<u8>)) {
        self.add_guard(spell);
        self.entries += 1;
    }

    pub(crate) fn add_guard(&mut self, spell: impl FnOnce(&mut Vec<u8>)) {
        spell(&mut self.text);
        self.ends.push(self.text.len());
    }

    #[inline]
    fn name(&self, at: usize) -> &[u8] {
        &self.text[at.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[at]]
    }
}
