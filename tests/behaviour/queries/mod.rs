//! Queries cached under their SQL and arguments.

mod bounds;
mod declared;
mod generated;
mod generator;
mod joins;
mod loader_sql;
mod macros;
mod record;
mod rewrites;
mod telling;
mod uncached;
mod views;

use larder::{Committed, Db, Dialect, Origin, observe};
use larder_tests::Backend;
use sqlx::{AssertSqlSafe, Encode, FromRow, Type};

use crate::schemas::site::Site;

/// No model has these tables. Authors 1 to 3 each have the post with their id, and 1 follows 2.
const BLOG: &str = "
CREATE TABLE authors (id BIGINT PRIMARY KEY, name {text} NOT NULL UNIQUE, karma BIGINT NOT NULL);
CREATE TABLE articles (id BIGINT PRIMARY KEY, author_id BIGINT, score BIGINT NOT NULL);
CREATE TABLE fans (fan_id BIGINT NOT NULL, idol_id BIGINT NOT NULL, PRIMARY KEY (fan_id, idol_id));
CREATE INDEX articles_author ON articles (author_id);
INSERT INTO authors VALUES (1, 'a', 10), (2, 'b', 20), (3, 'c', 30);
INSERT INTO articles VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3);
INSERT INTO fans VALUES (1, 2);";

const CAPTURED: [&str; 3] = ["authors", "articles", "fans"];

const SCORES: &str = "SELECT score FROM articles WHERE author_id = ? ORDER BY id";

const FEED: &str = "SELECT p.score + u.karma FROM fans f JOIN articles p ON p.author_id = f.idol_id
    JOIN authors u ON u.id = p.author_id WHERE f.fan_id = ? ORDER BY p.id";

/// What a query of integers gives with nothing declared, and whether that was a hit.
async fn ask<DB: Backend + Dialect>(db: &Db<DB>, sql: &str, arguments: &[i64]) -> (Vec<i64>, bool)
where
    (i64,): for<'r> FromRow<'r, DB::Row>,
    i64: for<'q> Encode<'q, DB> + Type<DB>,
{
    let query = arguments.iter().fold(db.query_scalar(DB::sql(sql)), |query, it| query.bind(it));
    let (rows, observed) = observe(query.fetch_all()).await;
    (rows.unwrap().to_vec(), observed.origin() <= Some(Origin::Redis))
}

fn hit(rows: &[i64]) -> (Vec<i64>, bool) {
    (rows.to_vec(), true)
}

fn miss(rows: &[i64]) -> (Vec<i64>, bool) {
    (rows.to_vec(), false)
}

async fn write<DB: Dialect>(db: &Db<DB>, sql: &str) -> Committed {
    let mut tx = db.begin().await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut tx).await.unwrap();
    tx.commit().await.unwrap()
}

/// Has `reader` reload a join for nothing until it follows it. `unrelated` must leave its result alone.
async fn follow<DB: Backend + Dialect>(
    (writer, reader): (&Db<DB>, &Db<DB>),
    sql: &str,
    argument: i64,
    unrelated: &str,
) where
    (i64,): for<'r> FromRow<'r, DB::Row>,
    i64: for<'q> Encode<'q, DB> + Type<DB>,
{
    for _ in 0..10 {
        write(writer, unrelated).await;
        if ask(reader, sql, &[argument]).await.1 {
            return;
        }
    }
    panic!("the join is never followed");
}

async fn blog<DB: Backend + Dialect>() -> Site<DB> {
    Site::capturing(BLOG, &CAPTURED).await
}
