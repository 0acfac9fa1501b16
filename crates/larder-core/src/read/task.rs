//! What surrounds the running code: a loader, an observer, a request.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::LoadContext;
use crate::clock::{Moment, RealClock, between};
use crate::observe::{Observed, Observer};

/// Outlasts most requests, and costs a longer one only four probes a second.
pub const REQUEST_TRUST: Duration = Duration::from_millis(250);

tokio::task_local! {
    static TASK_CONTEXT: TaskContext;
}

#[derive(Clone, Default)]
pub(super) struct TaskContext {
    /// Catches the reads that a loader makes through a captured handle instead of the one it was given.
    pub loader: Option<Arc<LoadContext>>,
    pub observer: Option<Arc<Observer>>,
    pub request: Option<Arc<RequestTrust>>,
}

impl TaskContext {
    #[inline]
    pub fn current() -> Self {
        Self::with(Self::clone).unwrap_or_default()
    }

    #[inline(always)]
    pub fn with<T>(visit: impl FnOnce(&Self) -> T) -> Option<T> {
        TASK_CONTEXT.try_with(visit).ok()
    }

    #[inline]
    pub fn loader() -> Option<Arc<LoadContext>> {
        Self::with(|context| context.loader.clone())?
    }

    /// Renew-on-load: a load also answers readers that began after its own request did.
    pub fn of_load(loader: Arc<LoadContext>, makes_reads: bool) -> Self {
        let request = Self::current().request.filter(|_| makes_reads).inspect(|it| it.renew());
        Self { loader: Some(loader), observer: None, request }
    }

    pub fn around<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        TASK_CONTEXT.scope(self, future)
    }
}

/// Lets a request's reads rely on a probe that was sent before they began.
pub(super) struct RequestTrust {
    /// They must see every commit that had returned by then.
    as_of: Mutex<Instant>,
    longest: Duration,
    /// The request that this one is part of, whose own commits include those of this one.
    outer: Option<Arc<Self>>,
}

impl RequestTrust {
    /// The moment that trust must cover for a read which begins now.
    pub fn as_of(&self, clock: RealClock, now: Moment) -> Moment {
        let as_of = clock.at(*self.as_of.lock());
        if between(as_of, now) < self.longest {
            return as_of;
        }
        self.renew();
        now
    }

    fn renew(&self) {
        for request in iter::successors(Some(self), |request| request.outer.as_deref()) {
            // Locked first, so that it never moves back.
            let mut as_of = request.as_of.lock();
            *as_of = Instant::now();
        }
    }
}

/// Runs a future as one request, whose reads share one probe.
///
/// They see every commit that returned before the request began, and its own. One that returns elsewhere
/// meanwhile can be missed for 250 ms. Reads in tasks that it spawns are not part of it.
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// let products = db.repo::<Product>();
/// let job = async { larder::Result::<_>::Ok((products.get(1).await?, products.get(2).await?)) };
/// let (green, black) = larder::in_request(job).await?;
/// # Ok(()) });
/// ```
pub async fn in_request<F: Future>(future: F) -> F::Output {
    in_request_for(REQUEST_TRUST, future).await
}

/// [`in_request`], where a commit can be missed for `longest`.
pub async fn in_request_for<F: Future>(longest: Duration, future: F) -> F::Output {
    let outer = TaskContext::current();
    let request = RequestTrust { as_of: Instant::now().into(), longest, outer: outer.request };
    TaskContext { request: Some(Arc::new(request)), ..outer }.around(future).await
}

/// Has the later reads of this task's request, if it is in one, see every commit that has returned by now.
pub fn renew_request() {
    TaskContext::current().request.inspect(|request| request.renew());
}

/// Runs a future and tells where the cached reads in it were answered, and whether a commit was deferred.
///
/// Reads inside loaders and in other tasks do not count.
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// let (tea, observed) = larder::observe(db.repo::<Product>().get(1)).await;
/// assert_eq!(observed.origin(), Some(larder::Origin::Load));
/// # Ok(()) });
/// ```
pub async fn observe<F: Future>(future: F) -> (F::Output, Observed) {
    let outer = TaskContext::current();
    let observer = Arc::new(Observer { observed: Mutex::default(), outer: outer.observer });
    let output = TaskContext { observer: Some(observer.clone()), ..outer }.around(future).await;
    (output, observer.observed.lock().clone())
}

/// Tells whoever observes this task that a commit was deferred.
pub fn note_deferred_commit() {
    TaskContext::current().observer.inspect(|observer| observer.note_deferred());
}
