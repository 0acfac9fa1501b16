//! Invalidates all that the outbox holds, without waiting for its writers.

use std::fmt;

use larder_core::guard::Guard;
use larder_core::{Disabled, Error, ErrorKind, Result};

use super::Relay;
use super::relay::Job;
use super::scan::PAGE;
use crate::dialect::Dialect;

#[derive(Debug)]
struct Undelivered;

impl<DB: Dialect> Relay<DB> {
    /// Invalidates what had been committed to the outbox before this call. False if Redis is out of reach,
    /// and then this node does not cache until it has drained.
    pub async fn catch_up(&self) -> Result<bool> {
        // Asked in its turn, so that an outage does not have each caller read the outbox in vain.
        let drain = async {
            match self.engine.can_invalidate() {
                true => self.run(Job::Drain).await,
                false => Err(Error::other(Undelivered)),
            }
        };
        match self.turns.take(drain).await {
            Err(error) if error.downcast_ref::<Undelivered>().is_some() => Ok(false),
            Ok(()) if self.engine.status().has(Disabled::Stopped) => Err(ErrorKind::Setup
                .error("this node has shut down or been taken over, so it cannot catch up")),
            drained => drained.map(|()| true),
        }
    }

    /// In two passes, since a row may be replaced before the first has read it: by a node that
    /// collapses a backlog, or on SQLite by a commit that takes it over.
    pub(super) async fn drain(&self, connection: &mut DB::Connection) -> Result<()> {
        for _ in 0..2 {
            let ids = self.page(connection).await?;
            if !self.is_owner(connection).await? {
                break;
            }
            if ids.len() == PAGE {
                return self.invalidate(&[Guard::namespace()]).await;
            }
            let unfinished = self.tracker.lock().unfinished(&ids);
            if unfinished.is_empty() {
                break;
            }
            self.invalidate(&self.guards_in(connection, &unfinished).await?).await?;
            self.finish(unfinished);
        }
        Ok(())
    }

    async fn invalidate(&self, guards: &[Guard]) -> Result<()> {
        if self.engine.try_invalidate(guards).await {
            Ok(())
        } else {
            Err(Error::other(Undelivered))
        }
    }
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Redis did not acknowledge an invalidation")
    }
}

impl std::error::Error for Undelivered {}
