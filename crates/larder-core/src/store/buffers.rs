//! What write-behind needs from a store: for each column, a queue of batches.
//!
//! A batch has its id from its first write, so a copy that a snapshot brings back has that id too.
//! Once it is sealed it never changes.

use async_trait::async_trait;

use super::Fault;

/// The rows of one batch, and so of one transaction. It holds their locks until it commits.
pub const BATCH_ROWS: usize = 256;

/// What waits to be done to one column of one row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Adds to a counter.
    Add(i64),
    /// Replaces the value.
    Set {
        /// Microseconds since 1970 on the writer's clock.
        at: i64,
        /// The encoded value.
        value: Vec<u8>,
    },
}

/// Names a batch for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchId {
    /// Random, and new whenever the buffer may have forgotten or gone back.
    pub stream: u64,
    /// Rises within a stream.
    pub number: u64,
}

/// The oldest batch of a buffer.
#[derive(Debug)]
pub struct SealedBatch {
    /// Its id.
    pub id: BatchId,
    /// Each encoded id with its write, in no order.
    pub writes: Vec<(Vec<u8>, Write)>,
    /// How many batches wait, with this one.
    pub batches: usize,
    /// How many rows they hold.
    pub rows: usize,
}

/// What a buffer holds for one row.
#[derive(Debug, Default)]
pub struct Waiting {
    /// The writes, oldest first.
    pub writes: Vec<(BatchId, Write)>,
    /// Whether one of them is sealed, and so may have been applied.
    pub any_sealed: bool,
}

/// The buffers of one namespace. Each call is atomic.
#[async_trait]
pub trait BufferStore: Send + Sync {
    /// Merges a write into the row's unsealed batch, or else the newest. Returns how many rows
    /// wait, or `None` if that would pass `limit` or the sum would overflow.
    async fn push(
        &self,
        buffer: &str,
        id: &[u8],
        write: &Write,
        limit: usize,
    ) -> Result<Option<usize>, Fault>;

    /// Seals the oldest batch and returns a copy.
    async fn seal(&self, buffer: &str) -> Result<Option<SealedBatch>, Fault>;

    /// Drops this batch if it is still the oldest. Returns how many rows wait.
    async fn discard(&self, buffer: &str, batch: BatchId) -> Result<usize, Fault>;

    /// What waits for one row.
    async fn peek(&self, buffer: &str, id: &[u8]) -> Result<Waiting, Fault>;
}
