//! Concurrent lookups of single keys in one keyspace become one lookup, so that a popular key is
//! named, validated and decoded once.
//!
//! It is sent after the last read has joined, so it begins after each of them did.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::remote::{Lookup, UNANSWERED};
use super::request::Request;
use super::{LoadContext, Source};
use crate::codec::LoadedValue;
use crate::entry::Keyspace;
use crate::error::{ErrorKind, Result};
use crate::guard::Guards;
use crate::key::KeyText;
use crate::task::batcher::{BatchHandler, Batcher};

/// Shared by sources that have the same keyspace and guards. See [`Source::merged_lookups`].
#[derive(Default)]
pub struct MergedLookups(OnceLock<Arc<Batcher<Lookups>>>);

impl MergedLookups {
    /// The first request stands for all, so it must have its keyspace's own policy.
    pub(super) async fn look_up(&self, request: &Request, key: &KeyText) -> Lookup {
        let batcher = self.0.get_or_init(|| {
            let (keyspace, guards) = (request.keyspace().clone(), request.source.guards().clone());
            let source = Arc::new(NoLoads { keyspace, guards });
            Batcher::new(Lookups(Request { source, ..request.clone() }))
        });
        if batcher.is_full() {
            return UNANSWERED;
        }
        batcher.call(key.clone(), 1).await.unwrap_or(UNANSWERED)
    }
}

struct Lookups(Request);

impl BatchHandler for Lookups {
    type Call = KeyText;
    type Answer = Lookup;
    type Error = ();

    /// So that Redis works on these while the next ones gather.
    const SEND_AT: usize = 24;

    fn runtime(&self) -> Cow<'_, Handle> {
        Cow::Borrowed(&self.0.engine.runtime)
    }

    fn dropped() {}

    async fn run(
        &self,
        close: impl FnOnce() -> Vec<KeyText> + Send,
        _: Instant,
    ) -> Result<Vec<Lookup>, ()> {
        let keys = close();
        let mut distinct = Vec::with_capacity(keys.len());
        let mut seen = HashMap::with_capacity_and_hasher(keys.len(), RandomState::default());
        let places = Vec::from_iter(keys.iter().map(|key| {
            *seen.entry(key.as_bytes()).or_insert_with(|| {
                distinct.push(key);
                distinct.len() - 1
            })
        }));
        let found = self.0.fetch(distinct.iter().copied(), false).await;
        Ok(places.into_iter().map(|place| found[place].clone()).collect())
    }
}

/// In place of the first request's source, which holds the [`MergedLookups`].
struct NoLoads {
    keyspace: Keyspace,
    guards: Guards,
}

impl Source for NoLoads {
    fn keyspace(&self) -> &Keyspace {
        &self.keyspace
    }

    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn load(
        &self,
        _: Vec<usize>,
        _: Arc<LoadContext>,
    ) -> BoxFuture<'_, Result<Vec<Option<LoadedValue>>>> {
        Box::pin(async { Err(ErrorKind::Other.error("a lookup was asked to load")) })
    }
}

impl fmt::Debug for MergedLookups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MergedLookups").finish_non_exhaustive()
    }
}
