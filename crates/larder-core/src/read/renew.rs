//! Entries near or past their expiry: renewing them in the background, and serving them meanwhile.

use std::time::Duration;

use super::Mode;
use super::batch::{Answer, Batch, Progress, Wanted};
use super::flights::Lead;
use super::load::Task;
use crate::clock::{Moment, nanos};
use crate::error::{Error, Result};
use crate::stats::Event;

impl Batch {
    /// Returns the keys that have no expired entry young enough to serve.
    pub fn serve_while_reloading(&self, open: Vec<Wanted>, progress: &mut Progress) -> Vec<Wanted> {
        // A renewal is the reload that others are waiting for.
        if self.rules.stale_while_reloading.is_zero() || self.must_outlive.is_some() {
            return open;
        }
        let mut unanswered = Vec::new();
        for wanted in open {
            if !self.serve_expired(&wanted, self.rules.stale_while_reloading, progress) {
                unanswered.push(wanted);
            } else if self.mode == Mode::Aside {
                progress.to_renew.push((wanted, self.engine.clock.now()));
            }
        }
        unanswered
    }

    /// Answers a key whose load failed with its expired entry, if the policy allows.
    pub fn serve_despite(
        &self,
        error: Error,
        wanted: &Wanted,
        progress: &mut Progress,
    ) -> Result<()> {
        if self.serve_expired(wanted, self.rules.stale_if_error, progress) {
            Ok(())
        } else {
            Err(error)
        }
    }

    fn serve_expired(&self, wanted: &Wanted, oldest: Duration, progress: &mut Progress) -> bool {
        let Some((entry, origin)) = &wanted.expired else { return false };
        let servable = !oldest.is_zero()
            && self.engine.clock.now() < entry.life.expires + nanos(oldest)
            && self.engine.counters.match_stamp(&entry.stamp);
        if servable {
            self.tally.count(Event::StaleHit);
            progress.answers.push(Answer {
                at: wanted.at,
                entry: entry.clone(),
                origin: *origin,
                stale: true,
            });
        }
        servable
    }

    /// Reloads in the background the keys that nobody is loading, if there is a turn to spare.
    pub fn renew(&self, due: Vec<(Wanted, Moment)>) {
        let Some(must_outlive) = due.iter().map(|(_, moment)| *moment).max() else { return };
        let Some(turn) = self.engine.turns.try_take() else { return };
        let lead = |(wanted, _): (Wanted, Moment)| {
            let lead = Lead::take(&self.engine, self.entry_key(&wanted)).ok()?;
            Some(Task::new(Wanted { miss: None, ..wanted }, Some(lead)))
        };
        let tasks: Vec<Task> = due.into_iter().filter_map(lead).collect();
        if tasks.is_empty() {
            return;
        }
        let batch = Self { parent: None, must_outlive: Some(must_outlive), ..self.clone() };
        self.engine.spawn_service(async move {
            let _turn = turn;
            // A loader that hangs must not keep its turn, and nobody else would cancel it.
            let longest = batch.rules.ttl + batch.engine.settings.load_wait;
            let loaded = tokio::time::timeout(longest, batch.load(tasks)).await.unwrap_or_default();
            if loaded.is_empty() || loaded.iter().any(|(_, outcome)| outcome.is_err()) {
                tracing::warn!(cache = batch.space().label, "a background load failed");
            }
        });
    }
}
