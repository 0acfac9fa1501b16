//! Loads on read replicas.
//!
//! Replayed-first: after its stamp, a load reads the primary's position, and then asks the very connection that it
//! will use whether that has replayed so far. Each commit that the replica lacks is then one that has yet to
//! delete its guards.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use larder_core::task::Turns;
use larder_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use sqlx::Pool;
use tokio::time::{Instant, sleep, timeout};

use crate::dialect::{Dialect, Pooled, Position, without_values};
use crate::scope::Scope;

/// How long a load waits for a connection that has caught up.
const PATIENCE: Duration = Duration::from_millis(100);

/// A load that takes longer is begun on the primary too, and the first answer counts.
const SLOW: Duration = Duration::from_secs(1);

/// How long loads pass over a replica that has failed one, so that they do not each wait for it.
const REST: Duration = Duration::from_millis(500);

pub(crate) struct Replicas<DB: Dialect> {
    primary: Pool<DB>,
    replicas: Vec<Replica<DB>>,
    begin: &'static str,
    next: AtomicUsize,
    turns: Turns,
    /// The last that was read.
    position: Mutex<Position>,
    loads: AtomicU64,
}

struct Replica<DB: Dialect> {
    pool: Pool<DB>,
    /// Its place among those that were given, from 1. A URL may hold a password.
    number: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rests_until: Option<Instant>,
    /// Why its last load went to the primary.
    cause: Option<String>,
    /// The last cause that was logged.
    logged: Option<String>,
}

impl<DB: Dialect> Replicas<DB> {
    pub fn new(primary: &Pool<DB>, pools: Vec<Pool<DB>>) -> Result<Option<Self>> {
        if pools.is_empty() {
            return Ok(None);
        }
        let none =
            || ErrorKind::Setup.error(format!("{} has no replicas; drop `replica(..)`", DB::NAME));
        let replica = |(pool, number)| Replica { pool, number, state: Mutex::default() };
        let (next, turns, position, loads) = Default::default();
        Ok(Some(Self {
            primary: primary.clone(),
            replicas: pools.into_iter().zip(1..).map(replica).collect(),
            begin: DB::BEGIN_ON_REPLICA.ok_or_else(none)?,
            next,
            turns,
            position,
            loads,
        }))
    }

    /// How many loads they have answered, and why some are passed over.
    pub fn report(&self) -> (u64, Vec<String>) {
        let causes = self.replicas.iter().filter_map(|replica| replica.state.lock().cause.clone());
        (self.loads.load(Relaxed), causes.collect())
    }

    pub fn has_usable(&self) -> bool {
        self.replicas.iter().any(Replica::is_usable)
    }

    /// Runs `load` on a replica that has every commit which has returned by now, or else gives `on_primary`.
    pub async fn load<T, F: Future<Output = Result<T>>>(
        &self,
        (scope, in_snapshot): (Option<&Scope>, bool),
        load: impl FnOnce(Pooled<DB>) -> F,
        on_primary: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let first = self.next.fetch_add(1, Relaxed) % self.replicas.len();
        let in_turn = self.replicas[first..].iter().chain(&self.replicas[..first]);
        let Some(replica) = in_turn.into_iter().find(|it| it.is_usable()) else {
            return on_primary.await;
        };
        let connection = match self.connect(replica).await {
            Ok(connection) => connection,
            Err(error) => {
                replica.rest(&error);
                return on_primary.await;
            }
        };
        let mut on_replica = pin!(async {
            let mut connection = connection;
            if let Some(script) = DB::KEEP_SNAPSHOT.filter(|_| in_snapshot) {
                DB::script(&mut connection, script.to_owned()).await?;
            }
            let loaded = load(connection.enter(scope).await?).await?;
            self.loads.fetch_add(1, Relaxed);
            replica.state.lock().cause = None;
            Ok::<T, Error>(loaded)
        });
        match timeout(SLOW, &mut on_replica).await {
            Ok(Ok(loaded)) => Ok(loaded),
            // If the statement is at fault, the primary says so too.
            Ok(Err(_)) => on_primary.await,
            Err(_) => tokio::select! {
                Ok(loaded) = on_replica => Ok(loaded),
                loaded = on_primary => {
                    replica.rest(&ErrorKind::Overloaded.error(format!("a load took over {SLOW:?} on it")));
                    loaded
                }
            },
        }
    }

    async fn connect(&self, replica: &Replica<DB>) -> Result<Pooled<DB>> {
        let target = self.primary_position().await?;
        let late = |_| {
            ErrorKind::Overloaded
                .error(format!("it did not connect and catch up within {PATIENCE:?}"))
        };
        let (connection, replayed) =
            timeout(PATIENCE, self.catch_up(replica, &target)).await.map_err(late)??;
        // GTIDs name no cluster, and two timelines can have one number. No true replica is ahead of its primary.
        if replayed.is_past(&target) && replayed.is_past(&self.primary_position().await?) {
            return connection.release(Err(
                ErrorKind::Setup.error("it is ahead of the primary, so it follows another")
            ));
        }
        Ok(connection)
    }

    /// In a transaction, which keeps a pooler from changing servers.
    async fn catch_up(
        &self,
        replica: &Replica<DB>,
        target: &Position,
    ) -> Result<(Pooled<DB>, Position)> {
        let (mut connection, began) =
            (Pooled::begin(&replica.pool, self.begin).await?, Instant::now());
        loop {
            let replayed = DB::replayed(&mut connection).await?;
            if let Some(part) = replayed.differs_in(target) {
                return connection.release(Err(
                    ErrorKind::Setup.error(format!("its {part} is not the primary's"))
                ));
            } else if replayed.has_reached(target) {
                return Ok((connection, replayed));
            }
            sleep(began.elapsed() / 2).await;
        }
    }

    /// From a read that began after this call did. Loads that wait together share one.
    async fn primary_position(&self) -> Result<Position> {
        let read = async {
            let mut connection = Pooled::acquire(&self.primary).await?;
            let position = DB::position(&mut connection).await;
            *self.position.lock() = connection.release(position)?;
            Ok::<(), Error>(())
        };
        // A primary that is down must fail the loads that wait all at once, and not in turn.
        let late = |_| ErrorKind::Overloaded.error("the primary did not tell its position in time");
        timeout(SLOW, self.turns.take(read)).await.map_err(late)??;
        Ok(self.position.lock().clone())
    }
}

impl<DB: Dialect> Replica<DB> {
    fn is_usable(&self) -> bool {
        self.state.lock().rests_until.is_none_or(|until| until <= Instant::now())
    }

    fn rest(&self, error: &Error) {
        let cause = format!("replica {} is passed over: {}", self.number, without_values(error));
        let mut state = self.state.lock();
        if state.logged.as_ref() != Some(&cause) {
            tracing::warn!("{cause}");
        }
        *state = State {
            rests_until: Some(Instant::now() + REST),
            cause: Some(cause.clone()),
            logged: Some(cause),
        };
    }
}
