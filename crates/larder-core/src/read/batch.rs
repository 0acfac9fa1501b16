//! The steps of a read that the fast path did not answer.

use std::sync::Arc;

use super::scope::Scope;
use super::{Mode, Read, Source};
use crate::clock::Moment;
use crate::engine::Engine;
use crate::entry::Entry;
use crate::error::{ErrorKind, Result};
use crate::key::KeyText;
use crate::observe::Origin;
use crate::policy::Rules;
use crate::space::Space;
use crate::stats::{Event, Tally};

/// What all the keys of one read have in common.
#[derive(Clone)]
pub(super) struct Batch {
    pub engine: Arc<Engine>,
    pub source: Arc<dyn Source>,
    pub rules: Rules,
    pub tally: Arc<Tally>,
    pub mode: Mode,
    /// The loader that made the read.
    pub parent: Option<Arc<Scope>>,
    /// In a renewal, an entry that expires before this counts as expired.
    pub must_outlive: Option<Moment>,
}

/// A key that has no answer yet.
pub(super) struct Wanted {
    /// Its position in the read.
    pub at: usize,
    pub key: KeyText,
    /// An entry that has expired but was not invalidated.
    pub expired: Option<(Arc<Entry>, Origin)>,
    /// Why it will be loaded, if it is. `None` in a renewal, which no reader waits for.
    pub miss: Option<Event>,
    /// Whether Redis has just been asked, so that the first round need not.
    pub miss_in_redis: bool,
    /// Whether its load should wait for one that another node has begun.
    pub waits_for_lock: bool,
}

impl Wanted {
    pub fn new(at: usize, key: KeyText) -> Self {
        let miss = Some(Event::Absent);
        Self { at, key, expired: None, miss, miss_in_redis: false, waits_for_lock: true }
    }
}

pub(super) struct Answer {
    pub at: usize,
    pub entry: Arc<Entry>,
    pub origin: Origin,
    pub stale: bool,
}

/// How far a read has come.
#[derive(Default)]
pub(super) struct Progress {
    pub answers: Vec<Answer>,
    /// Answered keys to reload in the background, each with what the new entry must outlive.
    pub to_renew: Vec<(Wanted, Moment)>,
    /// Waits for other readers' loads that passed their deadline.
    pub timeouts: u8,
}

impl Batch {
    pub fn new(read: &Read<'_>, source: Arc<dyn Source>) -> Result<Self> {
        let space = source.space();
        Ok(Self {
            engine: read.engine.clone(),
            rules: read.engine.policy(read.policy, &space.policy).rules()?,
            tally: read.engine.tallies.of(space.label),
            mode: read.mode,
            parent: read.scope.clone(),
            must_outlive: read.scope.as_ref().and_then(|scope| scope.must_outlive),
            source,
        })
    }

    pub fn space(&self) -> &Space {
        self.source.space()
    }

    /// One answer for each key, in any order.
    pub async fn answer(&self, mut open: Vec<Wanted>, began: Moment) -> Result<Vec<Answer>> {
        let mut progress =
            Progress { answers: Vec::with_capacity(open.len()), ..Progress::default() };
        if matches!(self.mode, Mode::Bypass | Mode::Refresh) {
            Box::pin(self.load_alone(open, &mut progress)).await?;
            return Ok(progress.answers);
        }
        // Recheck-joined: a key whose load began too early comes round again like any other.
        while !open.is_empty() {
            if self.space().is_cached {
                open = self.try_local(open, began, &mut progress).await;
                open = self.share_lookups(open, began, &mut progress).await;
                open = self.serve_while_reloading(open, &mut progress);
            }
            if open.is_empty() {
                break;
            }
            if self.mode == Mode::CachedOnly {
                return Err(
                    ErrorKind::NotCached.error(format!("`{}` is not cached", self.space().label))
                );
            }
            open = Box::pin(self.share_loads(open, began, &mut progress)).await?;
        }
        self.renew(progress.to_renew);
        Ok(progress.answers)
    }

    /// Whether a valid entry is young enough to answer with.
    pub fn is_fresh(&self, entry: &Entry, now: Moment) -> bool {
        entry.life.expires > self.must_outlive.map_or(now, |moment| moment.max(now))
    }

    pub fn accept(&self, at: usize, entry: Arc<Entry>, origin: Origin, progress: &mut Progress) {
        match origin {
            Origin::Local => self.tally.local_hit(),
            Origin::Redis => self.tally.redis_hits(1),
            Origin::SharedLoad => self.tally.count(Event::SharedLoad),
            Origin::Load => {}
        }
        progress.answers.push(Answer { at, entry, origin, stale: false });
    }

    /// Puts an entry in the local tier, unless it is dead already and might replace a live one.
    pub fn keep_locally(&self, key: &KeyText, entry: &Arc<Entry>) {
        if let Some(local) = &self.engine.local
            && self.engine.counters.match_stamp(&entry.stamp)
        {
            // Only the whole read path tells the caller of stale parts.
            let carefree_until = match entry.has_stale_parts {
                true => Moment::MIN,
                false => entry.life.earliest_renewal(self.rules.early_refresh),
            };
            local.insert(self.space(), key, entry.clone(), carefree_until, self.tally.clone());
        }
    }
}
