//! Finds the primary through Sentinel, and leaves it when a failover begins.
//!
//! An old primary accepts writes until a sentinel demotes it, which is seconds after its successor
//! was promoted. A sentinel that has not heard the news still names it. So all sentinels are asked,
//! the newest configuration wins, and each of them is watched for as long as the store lasts.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use larder_core::Result;
use larder_core::store::Fault;
use redis::aio::MultiplexedConnection;
use redis::{Client, ConnectionAddr, ConnectionInfo, PushInfo, RedisError};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::fault::{self, Outcome};
use crate::generation::Generation;
use crate::{link, url};

const SENTINEL_PORT: u16 = 26379;

/// Events make a watcher ask at once. This is for lost events and for sentinels that were away.
const POLL: Duration = Duration::from_secs(1);

const EVENTS: [&str; 2] = ["+try-failover", "+switch-master"];

type Address = (String, u16);

pub(crate) struct Sentinels {
    sentinels: Vec<ConnectionInfo>,
    service: String,
    /// How to connect to the primary, but for its address.
    primary: ConnectionInfo,
}

impl Sentinels {
    pub fn new(sentinels: &[String], primary: &str) -> Result<Self> {
        const WHAT: &str = "the name or URL of the primary";
        let sentinels = url::parse_all("sentinel", sentinels, SENTINEL_PORT)?;
        let text = primary.trim();
        let is_name = !text.is_empty() && !text.contains("://");
        if is_name && text.contains('@') {
            return Err(url::invalid(WHAT, "expected redis://user:password@name"));
        }
        let primary =
            url::parse(WHAT, if is_name { "redis://name" } else { text }, url::REDIS_PORT)?;
        let service = match address_of(&primary) {
            _ if is_name => text.into(),
            Some((host, _)) => host,
            None => return Err(url::invalid(WHAT, "its host must be the name of the service")),
        };
        Ok(Self { sentinels, service, primary })
    }

    pub fn servers(&mut self) -> Vec<&mut ConnectionInfo> {
        self.sentinels.iter_mut().chain([&mut self.primary]).collect()
    }

    pub fn database(&self) -> i64 {
        self.primary.redis_settings().db()
    }

    /// The current primary. The generation is cut once a sentinel moves away from it.
    pub async fn find_and_watch(&self, generation: &Arc<Generation>) -> Outcome<ConnectionInfo> {
        let watcher = |sentinel: &ConnectionInfo| Watcher {
            sentinel: sentinel.clone(),
            service: self.service.clone(),
            generation: generation.clone(),
            connection: None,
            news: Arc::default(),
        };
        let mut watchers: Vec<_> = self.sentinels.iter().map(watcher).collect();
        let views = join_all(watchers.iter_mut().map(Watcher::ask)).await;
        let Some(newest) = views.iter().flatten().max_by_key(|view| view.epoch).cloned() else {
            // The setup is at fault only if every sentinel says so.
            let faults = views.into_iter().filter_map(Result::err);
            let fault = faults.max_by_key(|fault| matches!(fault, Fault::Lost(_)));
            return Err(fault.unwrap_or_else(fault::unexpected));
        };
        let agrees = |view: &Outcome<View>| view.as_ref().is_ok_and(|view| view.names(&newest));
        let witnesses = || views.iter().flatten().filter(|view| view.names(&newest));
        if witnesses().count() == 0 || views.iter().flatten().any(|view| view.deposes(&newest)) {
            return Err(self.failing_over());
        } else if witnesses().all(|view| view.is_down) {
            return Err(Fault::Lost(format!(
                "the sentinels say that the primary of `{}` is down",
                self.service
            )));
        }
        // Each connection to it checks that it has that role.
        let (host, port) = newest.primary.clone();
        let primary = url::moved(&self.primary, host, port);
        for (watcher, view) in watchers.into_iter().zip(&views) {
            let (generation, watch) =
                (generation.clone(), watcher.watch(newest.clone(), agrees(view)));
            tokio::spawn(async move { generation.while_alive(watch).await });
        }
        Ok(primary)
    }

