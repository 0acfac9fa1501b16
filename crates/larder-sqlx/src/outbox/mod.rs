//! The outbox: a table of what has been committed and perhaps not yet invalidated.

mod cursor;
mod record;
mod relay;
mod removal;
mod scan;
mod tables;
mod tracker;

pub use self::record::Record;
pub(crate) use self::record::{
    FORMAT, RECORD_COLUMNS, guards_payload, insert_guards, push_insert_guards, with_ids,
};
pub(crate) use self::relay::Relay;
pub use self::tables::migrate;
pub(crate) use self::tables::{Tables, run_setup};

/// From 1,000 on, MariaDB makes a join of the list, which may scan the table.
pub(crate) const IDS_PER_STATEMENT: usize = 512;
