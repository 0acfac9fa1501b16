//! What a piece of SQL reads, writes and calls, for [Larder](https://docs.rs/larder).
//!
//! Text goes in and facts come out: nothing here knows a database. A list may hold too much, and never
//! too little unless it says so.
//!
//! Depend on `larder`. Only what it re-exports is covered by its compatibility promise.

mod tokens;

mod mentions;
mod write;

mod effects;

pub mod analysis;

pub use effects::Effects;
pub use mentions::Mentions;
pub use tokens::{Dialect, Name};
pub use write::Write;
