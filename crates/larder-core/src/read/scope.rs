//! What a loader has read, so that its value is invalidated with its parts.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::{fmt, iter, mem, panic};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::batch::{Batch, Wanted};
use super::{Mode, Source};
use crate::clock::Moment;
use crate::codec::Fetched;
use crate::engine::Engine;
use crate::entry::{Entry, Seen};
use crate::error::{Error, ErrorKind, Result};
use crate::guard::Guard;
use crate::key::KeyText;
use crate::local::EntryKey;
use crate::observe::Observer;
use crate::policy::Expiry;
use crate::space::Space;

/// Stops a recursion that never repeats a key.
const DEEPEST: usize = 256;

/// Nested loaders move to a new task this often, since each level takes much stack in a debug build.
const LEVELS_PER_TASK: usize = 4;

/// A value built from more guards is not cached: checking them would cost more than a load.
const MOST_PARTS: usize = 20_000;

tokio::task_local! {
    static AMBIENT: Ambient;
}

/// What surrounds the running code. It catches the reads that a loader makes through a captured
/// handle instead of the one it was given.
#[derive(Clone, Default)]
pub(crate) struct Ambient {
    pub scope: Option<Arc<Scope>>,
    pub observer: Option<Arc<Observer>>,
}

impl Ambient {
    #[inline]
    pub fn current() -> Self {
        AMBIENT.try_with(Self::clone).unwrap_or_default()
    }

    pub fn around<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        AMBIENT.scope(self, future)
    }
}

/// One run of a loader.
pub struct Scope {
    engine: Weak<Engine>,
    parent: Option<Arc<Scope>>,
    /// One for a load that no loader asked for.
    depth: usize,
    key: EntryKey,
    /// Passed on to the reads inside: a refreshed page is built from refreshed rows.
    pub(super) mode: Mode,
    /// In a renewal, parts that expire before this are renewed too.
    pub(super) must_outlive: Option<Moment>,
    /// The load's turn, which the reads inside borrow one at a time.
    pub(super) turn: Semaphore,
    gathered: Mutex<Gathered>,
}

#[derive(Default)]
pub(super) struct Gathered {
    pub parts: HashMap<Guard, Seen>,
    pub earliest_expiry: Option<Moment>,
    pub chosen_expiry: Option<Expiry>,
    pub has_stale_parts: bool,
    pub spoiled: bool,
    /// Guards that showed two tokens.
    pub disputed: Vec<Guard>,
    finished: bool,
}

impl Scope {
    pub(super) fn new(batch: &Batch, key: &KeyText) -> Self {
        Self {
            engine: Arc::downgrade(&batch.engine),
            parent: batch.parent.clone(),
            depth: 1 + batch.parent.as_ref().map_or(0, |parent| parent.depth),
            key: EntryKey::new(batch.space(), key),
            mode: batch.mode,
            must_outlive: batch.must_outlive,
            turn: Semaphore::new(1),
            gathered: Mutex::default(),
        }
    }

    /// Runs the loader, with its reads gathered here.
    pub(super) async fn run(
        self: &Arc<Self>,
        source: Arc<dyn Source>,
        wanted: Vec<usize>,
    ) -> Result<Vec<Option<Fetched>>> {
        let scope = self.clone();
        let ambient = Ambient { scope: Some(self.clone()), observer: None };
        let load = ambient.around(async move { source.load(wanted, scope).await });
        if !self.depth.is_multiple_of(LEVELS_PER_TASK) {
            return load.await;
        }
        match AbortOnDropHandle::new(tokio::spawn(load.in_current_span())).await {
            Ok(values) => values,
            // The loader's own panic, passed on as if there were no task in between.
            Err(error) => error
                .try_into_panic()
                .map_or_else(|error| Err(Error::other(error)), |panic| panic::resume_unwind(panic)),
        }
    }

    /// Keeps the value out of the cache, and every value that is built from it.
    pub fn spoil(&self) {
        self.gathered.lock().spoiled = true;
    }

    /// Replaces the policy's expiry. The value still expires with the first of its parts.
    pub fn expire(&self, expiry: Expiry) {
        self.gathered.lock().chosen_expiry = Some(expiry);
    }

    /// Whether a read on this engine belongs to the load. Another cache's guards mean nothing
    /// here, and a handle can outlive its loader.
    pub(super) fn admits(&self, engine: &Arc<Engine>) -> bool {
        let mut gathered = self.gathered.lock();
        let same_cache = self.engine.as_ptr() == Arc::as_ptr(engine);
        gathered.spoiled |= !same_cache;
        same_cache && !gathered.finished
    }

    pub(super) fn take_over(&self, entry: &Entry, stale: bool) {
        let mut gathered = self.gathered.lock();
        gathered.has_stale_parts |= stale || entry.has_stale_parts;
        gathered.spoiled |= entry.stamp.is_empty() || gathered.parts.len() > MOST_PARTS;
        if gathered.spoiled {
            return;
        }
        let expires = entry.life.expires;
        gathered.earliest_expiry =
            Some(gathered.earliest_expiry.map_or(expires, |other| other.min(expires)));
        for seen in &entry.stamp {
            let first = gathered.parts.entry(seen.guard.clone()).or_insert_with(|| seen.clone());
            if first.token != seen.token {
                gathered.spoiled = true;
                gathered.disputed.push(seen.guard.clone());
            } else {
                // Either mark may be the one that an invalidation has passed.
                first.mark = first.mark.min(seen.mark);
            }
        }
    }

    pub(super) fn finish(&self) -> Gathered {
        mem::replace(&mut self.gathered.lock(), Gathered { finished: true, ..Gathered::default() })
    }

    pub(super) fn refuse_cycle(&self, space: &Space, open: &[Wanted]) -> Result<()> {
        let mut loading = iter::successors(Some(self), |scope| scope.parent.as_deref());
        let label = space.label;
        if loading.any(|scope| {
            scope.key.space == space.id && open.iter().any(|wanted| wanted.key == scope.key.key)
        }) {
            return Err(ErrorKind::Cycle
                .error(format!("the loader of a `{label}` key reads that same key")));
        }
        if self.depth >= DEEPEST {
            return Err(ErrorKind::Cycle
                .error(format!("loaders are nested more than {DEEPEST} deep, at `{label}`")));
        }
        Ok(())
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
