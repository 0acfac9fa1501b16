//! Keeps the loads of one node in bounds: one for each key, few at once, and a pause after failures.
//!
//! All of this only saves work. The read path decides whether a result may be used.

mod backoff;
mod limiter;
mod single_flight;
mod wasted;

pub(crate) use self::backoff::RefreshBackoff;
pub(crate) use self::limiter::{LoadKind, LoadLimiter, Permit};
pub(crate) use self::single_flight::{Flight, Leader, SingleFlight};
pub(crate) use self::wasted::WastedLoads;
