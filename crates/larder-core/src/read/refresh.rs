//! Entries near or past their expiry: refreshing them in the background, and serving them meanwhile.
//!
//! An expired entry is served only while it is valid, so no policy can outlast a commit.

use std::time::Duration;

use super::Mode;
use super::load::KeyLoad;
use super::request::{Answer, Progress, Request, Wanted};
use crate::clock::{Moment, nanos};
use crate::engine::Engine;
use crate::entry::EntryKey;
use crate::error::{Error, Result};
use crate::observe::Event;

impl Request {
    /// Returns the keys that have no expired entry young enough to serve.
    pub fn serve_while_reloading(&self, open: Vec<Wanted>, progress: &mut Progress) -> Vec<Wanted> {
        // A background refresh is the reload that others are waiting for.
        if self.policy.stale_while_reloading.is_zero() || self.must_outlive.is_some() {
            return open;
        }
        let mut unanswered = Vec::new();
        for wanted in open {
            if !self.serve_expired(&wanted, self.policy.stale_while_reloading, progress) {
                unanswered.push(wanted);
            } else if self.mode == Mode::Aside {
                progress.to_refresh.push((wanted, self.engine.clock.now()));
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
        if self.serve_expired(wanted, self.policy.stale_if_error, progress) {
            Ok(())
        } else {
            Err(error)
        }
    }

    fn serve_expired(&self, wanted: &Wanted, oldest: Duration, progress: &mut Progress) -> bool {
        let Some((entry, origin)) = &wanted.expired else { return false };
        let servable = !oldest.is_zero()
            && self.engine.clock.now() < entry.life.expires + nanos(oldest)
            && self.is_valid_locally(entry);
        if servable {
            self.count(Event::StaleHit);
            progress.answers.push(Answer {
                at: wanted.at,
                entry: entry.clone(),
                origin: *origin,
                stale: true,
            });
        }
        servable
    }

    /// Reloads in the background the keys that nobody is loading, if there is a permit to spare.
    pub fn refresh_in_background(&self, mut due: Vec<(Wanted, Moment)>) {
        let engine = &self.engine;
        due.retain(|(wanted, _)| engine.backoff.allow(&self.entry_key(wanted), engine.clock.now()));
        let Some(must_outlive) = due.iter().map(|(_, moment)| *moment).max() else { return };
        // Counted as failed from the start, which also covers a loader that panics.
        let keys: Vec<EntryKey> = due.iter().map(|(wanted, _)| self.entry_key(wanted)).collect();
        keys.iter().for_each(|key| engine.backoff.begin(key, engine.clock.now()));
        let request = Self { parent: None, must_outlive: Some(must_outlive), ..self.clone() };
        engine.spawn_service(async move {
            let Engine { backoff, clock, .. } = &*request.engine;
            if request.reload(due.into_iter().map(|(wanted, _)| wanted)).await {
                keys.iter().for_each(|key| backoff.succeed(key));
            } else {
                tracing::warn!(cache = request.keyspace().label, "a background load failed");
                keys.iter().for_each(|key| backoff.fail(key, clock.now()));
            }
        });
    }

    /// False if it failed. It leads only once it runs, so that no reader waits for an idle runtime.
    async fn reload(&self, due: impl Iterator<Item = Wanted>) -> bool {
        let engine = &self.engine;
        let Some(_permit) = engine.limiter.try_take(self.kind()) else { return true };
        let leader = |wanted: Wanted| {
            let leader =
                engine.loads.lead(self.entry_key(&wanted), engine.clock.real.now()).ok()?;
            Some(KeyLoad::new(Wanted { miss: None, ..wanted }, Some(leader)))
        };
        // A loader that hangs must not keep its permit, and nobody else would cancel it.
        let longest = self.policy.ttl + engine.settings.load_wait;
        let loaded =
            tokio::time::timeout(longest, self.load(due.filter_map(leader).collect())).await;
        loaded.is_ok_and(|loaded| loaded.iter().all(|(_, outcome)| outcome.is_ok()))
    }
}
