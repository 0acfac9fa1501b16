//! What `larder::testing` gives an application's own tests.

use std::time::Duration;

use larder::testing::advance_clock;
use larder::testing::{self, assert_loads};
use larder_tests::eventually;
use sqlx::{PgPool, SqlitePool};

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "memos", ttl = "1h")]
struct Memo {
    #[cache(id)]
    id: i64,
    body: String,
}

const MEMOS: &str = "CREATE TABLE memos (id BIGINT PRIMARY KEY, body TEXT NOT NULL); INSERT INTO memos VALUES (1, 'old')";

#[sqlx::test(migrations = false)]
async fn caches_are_isolated_and_time_can_be_moved(pool: SqlitePool) -> larder::Result<()> {
    sqlx::raw_sql(MEMOS).execute(&pool).await?;
    let (db, other) = (testing::db(pool.clone()).await?, testing::db(pool).await?);
    let memos = db.repo::<Memo>();
    assert_loads(&db, 1, memos.get_many([1, 2])).await?;
    assert_loads(&other, 1, other.repo::<Memo>().get(1)).await?;
    advance_clock(&db, Duration::from_secs(58 * 60));
    assert_loads(&db, 0, memos.get(1)).await?;
    advance_clock(&db, Duration::from_secs(2 * 60));
    assert_loads(&db, 1, memos.get(1)).await?;
    Ok(())
}

#[sqlx::test(migrations = false)]
async fn capture_works_on_a_test_database(pool: PgPool) -> larder::Result<()> {
    sqlx::raw_sql(MEMOS).execute(&pool).await?;
    larder::migrate(&pool).await?;
    larder::Capture::new().model::<Memo>().install(&pool).await?;
    let memos = testing::db(pool.clone()).await?.repo::<Memo>();
    assert_eq!(memos.get(1).await?.unwrap().body, "old");
    sqlx::raw_sql("UPDATE memos SET body = 'new'").execute(&pool).await?;
    eventually("the update is seen", async || memos.get(1).await.unwrap().unwrap().body == "new")
        .await;
    Ok(())
}

#[tokio::test]
#[should_panic(expected = "expected 1 loads at tests/")]
async fn a_wrong_count_fails_the_test_at_its_own_line() {
    let db = testing::db(SqlitePool::connect("sqlite::memory:").await.unwrap()).await.unwrap();
    assert_loads(&db, 1, async {}).await;
}
