//! Bus messages: a line with the format, then one guard a line. Format 1 has their names. Format 2 is
//! sent by a cache with hashed keys, and has the hash in place of each name that can hold values.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use super::Remote;
use crate::guard::Guard;
use crate::local::Counters;
use crate::store::Listener;

const NAMES: &str = "1";
const HASHES: &str = "2";

pub(crate) fn message(guards: &[Guard], hashes_keys: bool) -> Vec<u8> {
    let mut message = String::from(if hashes_keys { HASHES } else { NAMES });
    for guard in guards {
        message.push('\n');
        match hashes_keys && !guard.is_wide() {
            true => message.push_str(&guard.hashed_name()),
            false => message.push_str(guard.name()),
        }
    }
    message.into_bytes()
}

fn apply(message: &[u8], counters: &Counters) {
    let mut lines = str::from_utf8(message).unwrap_or_default().split('\n');
    if matches!(lines.next(), Some(NAMES | HASHES)) {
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
        assert_eq!(message(&guards[..2], false), b"1\nr:t:id:1\nT:t");
        let moved_by = |message: &[u8]| {
            let counters = Counters::new();
            let before = counters.mark(&guards[0]);
            apply(message, &counters);
            guards.each_ref().map(|guard| counters.mark(guard) != before)
        };
        assert_eq!(moved_by(b"1\nr:t:id:1\nT:t"), [true, true, false]);
        let hashed = message(&guards[..2], true);
        assert_eq!(
            hashed,
            format!("2\n#{:016x}\nT:t", xxhash_rust::xxh3::xxh3_64(b"r:t:id:1")).as_bytes()
        );
        assert_eq!(moved_by(&hashed), [true, true, false]);
        assert_eq!(moved_by(b"3\nr:t:id:1"), [false, false, true]);
        assert_eq!(moved_by(b"\xff"), [false, false, true]);
    }
}
