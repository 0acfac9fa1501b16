//! Writes that Larder did not make: adopted transactions, and catching up.

use std::time::Duration;

use larder::{Cache, Freshness};
use larder_tests::world::World;
use sqlx::{MySql, Postgres, Sqlite};

use super::*;
use crate::schemas::site::assert_refused;

async fn names<DB: Dialect>(db: &Db<DB>) -> Result<(String, String)>
where
    Writer: larder::Stored<DB, Id = i64>,
    Topic: larder::Stored<DB, Id = i32>,
{
    let (writer, topic) = (db.repo::<Writer>().get(1).await?, db.repo::<Topic>().get(1).await?);
    Ok((writer.unwrap().name.clone(), topic.unwrap().name.clone()))
}

each_database!(
    #[tokio::test]
    async fn an_adopted_transaction_invalidates_what_it_wrote_before_and_after() {
        let site = Site::<DB>::capturing(PRESS, &["writers"]).await;
        // On a new connection, and then on one that earlier transactions have used.
        let pool = site.database.pool(1).await;
        for name in ["e", "f", "g"] {
            site.read(names).await;
            let mut theirs = pool.begin().await.unwrap();
            let update = format!(
                "UPDATE writers SET name = '{name}' WHERE id = 1; UPDATE topics SET name = '{name}'"
            );
            DB::run_script(&mut theirs, &update).await.unwrap();
            let mut tx = site.writer.adopt(theirs).await.unwrap();
            tx.modify::<Writer>(2, |it| it.name = name.into()).await.unwrap();
            let committed = tx.commit().await.unwrap();
            for row in [":id:1", ":id:2"] {
                assert!(
                    committed.guards().any(|it| it.ends_with(&format!(".writers{row}"))),
                    "{committed:?}"
                );
            }
            assert!(!swept(&committed, "writers") && !committed.guards().any(|it| it == "N"));
            assert_eq!(names(&site.local).await.unwrap(), (name.into(), name.into()));
        }
        let mut theirs = pool.begin().await.unwrap();
        DB::run_script(&mut theirs, "DELETE FROM topics").await.unwrap();
        drop(site.writer.adopt(theirs).await.unwrap());
        assert_eq!(DB::integers(&pool, "SELECT count(*) FROM topics").await.unwrap(), [2]);
    }

    #[tokio::test]
    async fn after_catching_up_every_node_sees_outside_writes() {
        let site = Site::<DB>::capturing(PRESS, &["writers"]).await;
        let leased = || {
            World::<DB>::cache_at(&site.redis.url())
                .freshness(Freshness::Leased(Duration::from_millis(20)))
        };
        let pool = site.writer.pool();
        let (one, other) = (
            World::node_on(pool.clone(), leased()).await,
            World::node_on(pool.clone(), leased()).await,
        );
        let write_and_read = async |id: i64| {
            for round in 0..10 {
                let update = format!("UPDATE writers SET name = '{round}' WHERE id = {id}");
                sqlx::raw_sql(DB::sql(&update)).execute(pool).await.unwrap();
                assert!(!one.catch_up().await.unwrap().is_deferred());
                for db in [&other, &one, &site.remote] {
                    assert_eq!(
                        db.repo::<Writer>().get(id).await.unwrap().unwrap().name,
                        round.to_string()
                    );
                }
            }
        };
        tokio::join!(write_and_read(1), write_and_read(2), write_and_read(3));
    }
);

#[tokio::test]
async fn an_adopted_transaction_with_more_captured_rows_than_are_listed_invalidates_everything() {
    let site = Site::<MySql>::capturing(PRESS, &["writers"]).await;
    site.read(names).await;
    let mut theirs = site.database.pool(1).await.begin().await.unwrap();
    for thousand in 1..=6 {
        let rows = Vec::from_iter((0..900).map(|at| format!("({}, '')", thousand * 1000 + at)));
        MySql::run_script(&mut theirs, &format!("INSERT INTO writers VALUES {}", rows.join(",")))
            .await
            .unwrap();
    }
    let committed = site.writer.adopt(theirs).await.unwrap().commit().await.unwrap();
    assert!(committed.guards().any(|it| it == "N"));
}

