//! Closes the breaker: connect, drop the local tier, deliver what is pending, drain the outbox.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

use super::bus::Subscriber;
use super::{Disabled, Remote, Session};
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

impl Remote {
    pub async fn recover_whenever_needed(self: Arc<Self>) {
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
            self.trouble.notified().await;
            if recovered.elapsed() > STEADY {
                delays = RETRIES.build();
            } else {
                tokio::time::sleep(delays.next().unwrap_or_default()).await;
            }
        }
    }

    pub async fn recover(self: &Arc<Self>) -> Result<(), Fault> {
        let session = self.catch_up().await?;
        if !self.status.has(Disabled::BreakerOpen) {
            return Ok(());
        }
        if let Some(drain) = self.drain.get() {
            drain()
                .await
                .map_err(|error| Fault::Refused(format!("the outbox is not drained: {error}")))?;
        }
        // Under the lock, so that a loss cannot slip in between the check and closing the breaker.
        let _current = self.session.read();
        if session.is_lost() {
            return Err(Fault::Lost("the new connection was cut".into()));
        }
        self.status.clear(Disabled::BreakerOpen);
        tracing::info!("caching on Redis");
        Ok(())
    }

    /// Connects if need be, and delivers the pending guards.
    pub async fn catch_up(self: &Arc<Self>) -> Result<Arc<Session>, Fault> {
        let _alone = self.catching_up.lock().await;
        let session = match self.session() {
            Some(session) => session,
            None => self.connect().await?,
        };
        if !self.deliver_pending().await {
            return Err(Fault::Lost("pending guards could not be deleted".into()));
        }
        Ok(session)
    }

    async fn connect(self: &Arc<Self>) -> Result<Arc<Session>, Fault> {
        let lost = Arc::new(AtomicBool::new(false));
        let subscriber = Subscriber { remote: Arc::downgrade(self), lost: lost.clone() };
        let store = self.connector.connect(Arc::new(subscriber), self.subscribes).await?;
        let cause = store.lacks_bus_because().filter(|_| self.subscribes);
        if let (Some(cause), false) = (cause, self.lacks_bus.swap(cause.is_some(), SeqCst)) {
            tracing::warn!("caching in Redis alone, with no local tier, since {cause}");
        }
        // Reset-on-subscribe: whatever was published before now went unheard, so a local entry
        // that it invalidated would still match.
        self.counters.bump(&Guard::namespace());
        if let Some(primary) = store.primary()
            && self.primary.lock().replace(primary.into()).is_some_and(|last| last != primary)
        {
            // The old primary may have acknowledged deletes after other nodes had moved on.
            self.pending.add(&[Guard::namespace()], &self.counters);
        }
        let session = Arc::new(Session { store, lost });
        let mut current = self.session.write();
        if session.is_lost() {
            drop(current);
            return Err(Fault::Lost("the new connection was cut".into()));
        }
        *current = Some(session.clone());
        Ok(session)
    }

    /// False if Redis did not acknowledge them.
    async fn deliver_pending(&self) -> bool {
        let (guards, round) = self.pending.list();
        let delivered = guards.is_empty() || self.deliver(&guards, &[]).await.is_some();
        if delivered {
            self.pending.acknowledge(round, &self.counters);
        }
        delivered
    }
}
