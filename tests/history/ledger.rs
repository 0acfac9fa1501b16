//! What all the processes of a run share: a mapped file of atomics, whose size is fixed.
//!
//! Times are nanoseconds on the machine's monotonic clock. Zero means "not yet".

use std::fs::File;
use std::ops::Deref;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::time::{ClockId, clock_gettime};

use crate::items::ITEMS;

pub const NODES: usize = 4;
pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1_000 * MILLISECOND;

/// For each item. That is hours of writes, and unused pages cost nothing.
const VERSIONS: usize = 1 << 18;

pub fn now() -> i64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * SECOND + time.tv_nsec
}

#[repr(transparent)]
pub struct Cell(AtomicI64);

impl Cell {
    pub fn get(&self) -> i64 {
        self.0.load(SeqCst)
    }

    pub fn set(&self, value: i64) {
        self.0.store(value, SeqCst);
    }

    /// Returns the sum.
    pub fn add(&self, amount: i64) -> i64 {
        self.0.fetch_add(amount, SeqCst) + amount
    }

    pub fn raise(&self, value: i64) {
        self.0.fetch_max(value, SeqCst);
    }

    pub fn set_once(&self, value: i64) {
        let _ = self.0.compare_exchange(0, value, SeqCst, SeqCst);
    }

    /// Whether this time has been set, to one before `time`.
    pub fn is_before(&self, time: i64) -> bool {
        (1..time).contains(&self.get())
    }
}

/// How a transaction ended, as its writer saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The writer died, lost its connection, or is still in `commit()`.
    Unanswered,
    Returned,
    Deferred,
    Outside,
    RolledBack,
}

impl Fate {
    pub const ALL: [Self; 5] =
        [Self::Unanswered, Self::Returned, Self::Deferred, Self::Outside, Self::RolledBack];
}

/// One version of one item.
#[repr(C)]
pub struct Write {
    /// The last transaction that set out to commit it.
    pub attempt: Cell,
    /// By when it had been committed, on the real clock and on the steady one.
    pub landed: Cell,
    pub landed_steady: Cell,
    /// When `commit()` returned, and in which process. These are set before the fate.
    pub returned: Cell,
    pub process: Cell,
    pub fate: Cell,
}

impl Write {
    pub fn fate(&self) -> Fate {
        Fate::ALL[self.fate.get() as usize]
    }
}

#[repr(C)]
pub struct ItemLog {
    /// The highest version that anyone has set out to commit, and when.
    pub latest: Cell,
    pub announced: Cell,
    writes: [Write; VERSIONS],
}

impl ItemLog {
    pub fn write(&self, version: i64) -> &Write {
        &self.writes[version as usize]
    }
}

#[repr(C, align(128))]
pub struct NodeLog {
    /// When the node's runtime last ran a timer. Zero while it is down.
    pub pulse: Cell,
    pub caching: Cell,
    /// The steady time at which its links to the database were last cut.
    pub database_cut: Cell,
    /// Reads that the local tier, Redis and the database answered.
    pub reads: [Cell; 3],
}

#[repr(C)]
pub struct Ledger {
    pub started: Cell,
    pub steady: Cell,
    pub attempts: Cell,
    /// By [`Fate`]: transactions, and the longest that a read has missed one after it landed.
    pub transactions: [Cell; Fate::ALL.len()],
    pub worst_heal: [Cell; Fate::ALL.len()],
    /// By [`Violation`](crate::judge::Violation).
    pub violations: [Cell; crate::judge::Violation::ALL.len()],
    pub nodes: [NodeLog; NODES],
    items: [ItemLog; ITEMS as usize],
}

impl Ledger {
    pub fn item(&self, id: i64) -> &ItemLog {
        &self.items[id as usize]
    }

    pub fn note_landed(&self, write: &Write) {
        write.landed_steady.set_once(self.steady.get());
        write.landed.set_once(now());
    }

    /// Sleeps on the steady clock, so for longer on a starved machine.
    pub async fn pause(&self, millis: i64) {
        let until = self.steady.get() + millis * MILLISECOND;
        while let left @ 1.. = until - self.steady.get() {
            tokio::time::sleep(Duration::from_nanos(left as u64)).await;
        }
    }

    pub fn running_nodes(&self) -> impl Iterator<Item = &NodeLog> {
        self.nodes.iter().filter(|node| node.pulse.get() > 0)
    }

    pub fn reads_by_tier(&self) -> [u64; 3] {
        [0, 1, 2].map(|tier| self.nodes.iter().map(|node| node.reads[tier].get() as u64).sum())
    }

    /// A time as reports give it, in seconds of the run.
    pub fn show(&self, time: i64) -> String {
        let seconds = (time - self.started.get()) as f64 / SECOND as f64;
        if time == 0 { "never".into() } else { format!("{seconds:.6}") }
    }
}

/// One process's view of the ledger.
pub struct Mapping(NonNull<Ledger>);

// SAFETY: the ledger holds nothing but atomics.
unsafe impl Send for Mapping {}
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Opens the ledger in a run's folder. A new one is all zeros.
    pub fn open(folder: &Path) -> Self {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(folder.join("ledger")).unwrap();
        let (size, access) = (size_of::<Ledger>(), ProtFlags::READ | ProtFlags::WRITE);
        file.set_len(size as u64).unwrap();
        // SAFETY: the system picks the address, so nothing is replaced.
        let address = unsafe { mmap(ptr::null_mut(), size, access, MapFlags::SHARED, file, 0) };
        Self(NonNull::new(address.unwrap().cast()).unwrap())
    }
}

impl Deref for Mapping {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        // SAFETY: it is aligned to a page and never shrinks, and any bits are valid atomics.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every reference into it borrows `self`.
        unsafe { munmap(self.0.as_ptr().cast(), size_of::<Ledger>()) }.unwrap();
    }
}
