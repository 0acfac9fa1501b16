//! Who a connection acts as, and how far a replica has come.

use std::collections::BTreeMap;

use async_trait::async_trait;
use larder_core::{ErrorKind, Result};

use super::Driver;
use crate::catalog::TableName;
use crate::scope::Scope;

/// Scopes and replicas, where the database has them.
#[async_trait]
pub trait Sessions: Driver {
    /// Whether a scope changes what a connection does.
    const HAS_SCOPES: bool = false;

    /// Begins a transaction that has no snapshot yet when [`replayed`](Self::replayed) is asked in it.
    const BEGIN_ON_REPLICA: Option<&'static str> = None;

    /// Has that transaction go on in one snapshot, on the same server whatever pooler is in between.
    const KEEP_SNAPSHOT: Option<&'static str> = None;

    /// Applies a scope until the open transaction ends. Gives the role that the connection had.
    async fn enter(_connection: &mut Self::Connection, _scope: &Scope) -> Result<String> {
        Ok(String::new())
    }

    /// Until the open transaction ends.
    async fn set_role(_connection: &mut Self::Connection, _role: &str) -> Result<()> {
        Ok(())
    }

    /// A condition that holds if the snapshot may show one of these tables as empty, since it was rewritten later.
    fn is_rewritten(_tables: impl Iterator<Item = TableName>) -> Option<String> {
        None
    }

    /// Where each scope would look for a name without a schema, in order.
    async fn search_paths(
        _connection: &mut Self::Connection,
        _scopes: &[&Scope],
    ) -> Result<Vec<Vec<String>>> {
        Ok(Vec::new())
    }

    /// On the primary: a position that is past every commit which has returned.
    async fn position(_connection: &mut Self::Connection) -> Result<Position> {
        Err(ErrorKind::Setup.error("this database has no replicas"))
    }

    /// On a replica: how far its next statement will see. A set-up error says why that cannot be told.
    async fn replayed(connection: &mut Self::Connection) -> Result<Position> {
        Self::position(connection).await
    }
}

/// A place in the database's log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// What must be equal for two positions to compare, and for two servers to give the same rows. Each has a name.
    pub history: Vec<(&'static str, String)>,
    /// How far each stream of the log has come.
    pub streams: BTreeMap<String, u64>,
    /// On Postgres, the id below which a primary's commits all are, or a replica has seen every transaction end.
    pub horizon: Option<u64>,
}

impl Position {
    /// The log may end in records that nothing flushes for a long time, so the horizon counts too.
    pub fn has_reached(&self, primary: &Self) -> bool {
        self.has_log_of(primary) || primary.horizon.is_some() && self.horizon >= primary.horizon
    }

    pub fn is_past(&self, primary: &Self) -> bool {
        primary.streams.iter().any(|(stream, end)| self.streams.get(stream) > Some(end))
            || !self.has_log_of(primary) && self.horizon > primary.horizon
    }

    fn has_log_of(&self, primary: &Self) -> bool {
        primary.streams.iter().all(|(stream, end)| self.streams.get(stream) >= Some(end))
    }

    /// The name of the first part of their histories that differs.
    pub fn differs_in(&self, primary: &Self) -> Option<&'static str> {
        self.history
            .iter()
            .zip(&primary.history)
            .find(|(ours, theirs)| ours != theirs)
            .map(|(it, _)| it.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_that_has_used_more_ids_and_less_log_is_past_the_primary() {
        let at = |lsn, horizon| Position {
            streams: [(String::new(), lsn)].into(),
            horizon: Some(horizon),
            ..Position::default()
        };
        assert!(at(90, 11).has_reached(&at(100, 10)) && at(90, 11).is_past(&at(100, 10)));
        assert!(at(90, 10).has_reached(&at(100, 10)) && !at(90, 10).is_past(&at(100, 10)));
    }
}
