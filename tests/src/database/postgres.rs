//! Postgres processes that belong to one test.

use std::fs;

use sqlx::{Connection, PgConnection, PgPool, Postgres};
use url::Url;

use crate::process::{HINT, Process, UnprivilegedFolder, run};
use crate::{Port, TestDatabase, eventually};

/// A Postgres of the test's own, which it may stop and restart.
#[derive(Debug)]
pub struct PostgresServer {
    process: Option<Process>,
    folder: UnprivilegedFolder,
    port: Port,
}

impl PostgresServer {
    pub async fn start() -> Self {
        let folder = UnprivilegedFolder::new();
        let options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8"];
        run(folder.command("initdb").args(options).arg("data"));
        let mut server = Self { process: None, folder, port: Port::reserve() };
        server.restart().await;
        server
    }

    /// A copy of this server as it is now, in recovery.
    pub async fn standby_that_never_catches_up(&self) -> Self {
        self.copy(None).await
    }

    /// A standby that streams from this server.
    pub async fn replica(&self) -> Self {
        let replica = self.copy(Some("--write-recovery-conf")).await;
        let streams = "SELECT 1 FROM pg_stat_wal_receiver WHERE status = 'streaming'";
        eventually("the replica streams", async || replica.run(streams).await > 0).await;
        replica
    }

    /// Runs SQL in the server's first database, and counts the rows.
    pub async fn run(&self, sql: &'static str) -> usize {
        let mut connection = PgConnection::connect(&self.url()).await.unwrap();
        sqlx::raw_sql(sql).fetch_all(&mut connection).await.unwrap().len()
    }

    async fn copy(&self, option: Option<&str>) -> Self {
        let folder = UnprivilegedFolder::new();
        let options = ["--no-sync", "--checkpoint=fast", "--pgdata=data", "--dbname"];
        run(folder.command("pg_basebackup").args(option).args(options).arg(self.url()));
        run(folder.command("touch").arg("data/standby.signal"));
        let mut server = Self { process: None, folder, port: Port::reserve() };
        server.restart().await;
        server
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable", self.port.number())
    }

    pub async fn database(&self) -> TestDatabase<Postgres> {
        TestDatabase::on_server(&self.url()).await
    }

    /// Stops the server as a crash would. What was committed survives.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts the server on the same port and data, killing it first if it runs.
    pub async fn restart(&mut self) {
        self.kill();
        let mut command = self.folder.command("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-c", "fsync=off"]);
        command.args(["-p", &self.port.number().to_string()]);
        // Unlike KILL, QUIT takes the server's child processes with it.
        let mut process = Process::spawn(&mut command, self.folder.path(), "QUIT");
        process.ready("Postgres", async || answers(&self.url()).await).await;
        self.process = Some(process);
    }
}

impl TestDatabase<Postgres> {
    /// A database on the shared server of version 18 or later.
    pub async fn on_postgres_18() -> Self {
        let server = std::env::var("LARDER_TEST_POSTGRES_18");
        Self::on_server(&server.unwrap_or_else(|_| panic!("there is no Postgres 18; {HINT}"))).await
    }
}

/// A pgbouncer in transaction mode, in front of one database.
#[derive(Debug)]
pub struct PgBouncer {
    url: String,
    _process: Process,
    _folder: UnprivilegedFolder,
    _port: Port,
}

impl PgBouncer {
    pub async fn start(database: &TestDatabase<Postgres>) -> Self {
        Self::with_settings(database, "").await
    }

    /// Starts with more lines in the `[pgbouncer]` section, which override the defaults.
    pub async fn with_settings(database: &TestDatabase<Postgres>, settings: &str) -> Self {
        Self::before(database, database.port(), settings).await
    }

    /// The same in front of the server on another port, such as a replica.
    pub async fn before(
        database: &TestDatabase<Postgres>,
        target_port: u16,
        settings: &str,
    ) -> Self {
        let (folder, port) = (UnprivilegedFolder::new(), Port::reserve());
        let target = Url::parse(database.url()).unwrap();
        let password = target.password().map(|it| format!("password={it}")).unwrap_or_default();
        let config = format!(
            "[databases]\n\
             * = host={host} port={target_port} user={user} {password}\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = any\n\
             pool_mode = transaction\n\
             default_pool_size = 4\n\
             max_prepared_statements = 200\n\
             ignore_startup_parameters = extra_float_digits\n\
             {settings}\n",
            host = target.host_str().unwrap(),
            user = target.username(),
            port = port.number(),
        );
        fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();

        let url = database.url_through(port.number());
        let mut command = folder.command("pgbouncer");
        let mut process = Process::spawn(command.arg("pgbouncer.ini"), folder.path(), "KILL");
        process.ready("pgbouncer", async || answers(&url).await).await;
        Self { url, _process: process, _folder: folder, _port: port }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub async fn pool(&self, max_connections: u32) -> PgPool {
        super::pool(&self.url, max_connections).await
    }
}

async fn answers(url: &str) -> bool {
    PgConnection::connect(url).await.is_ok()
}
