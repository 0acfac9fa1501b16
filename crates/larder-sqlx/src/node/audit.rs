//! The auditor. It samples the application's own reads, so it checks what users are being served,
//! rows that no longer exist and cached absences included.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use futures_util::future::BoxFuture;
use larder_core::read::{AuditOutcome, Source};
use larder_core::{ErrorKind, KeyText, Result};
use tokio::sync::Semaphore;

use super::{Client, Invalidations};
use crate::dialect::Dialect;
use crate::dialect::without_values;

/// The promised second for a late invalidation, and as much again.
const GRACE: Duration = Duration::from_secs(2);

/// A sample is one of the next so many lookups, or a handler's first would always be the one.
const SPREAD: u32 = 8;

const MOST_PER_SECOND: u32 = 1_000;

/// While this many comparisons are unfinished, samples are dropped.
const MOST_AT_ONCE: usize = 32;

/// Compares a sample of cached rows, index values and queries with the database, to find writes that
/// Larder does not see. A mismatch is logged and counted, and its tables are invalidated.
///
/// Give it to [`DbBuilder::audit`](crate::DbBuilder::audit).
///
/// ```
/// let audit = larder::Audit::per_second(5)
///     .on_mismatch(|wrong| eprintln!("{} {} was stale", wrong.cache, wrong.key));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Audit {
    per_second: u32,
    on_mismatch: Option<Arc<dyn Fn(Mismatch) + Send + Sync>>,
}

/// A cached entry that differed from the database.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The model, index or query, such as `Product`, `Product.by_sku` or `query.5c1e0d27`.
    pub cache: &'static str,
    /// The id, the indexed value or the arguments, as they are spelled in the entry's name.
    pub key: String,
}

impl Audit {
    /// Makes at most this many comparisons a second, from 1 to 1,000. Each is one query.
    pub fn per_second(comparisons: u32) -> Self {
        Self { per_second: comparisons, on_mismatch: None }
    }

    /// Calls this for each mismatch, once it has been repaired.
    pub fn on_mismatch(mut self, report: impl Fn(Mismatch) + Send + Sync + 'static) -> Self {
        self.on_mismatch = Some(Arc::new(report));
        self
    }
}

impl fmt::Debug for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Audit").field("per_second", &self.per_second).finish_non_exhaustive()
    }
}

pub(crate) struct Auditor {
    settings: Audit,
    /// Lookups until the next sample. Zero while none is wanted.
    countdown: AtomicU32,
    room: Arc<Semaphore>,
    compared: AtomicU64,
    mismatches: AtomicU64,
}

impl Auditor {
    pub fn new(settings: Audit) -> Result<Self> {
        if !(1..=MOST_PER_SECOND).contains(&settings.per_second) {
            let given = settings.per_second;
            return Err(ErrorKind::Setup.error(format!(
                "`Audit::per_second` must be from 1 to {MOST_PER_SECOND}, not {given}"
            )));
        }
        let (countdown, compared, mismatches) = Default::default();
        Ok(Self {
            settings,
            countdown,
            room: Arc::new(Semaphore::new(MOST_AT_ONCE)),
            compared,
            mismatches,
        })
    }

    /// How many entries were compared, and how many of them were wrong.
    pub fn counts(&self) -> (u64, u64) {
        (self.compared.load(Relaxed), self.mismatches.load(Relaxed))
    }
}

impl<DB: Dialect> Client<DB> {
    pub fn start_auditor(&self) {
        let Some(auditor) = &self.node.auditor else { return };
        self.every(Duration::from_secs(1) / auditor.settings.per_second, |client| {
            if let Some(auditor) = &client.node.auditor {
                let _ = auditor.countdown.compare_exchange(
                    0,
                    fastrand::u32(1..=SPREAD),
                    Relaxed,
                    Relaxed,
                );
            }
        });
    }

    /// Whether the lookup that asks is the next sample.
    #[inline]
    pub fn audit_is_due(&self) -> bool {
        let count_down = |auditor: &Auditor| {
            auditor.countdown.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
        };
        self.node.auditor.as_ref().is_some_and(|auditor| count_down(auditor) == Ok(1))
    }

    /// `repair` names the tables of the source.
    pub fn audit(
        &self,
        cache: &'static str,
        key: KeyText,
        source: BoxFuture<'static, Result<Arc<dyn Source>>>,
        repair: Invalidations,
    ) {
        let room = self
            .node
            .auditor
            .as_ref()
            .and_then(|auditor| auditor.room.clone().try_acquire_owned().ok());
        let Some(room) = room else { return };
        let client = self.plain();
        self.node.engine.spawn_service(async move {
            let _room = room;
            if let Err(error) = client.compare(cache, &key, source, repair).await {
                tracing::debug!(
                    cache,
                    error = without_values(&error),
                    "the auditor could not finish a comparison"
                );
            }
        });
    }

    async fn compare(
        &self,
        cache: &'static str,
        key: &KeyText,
        source: BoxFuture<'static, Result<Arc<dyn Source>>>,
        repair: Invalidations,
    ) -> Result<()> {
        let Some(auditor) = &self.node.auditor else { return Ok(()) };
        let outcome = self.read().audit(source.await?, key, GRACE).await?;
        auditor.compared.fetch_add(u64::from(outcome != AuditOutcome::Inconclusive), Relaxed);
        if outcome == AuditOutcome::Differs {
            tracing::error!(
                cache,
                "a cached entry differs from the database: some write to its table goes unseen"
            );
            auditor.mismatches.fetch_add(1, Relaxed);
            metrics::counter!("larder_audit_mismatches_total", "namespace" => self.node.engine.label(), "cache" => cache).increment(1);
            // Whatever changed this row unseen has probably changed others.
            self.invalidate_now(repair).await?;
            if let Some(report) = &auditor.settings.on_mismatch {
                report(Mismatch { cache, key: key.joined_parts().to_owned() });
            }
        }
        Ok(())
    }
}
