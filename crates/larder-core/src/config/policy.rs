//! How long entries live and how they are refreshed, level by level: call, declaration, cache.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, de};

use crate::config::duration;
use crate::error::{ErrorKind, Result};

/// Bounds the arithmetic on moments, and how long a forgotten key stays in Redis.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// How long entries live and how they are renewed. No policy weakens the promise.
///
/// What a policy leaves unset comes from the next level: the call, then the model or key, then
/// the cache, then the default named on each method. Durations are at most 366 days.
///
/// ```
/// # use larder::{EarlyRefresh, Policy};
/// # use std::time::Duration;
/// let policy = Policy::new()
///     .ttl(Duration::from_secs(60))
///     .early_refresh(EarlyRefresh::Before(Duration::from_secs(10)));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Policy {
    #[serde(deserialize_with = "duration::deserialize")]
    ttl: Option<Duration>,
    #[serde(deserialize_with = "duration::deserialize")]
    missing_ttl: Option<Duration>,
    jitter: Option<f64>,
    #[serde(skip)]
    expire_at: Option<SystemTime>,
    early_refresh: Option<EarlyRefresh>,
    #[serde(deserialize_with = "duration::deserialize")]
    stale_while_reloading: Option<Duration>,
    #[serde(deserialize_with = "duration::deserialize")]
    stale_if_error: Option<Duration>,
    lock: Option<bool>,
    write_through: Option<bool>,
    local_only: bool,
}

/// When a read renews an entry in the background, so that a popular one never expires.
///
/// No entry is renewed in the first half of its life.
///
/// In settings it is written as in `#[cache(..)]`: `"off"`, `"10s"` or `"probabilistic"`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum EarlyRefresh {
    /// Never.
    Off,
    /// On the first read this close to expiry.
    Before(Duration),
    /// By chance (XFetch), more likely the nearer the expiry and the slower the load. The number
    /// scales how early; 1.0 suits most.
    Probabilistic(f64),
}

impl<'de> Deserialize<'de> for EarlyRefresh {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let typed = String::deserialize(input)?;
        match typed.trim().to_lowercase().as_str() {
            "off" => Ok(Self::Off),
            "probabilistic" => Ok(Self::Probabilistic(1.0)),
            _ => duration::parse(&typed).map(Self::Before).map_err(|cause| {
                de::Error::custom(format!(
                    "expected \"off\", \"probabilistic\" or a duration, but {cause}"
                ))
            }),
        }
    }
}

impl Policy {
    /// A policy that sets nothing.
    pub const fn new() -> Self {
        Self {
            ttl: None,
            missing_ttl: None,
            jitter: None,
            expire_at: None,
            early_refresh: None,
            stale_while_reloading: None,
            stale_if_error: None,
            lock: None,
            write_through: None,
            local_only: false,
        }
    }

    /// How long an entry lives if nothing invalidates it. Zero caches nothing. Default: 5 minutes.
    pub const fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// How long "not found" lives, within the TTL. Default: 30 seconds.
    pub const fn missing_ttl(mut self, ttl: Duration) -> Self {
        self.missing_ttl = Some(ttl);
        self
    }

    /// Shortens each TTL at random by up to this share, from 0 to 1. Default: 0.1.
    pub const fn jitter(mut self, share: f64) -> Self {
        self.jitter = Some(share);
        self
    }

    /// Expires entries at this time instead of after the TTL.
    pub const fn expire_at(mut self, time: SystemTime) -> Self {
        self.expire_at = Some(time);
        self
    }

    /// Renews entries that are read near their expiry. Default: off.
    pub const fn early_refresh(mut self, when: EarlyRefresh) -> Self {
        self.early_refresh = Some(when);
        self
    }

    /// Serves an entry up to this long past its expiry while it is reloaded in the background.
    /// An invalidated entry is never served. Default: zero.
    pub const fn stale_while_reloading(mut self, age: Duration) -> Self {
        self.stale_while_reloading = Some(age);
        self
    }

    /// Serves an entry up to this long past its expiry when its load fails. An invalidated entry
    /// is never served. Default: zero.
    pub const fn stale_if_error(mut self, age: Duration) -> Self {
        self.stale_if_error = Some(age);
        self
    }

    /// Whether a miss takes a lock in Redis, so that one node loads for all. Default: true.
    pub const fn lock(mut self, lock: bool) -> Self {
        self.lock = Some(lock);
        self
    }

    /// Whether `commit()` caches the rows that it wrote before it returns. Default: false.
    pub const fn write_through(mut self, write_through: bool) -> Self {
        self.write_through = Some(write_through);
        self
    }

