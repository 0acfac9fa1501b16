//! One connection to a primary, and what it knows of the server's incarnation.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, Pipeline, Value};
use tokio::time::Instant;

use crate::cpu::CpuUse;
use crate::fault::{self, Outcome};
use crate::generation::Generation;
use crate::incarnation::{Incarnation, Info};
use crate::service::{Mode, Service};

/// A primary can be demoted and promoted again while a socket stays open, so a check grows old.
const CHECK_LASTS: Duration = Duration::from_millis(100);

/// A little sooner, so that a check is renewed on a trip that is made anyway.
const CHECK_DUE: Duration = Duration::from_millis(80);

/// The client's own limit on replies is off: each round trip has one timer, which is ours.
pub(crate) fn config(generation: &Generation) -> AsyncConnectionConfig {
    let config = config_without_credentials(generation);
    generation
        .credentials
        .iter()
        .cloned()
        .fold(config, AsyncConnectionConfig::set_credentials_provider)
}

/// For a sentinel, which has a password of its own.
pub(crate) fn config_without_credentials(generation: &Generation) -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(generation.time_to_open()))
        .set_response_timeout(None)
}

pub(crate) struct Link {
    connection: MultiplexedConnection,
    address: ConnectionAddr,
    generation: Arc<Generation>,
    /// The server that the connection reached when it opened, as all others of its shard did.
    pub run_id: String,
    pub service: Service,
    /// Whether the incarnation includes the cluster epoch.
    with_epoch: bool,
    incarnation: AtomicU64,
    /// The incarnation was seen no earlier than this.
    checked: Mutex<Instant>,
    /// The incarnation without an epoch when the connection opened.
    pub origin: Incarnation,
    pub cpu: Mutex<CpuUse>,
}

impl Link {
    /// Checks that the server is a primary of the right kind and age.
    pub async fn new(
        connection: MultiplexedConnection,
        address: &ConnectionAddr,
        generation: &Arc<Generation>,
        mode: Mode,
    ) -> Outcome<Self> {
        let since = Instant::now();
        let mut questions = Pipeline::new();
        questions.cmd("INFO").arg("server").cmd("INFO").arg("replication");
        let replies = round_trip(&connection, address, generation, &questions, since).await?;
        let [server, replication] = replies.as_slice() else { return Err(fault::unexpected()) };
        let (server, replication) = (Info::new(server)?, Info::new(replication)?);
        let service = Service::of(server, replication, address, mode)?;
        let run_id = service.run_id(server, replication)?;
        let origin = Incarnation::of(run_id, replication, None)?;
        Ok(Self {
            connection,
            address: address.clone(),
            generation: generation.clone(),
            run_id: run_id.into(),
            service,
            with_epoch: false,
            incarnation: origin.0.into(),
            checked: since.into(),
            origin,
            cpu: Mutex::default(),
        })
    }

    /// Makes the incarnation that of the guards on a cluster shard.
    #[cfg(feature = "cluster")]
    pub async fn follow_epoch(&mut self) -> Outcome<()> {
        self.with_epoch = true;
        self.recheck(Instant::now()).await
    }

    pub fn incarnation(&self) -> Incarnation {
        Incarnation(self.incarnation.load(Ordering::Acquire))
    }

    /// One reply for each command, errors included, for a call that began at `since`.
    pub async fn send(&self, commands: &Pipeline, since: Instant) -> Outcome<Vec<Value>> {
        round_trip(&self.connection, &self.address, &self.generation, commands, since).await
    }

    /// Like `send`, and afterwards [`Self::incarnation`] is recent enough to judge the replies.
    pub async fn send_checked(
        &self,
        commands: &mut Pipeline,
        since: Instant,
    ) -> Outcome<Vec<Value>> {
        let checked = *self.checked.lock();
        if since.duration_since(checked) > CHECK_DUE {
            return self.send_with_check(commands, since).await;
        }
        let replies = self.send(commands, since).await?;
        // A slow trip may have reached the server long after the check.
        if checked.elapsed() > CHECK_LASTS {
            self.recheck(since).await?;
        }
        Ok(replies)
    }

    /// Checks a connection that has been idle, since it may have moved meanwhile.
    pub async fn keep_checked(&self) -> Outcome<()> {
        let checked = *self.checked.lock();
        if checked.elapsed() > CHECK_LASTS { Box::pin(self.recheck(checked)).await } else { Ok(()) }
    }

    /// Reads the incarnation again, unless that has been done after `since`.
    pub async fn recheck(&self, since: Instant) -> Outcome<()> {
        if *self.checked.lock() <= since {
            self.send_with_check(&mut Pipeline::new(), Instant::now()).await?;
        }
        Ok(())
    }

    async fn send_with_check(
        &self,
        commands: &mut Pipeline,
        since: Instant,
    ) -> Outcome<Vec<Value>> {
        let asked = commands.len();
        commands.cmd("INFO").arg(self.service.sections());
        if self.with_epoch {
            commands.cmd("CLUSTER").arg("INFO");
        }
        let sent = Instant::now();
        let mut replies = self.send(commands, since).await?;
        let info = Info::new(replies.get(asked).ok_or_else(fault::unexpected)?)?;
        // A proxy can move an open connection. It would then be apart from the bus or the commands.
        if self.service.run_id(info, info)? != self.run_id {
            let cause = format!("a connection to {} moved to another Redis server", self.address);
            return Err(self.generation.cut(cause));
        }
        let cluster = replies.get(asked + 1).map(Info::new).transpose()?;
        let incarnation = Incarnation::of(&self.run_id, info, cluster)?;
        let mut checked = self.checked.lock();
        if *checked <= sent {
            self.incarnation.store(incarnation.0, Ordering::Release);
            *checked = sent;
            self.cpu.lock().note(info, sent);
        }
        replies.truncate(asked);
        Ok(replies)
    }
}

async fn round_trip(
    connection: &MultiplexedConnection,
    address: &ConnectionAddr,
    generation: &Generation,
    commands: &Pipeline,
    since: Instant,
) -> Outcome<Vec<Value>> {
    let mut connection = connection.clone();
    // Pinned, or each layer around it would make room for another copy.
    let trip = pin!(connection.send_packed_commands(commands, 0, commands.len()));
    match generation.in_time(since, trip).await? {
        Ok(replies) if replies.len() == commands.len() => Ok(replies),
        Ok(_) => Err(fault::unexpected()),
        Err(error) => Err(generation.cut(fault::of_client(address, &error).to_string())),
    }
}
