//! The connection that hears the bus and answers probes.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::try_join;
use redis::{Client, ConnectionInfo, Pipeline, PushInfo, PushKind, Value};
use tokio::time::Instant;

use crate::fault::{self, Outcome};
use crate::generation::Generation;
use crate::link::{self, Link};
use crate::router::Shards;
use crate::service::Mode;

pub(crate) struct Bus {
    pub link: Link,
    /// Why it has not subscribed, if the server cannot carry a bus.
    pub is_absent_because: Option<&'static str>,
    generation: Arc<Generation>,
}

impl Bus {
    /// Returns once the subscription is confirmed.
    pub async fn open(
        server: &ConnectionInfo,
        generation: &Arc<Generation>,
        mode: Mode,
    ) -> Outcome<Self> {
        // Apply-then-trust: a closure runs in wire order. Through a channel, a probe could resolve
        // while an earlier message still waited, and a reader would trust counters that lack it.
        let hearer = generation.clone();
        let config = link::config(generation).set_push_sender(move |push: PushInfo| {
            hear(&hearer, &push);
            Ok::<(), Infallible>(())
        });
        let failed = |error| fault::of_client(server.addr(), &error);
        let client = Client::open(server.clone()).map_err(failed)?;
        let connection = client.get_multiplexed_async_connection_with_config(&config).await;
        let link = Link::new(connection.map_err(failed)?, server.addr(), generation, mode).await?;

        let is_absent_because = match link.service.lacks_bus_because() {
            None => subscribe(&link, generation, mode).await?,
            cause => cause,
        };
        Ok(Self { link, is_absent_because, generation: generation.clone() })
    }

    pub async fn probe(&self, shards: &Shards) -> Outcome<()> {
        let keys = &self.generation.keys;
        let mut probe = Pipeline::with_capacity(2);
        probe.add_command(keys.probe_beside(keys.channel().as_bytes()));
        // The bus vouches for nothing once the commands go to another server.
        let commands = async {
            match shards {
                Shards::One(shard) => shard.data.keep_checked().await,
                #[cfg(feature = "cluster")]
                Shards::Cluster(_) => Ok(()),
            }
        };
        let (replies, ()) =
            try_join(self.link.send_checked(&mut probe, Instant::now()), commands).await?;
        if self.link.incarnation() != self.link.origin {
            return Err(self.generation.cut("Redis began a new replication history".into()));
        }
        match (replies.as_slice(), shards) {
            ([Value::Int(_)], _) => Ok(()),
            #[cfg(feature = "cluster")]
            ([ask], Shards::Cluster(cluster)) if fault::is_error(ask, "ASK") => {
                Box::pin(cluster.check_bus_has_not_moved(ask, &self.link)).await
            }
            ([Value::ServerError(error)], _) => Err(fault::of_reply(error)),
            _ => Err(fault::unexpected()),
        }
    }
}

/// Gives a cause if the server has no such command.
async fn subscribe(
    link: &Link,
    generation: &Generation,
    mode: Mode,
) -> Outcome<Option<&'static str>> {
    let mut subscribe = Pipeline::new();
    subscribe
        .cmd(if mode == Mode::Standalone { "SUBSCRIBE" } else { "SSUBSCRIBE" })
        .arg(generation.keys.channel());
    match link.send(&subscribe, Instant::now()).await?.first().map(fault::accepted).transpose() {
        Ok(Some(Value::Push { kind: PushKind::Subscribe | PushKind::SSubscribe, .. })) => Ok(None),
        Ok(_) => Err(fault::unexpected()),
        Err(fault) if fault::is_unknown_command(&fault) => Ok(Some("the server has no SUBSCRIBE")),
        Err(fault) => Err(fault),
    }
}

fn hear(generation: &Generation, push: &PushInfo) {
    let cause = match (&push.kind, push.data.as_slice()) {
        (PushKind::Message | PushKind::SMessage, [_, Value::BulkString(message)]) => {
            return generation.listener.message(message);
        }
        (PushKind::Message | PushKind::SMessage, _) => "a message on the bus had the wrong shape",
        (PushKind::Unsubscribe | PushKind::SUnsubscribe, _) => "Redis ended the subscription",
        (PushKind::Disconnection, _) => "the connection to the bus closed",
        _ => return,
    };
    generation.cut(cause.into());
}
