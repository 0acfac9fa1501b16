//! Lets concurrent writes share pipelines.

use std::borrow::Cow;
use std::sync::Arc;

use larder_core::store::Fault;
use larder_core::task::batcher::{BatchHandler, Batcher, TRIP_WEIGHT};
use redis::{Arg, Cmd};
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::fault::{self, Outcome};
use crate::large::LARGE;
use crate::router::Router;
use crate::shard::{Lane, Reply};

#[derive(Clone)]
pub(crate) struct Writes(Arc<Batcher<WriteHandler>>);

struct WriteHandler(Arc<Router>, Lane);

impl Writes {
    pub fn new(router: Arc<Router>, lane: Lane) -> Self {
        Self(Batcher::new(WriteHandler(router, lane)))
    }

    /// Refuses if too much is waiting already.
    pub fn admit(&self) -> Outcome<()> {
        fault::refuse_if(self.0.is_full())
    }

    /// Runs any commands, each on the shard of its key, which the reply names.
    ///
    /// The only error replies that are left to the caller are `OOM` and `WRONGTYPE`.
    pub async fn run(&self, commands: Vec<Cmd>) -> Outcome<Vec<Reply>> {
        let mut replies = Vec::new();
        for (commands, weight) in in_trips(commands) {
            let mut more = self.0.call(commands, weight).await?;
            if replies.is_empty() { replies = more } else { replies.append(&mut more) }
        }
        Ok(replies)
    }

    /// Runs `then` after `first`, and returns the replies to both.
    pub async fn run_in_order(
        &self,
        mut first: Vec<Cmd>,
        mut then: Vec<Cmd>,
    ) -> Outcome<Vec<Reply>> {
        if !self.0.handler.0.is_cluster() {
            first.append(&mut then);
        }
        let mut replies = self.run(first).await?;
        replies.append(&mut self.run(then).await?);
        Ok(replies)
    }
}

/// Splits commands into runs of about one trip, each with its weight.
fn in_trips(commands: Vec<Cmd>) -> impl Iterator<Item = (Vec<Cmd>, usize)> {
    let mut commands = commands.into_iter();
    std::iter::from_fn(move || {
        let (mut trip, mut weight) = (Vec::with_capacity(commands.len().min(TRIP_WEIGHT)), 0);
        while weight < TRIP_WEIGHT
            && let Some(command) = commands.next()
        {
            weight += weigh(&command);
            trip.push(command);
        }
        (!trip.is_empty()).then_some((trip, weight))
    })
}

fn weigh(command: &Cmd) -> usize {
    1 + command.args_iter().len() / 8 + bytes_in(command) / 1024
}

fn bytes_in(command: &Cmd) -> usize {
    let length = |arg| if let Arg::<&[u8]>::Simple(bytes) = arg { bytes.len() } else { 0 };
    command.args_iter().map(length).sum()
}

impl BatchHandler for WriteHandler {
    type Call = Vec<Cmd>;
    type Answer = Vec<Reply>;
    type Error = Fault;

    /// So that Redis works on these while the next ones gather.
    const SEND_AT: usize = 32;

    fn runtime(&self) -> Cow<'_, Handle> {
        Cow::Borrowed(&self.0.runtime)
    }

    fn dropped() -> Fault {
        fault::shut_down()
    }

    async fn run(
        &self,
        close: impl FnOnce() -> Vec<Vec<Cmd>> + Send,
        since: Instant,
    ) -> Outcome<Vec<Vec<Reply>>> {
        let calls = close();
        let counts: Vec<usize> = calls.iter().map(Vec::len).collect();
        let commands: Vec<Cmd> = calls.into_iter().flatten().collect();
        let bytes = commands.iter().map(bytes_in).sum();
        // Invalidations have a connection of their own, and wait for nothing.
        let (_room, since) = match self.1 {
            Lane::Write if bytes >= LARGE => self.0.large_bytes.enter(bytes, since).await,
            _ => (None, since),
        };
        let replies = self.0.run(self.1, commands, since).await?;
        for Reply { value, .. } in &replies {
            if !fault::is_error(value, "OOM") && !fault::is_error(value, "WRONGTYPE") {
                fault::accepted(value)?;
            }
        }
        let mut replies = replies.into_iter();
        Ok(counts.into_iter().map(|count| replies.by_ref().take(count).collect()).collect())
    }
}
