//! Without Redis, a process may cache only while no other uses the database.
//!
//! There are three locks. Each process holds one of two seats, if it can get one. A process that caches
//! also holds the third, and keeps asking whether the other seat is free. When it is not, the process stops
//! caching and then gives the third lock up. A newcomer sits down and waits for that lock, so by the time
//! it has started, nobody caches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use larder_core::{Disabled, Engine, ErrorKind, Result};
use sqlx::Pool;
use tokio::sync::{Notify, watch};

use crate::dialect::{Dialect, ProcessLocks, in_time};

const SEATS: [u8; 2] = [0, 1];
const CACHING: u8 = 2;

const POLL: Duration = Duration::from_millis(200);

/// A process caches for this long after it last found itself alone. So a newcomer need wait no longer
/// for one that is frozen or cut off.
const LEASE: Duration = Duration::from_secs(5);

/// After company or a lost connection, a process is alone for this long before it caches again.
/// Another may only have lost its locks, and its commits wait for them once they are this old.
const QUIET: Duration = Duration::from_secs(1);

/// What commits need to know of the polls.
pub(crate) struct Presence {
    polls: watch::Receiver<Poll>,
    wake: Arc<Notify>,
}

#[derive(Clone, Copy)]
struct Poll {
    began: Instant,
    succeeded: bool,
}

struct Poller<DB: Dialect> {
    pool: Pool<DB>,
    engine: Arc<Engine>,
    member: Option<Member>,
    /// Since when it has been alone, with no lapse.
    alone_since: Option<Instant>,
    is_first: bool,
    has_warned: bool,
}

struct Member {
    locks: Box<dyn ProcessLocks>,
    seat: Option<u8>,
    holds_caching: bool,
    /// Whether nobody has been caching at some time since it sat down.
    is_known: bool,
}

impl Presence {
    /// Returns once no other process caches. `None` if there is nothing to poll.
    pub async fn join<DB: Dialect>(pool: &Pool<DB>, engine: &Arc<Engine>) -> Option<Self> {
        let (pool, began) = (pool.clone(), Instant::now());
        let opened = DB::process_locks(&pool).await.transpose()?;
        let mut poller = Poller {
            pool,
            engine: engine.clone(),
            member: None,
            alone_since: None,
            is_first: true,
            has_warned: false,
        };
        poller.stop_caching();
        let polled = match opened {
            Ok(locks) => poller.poll(Some(Member::new(locks))).await,
            Err(error) => Err(error),
        };
        let succeeded = poller.note(polled)?;
        let ((sender, polls), wake) =
            (watch::channel(Poll { began, succeeded }), Arc::new(Notify::new()));
        engine.spawn_service(poller.run(sender, wake.clone()));
        Some(Self { polls, wake })
    }

    /// Follows a commit. Unless this process has lately shown itself, another may have begun to cache.
    pub async fn confirm(&self) {
        let (mut polls, committed) = (self.polls.clone(), Instant::now());
        let is_enough = |poll: &Poll| {
            poll.began >= committed || poll.succeeded && poll.began + QUIET > committed
        };
        if !is_enough(&polls.borrow()) {
            self.wake.notify_one();
            // Fails if the polls have ended.
            let _ = polls.wait_for(is_enough).await;
        }
    }
}

impl<DB: Dialect> Poller<DB> {
    async fn run(mut self, polls: watch::Sender<Poll>, wake: Arc<Notify>) {
        loop {
            let _ = tokio::time::timeout(POLL, wake.notified()).await;
            if self.pool.is_closed() || self.engine.status().has(Disabled::Stopped) {
                return;
            }
            let (began, member) = (Instant::now(), self.member.take());
            let polled = self.poll(member).await;
            let Some(succeeded) = self.note(polled) else { return };
            polls.send_replace(Poll { began, succeeded });
        }
    }

    /// A poll that fails drops the member, and its locks with it.
    async fn poll(&mut self, member: Option<Member>) -> Result<()> {
        let mut member = match member {
            Some(member) => member,
            None => {
                let locks = in_time(LEASE, DB::process_locks(&self.pool)).await?;
                Member::new(
                    locks.ok_or_else(|| ErrorKind::Setup.error("the database is in memory"))?,
                )
            }
        };
        let polled = self.take_turn(&mut member).await;
        if polled.is_ok() {
            self.member = Some(member);
        } else {
            self.stop_caching();
        }
        polled
    }

    async fn take_turn(&mut self, member: &mut Member) -> Result<()> {
        member.make_known().await?;
        let asked = Instant::now();
        if !in_time(LEASE, member.is_alone()).await? {
            self.stop_caching();
            self.warn(self.engine.status().uncertainty().unwrap_or_default());
            return in_time(LEASE, member.release_caching()).await;
        }
        if self.is_first || asked >= *self.alone_since.get_or_insert(Instant::now()) + QUIET {
            self.alone_since = self.alone_since.or(asked.checked_sub(QUIET));
            self.engine.stay_alone_until(asked + LEASE);
            self.has_warned = false;
        }
        Ok(())
    }

    /// Whether the poll succeeded. `None` if none ever will.
    fn note(&mut self, polled: Result<()>) -> Option<bool> {
        self.is_first = false;
        let Err(error) = polled else { return Some(true) };
        self.stop_caching();
        self.warn(&format!(
            "it cannot tell whether another process uses the database, nor make itself known to one ({error}); add `.redis(url)` to the cache, \
             or if there never is another, set `Db::builder(..).single_process(true)`"
        ));
        (!error.is_setup()).then_some(false)
    }

    fn stop_caching(&mut self) {
        self.engine.status().set(Disabled::NotAlone);
        self.alone_since = None;
    }

    fn warn(&mut self, cause: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("this node does not cache: {cause}");
        }
    }
}

/// Runs before the member's locks are released, also when the runtime shuts down.
impl<DB: Dialect> Drop for Poller<DB> {
    fn drop(&mut self) {
        self.stop_caching();
    }
}

impl Member {
    fn new(locks: Box<dyn ProcessLocks>) -> Self {
        Self { locks, seat: None, holds_caching: false, is_known: false }
    }

    /// Waits until whoever was caching has stopped, or its lease has run out.
    async fn make_known(&mut self) -> Result<()> {
        let mut seated = None;
        let began = Instant::now();
        loop {
            in_time(LEASE, self.take_locks()).await?;
            seated = seated.or(self.seat.map(|_| Instant::now()));
            if self.is_known || self.holds_caching || seated.unwrap_or(began).elapsed() > LEASE {
                self.is_known = self.seat.is_some();
                return Ok(());
            }
            tokio::time::sleep(POLL / 10).await;
        }
    }

    async fn take_locks(&mut self) -> Result<()> {
        for seat in SEATS {
            if self.seat.is_none() && self.locks.try_lock(seat).await? {
                self.seat = Some(seat);
            }
        }
        self.holds_caching = self.holds_caching || self.locks.try_lock(CACHING).await?;
        Ok(())
    }

    /// The third lock is taken first, or a newcomer could sit down and find it free in between.
    async fn is_alone(&mut self) -> Result<bool> {
        match self.seat.filter(|_| self.holds_caching) {
            Some(seat) => self.locks.is_free(1 - seat).await,
            None => Ok(false),
        }
    }

    async fn release_caching(&mut self) -> Result<()> {
        if std::mem::take(&mut self.holds_caching) {
            self.locks.unlock(CACHING).await?;
        }
        Ok(())
    }
}
