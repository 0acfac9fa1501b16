//! A MariaDB process that belongs to one test.

use sqlx::{Connection, MySql, MySqlConnection};

use crate::process::{Process, UnprivilegedFolder, run};
use crate::{Port, TestDatabase};

/// For a test that changes the whole server.
#[derive(Debug)]
pub struct MariaDbServer {
    url: String,
    _process: Process,
    _folder: UnprivilegedFolder,
    port: Port,
}

impl MariaDbServer {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// One that writes a binary log, and a replica of it.
    pub async fn with_replica() -> [Self; 2] {
        let primary = Self::start_with(&["--log-bin=log", "--server-id=1"]).await;
        let replica = Self::start_with(&["--server-id=2"]).await;
        let port = primary.port();
        replica
            .run(&format!("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', MASTER_USE_GTID = slave_pos; START SLAVE"))
            .await;
        [primary, replica]
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub async fn run(&self, script: &str) {
        super::run_script::<MySql>(&self.url, script).await;
    }

    async fn start_with(more: &[&str]) -> Self {
        let (folder, port) = (UnprivilegedFolder::new(), Port::reserve());
        let home = folder.path().display();
        let data = format!("--datadir={home}/data");
        let options = ["--no-defaults", &data, "--innodb-log-file-size=8M", "--debug-no-sync"];
        let install = ["--auth-root-authentication-method=normal", "--skip-test-db"];
        run(folder.command("mariadb-install-db").args(options).args(install));
        let mut command = folder.command("mariadbd");
        command.args(options).args(more).arg("--bind-address=127.0.0.1");
        command.args([format!("--port={}", port.number()), format!("--socket={home}/socket")]);
        let url = format!("mysql://root@127.0.0.1:{}/mysql?ssl-mode=disabled", port.number());
        let mut process = Process::spawn(&mut command, folder.path(), "KILL");
        process.ready("MariaDB", async || MySqlConnection::connect(&url).await.is_ok()).await;
        Self { url, _process: process, _folder: folder, port }
    }

    pub async fn database(&self) -> TestDatabase<MySql> {
        TestDatabase::on_server(&self.url).await
    }
}
