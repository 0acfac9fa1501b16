//! Drives the Redis store directly, for the faults that the engine would hide by healing.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use larder_core::guard::Guard;
use larder_core::store::{Connector, Fault, Found, Listener, Names, Store, Token};
use larder_redis::{RedisConnector, Topology};
use larder_tests::{PATIENCE, eventually};
use parking_lot::Mutex;

pub const LIFE: Duration = Duration::from_secs(600);

pub fn single(url: impl Into<String>) -> Topology {
    Topology::Single { url: url.into() }
}

pub fn row(id: usize) -> Guard {
    Guard::named(&format!("r:t:id:{id}"))
}

pub fn key_of(guard: &Guard) -> String {
    format!("larder:shop:g1:{}", guard.name())
}

/// The ACL rules that the manual gives for one server, or in the table's row for `place`.
pub fn documented_rules(place: Option<&str>) -> Vec<String> {
    let docs = include_str!("../../docs/redis.md");
    let start = place.map_or("ACL SETUSER larder on >secret ".into(), |it| format!("| {it} |"));
    let line = docs.lines().find_map(|line| line.strip_prefix(&start)).unwrap();
    let rules = line.split('`').nth(1).unwrap_or(line);
    rules.split(' ').map(|rule| rule.replace('\\', "")).collect()
}

/// Outlasts the time for which a connection relies on its last look at the incarnation.
pub async fn idle() {
    tokio::time::sleep(Duration::from_millis(150)).await;
}

#[derive(Default)]
struct Heard {
    messages: Mutex<Vec<String>>,
    cut: OnceLock<String>,
}

impl Listener for Heard {
    fn message(&self, message: &[u8]) {
        self.messages.lock().push(String::from_utf8(message.into()).unwrap());
    }

    fn cut(&self, cause: &str) {
        self.cut.get_or_init(|| cause.into());
    }
}

/// A store in the namespace `shop`, and what its listener has heard.
pub struct Client {
    store: Arc<dyn Store>,
    heard: Arc<Heard>,
}

impl Client {
    pub async fn try_with(to: &Topology, timeout: Duration, bus: bool) -> Result<Self, Fault> {
        let heard = Arc::new(Heard::default());
        let connector = RedisConnector::new(to.clone(), "shop", timeout).unwrap();
        Ok(Self { store: connector.connect(heard.clone(), bus).await?, heard })
    }

    /// Tries again after a passing fault, as the engine does.
    pub async fn with(to: &Topology, timeout: Duration, bus: bool) -> Self {
        let mut client = None;
        eventually("the store connects", async || {
            match Self::try_with(to, timeout, bus).await {
                Ok(connected) => client = Some(connected),
                Err(Fault::Lost(_)) => {}
                Err(fault) => panic!("{fault:?}"),
            }
            client.is_some()
        })
        .await;
        client.unwrap()
    }

    pub async fn connect(to: &Topology) -> Self {
        Self::with(to, PATIENCE, true).await
    }

    pub async fn without_bus(to: &Topology) -> Self {
        Self::with(to, PATIENCE, false).await
    }

    /// Why connecting fails.
    pub async fn fault(to: &Topology) -> Fault {
        Self::try_with(to, PATIENCE, true).await.err().expect("connecting must fail")
    }

    /// Why connecting can never work.
    pub async fn unusable(to: &Topology) -> String {
        match Self::fault(to).await {
            Fault::Unusable(cause) => cause,
            fault => panic!("{fault:?}"),
        }
    }

    pub async fn read(&self, entries: Vec<String>, guards: Vec<Guard>) -> Result<Found, Fault> {
        self.store.read(Names::new(entries, &guards)).await
    }

    pub async fn try_token(&self, guard: &Guard) -> Result<Option<Token>, Fault> {
        Ok(self.read(Vec::new(), vec![guard.clone()]).await?.tokens[0])
    }

    pub async fn token(&self, guard: &Guard) -> Option<Token> {
        self.try_token(guard).await.unwrap()
    }

    pub async fn mint(&self, guards: Vec<Guard>, life: Duration) -> Result<Vec<Token>, Fault> {
        let proposed = guards.into_iter().map(|guard| (guard, self.new_token())).collect();
        self.store.mint(proposed, life).await
    }

    pub async fn mint_one(&self, guard: &Guard) -> Token {
        self.mint(vec![guard.clone()], LIFE).await.unwrap()[0]
    }

    pub async fn delete(&self, guard: &Guard) {
        self.invalidate(vec![guard.clone()], guard.name().into(), Vec::new()).await.unwrap();
    }

    /// The messages on the bus so far, as a probe proves them.
    pub async fn messages(&self) -> Vec<String> {
        self.probe().await.unwrap();
        self.heard.messages.lock().clone()
    }

    pub fn is_cut(&self) -> bool {
        self.heard.cut.get().is_some()
    }

    /// Waits for a cut and returns its cause.
    pub async fn cut(&self) -> &str {
        eventually("the listener hears of a cut", async || self.is_cut()).await;
        self.heard.cut.get().unwrap()
    }
}

impl Deref for Client {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

#[track_caller]
pub fn assert_lost<T: std::fmt::Debug>(outcome: Result<T, Fault>) {
    assert!(matches!(outcome, Err(Fault::Lost(_))), "{outcome:?}");
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Fault>) {
    assert!(matches!(outcome, Err(Fault::Refused(_))), "{outcome:?}");
}
