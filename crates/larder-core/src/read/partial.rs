use smallvec::SmallVec;

use super::batch::Wanted;
use crate::codec::Value;
use crate::key::KeyText;

/// One for each key. `None` is "not found", or no answer yet.
pub type Values = SmallVec<[Option<Value>; 1]>;

/// The answers that a read has so far.
#[allow(missing_debug_implementations, reason = "it holds cached values")]
pub struct Partial {
    pub(super) values: Values,
    pub(super) open: Vec<Wanted>,
}

impl Partial {
    /// No answers yet for these keys.
    pub fn new(keys: impl IntoIterator<Item = KeyText>) -> Self {
        let open: Vec<Wanted> =
            keys.into_iter().enumerate().map(|(at, key)| Wanted::new(at, key)).collect();
        Self { values: smallvec::smallvec![None; open.len()], open }
    }

    /// The values, if every key has its answer.
    pub fn take_if_whole(&mut self) -> Option<Values> {
        self.open.is_empty().then(|| std::mem::take(&mut self.values))
    }
}
