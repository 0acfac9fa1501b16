//! Write-behind: counters and last-write-wins columns whose writes gather in a buffer.
//!
//! A batch leaves its buffer only after the commit that applies it has been invalidated, and that commit
//! records the batch's id, so each is applied exactly once. Each column has a buffer and a flusher of its
//! own, so a node touches only the buffers of the columns that it knows.

mod apply;
mod column;
mod flush;
mod ledger;
mod pending;
mod rejection;
mod write;

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, Once};

use larder_core::write_behind::{BatchId, Buffers};
use larder_core::{Engine, ErrorKind, Result};
use tokio::sync::{Mutex, OnceCell, RwLock};

use self::column::Column;
pub use self::column::{BufferedField, Register, Unsupported, dialects};
use self::ledger::Ledger;
pub(crate) use self::rejection::OnRejected;
pub use self::rejection::RejectedWrite;
use crate::dialect::Dialect;
use crate::dialect::Pooled;
use crate::node::Client;

/// Write-behind on one node.
pub(crate) struct WriteBehind<'a, DB: Dialect> {
    client: &'a Client<DB>,
    state: &'a State<DB>,
}

/// What the node keeps for it.
pub(crate) struct State<DB: Dialect> {
    store: Buffers,
    /// One for each field. Two models of a table may have the same buffer.
    buffers: HashMap<Address, Buffer<DB>>,
    ledger: OnceCell<Ledger>,
    /// Held while a write is on its way to a buffer, so that the last flush misses none.
    is_closed: RwLock<bool>,
    /// The time of this node's last `set`.
    clock: AtomicI64,
    on_rejected: Option<OnRejected>,
    rejected: AtomicU64,
}

/// Where the description of a field is.
type Address = usize;

/// What this node knows of one buffer.
struct Buffer<DB: Dialect> {
    column: &'static dyn Column<DB>,
    name: String,
    /// Rises when there may be something to flush.
    changes: AtomicU64,
    /// What `changes` was before the last complete flush. Held during a flush, to save work.
    flushed: Mutex<u64>,
    /// The rows that waited when this node last heard.
    rows: AtomicUsize,
    /// The last batch that this node could not read, and how often it tried.
    tries: parking_lot::Mutex<Option<(BatchId, u32)>>,
    /// Warns that a write could not be buffered, since serde might alter it.
    bypassed: Once,
}

impl<DB: Dialect> State<DB> {
    pub fn new(engine: Arc<Engine>, on_rejected: Option<OnRejected>) -> Self {
        let buffers = column::all::<DB>().into_iter().map(|column| {
            let (changes, flushed, rows, tries) = Default::default();
            let name = column.buffer_name();
            (
                address(column),
                Buffer { column, name, changes, flushed, rows, tries, bypassed: Once::new() },
            )
        });
        let (ledger, is_closed, clock, rejected) = Default::default();
        Self {
            store: Buffers::new(engine),
            buffers: buffers.collect(),
            ledger,
            is_closed,
            clock,
            on_rejected,
            rejected,
        }
    }
}

impl<'a, DB: Dialect> WriteBehind<'a, DB> {
    pub fn of(client: &'a Client<DB>) -> Result<Self> {
        let missing = || ErrorKind::Setup.error("this `Db` was built without write-behind");
        Ok(Self { client, state: client.node.write_behind.downcast_ref().ok_or_else(missing)? })
    }

    /// How many rows wait, and how many writes this node has seen rejected.
    pub fn counts(&self) -> (usize, u64) {
        let mut rows = HashMap::new();
        for buffer in self.state.buffers.values() {
            let most = rows.entry(&buffer.name).or_default();
            *most = buffer.rows.load(Relaxed).max(*most);
        }
        (rows.values().sum(), self.state.rejected.load(Relaxed))
    }

    fn buffer(&self, column: &'static dyn Column<DB>) -> Result<&'a Buffer<DB>> {
        self.state.buffers.get(&address(column)).ok_or_else(|| {
            let name = column.name();
            ErrorKind::Setup.error(format!("`{name}` was loaded after this `Db` was built"))
        })
    }

    async fn ledger(&self) -> Result<&'a Ledger> {
        let find = async || {
            let mut connection = Pooled::acquire(&self.client.node.database.pool).await?;
            let ledger = Ledger::find::<DB>(&mut connection).await;
            connection.release(ledger)
        };
        self.state.ledger.get_or_try_init(find).await
    }

    fn count_writes(&self, buffer: &Buffer<DB>, outcome: &'static str, writes: usize) {
        let (namespace, cache) = (self.client.node.engine.label(), buffer.column.name());
        metrics::counter!("larder_write_behind_total", "namespace" => namespace, "cache" => cache, "outcome" => outcome)
            .increment(writes as u64);
    }
}

fn address<DB: Dialect>(column: &'static dyn Column<DB>) -> Address {
    std::ptr::from_ref(column).addr()
}
