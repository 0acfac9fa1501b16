//! The real Redis store, with places at which a test can stop one node.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use larder::Db;
use larder_core::guard::Guard;
use larder_core::store::{
    Connector, Fault, Fill, Found, Listener, Lock, LockAttempt, Names, Store, Token,
};
use larder_core::{Engine, EngineSettings};
use larder_redis::{RedisConnector, Topology};
use larder_tests::{Gate, PATIENCE};
use parking_lot::Mutex;
use sqlx::{Pool, Sqlite};
use tokio::runtime::Handle;

#[derive(Default)]
pub struct Stop(Mutex<Option<Gate>>);

impl Stop {
    /// Holds the next arrival, and no other, until the gate is opened.
    pub fn arm(&self) -> Gate {
        self.0.lock().insert(Gate::new()).clone()
    }

    fn take(&self) -> Option<Gate> {
        self.0.lock().take()
    }
}

#[derive(Default)]
pub struct Stops {
    /// Redis has answered a read, and the engine has not seen the answer.
    pub after_read: Stop,
    /// A message has come off the bus and is not applied. It needs a runtime with threads.
    pub before_message: Stop,
    /// An invalidation has chosen its connection and is not sent.
    pub before_invalidate: Stop,
    /// What the store says of Redis's core.
    pub cpu_share: Mutex<f64>,
}

/// A checked node with no outbox.
pub async fn gated_node(pool: Pool<Sqlite>, url: String) -> (Db<Sqlite>, Arc<Stops>) {
    gated_node_with(pool, url, EngineSettings::new("test".into())).await
}

pub async fn gated_node_with(
    pool: Pool<Sqlite>,
    url: String,
    settings: EngineSettings,
) -> (Db<Sqlite>, Arc<Stops>) {
    let stops = Arc::new(Stops::default());
    let redis = RedisConnector::new(Topology::Single { url }, "test", PATIENCE).unwrap();
    let connector = Box::new(Gated(redis, stops.clone()));
    let cache = Engine::start(settings, Some(connector)).await.unwrap();
    (Db::builder(pool, cache.into()).outbox(false).build().await.unwrap(), stops)
}

struct Gated<T>(T, Arc<Stops>);

#[async_trait]
impl Connector for Gated<RedisConnector> {
    async fn connect(
        &self,
        listener: Arc<dyn Listener>,
        subscribe: bool,
    ) -> Result<Arc<dyn Store>, Fault> {
        let store = self.0.connect(Arc::new(Gated(listener, self.1.clone())), subscribe).await?;
        Ok(Arc::new(Gated(store, self.1.clone())))
    }
}

impl Listener for Gated<Arc<dyn Listener>> {
    fn message(&self, message: &[u8]) {
        if let Some(gate) = self.1.before_message.take() {
            tokio::task::block_in_place(|| Handle::current().block_on(gate.pass()));
        }
        self.0.message(message);
    }

    fn cut(&self, cause: &str) {
        self.0.cut(cause);
    }
}

#[async_trait]
impl Store for Gated<Arc<dyn Store>> {
    async fn read(&self, names: Names) -> Result<Found, Fault> {
        let found = self.0.read(names).await;
        if let Some(gate) = self.1.after_read.take() {
            gate.pass().await;
        }
        found
    }

    fn new_token(&self) -> Token {
        self.0.new_token()
    }

    async fn mint(&self, guards: Vec<(Guard, Token)>, life: Duration) -> Result<Vec<Token>, Fault> {
        self.0.mint(guards, life).await
    }

    async fn lock(
        &self,
        locks: Vec<Lock>,
        owner: u64,
        life: Duration,
    ) -> Result<Vec<LockAttempt>, Fault> {
        self.0.lock(locks, owner, life).await
    }

    async fn renew(&self, locks: Vec<String>, owner: u64, life: Duration) -> Result<(), Fault> {
        self.0.renew(locks, owner, life).await
    }

    async fn fill(&self, fill: Fill) -> Result<(), Fault> {
        self.0.fill(fill).await
    }

    async fn invalidate(
        &self,
        guards: Vec<Guard>,
        message: Vec<u8>,
        read: Vec<Guard>,
    ) -> Result<Vec<Option<Token>>, Fault> {
        if let Some(gate) = self.1.before_invalidate.take() {
            gate.pass().await;
        }
        self.0.invalidate(guards, message, read).await
    }

    fn cpu_share(&self) -> f64 {
        *self.1.cpu_share.lock()
    }

    fn timeout(&self) -> Duration {
        self.0.timeout()
    }

    async fn probe(&self) -> Result<(), Fault> {
        self.0.probe().await
    }
}
