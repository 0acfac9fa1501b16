//! The loop that takes the keys of one read through the steps, until each has its answer.

use std::sync::Arc;

use smallvec::SmallVec;

use super::stamp::Seen;
use super::{LoadContext, Mode, Read, Source};
use crate::clock::Moment;
use crate::config::ResolvedPolicy;
use crate::engine::Engine;
use crate::entry::{Entry, Keyspace, KeyspaceId, ScopeId};
use crate::error::{ErrorKind, Result};
use crate::key::KeyText;
use crate::observe::{Event, Origin, StatCounters};

/// What all the keys of one read have in common. Unlike a [`Read`], it can outlive the call.
#[derive(Clone)]
pub(super) struct Request {
    pub engine: Arc<Engine>,
    pub source: Arc<dyn Source>,
    pub policy: ResolvedPolicy,
    pub mode: Mode,
    pub scope: ScopeId,
    /// Whether neither the call nor a loader sets it apart from other reads of its keyspace.
    pub is_plain: bool,
    /// It takes no result of a load or lookup that began before then.
    pub began: Moment,
    /// It must see every commit that had returned by then.
    pub as_of: Moment,
    /// The loader that made the read.
    pub parent: Option<Arc<LoadContext>>,
    /// In a background refresh, an entry that expires before this counts as expired.
    pub must_outlive: Option<Moment>,
}

/// A key that has no answer yet.
pub(super) struct Wanted {
    /// Its position in the read.
    pub at: usize,
    pub key: KeyText,
    /// An entry that has expired but was not invalidated.
    pub expired: Option<(Arc<Entry>, Origin)>,
    /// Why it will be loaded, if it is. `None` in a background refresh, which no reader waits for.
    pub miss: Option<Event>,
    /// Whether its load should wait for one that another node has begun.
    pub waits_for_lock: bool,
    /// What its last lookup in Redis saw, if that missed.
    pub seen: Option<Arc<Seen>>,
}

impl Wanted {
    pub fn new(at: usize, key: KeyText) -> Self {
        Self { at, key, expired: None, miss: Some(Event::Absent), waits_for_lock: true, seen: None }
    }
}

pub(super) struct Answer {
    pub at: usize,
    pub entry: Arc<Entry>,
    pub origin: Origin,
    /// Whether the entry had expired.
    pub stale: bool,
}

pub(super) type Answers = SmallVec<[Answer; 1]>;

/// How far a read has come.
#[derive(Default)]
pub(super) struct Progress {
    pub answers: Answers,
    /// Answered keys to reload in the background, each with what the new entry must outlive.
    pub to_refresh: Vec<(Wanted, Moment)>,
    /// Waits for other readers' loads that passed their deadline.
    pub timeouts: u8,
}

impl Request {
    pub fn new(read: &Read<'_>, source: Arc<dyn Source>) -> Result<Self> {
        let keyspace = source.keyspace();
        Ok(Self {
            engine: read.engine.clone(),
            policy: read.engine.policy(read.policy, keyspace.policy).resolve()?,
            mode: read.mode,
            scope: read.scope,
            is_plain: read.is_plain(),
            began: read.began,
            as_of: read.as_of,
            parent: read.loader.clone(),
            must_outlive: read.loader.as_ref().and_then(|loader| loader.must_outlive),
            source,
        })
    }

    pub fn keyspace(&self) -> &Keyspace {
        self.source.keyspace()
    }

    pub fn keyspace_id(&self) -> KeyspaceId {
        self.keyspace().id_in(self.scope)
    }

    /// Whether Redis may hear of its keys.
    pub fn uses_redis(&self) -> bool {
        self.engine.uses_redis() && !self.policy.local_only && !self.source.is_local_only()
    }

    /// The name of a key's entry in Redis.
    pub fn entry_name(&self, key: &KeyText) -> String {
        let prefix = self.keyspace().prefix(self.engine.salt(), self.scope);
        [&String::from_utf8_lossy(&prefix), key.as_str()].concat()
    }

    /// Looked up each time, since a clone would write to memory that all threads share.
    pub fn with_stats<T>(&self, visit: impl FnOnce(&Arc<StatCounters>) -> T) -> T {
        self.engine.stats.with(self.keyspace().label, visit)
    }

    pub fn count(&self, event: Event) {
        self.with_stats(|stats| stats.count(event));
    }

