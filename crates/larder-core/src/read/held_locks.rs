//! The locks that a load holds in Redis.
//!
//! A lock expires soon, and its holder renews it for up to `lock_time`. So a holder that is
//! killed or paused is missed within the second, and a slow load still runs only once.

use std::collections::HashSet;
use std::future::pending;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::engine::Engine;
use crate::remote::Session;
use crate::store::Fill;

/// Leaves a waiter a quarter of a second to notice and load.
const SHORTEST_EXPIRY: Duration = Duration::from_millis(750);

const RENEWALS_PER_EXPIRY: u32 = 4;

/// They are released even if the load is dropped or panics.
pub(super) struct Locks {
    engine: Arc<Engine>,
    session: Option<Arc<Session>>,
    since: Instant,
    pub owner: u64,
    pub names: Vec<String>,
}

impl Locks {
    pub fn new(engine: &Arc<Engine>, session: Option<Arc<Session>>) -> Self {
        let (engine, since) = (engine.clone(), Instant::now());
        Self { engine, session, since, owner: 0, names: Vec::new() }
    }

    /// An empty set of the same owner.
    pub fn fork(&self) -> Self {
        let mut none = Self::new(&self.engine, self.session.clone());
        none.owner = self.owner;
        none
    }

    /// How long a lock lasts unless it is renewed. A renewal has to fit in it, however slow Redis may be.
    pub fn expiry(&self, session: &Session) -> Duration {
        (session.store.timeout() * 3 / 2).max(SHORTEST_EXPIRY).min(self.engine.settings.lock_time)
    }

    /// Renews the locks for as long as `work` runs.
    pub async fn held_during<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            output = work => output,
            never = self.keep_renewing() => never,
        }
    }

    async fn keep_renewing<Never>(&self) -> Never {
        let settings = &self.engine.settings;
        let mut left = settings.lock_time;
        while let Some(session) = self.live_session()
            && !self.names.is_empty()
            && let expiry = self.expiry(session)
            && left > expiry
        {
            tokio::time::sleep(expiry / RENEWALS_PER_EXPIRY).await;
            left = settings.lock_time.saturating_sub(self.since.elapsed());
            let renewal = session.store.renew(self.names.clone(), self.owner, expiry.min(left));
            self.engine.check(session, renewal.await);
        }
        pending().await
    }

    /// Stores the fill and releases the locks. Its `abandon` names those whose entry it lacks.
    pub async fn release_with(mut self, mut fill: Fill) {
        let unfilled: HashSet<&String> = fill.abandon.iter().collect();
        fill.unlock = self.names.iter().filter(|name| !unfilled.contains(name)).cloned().collect();
        fill.owner = self.owner;
        if let Some(session) = self.live_session()
            && !(fill.entries.is_empty() && fill.extend.is_empty() && self.names.is_empty())
        {
            self.engine.check(session, self.held_during(session.store.fill(fill)).await);
        }
        self.names.clear();
    }

    /// A session that was lost meanwhile would only make the reader wait for its deadline.
    fn live_session(&self) -> Option<&Session> {
        self.session.as_deref().filter(|session| !session.is_lost())
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        if let Some(session) = self.session.take().filter(|_| !self.names.is_empty()) {
            let fill =
                Fill { unlock: mem::take(&mut self.names), owner: self.owner, ..Fill::default() };
            self.engine.runtime.spawn(async move { session.store.fill(fill).await });
        }
    }
}