/// The triggers of release 0.1 list tables in place of rows from 32 KiB on.
#[tokio::test]
async fn an_adopted_transaction_does_not_rely_on_a_list_that_has_turned_to_tables() {
    let site = Site::<MySql>::capturing(PRESS, &["writers"]).await;
    site.read(names).await;
    let mut theirs = site.database.pool(1).await.begin().await.unwrap();
    let script = "UPDATE writers SET name = 'new'; SET @larder_captured = '7 61.62 '";
    MySql::run_script(&mut theirs, script).await.unwrap();
    let committed = site.writer.adopt(theirs).await.unwrap().commit().await.unwrap();
    assert!(committed.guards().any(|it| it.ends_with("writers:id:1")));
}

#[tokio::test]
async fn catching_up_does_not_rest_on_a_look_at_the_outbox_that_began_earlier() {
    let site = Site::<Postgres>::capturing(PRESS, &["writers"]).await;
    let (db, proxy) = races::behind_proxy(&site).await;
    for node in [&site.writer, &site.local, &site.remote] {
        node.shutdown().await.unwrap();
    }
    site.database.execute("UPDATE writers SET name = 'earlier' WHERE id = 2").await;
    names(&db).await.unwrap();
    // Only a drain reads rows that no poll has seen, and it has its page by then.
    let earlier = proxy.hold_reply(r#"{"old""#);
    let later = async {
        earlier.held().await;
        site.database.execute("UPDATE writers SET name = 'later' WHERE id = 1").await;
        let (caught_up, ()) = tokio::join!(db.catch_up(), async {
            tokio::task::yield_now().await;
            earlier.release();
        });
        caught_up.unwrap();
        assert_eq!(names(&db).await.unwrap().0, "later");
    };
    tokio::join!(db.catch_up(), later).0.unwrap();
}

#[tokio::test]
async fn catching_up_waits_out_a_lease_though_another_node_has_emptied_the_outbox() {
    let site = Site::<Sqlite>::capturing(PRESS, &["writers"]).await;
    let bus = site.redis.proxy().await;
    let leased = |url: &str| {
        World::<Sqlite>::cache_at(url).freshness(Freshness::Leased(Duration::from_millis(400)))
    };
    let writer = World::node_on(site.writer.pool().clone(), leased(&site.redis.url())).await;
    // It has no relay, and its bus is held back.
    let cache = leased(&bus.redis_url()).build().await.unwrap();
    let reader =
        Db::builder(site.writer.pool().clone(), cache).outbox(false).build().await.unwrap();
    names(&reader).await.unwrap();
    let message = bus.hold_reply("r:main.writers:id:1");
    site.database.execute("UPDATE writers SET name = 'e' WHERE id = 1").await;
    names(&reader).await.unwrap();
    site.writer.catch_up().await.unwrap();
    writer.catch_up().await.unwrap();
    // Its lease is over, so it waits for a probe, which is behind the message.
    let mut read = Box::pin(names(&reader));
    assert!(futures_util::poll!(&mut read).is_pending());
    message.release();
    assert_eq!(read.await.unwrap().0, "e");
}

#[tokio::test]
async fn catching_up_is_deferred_without_redis_and_refused_without_the_outbox() {
    let mut site = Site::<Sqlite>::capturing(PRESS, &["writers"]).await;
    site.read(names).await;
    site.redis.kill();
    site.database.execute("UPDATE writers SET name = 'e'").await;
    assert!(site.local.catch_up().await.unwrap().is_deferred());
    assert_eq!(names(&site.local).await.unwrap().0, "e");

    let cache = Cache::builder("other").build().await.unwrap();
    let db = Db::builder(site.writer.pool().clone(), cache).outbox(false).build().await.unwrap();
    assert_refused(db.catch_up().await, "needs the outbox");
}
