//! To a snapshot that is older than its rewrite, Postgres shows a table as empty.

use larder::{Origin, observe};
use larder_tests::eventually;
use sqlx::Postgres;

use crate::schemas::site::Site;

const TABLES: &str = "
CREATE TABLE pins (id BIGINT PRIMARY KEY, board BIGINT NOT NULL);
CREATE TABLE boards (id BIGINT PRIMARY KEY, n BIGINT NOT NULL);
INSERT INTO pins VALUES (1, 1); INSERT INTO boards VALUES (1, 0), (2, 0);";

const JOIN: &str = "SELECT b.n FROM pins p JOIN boards b ON b.id = p.board WHERE p.id = 1";

const IS_WAITING: &str = "SELECT EXISTS (SELECT FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE 'SELECT b.n%')";

#[tokio::test]
async fn a_join_that_waits_for_a_rewrite_has_its_rows() {
    let site = Site::<Postgres>::capturing(TABLES, &["pins", "boards"]).await;
    let joined = || site.local.query_scalar::<i64>(JOIN).fetch_all();
    let bump = async |id: i64| {
        let mut tx = site.writer.begin().await.unwrap();
        let update = sqlx::query("UPDATE boards SET n = n + 1 WHERE id = $1").bind(id);
        update.execute(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
    };
    eventually("the join is followed", async || {
        joined().await.unwrap();
        bump(2).await;
        observe(joined()).await.1.origin() == Some(Origin::Local)
    })
    .await;
    bump(1).await;

    let pool = site.database.pool(2).await;
    let mut migration = pool.begin().await.unwrap();
    let rewrite = sqlx::raw_sql("ALTER TABLE boards ALTER n TYPE BIGINT USING n + 0");
    rewrite.execute(&mut *migration).await.unwrap();
    let (rows, ()) = tokio::join!(joined(), async {
        eventually("it waits for the lock", async || {
            sqlx::query_scalar(IS_WAITING).fetch_one(&pool).await.unwrap()
        })
        .await;
        migration.commit().await.unwrap();
    });
    assert_eq!(*rows.unwrap(), [1]);
}
