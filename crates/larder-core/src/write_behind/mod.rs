//! The half of write-behind that needs no database: a field's description, and its buffer.
//!
//! A write is acknowledged only once a buffer holds it. `larder-sqlx` flushes the buffers.

mod field;
mod memory;

use std::sync::Arc;

pub use self::field::{Counter, Field};
use self::memory::Memory;
use crate::engine::Engine;
use crate::store::Fault;
use crate::store::buffers::BufferStore;
pub use crate::store::buffers::{BatchId, Waiting, Write};

/// A node's way to its buffers: in Redis, or without it in memory.
#[derive(Debug)]
pub struct Buffers {
    engine: Arc<Engine>,
    memory: Arc<Memory>,
}

impl Buffers {
    /// The buffers of this engine's namespace.
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, memory: Arc::new(Memory::new()) }
    }

    /// Makes a call. [`Fault::Refused`] means that it had no effect, as while the breaker is open.
    pub async fn call<T, F>(&self, call: impl FnOnce(Arc<dyn BufferStore>) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        if !self.engine.uses_redis() {
            return call(self.memory.clone()).await;
        }
        let away = || Fault::Refused("Redis is out of reach".into());
        let session = self.engine.session().ok_or_else(away)?;
        let result = call(session.store.clone().buffers().ok_or_else(away)?).await;
        self.engine.check(&session, result.as_ref().map_err(Fault::clone));
        result
    }
}
