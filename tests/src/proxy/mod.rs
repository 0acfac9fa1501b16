mod link;
mod state;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use memchr::memmem;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use self::state::{Direction, State, Trap};

/// A TCP proxy on loopback that watches, holds and cuts what passes through it.
///
/// A *request* goes from the client to the server and a *reply* comes back. Bytes are matched
/// exactly, case included. The methods that end in `_on` pick the connections whose first
/// 64 KiB of requests hold the given bytes, such as `"SUBSCRIBE"`.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    state: watch::Sender<State>,
    acceptor: JoinHandle<()>,
}

impl Proxy {
    /// Forwards to a port on loopback.
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = watch::Sender::new(State { target, ..State::default() });
        let acceptor = tokio::spawn(accept(listener, state.clone()));
        Self { port, state, acceptor }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn redis_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// How many connections have been made, refused ones included.
    pub fn connections(&self) -> usize {
        self.state.borrow().accepted
    }

    pub fn open_connections(&self) -> usize {
        self.state.borrow().links.len()
    }

    /// How many open connections have sent these bytes.
    pub fn open_connections_on(&self, bytes: impl AsRef<[u8]>) -> usize {
        self.state.borrow().links.values().filter(|link| link.has_sent(bytes.as_ref())).count()
    }

    /// How often clients have sent these bytes.
    ///
    /// A driver sends a prepared statement's SQL only once on each connection. To count queries,
    /// count one of their arguments, or the replies.
    pub fn requests(&self, bytes: impl AsRef<[u8]>) -> usize {
        self.count(Direction::Request, bytes.as_ref())
    }

    /// How often the server has sent these bytes.
    pub fn replies(&self, bytes: impl AsRef<[u8]>) -> usize {
        self.count(Direction::Reply, bytes.as_ref())
    }

    fn count(&self, direction: Direction, bytes: &[u8]) -> usize {
        let state = self.state.borrow();
        state.recording.streams(direction).map(|it| memmem::find_iter(it, bytes).count()).sum()
    }

    /// All that clients have sent, one item for each connection.
    pub fn recorded_requests(&self) -> Vec<Vec<u8>> {
        self.state.borrow().recording.streams(Direction::Request).map(<[u8]>::to_vec).collect()
    }

    /// Forgets the requests and replies so far.
    pub fn clear_recording(&self) {
        self.state.send_modify(|state| state.recording = Default::default());
    }

    /// Holds the next request that has these bytes, and what follows it on its connection.
    pub fn hold_request(&self, bytes: impl AsRef<[u8]>) -> Hold {
        self.hold(Direction::Request, bytes.as_ref())
    }

    /// Holds the next reply that has these bytes, and what follows it on its connection.
    pub fn hold_reply(&self, bytes: impl AsRef<[u8]>) -> Hold {
        self.hold(Direction::Reply, bytes.as_ref())
    }

    fn hold(&self, direction: Direction, bytes: &[u8]) -> Hold {
        let trap = Arc::new(Trap::new(direction, bytes));
        self.state.send_modify(|state| state.traps.push(trap.clone()));
        Hold { trap, state: self.state.clone() }
    }

    /// Stops all traffic until [`thaw`](Self::thaw). Connections stay open and nothing is lost.
    pub fn freeze(&self) {
        self.state.send_modify(|state| state.frozen = true);
    }

    /// Stops replies on some connections, present and future, until [`thaw`](Self::thaw).
    pub fn freeze_replies_on(&self, bytes: impl AsRef<[u8]>) {
        self.state.send_modify(|state| state.frozen_replies.push(bytes.as_ref().to_vec()));
    }

    pub fn thaw(&self) {
        self.state.send_modify(|state| {
            state.frozen = false;
            state.frozen_replies.clear();
        });
    }

    /// Makes every reply arrive this much later.
    pub fn delay(&self, delay: Duration) {
        self.state.send_modify(|state| state.delay = delay);
    }

    /// Cuts every connection and closes new ones at once, until [`accept`](Self::accept).
    pub fn refuse(&self) {
        self.state.send_modify(|state| {
            state.refusing = true;
            state.links.clear();
        });
    }

    pub fn accept(&self) {
        self.state.send_modify(|state| state.refusing = false);
    }

    /// Cuts every connection. What they held is lost.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.links.clear());
    }

    /// Cuts some connections and returns how many.
    pub fn cut_on(&self, bytes: impl AsRef<[u8]>) -> usize {
        let mut count = 0;
        self.state.send_modify(|state| {
            count = state.links.extract_if(.., |_, link| link.has_sent(bytes.as_ref())).count();
        });
        count
    }

    /// Sends new connections to another port. Open ones stay where they are.
    pub fn retarget(&self, target: u16) {
        self.state.send_modify(|state| state.target = target);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

/// One request or reply that a [`Proxy`] keeps back. Dropping it releases it.
#[derive(Debug)]
#[must_use = "a hold ends when it is dropped"]
pub struct Hold {
    trap: Arc<Trap>,
    state: watch::Sender<State>,
}

impl Hold {
    /// Waits until the bytes have reached the proxy.
    pub async fn held(&self) {
        self.trap.gate.reached().await;
    }

    pub fn is_held(&self) -> bool {
        self.trap.gate.arrivals() > 0
    }

    pub fn release(self) {}

    /// Cuts the connection, so that the held bytes never arrive.
    pub fn cut(self) {
        let link = self.trap.caught.get().expect("nothing is held yet");
        self.state.send_modify(|state| drop(state.links.remove(link)));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.state.send_modify(|state| state.traps.retain(|it| !Arc::ptr_eq(it, &self.trap)));
        self.trap.gate.open();
    }
}

async fn accept(listener: TcpListener, state: watch::Sender<State>) {
    // Owning the links' tasks ends them with the proxy.
    let mut links = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else { continue };
        while links.try_join_next().is_some() {}
        let mut id = None;
        state.send_modify(|state| id = state.admit());
        if let Some(id) = id {
            links.spawn(link::serve(id, client, state.clone()));
        }
    }
}
