//! A Postgres with a replica that lags, pauses and stops answering.

use std::time::Duration;

use fastrand::Rng;
use larder_tests::{PostgresServer, Proxy};
use sqlx::{Connection, PgConnection};
use tokio::time::sleep;

pub struct Replica {
    link: Proxy,
    standby: PostgresServer,
    pub primary: PostgresServer,
}

impl Replica {
    pub async fn start() -> Self {
        let primary = PostgresServer::start().await;
        let standby = primary.replica().await;
        Self { link: Proxy::to(standby.port()).await, standby, primary }
    }

    pub fn port(&self) -> u16 {
        self.link.port()
    }

    pub async fn misbehave(&self, mut random: Rng) {
        let mut standby = PgConnection::connect(&self.standby.url()).await.unwrap();
        let mut run = async |sql: &'static str| {
            sqlx::raw_sql(sql).execute(&mut standby).await.map(drop).unwrap()
        };
        loop {
            // Mostly for less than a load waits, so that it is used just after it has lagged.
            let millis =
                if random.u8(..16) == 0 { random.u64(100..1_500) } else { random.u64(5..60) };
            let is_link = random.u8(..16) == 0;
            if is_link {
                self.link.freeze();
            } else {
                run("SELECT pg_wal_replay_pause()").await;
            }
            sleep(Duration::from_millis(millis)).await;
            if is_link && random.bool() {
                self.link.cut();
            }
            self.link.thaw();
            run("SELECT pg_wal_replay_resume()").await;
            sleep(Duration::from_millis(random.u64(5..100))).await;
        }
    }

    /// Whether it has served reads of the items.
    pub async fn was_read(&self, url: &str) -> bool {
        let scans =
            "SELECT seq_scan + idx_scan > 0 FROM pg_stat_user_tables WHERE relname = 'items'";
        self.link.thaw();
        sqlx::query_scalar(scans)
            .fetch_one(&mut PgConnection::connect(url).await.unwrap())
            .await
            .unwrap()
    }
}
