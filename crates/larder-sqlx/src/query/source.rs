//! The source of one value that a closure computes.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use larder_core::codec::LoadedValue;
use larder_core::guard::Guards;
use larder_core::read::{LoadContext, Source};
use larder_core::{ErrorKind, Keyspace, Result};
use parking_lot::Mutex;

use super::dependencies::Resolved;
use crate::schema::Table;

type Outcome = Result<Option<LoadedValue>>;
type Load = Box<dyn FnOnce(Arc<LoadContext>) -> BoxFuture<'static, Outcome> + Send>;

pub(crate) struct ValueSource {
    keyspace: Keyspace,
    guards: Guards,
    tables: Vec<Arc<Table>>,
    uncached_because: Option<String>,
    load: Mutex<Option<Load>>,
    is_loader: bool,
}

impl ValueSource {
    /// For a closure that only runs a statement of Larder's.
    pub fn of_statement<F: Future<Output = Outcome> + Send + 'static>(
        keyspace: Keyspace,
        Resolved { guards, tables, uncached_because }: Resolved,
        load: impl FnOnce(Arc<LoadContext>) -> F + Send + 'static,
    ) -> Self {
        let load: Load = Box::new(|context| Box::pin(load(context)));
        let guards = Guards { common: guards.into(), by_key: None };
        Self {
            keyspace,
            guards,
            tables,
            uncached_because,
            load: Mutex::new(Some(load)),
            is_loader: false,
        }
    }

    /// Says that the closure runs the application's code.
    pub fn into_loader(self) -> Self {
        Self { is_loader: true, ..self }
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
        self.is_loader
    }

    fn uncached_because(&self) -> Option<&str> {
        self.uncached_because.as_deref()
    }

    fn is_outdated(&self) -> bool {
        self.tables.iter().any(|table| table.is_outdated())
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
