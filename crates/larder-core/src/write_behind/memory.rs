//! The buffers of the in-process cache.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::store::Fault;
use crate::store::buffers::{BATCH_ROWS, BatchId, BufferStore, SealedBatch, Waiting, Write};

pub(super) struct Memory {
    stream: u64,
    queues: Mutex<HashMap<String, Queue>>,
}

#[derive(Default)]
struct Queue {
    batches: BTreeMap<u64, HashMap<Vec<u8>, Write>>,
    /// The number of the last batch that was sealed.
    sealed: u64,
    /// The batch of each row that is in an unsealed one.
    open: HashMap<Vec<u8>, u64>,
    rows: usize,
}

impl Memory {
    pub fn new() -> Self {
        // Not from the thread's generator, which an application may seed.
        Self { stream: RandomState::new().hash_one(()), queues: Mutex::default() }
    }

    fn with<T>(&self, buffer: &str, work: impl FnOnce(&mut Queue) -> T) -> Result<T, Fault> {
        Ok(work(self.queues.lock().entry(buffer.to_owned()).or_default()))
    }

    fn id(&self, number: u64) -> BatchId {
        BatchId { stream: self.stream, number }
    }
}

impl Queue {
    fn push(&mut self, id: &[u8], write: &Write, limit: usize) -> Option<usize> {
        if let Some(number) = self.open.get(id) {
            let earlier = self.batches.get_mut(number)?.get_mut(id)?;
            *earlier = match (&*earlier, write) {
                (Write::Add(sum), Write::Add(more)) => Write::Add(sum.checked_add(*more)?),
                _ => write.clone(),
            };
            return Some(self.rows);
        }
        if self.rows >= limit {
            return None;
        }
        let number = match self.batches.last_key_value() {
            Some((&last, rows)) if last > self.sealed && rows.len() < BATCH_ROWS => last,
            Some((&last, _)) => last + 1,
            None => self.sealed + 1,
        };
        self.batches.entry(number).or_default().insert(id.to_vec(), write.clone());
        self.open.insert(id.to_vec(), number);
        self.rows += 1;
        Some(self.rows)
    }
}

#[async_trait]
impl BufferStore for Memory {
    async fn push(
        &self,
        buffer: &str,
        id: &[u8],
        write: &Write,
        limit: usize,
    ) -> Result<Option<usize>, Fault> {
        self.with(buffer, |queue| queue.push(id, write, limit))
    }

    async fn seal(&self, buffer: &str) -> Result<Option<SealedBatch>, Fault> {
        self.with(buffer, |queue| {
            let (&number, rows) = queue.batches.first_key_value()?;
            if number > queue.sealed {
                queue.sealed = number;
                for id in rows.keys() {
                    queue.open.remove(id);
                }
            }
            Some(SealedBatch {
                id: self.id(number),
                writes: rows.clone().into_iter().collect(),
                batches: queue.batches.len(),
                rows: queue.rows,
            })
        })
    }

    async fn discard(&self, buffer: &str, batch: BatchId) -> Result<usize, Fault> {
        self.with(buffer, |queue| {
            queue.rows -= queue.batches.remove(&batch.number).map_or(0, |rows| rows.len());
            queue.rows
        })
    }

    async fn peek(&self, buffer: &str, id: &[u8]) -> Result<Waiting, Fault> {
        self.with(buffer, |queue| {
            let find =
                |number: u64| Some((self.id(number), queue.batches.get(&number)?.get(id)?.clone()));
            let sealed = find(queue.sealed);
            let open = queue.open.get(id).and_then(|&number| find(number));
            Waiting {
                any_sealed: sealed.is_some(),
                writes: sealed.into_iter().chain(open).collect(),
            }
        })
    }
}

// Not derived: it holds values.
impl std::fmt::Debug for Memory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}
