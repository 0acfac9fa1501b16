//! The data connections to one primary.

use std::convert::Infallible;
use std::sync::Arc;

use deadpool_redis::{Connection, Manager, Pool, PoolError};
use futures_util::future::try_join;
use larder_core::store::{Fault, Token};
use redis::{ConnectionInfo, Pipeline, PushInfo, PushKind, Value};
use tokio::time::Instant;

use crate::fault::{self, Outcome};
use crate::generation::Generation;
use crate::incarnation::Incarnation;
use crate::link::{self, Link};
use crate::service::Mode;

/// How commands travel to a shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// With a probe, since a demoted primary would answer with old data.
    Read,
    /// Writes that need no probe. Like reads, they keep the incarnation recent.
    Write,
    /// On a connection of their own, so that no commit waits behind reads or large fills.
    Invalidate,
}

pub(crate) struct Shard {
    pub data: Link,
    invalidations: Link,
    /// Checked out once, because each checkout costs a round trip.
    _pool: (Pool, [Connection; 2]),
}

impl Shard {
    pub async fn open(
        server: &ConnectionInfo,
        generation: &Arc<Generation>,
        mode: Mode,
    ) -> Outcome<Self> {
        let address = server.addr();
        let closed = format!("the connection to Redis at {address} closed");
        let watcher = generation.clone();
        let config = link::config(generation).set_push_sender(move |push: PushInfo| {
            if push.kind == PushKind::Disconnection {
                watcher.cut(closed.clone());
            }
            Ok::<(), Infallible>(())
        });
        let manager = Manager::new_with_config(server.clone(), config)
            .map_err(|error| fault::of_client(address, &error))?;
        let pool = Pool::builder(manager).max_size(2).build();
        let pool = pool.map_err(|error| Fault::Unusable(error.to_string()))?;
        let check_out = || async {
            let connection = pool.get().await.map_err(|error| match error {
                PoolError::Backend(error) => fault::of_client(address, &error),
                error => Fault::Lost(error.to_string()),
            })?;
            let link = Link::new(connection.clone(), address, generation, mode).await?;
            Ok((link, connection))
        };
        let ((data, first), (invalidations, second)) = try_join(check_out(), check_out()).await?;
        let shard = Self { data, invalidations, _pool: (pool, [first, second]) };
        shard.check_is_reached_by(&shard.invalidations)?;
        Ok(shard)
    }

    /// One name may stand for several servers, and a failover may come between two connections.
    pub fn check_is_reached_by(&self, link: &Link) -> Outcome<()> {
        if link.origin == self.data.origin {
            return Ok(());
        }
        Err(Fault::Lost("two connections to one address reached different Redis servers".into()))
    }

    pub async fn send(
        &self,
        lane: Lane,
        commands: &mut Pipeline,
        since: Instant,
    ) -> Outcome<Vec<Value>> {
        match lane {
            Lane::Read | Lane::Write => self.data.send_checked(commands, since).await,
            Lane::Invalidate => self.invalidations.send_checked(commands, since).await,
        }
    }
}

/// The answer to one command.
pub(crate) struct Reply {
    pub value: Value,
    pub source: Source,
}

/// Who answered a command.
#[derive(Clone)]
pub(crate) struct Source {
    pub shard: Arc<Shard>,
    /// The shard is still importing the key's slot. Its incarnation does not cover that slot yet.
    pub importing: bool,
}

impl Source {
    pub fn incarnation(&self) -> Incarnation {
        self.shard.data.incarnation()
    }

    /// The token in a guard's value, if it was minted by the incarnation that answered.
    pub async fn token(&self, value: &Value, since: Instant) -> Outcome<Option<Token>> {
        let Some((minter, token)) = Incarnation::split(value).filter(|_| !self.importing) else {
            return Ok(None);
        };
        if minter != self.incarnation() {
            // Another node may have seen a change first, as when a first replica attaches.
            Box::pin(self.shard.data.recheck(since)).await?;
        }
        Ok((minter == self.incarnation()).then_some(token))
    }
}
