//! What a proxy's handle and its connections share.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use memchr::memmem;

use crate::Gate;

/// How much of a connection's first requests is kept to recognise it by.
const OPENING_LIMIT: usize = 64 << 10;
/// Long runs pass more traffic than is worth keeping.
const RECORDING_LIMIT: usize = 64 << 20;

pub(super) type LinkId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Direction {
    Request,
    Reply,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub target: u16,
    pub refusing: bool,
    pub frozen: bool,
    pub frozen_replies: Vec<Vec<u8>>,
    pub delay: Duration,
    pub accepted: usize,
    /// The open connections. To remove one is to cut it.
    pub links: BTreeMap<LinkId, Link>,
    pub traps: Vec<Arc<Trap>>,
    pub recording: Recording,
}

impl State {
    pub fn admit(&mut self) -> Option<LinkId> {
        self.accepted += 1;
        if self.refusing {
            return None;
        }
        self.links.insert(self.accepted, Link::default());
        Some(self.accepted)
    }

    pub fn record(&mut self, id: LinkId, direction: Direction, bytes: &[u8]) {
        self.recording.add(id, direction, bytes);
        if let (Direction::Request, Some(link)) = (direction, self.links.get_mut(&id)) {
            let room = OPENING_LIMIT - link.opening.len();
            link.opening.extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
    }

    pub fn flows(&self, id: LinkId, direction: Direction) -> bool {
        let Some(link) = self.links.get(&id) else { return false };
        let singled_out = direction == Direction::Reply
            && self.frozen_replies.iter().any(|bytes| link.has_sent(bytes));
        !self.frozen && !singled_out
    }
}

#[derive(Debug, Default)]
pub(super) struct Link {
    opening: Vec<u8>,
}

impl Link {
    pub fn has_sent(&self, bytes: &[u8]) -> bool {
        memmem::find(&self.opening, bytes).is_some()
    }
}

#[derive(Debug, Default)]
pub(super) struct Recording {
    streams: BTreeMap<(Direction, LinkId), Vec<u8>>,
    size: usize,
}

impl Recording {
    fn add(&mut self, id: LinkId, direction: Direction, bytes: &[u8]) {
        self.size += bytes.len();
        if self.size <= RECORDING_LIMIT {
            self.streams.entry((direction, id)).or_default().extend_from_slice(bytes);
        }
    }

    pub fn streams(&self, direction: Direction) -> impl Iterator<Item = &[u8]> {
        assert!(self.size <= RECORDING_LIMIT, "too much traffic to count; call `clear_recording`");
        self.streams.iter().filter(move |(key, _)| key.0 == direction).map(|(_, it)| it.as_slice())
    }
}

/// Catches the first traffic that has the given bytes.
#[derive(Debug)]
pub(super) struct Trap {
    direction: Direction,
    bytes: Vec<u8>,
    pub caught: OnceLock<LinkId>,
    pub gate: Gate,
}

impl Trap {
    pub fn new(direction: Direction, bytes: &[u8]) -> Self {
        Self { direction, bytes: bytes.to_vec(), caught: OnceLock::new(), gate: Gate::new() }
    }

    /// Springs if a match ends in `window[fresh..]`. It may begin in an earlier read.
    pub fn spring(&self, id: LinkId, direction: Direction, window: &[u8], fresh: usize) -> bool {
        let start = fresh.saturating_sub(self.bytes.len().saturating_sub(1));
        direction == self.direction
            && memmem::find(&window[start..], &self.bytes).is_some()
            && self.caught.set(id).is_ok()
    }
}
