//! Bus messages, format 1: the line `1`, then one guard name a line.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use super::Remote;
use crate::guard::Guard;
use crate::local::Counters;
use crate::store::Listener;

const FORMAT: &str = "1";

pub(crate) fn message(guards: &[Guard]) -> Vec<u8> {
    let lines: Vec<&str> = [FORMAT].into_iter().chain(guards.iter().map(Guard::name)).collect();
    lines.join("\n").into_bytes()
}

fn apply(message: &[u8], counters: &Counters) {
    let mut lines = str::from_utf8(message).unwrap_or_default().split('\n');
    if lines.next() == Some(FORMAT) {
        lines.for_each(|name| counters.bump_named(name));
    } else {
        // From a later release: it could mean anything.
        counters.bump(&Guard::namespace());
    }
}

/// Listens to one session.
pub(super) struct Subscriber {
    pub remote: Weak<Remote>,
    pub lost: Arc<AtomicBool>,
}

impl Listener for Subscriber {
    fn message(&self, message: &[u8]) {
        if let Some(remote) = self.remote.upgrade() {
            apply(message, &remote.counters);
        }
    }

    fn cut(&self, cause: &str) {
        if let Some(remote) = self.remote.upgrade() {
            remote.open_breaker(&self.lost, cause);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_moves_its_guards_alone_and_an_unknown_one_moves_the_namespace() {
        let guards = [Guard::named("r:t:id:1"), Guard::named("T:t"), Guard::namespace()];
        assert_eq!(message(&guards[..2]), b"1\nr:t:id:1\nT:t");
        let moved_by = |message: &[u8]| {
            let counters = Counters::new();
            let before = counters.mark(&guards[0]);
            apply(message, &counters);
            guards.each_ref().map(|guard| counters.mark(guard) != before)
        };
        assert_eq!(moved_by(b"1\nr:t:id:1\nT:t"), [true, true, false]);
        assert_eq!(moved_by(b"2\nr:t:id:1"), [false, false, true]);
        assert_eq!(moved_by(b"\xff"), [false, false, true]);
    }
}
