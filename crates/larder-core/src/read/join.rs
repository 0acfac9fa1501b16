//! One load for each key on this node: a reader leads it, or joins the one under way.
//!
//! Recheck-joined: a load that began before the reader did may have read the row before a commit that
//! the reader must see. So the reader does not take its result, but looks in the tiers again.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::load::{KeyLoad, Loaded};
use super::request::{Progress, Request, Wanted};
use crate::entry::EntryKey;
use crate::error::{ErrorKind, Result};
use crate::loads::Flight;
use crate::loads::{LoadKind, Permit};
use crate::observe::Event;
use crate::observe::Origin;

/// After the first deadline a reader gives up on that load; after this many, on the read.
const MOST_TIMEOUTS: u8 = 2;

impl Request {
    /// Loads the keys that nobody is loading, then waits for the others. Returns those whose load
    /// began too early to be believed, or was dropped.
    ///
    /// A leader never waits for another flight, so overlapping batches cannot deadlock.
    pub async fn lead_or_join_loads(
        &self,
        open: Vec<Wanted>,
        progress: &mut Progress,
    ) -> Result<Vec<Wanted>> {
        let engine = &self.engine;
        let (mut unled, mut joined) = (Vec::new(), Vec::new());
        for wanted in open {
            match engine.loads.find(&self.entry_key(&wanted)) {
                Some(flight) => joined.push((wanted, flight)),
                None => unled.push(wanted),
            }
        }
        if !unled.is_empty() {
            // The permit comes first: a loader that has one may be waiting for these very keys.
            let loaded = match self.acquire_permit().await {
                Ok(_permit) => {
                    let mut loads = Vec::with_capacity(unled.len());
                    for wanted in unled {
                        match engine.loads.lead(self.entry_key(&wanted), engine.clock.real.now()) {
                            Ok(leader) => loads.push(KeyLoad::new(wanted, Some(leader))),
                            Err(flight) => joined.push((wanted, flight)),
                        }
                    }
                    self.load(loads).await
                }
                Err(error) => {
                    unled.into_iter().map(|wanted| (wanted, Err(error.clone()))).collect()
                }
            };
            self.accept_loaded(loaded, progress)?;
        }
        self.wait_for(joined, progress).await
    }

    /// Loads without joining or being joined.
    pub async fn load_alone(
        &self,
        open: Vec<Wanted>,
        miss: Event,
        progress: &mut Progress,
    ) -> Result<()> {
        let _permit = self.acquire_permit().await?;
        let loads = open
            .into_iter()
            .map(|wanted| KeyLoad::new(Wanted { miss: Some(miss), ..wanted }, None));
        self.accept_loaded(self.load(loads.collect()).await, progress)
    }

    pub fn entry_key(&self, wanted: &Wanted) -> EntryKey {
        EntryKey::new(self.keyspace_id(), &wanted.key)
    }

    pub fn kind(&self) -> LoadKind {
        if self.source.is_loader() {
            LoadKind::Loader(self.keyspace().id)
        } else {
            LoadKind::Statement
        }
    }

    async fn acquire_permit(&self) -> Result<Option<Permit<'_>>> {
        if !self.source.takes_permit() {
            return Ok(None);
        }
        let lender = self.parent.as_ref().map(|parent| &parent.permit);
        self.engine
            .limiter
            .take(self.kind(), lender, self.engine.settings.load_wait)
            .await
            .map(Some)
    }

    fn accept_loaded(&self, loaded: Vec<Loaded>, progress: &mut Progress) -> Result<()> {
        for (wanted, outcome) in loaded {
            match outcome {
                Ok((entry, origin)) => self.accept(&wanted, entry, origin, progress),
                Err(error) => self.serve_despite(error, &wanted, progress)?,
            }
        }
        Ok(())
    }

    async fn wait_for(
        &self,
        joined: Vec<(Wanted, Arc<Flight>)>,
        progress: &mut Progress,
    ) -> Result<Vec<Wanted>> {
        let timeout = self.engine.settings.load_wait;
        let deadline = Instant::now() + timeout;
        let (mut again, mut private, mut timed_out) = (Vec::new(), Vec::new(), false);
        for (wanted, flight) in joined {
            if progress.timeouts >= MOST_TIMEOUTS {
                let message = format!(
                    "loads of `{}` take longer than `load_wait`, {timeout:?}",
                    self.keyspace().label
                );
                self.serve_despite(ErrorKind::Overloaded.error(message), &wanted, progress)?;
                continue;
            }
            match timeout_at(deadline, flight.outcome.wait()).await {
                Ok(_) if flight.is_private() => private.push(wanted),
                Ok(Some(Ok(entry))) if flight.began_after(self.began) => {
                    self.accept(&wanted, entry.clone(), Origin::SharedLoad, progress);
                }
                // An error can be out of date too, as "no such row" is after an insert.
                Ok(Some(Err(error))) if flight.began_after(self.began) => {
                    self.serve_despite(error.clone(), &wanted, progress)?;
                }
                // It has waited out one failure, and need not wait for another node's too.
                Ok(Some(Err(_))) => again.push(Wanted { waits_for_lock: false, ..wanted }),
                Ok(_) => again.push(wanted),
                Err(_) => {
                    self.engine.loads.forget(&self.entry_key(&wanted), &flight);
                    timed_out = true;
                    again.push(wanted);
                }
            }
        }
        progress.timeouts += u8::from(timed_out);
        if !private.is_empty() {
            Box::pin(self.load_alone(private, Event::Uncertain, progress)).await?;
        }
        Ok(again)
    }
}
