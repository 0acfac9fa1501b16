//! How a key is spelled in names. The spelling is a stored format, so it never changes.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use super::Key;

/// Everything that has a meaning in a name, in a Redis pattern or in a hash tag is escaped.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@');

/// A longer part is replaced by its SHA-256, which bounds the length of every name.
const LONGEST_PART: usize = 64;

pub(crate) const NULL: &str = "!";

/// The parts of a key as they appear in names. Different parts never give the same text.
///
/// This spelling is part of the format of guard names.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct KeyText(SmallVec<[u8; 40]>);

impl KeyText {
    /// Appends one part.
    pub fn text(&mut self, part: &str) {
        self.escaped(part.as_bytes());
    }

    /// Appends one part, as it displays.
    pub fn display(&mut self, part: impl fmt::Display) {
        self.text(&part.to_string());
    }

    #[inline]
    pub(crate) fn integer(&mut self, part: impl itoa::Integer) {
        self.verbatim(itoa::Buffer::new().format(part));
    }

    pub(crate) fn bytes(&mut self, part: &[u8]) {
        // Keeps a UUID off the heap.
        let mut digits: SmallVec<[u8; LONGEST_PART]> = smallvec::smallvec![0; part.len() * 2];
        // Fails only on a buffer of the wrong length.
        let _ = hex::encode_to_slice(part, &mut digits);
        self.escaped(&digits);
    }

    #[doc(hidden)]
    pub fn null(&mut self) {
        self.verbatim(NULL);
    }

    /// Appends several parts as one.
    pub fn group(&mut self, spell: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        spell(&mut inner);
        self.escaped(&inner.0);
    }

    #[doc(hidden)]
    #[inline]
    pub fn spelled(spell: impl FnOnce(&mut Self)) -> Self {
        let mut text = Self::default();
        spell(&mut text);
        text
    }

    #[doc(hidden)]
    pub fn of(key: &impl Key) -> Self {
        Self::spelled(|out| key.spell_parts(out))
    }

    /// With a colon between two parts, and none before the first.
    #[doc(hidden)]
    pub fn joined_parts(&self) -> &str {
        self.as_str().get(1..).unwrap_or_default()
    }

    #[doc(hidden)]
    pub fn as_str(&self) -> &str {
        // Only ASCII is ever appended.
        str::from_utf8(&self.0).unwrap_or_default()
    }

    /// Whether each part is NULL.
    #[doc(hidden)]
    pub fn nulls(&self) -> impl Iterator<Item = bool> {
        self.parts().map(|part| part == NULL)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &str> {
        self.as_str().split(':').skip(1)
    }

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    fn verbatim(&mut self, part: &str) {
        self.0.push(b':');
        part.bytes().for_each(|byte| self.0.push(byte));
    }

    fn escaped(&mut self, part: &[u8]) {
        self.0.push(b':');
        if part.len() > LONGEST_PART {
            self.0.push(b'#');
            self.0.extend_from_slice(hex::encode(Sha256::digest(part)).as_bytes());
        } else if part.iter().all(u8::is_ascii_alphanumeric) {
            part.iter().for_each(|&byte| self.0.push(byte));
        } else {
            for piece in percent_encode(part, ESCAPED) {
                self.0.extend_from_slice(piece.as_bytes());
            }
        }
    }
}

impl fmt::Debug for KeyText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::key::KeyPart;

    fn spell(key: &impl Key) -> String {
        KeyText::of(key).as_str().to_owned()
    }

    #[test]
    fn the_spelling_is_the_released_one() {
        assert_eq!(spell(&(-7_i64, true, "a:b {c}".to_owned())), ":-7:1:a%3Ab%20%7Bc%7D");
        assert_eq!(spell(&(None::<i32>, String::new(), vec![0_u8, 255])), ":!::00ff");
        assert_eq!(
            spell(&"a".repeat(65)),
            ":#635361c48bb9eab14198e76ea8ab7f1a41685d6ad62aa9146d301d4f17eb0ae0"
        );
    }

    #[test]
    fn bytes_are_spelled_as_the_hex_that_sql_gives() {
        for length in [0, 16, 32, 33, 500] {
            let bytes = vec![0xab_u8; length];
            assert_eq!(spell(&bytes), spell(&"ab".repeat(length)));
        }
    }

    #[test]
    fn different_keys_never_share_a_spelling() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = || {
            let pieces = [":", "!", "%3A", "#", "a", "", "{", "\n", "null", &"x".repeat(40)];
            let text = (0..random.usize(..3)).map(|_| pieces[random.usize(..pieces.len())]);
            Some(text.collect::<String>()).filter(|text| text != "aa")
        };
        let mut seen = HashMap::new();
        for round in 0..20_000 {
            let list: Vec<_> = (0..round % 3).map(|_| text()).collect();
            let key = (text(), (round % 5 > 0).then(&mut text), list);
            assert_eq!(seen.entry(spell(&key)).or_insert(key.clone()), &key);
        }
    }

    #[test]
    fn a_huge_part_has_a_short_spelling() {
        let huge = "é".repeat(1 << 20);
        assert_eq!(KeyText::spelled(|out| huge.spell(out)).as_str().len(), 66);
    }
}