    /// One answer for each key, in any order.
    pub async fn answer(&self, mut open: Vec<Wanted>) -> Result<Answers> {
        let mut progress =
            Progress { answers: Answers::with_capacity(open.len()), ..Progress::default() };
        let cause = self.source.uncached_because();
        if let Some(parent) = self.parent.as_ref().filter(|_| cause.is_some()) {
            parent.keep_private();
        }
        let alone = match (self.mode, cause) {
            (Mode::Bypass | Mode::Refresh, _) => Some(Event::Bypassed),
            (Mode::CachedOnly, Some(cause)) => {
                return Err(ErrorKind::NotCached.error(cause.to_owned()));
            }
            (_, cause) => cause.map(|_| Event::Uncertain),
        };
        if let Some(miss) = alone {
            Box::pin(self.load_alone(open, miss, &mut progress)).await?;
            return Ok(progress.answers);
        }
        // Recheck-joined: a key whose load began too early comes round again like any other.
        while !open.is_empty() {
            let is_cached = self.keyspace().is_cached;
            if is_cached && self.engine.local.is_some() {
                open = self.try_local(open, &mut progress).await;
            }
            let without_redis = self.without_redis(&open);
            let request = without_redis.as_deref().unwrap_or(self);
            if is_cached {
                open = request.try_remote(open, &mut progress).await;
                open = self.serve_while_reloading(open, &mut progress);
            }
            if open.is_empty() {
                break;
            }
            if self.mode == Mode::CachedOnly {
                let label = self.keyspace().label;
                return Err(ErrorKind::NotCached.error(format!("`{label}` is not cached")));
            }
            open = Box::pin(request.lead_or_join_loads(open, &mut progress)).await?;
        }
        self.refresh_in_background(progress.to_refresh);
        Ok(progress.answers)
    }

    /// The same request for keys whose loads have all been [wasted](crate::loads::WastedLoads) lately.
    fn without_redis(&self, open: &[Wanted]) -> Option<Box<Self>> {
        let now = self.engine.clock.aged(self.began);
        let skips = |it: &Wanted| self.engine.wasted.skips_redis(self.keyspace_id(), &it.key, now);
        let policy = ResolvedPolicy { local_only: true, ..self.policy };
        (!open.is_empty() && self.may_skip_redis() && open.iter().all(skips))
            .then(|| Box::new(Self { policy, ..self.clone() }))
    }

    /// A loader may count on the lock, its value needs the tokens of its parts, and an expired entry
    /// may yet be of use.
    fn may_skip_redis(&self) -> bool {
        self.mode == Mode::Aside
            && self.parent.is_none()
            && !self.source.is_loader()
            && self.policy.stale_window().is_zero()
    }

    /// Whether a valid entry is young enough to answer with.
    pub fn is_young(&self, entry: &Entry, now: Moment) -> bool {
        entry.life.expires > self.must_outlive.map_or(now, |moment| moment.max(now))
    }

    /// Answers with a valid entry, or hands the key back if the entry is too old.
    pub fn offer(
        &self,
        mut wanted: Wanted,
        entry: Arc<Entry>,
        origin: Origin,
        now: Moment,
        progress: &mut Progress,
    ) -> Option<Wanted> {
        if !self.is_young(&entry, now) {
            wanted.miss = Some(Event::Expired);
            wanted.expired = Some((entry, origin));
            return Some(wanted);
        }
        let life = entry.life;
        self.accept(&wanted, entry, origin, progress);
        if self.mode == Mode::Aside && life.is_due(self.policy.early_refresh, now) {
            progress.to_refresh.push((wanted, life.refreshed_past()));
        }
        None
    }

    pub fn accept(
        &self,
        Wanted { at, key, .. }: &Wanted,
        entry: Arc<Entry>,
        origin: Origin,
        progress: &mut Progress,
    ) {
        let (wasted, keyspace) = (&self.engine.wasted, self.keyspace_id());
        match origin {
            Origin::Local => self.with_stats(|stats| stats.local_hit()),
            Origin::Redis => self.with_stats(|stats| stats.redis_hit()),
            Origin::SharedLoad => self.count(Event::SharedLoad),
            Origin::Load if self.may_skip_redis() && !entry.stamp.is_empty() => {
                // Without a local tier, other arguments would seldom get their chance to hit.
                let is_query = self.source.is_query() && self.engine.uses_local_tier();
                wasted.note_load(keyspace, key, is_query, self.engine.clock.now());
            }
            Origin::Load => {}
        }
        if origin <= Origin::Redis {
            wasted.note_hit(keyspace, key);
        }
        progress.answers.push(Answer { at: *at, entry, origin, stale: false });
    }
}
