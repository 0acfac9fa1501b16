//! Credentials that run out, such as the tokens of IAM and Entra.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{Stream, stream};
use larder_core::Result;
use larder_core::store::Fault;
use redis::{BasicAuth, RedisResult, StreamingCredentialsProvider};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// A provider may have to ask a server of its own.
const PATIENCE: Duration = Duration::from_secs(10);

/// After a provider has failed, it is asked again this soon.
const RETRY: Duration = Duration::from_secs(5);

/// A user and a password or token for Redis. See `CacheBuilder::redis_credentials`.
#[derive(Clone)]
#[must_use]
pub struct RedisCredentials {
    auth: BasicAuth,
    renew_after: Duration,
}

impl RedisCredentials {
    /// Where Redis has only a password, the user is `default`.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        let [user, password] = [user.into(), password.into()].map(|it| it.trim_ascii().to_owned());
        Self { auth: BasicAuth::new(user, password), renew_after: Duration::from_secs(60) }
    }

    /// When to ask the provider again, which must be well before these run out. Default: 1 minute.
    pub fn renew_after(self, time: Duration) -> Self {
        Self { renew_after: time.max(Duration::from_millis(10)), ..self }
    }
}

impl fmt::Debug for RedisCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisCredentials")
            .field("renew_after", &self.renew_after)
            .finish_non_exhaustive()
    }
}

/// Gives the credentials that are valid now.
pub type Provider = Arc<dyn Fn() -> BoxFuture<'static, Result<RedisCredentials>> + Send + Sync>;

/// What all the connections of one generation authenticate with, as they open and after each renewal.
#[derive(Clone)]
pub(crate) struct Current(watch::Receiver<RedisCredentials>);

impl Current {
    /// Also gives the task that renews them.
    pub async fn fetch(provider: Provider) -> Result<(Self, impl Future<Output = ()>), Fault> {
        let first = ask(&provider).await?;
        let mut pause = first.renew_after;
        let (send, current) = watch::channel(first);
        let renew = async move {
            loop {
                sleep(pause).await;
                match ask(&provider).await {
                    Ok(renewed) => {
                        pause = renewed.renew_after;
                        drop(send.send_replace(renewed));
                    }
                    Err(cause) => {
                        tracing::warn!(%cause, "the credentials for Redis were not renewed");
                        pause = pause.min(RETRY);
                    }
                }
            }
        };
        Ok((Self(current), renew))
    }
}

async fn ask(provider: &Provider) -> Result<RedisCredentials, Fault> {
    match timeout(PATIENCE, provider()).await {
        Ok(given) => given
            .map_err(|error| Fault::Lost(format!("the provider of credentials failed: {error}"))),
        Err(_) => Err(Fault::Lost(format!(
            "the provider of credentials did not answer within {PATIENCE:?}"
        ))),
    }
}

impl StreamingCredentialsProvider for Current {
    fn subscribe(&self) -> Pin<Box<dyn Stream<Item = RedisResult<BasicAuth>> + Send>> {
        let mut current = self.0.clone();
        current.mark_changed();
        Box::pin(stream::unfold(current, async |mut current| {
            current.changed().await.ok()?;
            let auth = current.borrow_and_update().auth.clone();
            Some((Ok(auth), current))
        }))
    }
}
