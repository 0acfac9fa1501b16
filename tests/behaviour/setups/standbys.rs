//! A node whose pool is on a standby passes no old row on.

use larder::{Db, Dialect};
use larder_tests::world::{Product, World};
use larder_tests::{Log, MariaDbServer, PostgresServer, RedisServer, eventually};
use sqlx::{PgPool, Postgres};

use crate::shortcuts::{price, set_price};

fn is_on_standby<DB: Dialect>(db: &Db<DB>) -> bool {
    !db.health().caching && db.health().uncached_because.concat().contains("standby")
}

#[tokio::test]
async fn postgres_a_standby_fills_nothing_until_it_is_promoted() {
    let server = PostgresServer::start().await;
    let world = World::<Postgres>::with(server.database().await, RedisServer::start().await).await;
    let (primary, log) = (world.node().await, Log::warnings());
    let standby = server.standby_that_never_catches_up().await;
    let pool = PgPool::connect(&world.database.url_through(standby.port())).await.unwrap();
    let lagging = World::node_on(pool.clone(), world.cache()).await;
    set_price(&primary, 1, 1).await;
    assert_eq!([price(&lagging, 1).await, price(&primary, 1).await], [100, 1]);
    assert!(is_on_standby(&lagging) && lagging.stats().uncertain == 1);
    let explained = lagging.repo::<Product>().explain(1).await.unwrap();
    assert!(explained.to_string().contains("standby"));
    assert_eq!(log.count("standby"), 1);

    // The commit is lost with the promotion, and must leave the cache too.
    drop(primary);
    sqlx::query("SELECT pg_promote()").execute(&pool).await.unwrap();
    eventually("it caches", async || lagging.health().caching).await;
    assert_eq!(price(&lagging, 1).await, 100);
}

#[tokio::test]
async fn mysql_a_server_that_turns_read_only_is_taken_for_a_standby() {
    let server = MariaDbServer::start().await;
    let world = World::with(server.database().await, RedisServer::start().await).await;
    let db = world.node().await;
    assert!(db.health().caching);
    world.database.execute("SET GLOBAL read_only = ON").await;
    eventually("it is noticed", async || is_on_standby(&db)).await;
    let late = world.node().await;
    assert!(is_on_standby(&late) && price(&late, 1).await == 100);
    assert!(world.redis.keys("*:e:*").await.is_empty());
    world.database.execute("SET GLOBAL read_only = OFF").await;
    eventually("it caches again", async || db.health().caching).await;
}
