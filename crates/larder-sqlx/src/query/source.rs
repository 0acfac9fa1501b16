//! The source of one value that a loader of the application's computes.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use larder_core::codec::LoadedValue;
use larder_core::guard::Guards;
use larder_core::read::{LoadContext, Source};
use larder_core::{ErrorKind, Keyspace, Result};
use parking_lot::Mutex;

use super::dependencies::Resolved;

type Outcome = Result<Option<LoadedValue>>;
type Load = Box<dyn FnOnce(Arc<LoadContext>) -> BoxFuture<'static, Outcome> + Send>;

pub(crate) struct ValueSource {
    keyspace: Keyspace,
    guards: Guards,
    declared: Resolved,
    load: Mutex<Option<Load>>,
}

impl ValueSource {
    pub fn new<F: Future<Output = Outcome> + Send + 'static>(
        keyspace: Keyspace,
        declared: Resolved,
        load: impl FnOnce(Arc<LoadContext>) -> F + Send + 'static,
    ) -> Self {
        let load: Load = Box::new(|context| Box::pin(load(context)));
        let guards = Guards { common: declared.guards.as_slice().into(), by_key: None };
        Self { keyspace, guards, declared, load: Mutex::new(Some(load)) }
    }
}

impl Source for ValueSource {
    fn keyspace(&self) -> &Keyspace {
        &self.keyspace
    }

    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn is_loader(&self) -> bool {
        true
    }

    fn uncached_because(&self) -> Option<&str> {
        self.declared.uncached_because()
    }

    fn is_local_only(&self) -> bool {
        self.declared.is_local_only()
    }

    fn is_outdated(&self) -> bool {
        self.declared.is_outdated()
    }

    fn load(
        &self,
        _: Vec<usize>,
        context: Arc<LoadContext>,
    ) -> BoxFuture<'_, Result<Vec<Option<LoadedValue>>>> {
        let load = self.load.lock().take();
        Box::pin(async move {
            let load =
                load.ok_or_else(|| ErrorKind::Other.error("a loader was asked to run twice"))?;
            Ok(vec![load(context).await?])
        })
    }
}