    fn failing_over(&self) -> Fault {
        Fault::Lost(format!("the sentinels are replacing the primary of `{}`", self.service))
    }
}

/// What one sentinel says of the service.
#[derive(Clone)]
struct View {
    epoch: u64,
    /// During a failover this changes as soon as the successor is promoted.
    primary: Address,
    failing_over: bool,
    is_down: bool,
    /// `primary` is the successor that this sentinel's failover promoted.
    promoted: bool,
}

impl View {
    fn of(state: &HashMap<String, String>, primary: Address) -> Option<Self> {
        let recorded = (state.get("ip")?.clone(), state.get("port")?.parse().ok()?);
        Some(Self {
            epoch: state.get("config-epoch")?.parse().ok()?,
            failing_over: state.get("flags")?.contains("failover_in_progress"),
            is_down: state.get("flags")?.contains("_down"),
            promoted: recorded != primary,
            primary,
        })
    }

    fn names(&self, chosen: &View) -> bool {
        self.primary == chosen.primary && !self.failing_over
    }

    fn deposes(&self, chosen: &View) -> bool {
        if self.primary == chosen.primary {
            self.failing_over && !self.promoted
        } else {
            self.epoch > chosen.epoch
        }
    }
}

/// Follows one sentinel.
struct Watcher {
    sentinel: ConnectionInfo,
    service: String,
    generation: Arc<Generation>,
    connection: Option<MultiplexedConnection>,
    news: Arc<Notify>,
}

impl Watcher {
    async fn watch(mut self, chosen: View, mut agreed: bool) {
        loop {
            let _ = timeout(POLL, self.news.notified()).await;
            // Redis works on without its sentinels, so one that is away is no reason to leave.
            let Ok(view) = self.ask().await else {
                sleep(POLL).await;
                continue;
            };
            let same = view.primary == chosen.primary;
            // A service that is removed and monitored again starts its epochs afresh.
            if view.deposes(&chosen) || (agreed && !same) {
                let service = &self.service;
                self.generation
                    .cut(format!("the sentinels are replacing the primary of `{service}`"));
                return;
            }
            agreed = same;
        }
    }

    async fn ask(&mut self) -> Outcome<View> {
        let answer = timeout(self.generation.time_to_open(), self.query()).await;
        let (address, service) = (self.sentinel.addr(), &self.service);
        match answer {
            Ok(Ok(view)) => view.ok_or_else(fault::unexpected),
            Ok(Err(error)) if error.to_string().contains("No such master") => {
                Err(Fault::Unusable(format!("the sentinel at {address} knows no `{service}`")))
            }
            Ok(Err(error)) => Err(match fault::of_client(address, &error) {
                Fault::Unusable(cause) => Fault::Unusable(format!("sentinel {address}: {cause}")),
                fault => fault::lost(fault),
            }),
            Err(_) => Err(Fault::Lost(format!("the sentinel at {address} did not answer in time"))),
        }
    }

    async fn query(&mut self) -> Result<Option<View>, RedisError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.subscribe().await?,
        };
        // In this order, the address is at least as new as the epoch.
        let state: HashMap<String, String> = redis::cmd("SENTINEL")
            .arg("MASTER")
            .arg(&self.service)
            .query_async(&mut connection)
            .await?;
        let mut address = redis::cmd("SENTINEL");
        address.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.service);
        let primary: Address = address.query_async(&mut connection).await?;
        self.connection = Some(connection);
        Ok(View::of(&state, primary))
    }

    async fn subscribe(&self) -> Result<MultiplexedConnection, RedisError> {
        let news = self.news.clone();
        let config = link::config_without_credentials(&self.generation).set_push_sender(
            move |_: PushInfo| {
                news.notify_one();
                Ok::<(), Infallible>(())
            },
        );
        let client = Client::open(self.sentinel.clone())?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        connection.subscribe(&EVENTS).await?;
        Ok(connection)
    }
}

fn address_of(server: &ConnectionInfo) -> Option<Address> {
    match server.addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            Some((host.clone(), *port))
        }
        _ => None,
    }
}
