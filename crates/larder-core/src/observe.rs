use std::sync::Arc;

use parking_lot::Mutex;

use crate::read::Ambient;

/// Where the answer to a read came from, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// This process's memory.
    Local,
    /// Redis.
    Redis,
    /// A load that another read in this process ran.
    SharedLoad,
    /// A load of its own.
    Load,
}

/// What the reads inside [`observe`] did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    origin: Option<Origin>,
    stale: bool,
}

impl Observed {
    /// The farthest place that any of the reads had to go. `None` if there were none.
    pub fn origin(&self) -> Option<Origin> {
        self.origin
    }

    /// Whether an expired value was served, as a policy allowed.
    pub fn is_stale(&self) -> bool {
        self.stale
    }
}

/// Runs a future and tells where the cached reads in it were answered.
///
/// Reads inside loaders and in other tasks do not count.
///
/// ```
/// # use larder_core::{observe, Origin};
/// # async fn read_product() {}
/// # async fn handler() {
/// let (product, observed) = observe(read_product()).await;
/// let was_hit = matches!(observed.origin(), Some(Origin::Local | Origin::Redis));
/// # }
/// ```
pub async fn observe<F: Future>(future: F) -> (F::Output, Observed) {
    let outer = Ambient::current();
    let observer = Arc::new(Observer { seen: Mutex::default(), outer: outer.observer });
    let output = Ambient { observer: Some(observer.clone()), ..outer }.around(future).await;
    (output, observer.seen.lock().clone())
}

pub(crate) struct Observer {
    seen: Mutex<Observed>,
    outer: Option<Arc<Observer>>,
}

impl Observer {
    pub fn note(&self, origin: Origin, stale: bool) {
        let mut seen = self.seen.lock();
        *seen = Observed { origin: seen.origin.max(Some(origin)), stale: seen.stale || stale };
        if let Some(outer) = &self.outer {
            outer.note(origin, stale);
        }
    }
}
