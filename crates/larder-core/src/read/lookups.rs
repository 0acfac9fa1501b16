//! One lookup in Redis for each key of the large reads that overlap in this process.

use std::collections::HashMap;

use tokio::time::{Instant, timeout_at};

use super::batch::{Batch, Progress, Wanted};
use crate::clock::Moment;
use crate::observe::Origin;

/// Fewer keys cost less to fetch than to wait for, and the store merges their round trips anyway.
const SHARED_FROM: usize = 64;

impl Batch {
    /// Returns the keys that Redis did not answer.
    pub async fn share_lookups(
        &self,
        open: Vec<Wanted>,
        began: Moment,
        progress: &mut Progress,
    ) -> Vec<Wanted> {
        if open.len() < SHARED_FROM || !self.engine.uses_redis() {
            return self.try_redis(open, progress).await;
        }
        Box::pin(self.lead_or_join(open, began, progress)).await
    }

    /// A reader ends its own lookups before it waits for any other, so none can deadlock.
    async fn lead_or_join(
        &self,
        open: Vec<Wanted>,
        began: Moment,
        progress: &mut Progress,
    ) -> Vec<Wanted> {
        let engine = &self.engine;
        let (mut led, mut leads, mut joined) = (Vec::new(), HashMap::new(), Vec::new());
        let now = engine.clock.real();
        for wanted in open {
            match engine.lookups.lead(self.entry_key(&wanted), now) {
                Ok(lead) => {
                    leads.insert(wanted.at, lead);
                    led.push(wanted);
                }
                Err(flight) => joined.push((wanted, flight)),
            }
        }
        let answered_before = progress.answers.len();
        let mut open = self.try_redis(led, progress).await;
        for answer in &progress.answers[answered_before..] {
            if let Some(lead) = leads.get(&answer.at) {
                lead.land(Some(Ok(answer.entry.clone())));
            }
        }
        drop(leads);

        // Not for long, since the reader that leads may have been paused by its caller.
        let (deadline, mut again) = (Instant::now() + engine.settings.redis_timeout, Vec::new());
        for (wanted, flight) in joined {
            match timeout_at(deadline, flight.outcome.wait()).await {
                Ok(Some(Ok(entry))) if flight.began_after(began) => {
                    let now = engine.clock.now();
                    open.extend(self.offer(wanted, entry.clone(), Origin::Redis, now, progress));
                }
                // Recheck-joined: what an earlier lookup found is in the local tier by now.
                Ok(_) => again.push(wanted),
                Err(_) => {
                    engine.lookups.forget(&self.entry_key(&wanted), &flight);
                    again.push(wanted);
                }
            }
        }
        let again = self.try_local(again, began, progress).await;
        open.extend(self.try_redis(again, progress).await);
        open
    }
}
