mod backend;
mod each;
mod mariadb;
mod postgres;

use std::marker::PhantomData;
use std::sync::mpsc;
use std::time::Duration;

use sqlx::pool::PoolOptions;
use sqlx::{Connection, Pool};
use tempfile::TempDir;
use url::Url;

pub use self::backend::Backend;
pub use self::mariadb::MariaDbServer;
pub use self::postgres::{PgBouncer, PostgresServer};
use crate::process::HINT;
use crate::{PATIENCE, Proxy};

/// A fresh, empty database that is removed on drop.
#[derive(Debug)]
pub struct TestDatabase<DB: Backend> {
    url: String,
    home: Home,
    backend: PhantomData<fn() -> DB>,
}

#[derive(Debug)]
enum Home {
    Server { url: String, name: String },
    File { _folder: TempDir },
}

impl<DB: Backend> TestDatabase<DB> {
    /// A database on the server that all tests share, or in a temporary file.
    pub async fn new() -> Self {
        let Some(variable) = DB::SERVER_VARIABLE else {
            let folder = TempDir::with_prefix("larder-").unwrap();
            let url = format!("sqlite://{}/test.db?mode=rwc", folder.path().display());
            return Self::set_up(url, Home::File { _folder: folder }).await;
        };
        let server =
            std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; {HINT}"));
        Self::on_server(&server).await
    }

    /// A database on the server at this URL.
    pub async fn on_server(server: &str) -> Self {
        let name = format!("larder_test_{:016x}", fastrand::u64(..));
        run_script::<DB>(server, &format!("CREATE DATABASE {name}")).await;
        let mut url = Url::parse(server).unwrap();
        url.set_path(&name);
        Self::set_up(url.into(), Home::Server { url: server.to_owned(), name }).await
    }

    async fn set_up(url: String, home: Home) -> Self {
        let database = Self { url, home, backend: PhantomData };
        database.execute(DB::SETUP).await;
        database
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The URL of this database behind another port on loopback.
    pub fn url_through(&self, port: u16) -> String {
        let mut url = Url::parse(&self.url).unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(port)).unwrap();
        url.into()
    }

    pub async fn pool(&self, max_connections: u32) -> Pool<DB> {
        pool(&self.url, max_connections).await
    }

    /// A new proxy in front of this database's server. SQLite has none.
    pub async fn proxy(&self) -> Proxy {
        Proxy::to(self.port()).await
    }

    pub async fn pool_through(&self, proxy: &Proxy, max_connections: u32) -> Pool<DB> {
        pool(&self.url_through(proxy.port()), max_connections).await
    }

    /// The port of this database's server. SQLite has none.
    pub fn port(&self) -> u16 {
        let port = Url::parse(&self.url).unwrap().port();
        port.unwrap_or_else(|| panic!("the URL of this {} database has no port", DB::DIALECT))
    }

    /// Runs statements on a connection of their own, as a program that knows nothing of the cache.
    ///
    /// `{id}`, `{text}`, `{text_nocase}` and `{bytes}` stand for the [`Backend`]'s column types.
    pub async fn execute(&self, script: &str) {
        let script = script
            .replace("{id}", DB::ID)
            .replace("{text}", DB::TEXT)
            .replace("{text_nocase}", DB::TEXT_NOCASE)
            .replace("{bytes}", DB::BYTES);
        run_script::<DB>(&self.url, &script).await;
    }
}

impl<DB: Backend> Drop for TestDatabase<DB> {
    fn drop(&mut self) {
        let Home::Server { url, name } = &self.home else { return };
        let (options, name) = (DB::connect_options(url), name.clone());
        let (done, finished) = mpsc::channel();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let _ = done.send(runtime.unwrap().block_on(async {
                let mut server = DB::Connection::connect_with(&options).await?;
                DB::drop_database(&mut server, &name).await?;
                server.close().await
            }));
        });
        // The server may be waiting for a connection that the test's runtime, blocked here, has
        // half opened. The thread then finishes after the test.
        let _ = finished.recv_timeout(Duration::from_secs(1));
    }
}

async fn pool<DB: Backend>(url: &str, max_connections: u32) -> Pool<DB> {
    let options = PoolOptions::new().max_connections(max_connections).acquire_timeout(PATIENCE);
    options.connect_with(DB::connect_options(url)).await.unwrap()
}

async fn run_script<DB: Backend>(url: &str, script: &str) {
    let mut connection = DB::Connection::connect_with(&DB::connect_options(url))
        .await
        .unwrap_or_else(|error| panic!("cannot reach {}: {error}; {HINT}", DB::DIALECT));
    if let Err(error) = DB::run_script(&mut connection, script).await {
        panic!("{error}, in:\n{script}");
    }
    connection.close().await.unwrap();
}
