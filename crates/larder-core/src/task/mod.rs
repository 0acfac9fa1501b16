//! Tools for running work on tokio. They know nothing about caching.

pub mod batcher;
mod spawn_on_drop;
mod turns;
mod yield_budget;

pub use self::spawn_on_drop::SpawnOnDrop;
pub(crate) use self::yield_budget::YieldBudget;
pub use turns::Turns;
