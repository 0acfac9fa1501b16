//! Ordinary set-ups in which nobody has told Larder anything, and reads must still be right.

mod connections;
mod migrations;
mod processes;
mod raw_sql;
mod standbys;
mod triggers;

use larder::{Committed, Db, Dialect, Result, Stored};
use larder_tests::Backend;

use crate::schemas::site::Site;

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "gauges")]
struct Gauge {
    #[cache(id)]
    id: i64,
    n: i64,
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "dials")]
struct Dial {
    #[cache(id)]
    id: i64,
    n: i64,
}

const TABLES: &str = "
CREATE TABLE gauges (id BIGINT PRIMARY KEY, n BIGINT NOT NULL);
CREATE TABLE dials (id BIGINT PRIMARY KEY, n BIGINT NOT NULL);
INSERT INTO gauges VALUES (1, 7), (2, 7);
INSERT INTO dials VALUES (1, 7);";

async fn gauge<DB: Dialect>(db: &Db<DB>) -> Result<Option<i64>>
where
    Gauge: Stored<DB, Id = i64, Repo = GaugeRepo<DB>>,
{
    Ok(db.repo::<Gauge>().get(1).await?.map(|row| row.n))
}

async fn dial<DB: Dialect>(db: &Db<DB>) -> Result<Option<i64>>
where
    Dial: Stored<DB, Id = i64, Repo = DialRepo<DB>>,
{
    Ok(db.repo::<Dial>().get(1).await?.map(|row| row.n))
}

/// How raw SQL is run.
#[derive(Clone, Copy, Debug, PartialEq)]
enum On {
    Tx,
    Connection,
}

impl<DB: Backend + Dialect> Site<DB> {
    async fn commit_on(&self, on: On, sql: &str) -> Committed {
        let mut tx = self.writer.begin().await.unwrap();
        match on {
            On::Tx => drop(sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut tx).await.unwrap()),
            On::Connection => DB::run_script(&mut tx, sql).await.unwrap(),
        }
        tx.commit().await.unwrap()
    }
}
