//! Large entries.
//!
//! Redis serves nobody else while it builds a reply, and a reader cannot know the size of one in
//! advance. So a large entry has a key of its own, and the usual key holds only its size. Readers
//! then fetch such entries in round trips of bounded size.
//!
//! The two keys need not agree, since an entry is validated by the stamp that it holds.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use crate::fault::{self, Outcome};
use crate::keys::Key;
use crate::reply::{bytes_of, values_of};
use crate::router::Router;
use crate::shard::Lane;

/// From this size on, a second round trip costs a hit little beside the transfer.
pub(crate) const LARGE: usize = 16 << 10;

/// A trip ends with the entry that takes it past this size.
const TRIP_BYTES: usize = 1 << 20;

/// No entry begins so: its first byte is its format.
const MARKER: u8 = 0;

/// What stands under the usual key of a large entry.
pub(crate) fn placeholder(size: usize) -> Vec<u8> {
    [&[MARKER][..], &u32::try_from(size).unwrap_or(u32::MAX).to_be_bytes()].concat()
}

pub(crate) fn size_in(stored: &[u8]) -> Option<usize> {
    let size = stored.strip_prefix(&[MARKER])?.try_into().ok()?;
    u32::from_be_bytes(size).try_into().ok()
}

/// Replaces each placeholder among what was read from `keys` with its entry.
pub(crate) async fn fetch(
    router: &Arc<Router>,
    keys: &[Key<'_>],
    read: &mut [Option<Bytes>],
) -> Outcome<()> {
    let sizes = read.iter().enumerate();
    let sizes = sizes.filter_map(|(at, stored)| Some((at, size_in(stored.as_ref()?)?)));
    let mut sizes = Vec::from_iter(sizes).into_iter();
    while sizes.len() > 0 {
        let (mut places, mut bytes) = (Vec::new(), 0);
        while bytes < TRIP_BYTES
            && let Some((at, size)) = sizes.next()
        {
            places.push(at);
            bytes += size;
        }
        let keys = Vec::from_iter(places.iter().map(|&at| router.generation.keys.large(keys[at])));
        let (commands, owned) = (router.commands_on("MGET", &keys), router.clone());
        // In a task, so that a caller who stops polling does not keep the room from others.
        let trip = router.runtime.spawn(async move {
            let (_room, since) = owned.large_bytes.enter(bytes, Instant::now()).await;
            owned.run(Lane::Read, commands, since).await
        });
        let mut places = places.into_iter();
        for reply in trip.await.map_err(|_| fault::shut_down())?? {
            for (value, at) in values_of(reply.value)?.into_iter().zip(&mut places) {
                read[at] = bytes_of(value);
            }
        }
    }
    Ok(())
}
