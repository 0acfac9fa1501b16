//! `query_as!` and `query_scalar!`, checked against the offline data in `.sqlx`.

use serde::{Deserialize, Serialize};
use sqlx::{MySql, Postgres, Sqlite};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Byline {
    id: i64,
    name: String,
}

#[derive(Clone, Copy, sqlx::Type)]
#[sqlx(transparent)]
struct AuthorId(i64);

#[tokio::test]
async fn a_checked_query_is_cached_and_inferred_like_any_other() {
    let site = blog::<Postgres>().await;
    let bylines = |name: &str| {
        larder::query_as!(
            Byline,
            "SELECT p.id, u.name FROM authors u "
                + "JOIN articles p ON p.author_id = u.id WHERE u.name = $1",
            name.to_lowercase(),
        )
    };
    let first = || Byline { id: 1, name: "a".into() };
    assert_eq!(*site.read(async |db| bylines("A").fetch_all(db).await).await, [first()]);
    write(&site.writer, "UPDATE authors SET karma = 0 WHERE id = 2").await;
    assert_eq!(*bylines("A").fetch_all(&site.remote.cached_only()).await.unwrap(), [first()]);
    write(&site.writer, "UPDATE authors SET name = 'z' WHERE id = 1").await;
    assert_eq!(site.read(async |db| bylines("A").fetch_optional(db).await).await, None);

    let explanation = bylines("z").on(&site.local).explain().await.unwrap();
    assert!(explanation.tables[0].invalidated_by.contains("`authors.name`"), "{explanation}");
    let db = site.local.clone();
    let spawned = tokio::spawn(async move { bylines("z").fetch_one(&db).await });
    assert_eq!(spawned.await.unwrap().unwrap().name, "z");
}

#[tokio::test]
async fn an_argument_is_evaluated_once_and_may_override_its_type() {
    let site = blog::<Postgres>().await;
    let mut ids = [AuthorId(1), AuthorId(2)].into_iter();
    for expected in [11, 21] {
        let karma = larder::query_scalar!(
            r#"SELECT karma + $2 AS "karma!" FROM authors WHERE id = $1"#,
            ids.next().unwrap() as _,
            1_i32 as i64
        );
        assert_eq!(*karma.fetch_one(&site.local).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn sqlxs_own_macros_run_on_a_loaders_handle_and_a_transaction() {
    larder::cache_key! { Karma -> i64 = "karma"; }
    let site = blog::<Postgres>().await;
    let karma = async |db: &Db<Postgres>| {
        let load = async |cx: larder::Cx<Postgres>| {
            Ok(sqlx::query!("SELECT karma FROM authors")
                .fetch_all(&cx)
                .await?
                .iter()
                .map(|it| it.karma)
                .sum())
        };
        db.fetch(Karma, load).await
    };
    assert_eq!(*site.read(karma).await, 60);
    let mut tx = site.writer.begin().await.unwrap();
    sqlx::query!("UPDATE authors SET karma = $1", 1_i64).execute(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(*site.read(karma).await, 3);
}

#[tokio::test]
async fn on_mysql() {
    let site = blog::<MySql>().await;
    let karma = async |db: &Db<MySql>| {
        larder::query_scalar!("SELECT karma FROM `authors` WHERE id = ?", 2).fetch_one(db).await
    };
    assert_eq!(*site.read(karma).await, 20);
    write(&site.writer, "UPDATE authors SET karma = 1").await;
    assert_eq!(*site.read(karma).await, 1);
}

#[tokio::test]
async fn on_sqlite() {
    let site = blog::<Sqlite>().await;
    let count = async |db: &Db<Sqlite>| {
        larder::query_scalar!("SELECT count(*) FROM fans").fetch_one(db).await
    };
    assert_eq!(*site.read(count).await, 1);
    write(&site.writer, "DELETE FROM fans").await;
    assert_eq!(*site.read(count).await, 0);
}
