use smallstr::SmallString;
use smallvec::SmallVec;

use crate::guard::Guard;

/// The entries and guards that one read asks the store for.
///
/// They share a buffer in which those of one row fit, because memory that one thread allocates
/// and another frees costs as much as the rest of the read.
#[derive(Clone, Debug)]
pub struct Names {
    text: NameText,
    /// Where each name ends: those of the entries, then those of the guards.
    ends: SmallVec<[u32; 4]>,
    entries: usize,
}

pub(crate) type NameText = SmallString<[u8; 128]>;

impl Default for Names {
    fn default() -> Self {
        Self { text: NameText::new(), ends: SmallVec::new(), entries: 0 }
    }
}

impl Names {
    /// The names of these entries and guards.
    pub fn new(entries: impl IntoIterator<Item: AsRef<str>>, guards: &[Guard]) -> Self {
        let mut names = Self::default();
        entries.into_iter().for_each(|name| names.add_entry(|out| out.push_str(name.as_ref())));
        guards.iter().for_each(|guard| names.add_guard(|out| out.push_str(guard.name())));
        names
    }

    /// The names of these guards alone.
    pub fn of_guards(guards: &[Guard]) -> Self {
        Self::new(None::<&str>, guards)
    }

    /// The names of the entries.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.entries).map(|at| self.name(at))
    }

    /// The names of the guards.
    pub fn guards(&self) -> impl ExactSizeIterator<Item = &str> {
        (self.entries..self.ends.len()).map(|at| self.name(at))
    }

    /// The same names in the same order, at most `most` to a part.
    pub fn split(&self, most: usize) -> impl Iterator<Item = Self> {
        (0..self.ends.len()).step_by(most).map(move |start| {
            let mut part = Self::default();
            for at in start..self.ends.len().min(start + most) {
                part.add_guard(|out| out.push_str(self.name(at)));
            }
            Self { entries: self.entries.saturating_sub(start).min(most), ..part }
        })
    }

    /// Every entry must be added before the first guard.
    pub(crate) fn add_entry(&mut self, spell: impl FnOnce(&mut NameText)) {
        self.add_guard(spell);
        self.entries += 1;
    }

    pub(crate) fn add_guard(&mut self, spell: impl FnOnce(&mut NameText)) {
        spell(&mut self.text);
        self.ends.push(self.text.len() as u32);
    }

    fn name(&self, at: usize) -> &str {
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start as usize..self.ends[at] as usize]
    }
}
