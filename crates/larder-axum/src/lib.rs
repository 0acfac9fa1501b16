//! The web layer of [Larder](https://docs.rs/larder): one probe for each request, cached responses and a
//! dashboard.
//!
//! Depend on `larder`, with its feature `axum`. Only what it re-exports is covered by its compatibility promise.

// Lowest layer first. A module imports only from lower layers.

mod cause;

mod status;

mod dashboard;
mod request;
mod response;

pub use dashboard::Dashboard;
pub use request::{RequestLayer, RequestService};
pub use response::{ResponseCache, ResponseCacheLayer};
