//! The settings of one cache, with their defaults and ranges.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::config::Policy;
use crate::config::duration;
use crate::error::{Error, ErrorKind, Result};

const MEBIBYTE: usize = 1 << 20;
const HOUR: Duration = Duration::from_secs(3600);

/// How a node knows that its local tier has heard of every commit.
///
/// Give all nodes the same setting, or reads can be stale.
///
/// It parses and deserializes from `"checked"`, `"leased"`, `"leased 10ms"` or `"bounded 1s"`.
///
/// ```
/// let builder = larder::Cache::builder("shop").freshness("leased 10ms".parse()?);
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// Never stale. A hit waits for one small round trip to Redis, which concurrent hits share.
    #[default]
    Checked,
    /// Never stale. A hit touches memory only, and each commit waits for this long.
    Leased(Duration),
    /// A hit touches memory only and commits do not wait, but a read on another node can miss a
    /// commit for this long.
    Bounded(Duration),
}

impl Freshness {
    /// [`Leased`](Self::Leased) for 5 ms, which suits a Redis less than 1 ms away.
    pub const fn leased() -> Self {
        Self::Leased(Duration::from_millis(5))
    }

    pub(crate) fn trust(self) -> Duration {
        match self {
            Self::Checked => Duration::ZERO,
            Self::Leased(trust) | Self::Bounded(trust) => trust,
        }
    }

    pub(crate) fn settle(self) -> Duration {
        match self {
            Self::Leased(lease) => lease,
            Self::Checked | Self::Bounded(_) => Duration::ZERO,
        }
    }
}

impl FromStr for Freshness {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let (name, length) =
            typed.trim().split_once(char::is_whitespace).unwrap_or((typed.trim(), ""));
        let parsed = match (name.to_lowercase().as_str(), length) {
            ("checked", "") => Ok(Self::Checked),
            ("leased", "") => Ok(Self::leased()),
            ("leased", length) => duration::parse(length).map(Self::Leased),
            ("bounded", length) if !length.is_empty() => duration::parse(length).map(Self::Bounded),
            _ => Err(format!(
                r#"{typed:?} is none of "checked", "leased", "leased 10ms" and "bounded 1s""#
            )),
        };
        parsed.map_err(|cause| ErrorKind::Setup.error(cause))
    }
}

impl<'de> Deserialize<'de> for Freshness {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(de::Error::custom)
    }
}

/// What the cache's builder collects.
#[derive(Clone, Debug)]
pub struct EngineSettings {
    /// Keeps this cache apart from others in the same Redis.
    pub namespace: String,
    /// Whether Redis gets a hash in place of each name that can hold values.
    pub hash_keys: bool,
    /// See [`Freshness`].
    pub freshness: Freshness,
    /// The last level of every [`Policy`].
    pub policy: Policy,
    /// Bytes for the local tier. Zero turns it off.
    pub local_capacity: usize,
    /// A value that holds more memory than this is returned uncached.
    pub max_value_size: usize,
    /// Loads that run at once on this node.
    pub max_loads: usize,
    /// How long a load keeps renewing its lock.
    pub lock_time: Duration,
    /// How long a read waits for a load that is not its own, or for its turn to load.
    pub load_wait: Duration,
    /// The pause between two flushes of a write-behind column.
    pub flush_interval: Duration,
    /// The rows that may wait in the buffer of one write-behind column.
    pub max_buffered_rows: usize,
}

impl EngineSettings {
    /// The defaults.
    pub fn new(namespace: String) -> Self {
        Self {
            namespace,
            hash_keys: false,
            freshness: Freshness::Checked,
            policy: Policy::new(),
            // About 130,000 typical rows, and little beside a web server's own memory.
            local_capacity: 128 * MEBIBYTE,
            // Several times a large page. More would hold up everyone who shares the connection.
            max_value_size: 4 * MEBIBYTE,
            // Above the size of most pools, so it binds only when misses pile up.
            max_loads: 128,
            // Outlasts nearly every query, yet a load that hangs is not waited for long.
            lock_time: Duration::from_secs(3),
            // Half of sqlx's default wait for a connection.
            load_wait: Duration::from_secs(15),
            // Little to lose, and a hot row still takes one write in place of thousands.
            flush_interval: Duration::from_secs(1),
            // Far more rows than a database writes in one interval.
            max_buffered_rows: 100_000,
        }
    }

    /// Refuses a setting that cannot work, by name.
    pub fn check(&self) -> Result<()> {
        let refuse = |message: String| Err(ErrorKind::Setup.error(message));
        let namespace = &self.namespace;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if !(1..=64).contains(&namespace.len()) || !namespace.chars().all(is_plain) {
            return refuse(format!(
                "the namespace {namespace:?} must be 1 to 64 ASCII letters, digits, `_`, `-` or `.`"
            ));
        }
        if self.freshness.trust() > HOUR {
            return refuse("`freshness` must last at most an hour".into());
        }
        check_duration("lock_time", self.lock_time)?;
        check_duration("load_wait", self.load_wait)?;
        check_duration("flush_interval", self.flush_interval)?;
        let sizes = [
            ("max_loads", self.max_loads, 1 << 20),
            ("max_buffered_rows", self.max_buffered_rows, 10_000_000),
            ("max_value_size", self.max_value_size, 256 * MEBIBYTE),
        ];
        for (name, size, most) in sizes {
            if !(1..=most).contains(&size) {
                return refuse(format!("`{name}` must be from 1 to {most}, not {size}"));
            }
        }
        self.policy.resolve().map(drop)
    }
}

/// Refuses a duration outside the range that all such settings share.
pub fn check_duration(name: &str, duration: Duration) -> Result<()> {
    if (Duration::from_millis(1)..=HOUR).contains(&duration) {
        return Ok(());
    }
    Err(ErrorKind::Setup
        .error(format!("`{name}` must be from a millisecond to an hour, not {duration:?}")))
}
