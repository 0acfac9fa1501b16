//! Closes the breaker: connect, drop the local tier, deliver what is pending, drain the outbox.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

use super::bus::Subscriber;
use super::{Remote, Session};
use crate::engine::Engine;
use crate::gate::Closure;
use crate::guard::Guard;
use crate::store::Fault;

/// With jitter, a Redis that is back is noticed within about twice the longest delay.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(400))
    .with_jitter()
    .without_max_times();

/// Trouble sooner than this after a recovery continues the same backoff.
const STEADY: Duration = Duration::from_secs(5);

impl Engine {
    pub(crate) async fn recover_whenever_needed(self: Arc<Self>) {
        let Some(remote) = &self.remote else { return };
        let mut delays = RETRIES.build();
        loop {
            while let Err(fault) = self.recover().await {
                match fault {
                    Fault::Unusable(cause) => tracing::error!(%cause, "Redis cannot be used"),
                    cause => tracing::debug!(%cause, "the cache is not back yet"),
                }
                tokio::time::sleep(delays.next().unwrap_or_default()).await;
            }
            let recovered = Instant::now();
            remote.trouble.notified().await;
            if recovered.elapsed() > STEADY {
                delays = RETRIES.build();
            } else {
                tokio::time::sleep(delays.next().unwrap_or_default()).await;
            }
        }
    }

    pub(crate) async fn recover(self: &Arc<Self>) -> Result<(), Fault> {
        let Some(remote) = &self.remote else { return Ok(()) };
        let session = self.catch_up(remote).await?;
        if !self.gate.has(Closure::Breaker) {
            return Ok(());
        }
        if let Some(drain) = remote.drain.get() {
            drain()
                .await
                .map_err(|error| Fault::Refused(format!("the outbox is not drained: {error}")))?;
        }
        // Under the lock, so that a loss cannot slip in between the check and the lift.
        let _current = remote.session.read();
        if session.is_lost() {
            return Err(Fault::Lost("the new connection was cut".into()));
        }
        self.gate.lift(Closure::Breaker);
        tracing::info!("caching on Redis");
        Ok(())
    }

    /// Connects if need be, and delivers the pending guards.
    pub(crate) async fn catch_up(self: &Arc<Self>, remote: &Remote) -> Result<Session, Fault> {
        let _alone = remote.catching_up.lock().await;
        let session = match self.session() {
            Some(session) => session,
            None => self.connect(remote).await?,
        };
        if !self.deliver_pending(remote).await {
            return Err(Fault::Lost("pending guards could not be deleted".into()));
        }
        Ok(session)
    }

    async fn connect(self: &Arc<Self>, remote: &Remote) -> Result<Session, Fault> {
        let lost = Arc::new(AtomicBool::new(false));
        let subscriber = Subscriber { engine: Arc::downgrade(self), lost: lost.clone() };
        let store = remote.connector.connect(Arc::new(subscriber), self.local.is_some()).await?;
        // Reset-on-subscribe: whatever was published before now went unheard.
        self.counters.bump(&Guard::namespace());
        if let Some(primary) = store.primary()
            && remote.primary.lock().replace(primary.into()).is_some_and(|last| last != primary)
        {
            // The old primary may have acknowledged deletes after other nodes had moved on.
            remote.pending.add(&[Guard::namespace()], &self.counters);
        }
        let session = Session { store, lost };
        let mut current = remote.session.write();
        if session.is_lost() {
            drop(current);
            return Err(Fault::Lost("the new connection was cut".into()));
        }
        *current = Some(session.clone());
        Ok(session)
    }

    /// False if Redis did not acknowledge them.
    async fn deliver_pending(&self, remote: &Remote) -> bool {
        let (guards, round) = remote.pending.list();
        let delivered = guards.is_empty() || self.deliver(&guards).await;
        if delivered {
            remote.pending.acknowledge(round, &self.counters);
        }
        delivered
    }
}
