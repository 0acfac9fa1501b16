//! What the connections of one store share: their names, their deadline and their end.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use larder_core::store::{Fault, Listener};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::credentials::Current;
use crate::fault::Outcome;
use crate::keys::Keys;

/// Opening a connection takes a name lookup and several round trips.
const LEAST_TIME_TO_OPEN: Duration = Duration::from_secs(1);

/// One generation of connections, which all end together.
pub(crate) struct Generation {
    pub keys: Keys,
    pub timeout: Duration,
    pub listener: Arc<dyn Listener>,
    pub credentials: Option<Current>,
    cause: OnceLock<String>,
    ended: CancellationToken,
}

impl Generation {
    pub fn new(
        keys: Keys,
        timeout: Duration,
        listener: Arc<dyn Listener>,
        credentials: Option<Current>,
    ) -> Arc<Self> {
        let (cause, ended) = Default::default();
        Arc::new(Self { keys, timeout, listener, credentials, cause, ended })
    }

    pub fn time_to_open(&self) -> Duration {
        self.timeout.max(LEAST_TIME_TO_OPEN)
    }

    /// Fails every call, now and later, and tells the listener once.
    pub fn cut(&self, cause: String) -> Fault {
        if self.end(&cause) {
            self.listener.cut(&cause);
        }
        Fault::Lost(cause)
    }

    /// Ends the generation, without telling the listener, when the result is dropped.
    pub fn owner(self: &Arc<Self>) -> Owner {
        Owner(self.clone())
    }

    fn end(&self, cause: &str) -> bool {
        let first = self.cause.set(cause.into()).is_ok();
        self.ended.cancel();
        first
    }

    /// Runs `work` for as long as the generation lasts. An answer that follows a cut is void.
    pub async fn while_alive<T>(&self, work: impl Future<Output = T>) -> Outcome<T> {
        match (self.ended.run_until_cancelled(work).await, self.cause.get()) {
            (Some(answer), None) => Ok(answer),
            (_, cause) => Err(Fault::Lost(cause.cloned().unwrap_or_default())),
        }
    }

    /// Runs a round trip for a call that began at `since`. Passing the deadline is a cut.
    pub async fn in_time<T>(&self, since: Instant, trip: impl Future<Output = T>) -> Outcome<T> {
        let answer = self.while_alive(pin!(timeout_at(since + self.timeout, trip))).await?;
        answer.map_err(|_| self.cut(format!("Redis did not answer within {:?}", self.timeout)))
    }
}

/// Keeps a generation alive.
pub(crate) struct Owner(Arc<Generation>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.end("the connections to Redis were closed");
    }
}