    /// Keeps entries out of Redis: their values, names and guards, and any value that is built from
    /// them. Each node loads for itself. Once one level turns it on, no other turns it off. Default: false.
    pub const fn local_only(mut self, local_only: bool) -> Self {
        self.local_only = local_only;
        self
    }

    /// Fills what is unset from the next level.
    #[doc(hidden)]
    pub fn or(self, next: &Self) -> Self {
        Self {
            ttl: self.ttl.or(next.ttl),
            missing_ttl: self.missing_ttl.or(next.missing_ttl),
            jitter: self.jitter.or(next.jitter),
            expire_at: self.expire_at.or(next.expire_at.filter(|_| self.ttl.is_none())),
            early_refresh: self.early_refresh.or(next.early_refresh),
            stale_while_reloading: self.stale_while_reloading.or(next.stale_while_reloading),
            stale_if_error: self.stale_if_error.or(next.stale_if_error),
            lock: self.lock.or(next.lock),
            write_through: self.write_through.or(next.write_through),
            local_only: self.local_only || next.local_only,
        }
    }

    pub(crate) fn resolve(&self) -> Result<ResolvedPolicy> {
        // Long enough to absorb repeated reads, short enough to heal a write that nothing saw.
        let ttl = bounded("ttl", self.ttl, Duration::from_secs(300))?;
        // Anyone can ask for ids that do not exist, so those answers should not pile up.
        let missing_ttl = bounded("missing_ttl", self.missing_ttl, Duration::from_secs(30))?;
        // Spreads out the expiry of entries that were filled together.
        let jitter = self.jitter.unwrap_or(0.1);
        if !(0.0..=1.0).contains(&jitter) {
            return Err(
                ErrorKind::Setup.error(format!("`jitter` must be from 0 to 1, not {jitter}"))
            );
        }
        let early_refresh = self.early_refresh.unwrap_or(EarlyRefresh::Off);
        if matches!(early_refresh, EarlyRefresh::Probabilistic(scale) if !(scale > 0.0 && scale.is_finite()))
        {
            return Err(
                ErrorKind::Setup.error("a probabilistic `early_refresh` needs a number above 0")
            );
        }
        Ok(ResolvedPolicy {
            ttl,
            missing_ttl: missing_ttl.min(ttl),
            jitter,
            expire_at: self.expire_at,
            early_refresh,
            stale_while_reloading: bounded(
                "stale_while_reloading",
                self.stale_while_reloading,
                Duration::ZERO,
            )?,
            stale_if_error: bounded("stale_if_error", self.stale_if_error, Duration::ZERO)?,
            lock: self.lock.unwrap_or(true),
            local_only: self.local_only,
        })
    }

    #[doc(hidden)]
    pub fn writes_through(&self) -> bool {
        self.write_through.unwrap_or(false)
    }

    #[doc(hidden)]
    pub fn is_local_only(&self) -> bool {
        self.local_only
    }
}

fn bounded(setting: &str, given: Option<Duration>, default: Duration) -> Result<Duration> {
    match given.unwrap_or(default) {
        duration if duration <= LONGEST => Ok(duration),
        _ => Err(ErrorKind::Setup.error(format!("`{setting}` must be at most 366 days"))),
    }
}

/// A policy with every level applied and checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResolvedPolicy {
    pub ttl: Duration,
    pub missing_ttl: Duration,
    pub jitter: f64,
    pub expire_at: Option<SystemTime>,
    pub early_refresh: EarlyRefresh,
    pub stale_while_reloading: Duration,
    pub stale_if_error: Duration,
    pub lock: bool,
    pub local_only: bool,
}

/// When a loader wants its value to expire.
#[derive(Clone, Copy, Debug)]
pub enum Expiry {
    /// This long after the load.
    After(Duration),
    /// As the policy says, but no later than this after the load.
    Within(Duration),
    /// At this time.
    At(SystemTime),
}

impl ResolvedPolicy {
    /// How long a value that has just been loaded lives.
    pub fn lifetime(&self, chosen: Option<Expiry>, missing: bool, now: SystemTime) -> Duration {
        let lifetime = match chosen.or(self.expire_at.map(Expiry::At)) {
            Some(Expiry::After(lifetime)) => lifetime,
            Some(Expiry::Within(most)) => self.lifetime(None, missing, now).min(most),
            Some(Expiry::At(time)) => time.duration_since(now).unwrap_or_default(),
            None => {
                let ttl = if missing { self.missing_ttl } else { self.ttl };
                ttl.mul_f64(1.0 - self.jitter * fastrand::f64())
            }
        };
        lifetime.min(LONGEST)
    }

    /// How long past its expiry an entry may still be of use.
    pub fn stale_window(&self) -> Duration {
        self.stale_while_reloading.max(self.stale_if_error)
    }
}
