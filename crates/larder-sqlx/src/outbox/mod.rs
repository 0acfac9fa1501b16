//! The outbox: a table of what has been committed and perhaps not yet invalidated.
//!
//! A row may be removed only after Redis has acknowledged the delete of its guards. Invalidating one
//! twice does no harm, so every node's relay follows the whole table, with no coordination.

mod cursor;
mod drain;
mod relay;
mod removal;
mod scan;
mod tables;
mod tracker;

pub(crate) use self::relay::Relay;
pub(crate) use self::tables::{Owner, Tables, run_setup};
pub use self::tables::{migrate, upgrade};
