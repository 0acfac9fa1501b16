//! The schemas and types that applications already have.

mod batches;
mod cascades;
mod catalogue;
mod collations;
mod contention;
mod fields;
mod key_types;
mod migrations;
mod poolers;
mod random;
pub mod site;
mod sizes;
mod skipped_rows;
mod tables;
mod triggers;
