//! What users can set: the settings of a cache, and the policies of its entries.
//!
//! Only bounded freshness weakens the promise. Every other setting changes what is cached and for
//! how long, never whether a commit is seen.

pub mod duration;
mod policy;
mod settings;

pub(crate) use self::policy::ResolvedPolicy;
pub use self::policy::{EarlyRefresh, Expiry, Policy};
pub use self::settings::{EngineSettings, Freshness, check_duration};
