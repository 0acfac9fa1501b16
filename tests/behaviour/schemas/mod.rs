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
mod site;
mod sizes;
mod tables;
mod triggers;
