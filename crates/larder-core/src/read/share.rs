//! One load for each key in this process.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::batch::{Batch, Progress, Wanted};
use super::flights::Flight;
use super::load::{Loaded, Task};
use super::turns::{Kind, Turn};
use crate::clock::Moment;
use crate::error::{ErrorKind, Result};
use crate::local::EntryKey;
use crate::observe::Origin;
use crate::stats::Event;

/// After the first deadline a reader gives up on that load; after this many, on the read.
const MOST_TIMEOUTS: u8 = 2;

impl Batch {
    /// Loads the keys that nobody is loading, then waits for the others. Returns those whose load
    /// began too early to be believed, or was dropped.
    ///
    /// A leader never waits for another flight, so overlapping batches cannot deadlock.
    pub async fn share_loads(
        &self,
        open: Vec<Wanted>,
        began: Moment,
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
            // The turn comes first: a loader that has one may be waiting for these very keys.
            let loaded = match self.take_turn().await {
                Ok(_turn) => {
                    let mut tasks = Vec::with_capacity(unled.len());
                    for wanted in unled {
                        match engine.loads.lead(self.entry_key(&wanted), engine.clock.real()) {
                            Ok(lead) => tasks.push(Task::new(wanted, Some(lead))),
                            Err(flight) => joined.push((wanted, flight)),
                        }
                    }
                    self.load(tasks).await
                }
                Err(error) => {
                    unled.into_iter().map(|wanted| (wanted, Err(error.clone()))).collect()
                }
            };
            self.accept_loaded(loaded, progress)?;
        }
        self.wait_for(joined, began, progress).await
    }

    /// Loads without joining or being joined.
    pub async fn load_alone(&self, open: Vec<Wanted>, progress: &mut Progress) -> Result<()> {
        let _turn = self.take_turn().await?;
        let tasks = open
            .into_iter()
            .map(|wanted| Task::new(Wanted { miss: Some(Event::Bypassed), ..wanted }, None));
        self.accept_loaded(self.load(tasks.collect()).await, progress)
    }

    pub fn entry_key(&self, wanted: &Wanted) -> EntryKey {
        EntryKey::new(self.space(), &wanted.key)
    }

    pub fn kind(&self) -> Kind {
        if self.source.is_loader() { Kind::Loader(self.space().id) } else { Kind::Statement }
    }

    async fn take_turn(&self) -> Result<Turn<'_>> {
        let lender = self.parent.as_ref().map(|parent| &parent.turn);
        self.engine.turns.take(self.kind(), lender, self.engine.settings.load_wait).await
    }

    fn accept_loaded(&self, loaded: Vec<Loaded>, progress: &mut Progress) -> Result<()> {
        for (wanted, outcome) in loaded {
            match outcome {
                Ok((entry, origin)) => self.accept(wanted.at, entry, origin, progress),
                Err(error) => self.serve_despite(error, &wanted, progress)?,
            }
        }
        Ok(())
    }

    async fn wait_for(
        &self,
        joined: Vec<(Wanted, Arc<Flight>)>,
        began: Moment,
        progress: &mut Progress,
    ) -> Result<Vec<Wanted>> {
        let patience = self.engine.settings.load_wait;
        let deadline = Instant::now() + patience;
        let (mut again, mut timed_out) = (Vec::new(), false);
        for (wanted, flight) in joined {
            if progress.timeouts >= MOST_TIMEOUTS {
                let message = format!(
                    "loads of `{}` take longer than `load_wait`, {patience:?}",
                    self.space().label
                );
                self.serve_despite(ErrorKind::Overloaded.error(message), &wanted, progress)?;
                continue;
            }
            match timeout_at(deadline, flight.outcome.wait()).await {
                Ok(Some(Ok(entry))) if flight.began_after(began) => {
                    self.accept(wanted.at, entry.clone(), Origin::SharedLoad, progress);
                }
                // An error can be out of date too, as "no such row" is after an insert.
                Ok(Some(Err(error))) if flight.began_after(began) => {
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
        Ok(again)
    }
}
