//! What the engine needs from the tier that nodes share.
//!
//! A [`Store`] is one set of connections to one incarnation of the server. It never reconnects:
//! after a [`Fault::Lost`] the engine opens its breaker, drops the store and asks the
//! [`Connector`] for another. Every call has a deadline, and may be cancelled at any await.

pub mod buffers;
mod names;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use self::buffers::BufferStore;
pub use self::names::Names;
pub use crate::entry::Token;
use crate::guard::Guard;

/// Why a store call failed. The text names the cause and holds no password or value.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The server is well but declined this call, as a full one declines to store.
    Refused(String),
    /// The connections can no longer be relied on. The call may or may not have taken effect.
    Lost(String),
    /// The server can never work as it is set up: too old, or the password is wrong.
    Unusable(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(cause) | Self::Lost(cause) | Self::Unusable(cause)) = self;
        f.write_str(cause)
    }
}

/// Opens stores.
#[async_trait]
pub trait Connector: Send + Sync + 'static {
    /// Connects to the current primary. With `subscribe`, returns only once the subscription to
    /// the bus is confirmed.
    async fn connect(
        &self,
        listener: Arc<dyn Listener>,
        subscribe: bool,
    ) -> Result<Arc<dyn Store>, Fault>;
}

/// Hears what a store's connections receive. Its methods do not block.
pub trait Listener: Send + Sync + 'static {
    /// A message on the bus. It must be delivered before any later probe resolves.
    fn message(&self, message: &[u8]);

    /// A connection closed or the subscription ended.
    fn cut(&self, cause: &str);
}

/// The answer to [`Store::read`], in the order asked.
#[derive(Debug, Default)]
pub struct Found {
    /// The bytes of each entry.
    pub entries: Vec<Option<Bytes>>,
    /// The token of each guard. `None` if it is missing or from another incarnation.
    pub tokens: Vec<Option<Token>>,
}

/// A lock on the load of one entry.
#[derive(Clone, Debug)]
pub struct Lock {
    /// The lock's name. Like entry names, it is printable ASCII without braces.
    pub name: String,
    /// The entry that its holder fills, if that is to be read too.
    pub entry: Option<String>,
}

/// Holds a lock for a moment after a load that left no entry. The next load would probably fail as
/// well, so nodes that took turns would each add its time to the others' wait.
pub const ABANDONED: u64 = 0;

/// The answer to [`Store::lock`] for one lock.
#[derive(Debug)]
pub struct LockAttempt {
    /// Who holds the lock now: the caller, if it was free.
    pub holder: u64,
    /// The entry, read after the lock was tried.
    pub entry: Option<Bytes>,
}

/// What a load leaves behind.
#[derive(Debug, Default)]
pub struct Fill {
    /// Entries to store: name, bytes and how long to keep them.
    pub entries: Vec<(String, Vec<u8>, Duration)>,
    /// Narrow guards that must last at least this long. A missing one stays missing.
    pub extend: Vec<(Guard, Duration)>,
    /// Locks to release after the entries are stored, if `owner` still holds them.
    pub unlock: Vec<String>,
    /// Likewise, but these pass to [`ABANDONED`].
    pub abandon: Vec<String>,
    /// Who took those locks.
    pub owner: u64,
}

/// The shared tier of one namespace.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Reads entries and guards, from a server that proves to be the primary after the call began.
    async fn read(&self, names: Names) -> Result<Found, Fault>;

    /// A token that has never been given out, to propose for one guard.
    fn new_token(&self) -> Token;

    /// Returns each guard's token. One that has none gets the proposed token, or another fresh one. A
    /// new narrow guard lasts `life`; a wide one does not expire.
    async fn mint(&self, guards: Vec<(Guard, Token)>, life: Duration) -> Result<Vec<Token>, Fault>;

    /// Tries to take each lock for `owner`, to expire after `life`.
    async fn lock(
        &self,
        locks: Vec<Lock>,
        owner: u64,
        life: Duration,
    ) -> Result<Vec<LockAttempt>, Fault>;

    /// Makes the locks that `owner` still holds expire after `life`.
    async fn renew(&self, locks: Vec<String>, owner: u64, life: Duration) -> Result<(), Fault>;

    /// Stores entries, extends guards and releases locks. Locks are released even if storing is refused.
    async fn fill(&self, fill: Fill) -> Result<(), Fault>;

    /// Deletes the guards, then publishes `message` on the bus. Returns once both are acknowledged,
    /// with the token of each guard in `read`.
    async fn invalidate(
        &self,
        guards: Vec<Guard>,
        message: Vec<u8>,
        read: Vec<Guard>,
    ) -> Result<Vec<Option<Token>>, Fault>;

    /// Why it has not subscribed though it was asked to: no probe of this server would prove anything.
    fn lacks_bus_because(&self) -> Option<&'static str> {
        None
    }

    /// Returns once every message published before the call has reached the listener.
    async fn probe(&self) -> Result<(), Fault>;

    /// How much of its core the server that answers probes has used lately. Zero if it does not tell.
    fn cpu_share(&self) -> f64 {
        0.0
    }

    /// The deadline of each round trip.
    fn timeout(&self) -> Duration;

    /// The `run_id` of the primary, if there is just one. An address may stay through a failover.
    fn primary(&self) -> Option<&str> {
        None
    }

    /// The write-behind buffers. Without them, such writes go straight to the database.
    fn buffers(self: Arc<Self>) -> Option<Arc<dyn BufferStore>> {
        None
    }
}
