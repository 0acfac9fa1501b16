use std::fs;
use std::path::Path;
use std::process::Command;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisResult, ToRedisArgs, Value};
use tempfile::TempDir;
use url::Url;

use super::TlsEndpoint;
use crate::process::Process;
use crate::{PATIENCE, Port, Proxy, eventually};

/// How to start a [`RedisServer`].
#[derive(Debug, Default)]
pub struct RedisOptions {
    settings: Vec<String>,
    password: Option<String>,
    tls: bool,
    authority: Option<Box<Path>>,
    sentinel: bool,
    fronted: bool,
}

impl RedisOptions {
    /// Adds a line of `redis.conf`, such as `maxmemory 2mb`.
    pub fn setting(mut self, line: impl Into<String>) -> Self {
        self.settings.push(line.into());
        self
    }

    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self.setting(format!("requirepass {password:?}"))
    }

    /// Also listens for TLS, on a second port.
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Like [`tls`](Self::tls), with the certificates of a server that outlives this one.
    pub fn tls_like(mut self, other: &TlsEndpoint) -> Self {
        self.authority = Some(other.authority_path().into());
        self
    }

    /// Runs as a sentinel, which monitors nothing yet.
    pub fn sentinel(mut self) -> Self {
        self.sentinel = true;
        self
    }

    /// Has sentinels and cluster nodes name a proxy in the server's place.
    pub(super) fn fronted(mut self, fronted: bool) -> Self {
        self.fronted = fronted;
        self
    }

    pub async fn start(self) -> RedisServer {
        let (folder, port) = (TempDir::with_prefix("larder-").unwrap(), Port::reserve());
        let mut config = vec!["bind 127.0.0.1".to_owned(), format!("port {}", port.number())];
        if !self.sentinel {
            config.extend([r#"save """#, "repl-diskless-sync-delay 0"].map(String::from));
        }
        let tls = self.tls.then(|| TlsEndpoint::create(folder.path()));
        let tls = tls.or(self.authority.as_deref().map(TlsEndpoint::sharing));
        config.extend(tls.iter().map(TlsEndpoint::settings));
        let front = if self.fronted { Some(Proxy::to(port.number()).await) } else { None };
        if let Some(port) = front.as_ref().map(Proxy::port) {
            config.extend(["replica", "cluster"].map(|it| format!("{it}-announce-port {port}")));
        }
        config.extend(self.settings.iter().cloned());
        fs::write(folder.path().join("redis.conf"), config.join("\n")).unwrap();

        let mut server =
            RedisServer { process: None, options: self.into(), tls, front, folder, port };
        server.restart().await;
        server
    }
}

/// A Redis of the test's own. It writes a snapshot only when told to `SAVE`.
///
/// The program is `LARDER_TEST_REDIS_SERVER`, or else `redis-server`.
#[derive(Debug)]
pub struct RedisServer {
    process: Option<Process>,
    options: Box<RedisOptions>,
    tls: Option<TlsEndpoint>,
    front: Option<Proxy>,
    folder: TempDir,
    port: Port,
}

impl RedisServer {
    pub async fn start() -> Self {
        Self::options().start().await
    }

    pub fn options() -> RedisOptions {
        RedisOptions::default()
    }

    /// Starts a replica of this server and waits until it has the data.
    pub async fn start_replica(&self) -> Self {
        let replica = Self::start().await;
        replica.follow(self).await;
        replica
    }

    /// Makes this server a replica of `primary` and waits until it has the data.
    pub async fn follow(&self, primary: &Self) {
        self.run(("REPLICAOF", "127.0.0.1", primary.announced_port())).await;
        self.synchronised().await;
    }

    pub(super) async fn synchronised(&self) {
        eventually("the replica has its primary's data", async || {
            self.info("master_link_status").await.as_deref() == Some("up")
        })
        .await;
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The port that sentinels and cluster nodes give to clients.
    pub fn announced_port(&self) -> u16 {
        self.front.as_ref().map_or(self.port(), Proxy::port)
    }

    /// The proxy on that port.
    pub fn front(&self) -> &Proxy {
        self.front.as_ref().expect("this server was started without a proxy")
    }

    /// The URL without TLS, with the password if there is one.
    pub fn url(&self) -> String {
        let mut url = Url::parse(&format!("redis://127.0.0.1:{}", self.port())).unwrap();
        url.set_password(self.options.password.as_deref()).unwrap();
        url.into()
    }

    pub fn tls(&self) -> &TlsEndpoint {
        self.tls.as_ref().expect("this server was started without TLS")
    }

    /// A new proxy in front of this server. Connect to its [`Proxy::redis_url`].
    pub async fn proxy(&self) -> Proxy {
        Proxy::to(self.port()).await
    }

    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        Client::open(self.url())?.get_multiplexed_async_connection_with_config(&config).await
    }

    /// Runs a command that must succeed, such as `"FLUSHALL"` or `("SET", "key", 1)`.
    pub async fn run(&self, command: impl ToRedisArgs) {
        self.query::<Value>(command).await;
    }

    /// Runs a command that must succeed and returns its reply.
    pub async fn query<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> T {
        self.try_query(command).await.unwrap()
    }

    pub async fn try_query<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query_async(&mut self.connect().await?).await
    }

    /// Every key that matches a glob pattern, sorted.
    pub async fn keys(&self, pattern: &str) -> Vec<Vec<u8>> {
        let mut keys: Vec<Vec<u8>> = self.query(("KEYS", pattern)).await;
        keys.sort();
        keys
    }

    /// One field of `INFO`, such as `used_memory`.
    pub async fn info(&self, field: &str) -> Option<String> {
        self.query::<redis::InfoDict>(("INFO", "everything")).await.get(field)
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Ends the process at once, without a snapshot.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts the server on the same port and folder, killing it first if it runs.
    pub async fn restart(&mut self) {
        self.kill();
        let program = std::env::var_os("LARDER_TEST_REDIS_SERVER");
        let mut command = Command::new(program.unwrap_or_else(|| "redis-server".into()));
        command.current_dir(&self.folder).arg(self.folder.path().join("redis.conf"));
        command.args(self.options.sentinel.then_some("--sentinel"));
        let mut process = Process::spawn(&mut command, self.folder.path(), "KILL");
        process.ready("Redis", async || self.try_query::<String>("PING").await.is_ok()).await;
        self.process = Some(process);
    }

    /// Stalls the process with SIGSTOP. Its sockets stay open.
    pub fn pause(&self) {
        self.signal("STOP");
    }

    pub fn resume(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        self.process.as_ref().expect("the server was killed").signal(name);
    }
}
