//! Cached values other than rows: anything under a named key, and queries.

mod dependencies;
mod entry;
mod loader;
mod query;

pub use self::entry::Entry;
pub use self::loader::Cx;
pub use self::query::{Declared, Query, Undeclared};
