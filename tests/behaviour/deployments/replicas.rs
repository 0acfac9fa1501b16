//! Loads go to a replica only if it has every commit that has returned.

use larder::{Dialect, Stored};
use larder_tests::world::{Product, ProductRepo, World};
use larder_tests::{
    Backend, MariaDbServer, PgBouncer, PostgresServer, Proxy, RedisServer, eventually,
};
use sqlx::pool::PoolOptions;
use sqlx::{MySql, Pool, Sqlite};

use super::*;
use crate::schemas::site::assert_refused;
use crate::shortcuts::{price, set_price};

fn lazy_pool<DB: Backend>(url: &str) -> Pool<DB> {
    PoolOptions::new().max_connections(3).connect_lazy_with(DB::connect_options(url))
}

async fn reader<DB: Backend + Dialect>(world: &World<DB>, ports: &[u16]) -> Db<DB> {
    let builder = Db::builder(world.database.pool(3).await, world.cache().build().await.unwrap());
    let replicas = ports.iter().map(|&port| lazy_pool(&world.database.url_through(port)));
    replicas.fold(builder, |builder, pool| builder.replica(pool)).build().await.unwrap()
}

async fn until_used<DB: Dialect>(db: &Db<DB>)
where
    Product: Stored<DB, Id = i64, Repo = ProductRepo<DB>>,
{
    let before = db.health().replica_loads;
    eventually("a replica answers", async || {
        price(&db.bypass(), 1).await;
        db.health().replica_loads > before
    })
    .await;
}

/// Every read after a commit sees it. Gives how many of them a replica answered.
async fn follows_commits<DB: Dialect>(writer: &Db<DB>, reader: &Db<DB>) -> u64
where
    Product: Stored<DB, Id = i64, Repo = ProductRepo<DB>>,
{
    let before = reader.health().replica_loads;
    for _ in 0..10 {
        let new = fastrand::i64(1..1 << 40);
        set_price(writer, 1, new).await;
        assert_eq!(price(reader, 1).await, new);
    }
    reader.health().replica_loads - before
}

async fn is_passed_over<DB: Dialect>(db: &Db<DB>, cause: &str)
where
    Product: Stored<DB, Id = i64, Repo = ProductRepo<DB>>,
{
    eventually(cause, async || {
        price(&db.bypass(), 1).await;
        db.health().unused_replicas.iter().any(|it| it.contains(cause))
    })
    .await;
}

async fn postgres() -> (World<Postgres>, PostgresServer, PostgresServer) {
    let primary = PostgresServer::start().await;
    let world = World::with(primary.database().await, RedisServer::start().await).await;
    let replica = primary.replica().await;
    (world, replica, primary)
}

#[tokio::test]
async fn postgres_one_that_is_paused_frozen_or_down_costs_no_error_and_no_stale_read() {
    let (world, mut replica, _primary) = postgres().await;
    let link = Proxy::to(replica.port()).await;
    let (writer, db) = (world.node().await, reader(&world, &[link.port()]).await);
    eventually("it follows commits", async || follows_commits(&writer, &db).await > 0).await;

    replica.run("SELECT pg_wal_replay_pause()").await;
    assert_eq!(follows_commits(&writer, &db).await, 0);
    is_passed_over(&db, "catch up").await;
    replica.run("SELECT pg_wal_replay_resume()").await;
    until_used(&db).await;
    assert!(db.health().unused_replicas.is_empty());

    // It stops answering after it has been found to be current.
    let rows = link.hold_reply("frozen");
    eventually("a load is held", async || {
        let frozen = db.bypass().query_scalar::<String>("SELECT 'frozen'").fetch_one().await;
        *frozen.unwrap() == "frozen" && rows.is_held()
    })
    .await;
    rows.release();

    replica.kill();
    assert_eq!(follows_commits(&writer, &db).await, 0);
    replica.restart().await;
    until_used(&db).await;
}

#[tokio::test]
async fn postgres_an_asynchronous_commit_is_waited_for() {
    let (world, replica, primary) = postgres().await;
    primary.run("ALTER SYSTEM SET synchronous_commit = off").await;
    primary.run("ALTER SYSTEM SET wal_writer_delay = '10s'").await;
    primary.run("SELECT pg_reload_conf()").await;
    let (writer, db) = (world.node().await, reader(&world, &[replica.port()]).await);
    for _ in 0..3 {
        // Switching the log flushes it.
        eventually("the replica answers", async || {
            primary.run("SELECT pg_switch_wal()").await;
            let before = db.health().replica_loads;
            price(&db.bypass(), 2).await;
            db.health().replica_loads > before
        })
        .await;
        follows_commits(&writer, &db).await;
    }
}

#[tokio::test]
async fn postgres_each_connection_is_judged_by_itself() {
    let (world, current, primary) = postgres().await;
    let paused = primary.replica().await;
    let link = Proxy::to(current.port()).await;
    let pool = lazy_pool::<Postgres>(&world.database.url_through(link.port()));
    let first = pool.acquire().await.unwrap();
    link.retarget(paused.port());
    drop((first, pool.acquire().await.unwrap()));
    paused.run("SELECT pg_wal_replay_pause()").await;

    let db = Db::builder(world.database.pool(3).await, world.cache().build().await.unwrap());
    let (writer, db) = (world.node().await, db.replica(pool).build().await.unwrap());
    eventually("the current one is used", async || follows_commits(&writer, &db).await > 0).await;
    let of_several = reader(&world, &[paused.port(), current.port()]).await;
    eventually("the second is used", async || follows_commits(&writer, &of_several).await > 0)
        .await;
}

#[tokio::test]
async fn postgres_one_of_another_timeline_cluster_or_user_is_not_used() {
    let (world, promoted, primary) = postgres().await;
    let writer = world.node().await;
    world.database.execute("CREATE ROLE stranger LOGIN SUPERUSER; CREATE ROLE blind LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO blind").await;
    for (user, cause) in [("stranger", "its user is not"), ("blind", "pg_read_all_stats")] {
        let url =
            world.database.url_through(promoted.port()).replace("postgres@", &format!("{user}@"));
        let db = Db::builder(world.database.pool(2).await, world.cache().build().await.unwrap());
        is_passed_over(&db.replica(lazy_pool(&url)).build().await.unwrap(), cause).await;
    }

    promoted.run("SELECT pg_promote()").await;
    let follower = promoted.replica().await;
    // Their logs are now far longer than the primary's.
    promoted.run("CREATE TABLE filler AS SELECT generate_series(1, 100000)").await;
    for (port, cause) in
        [(promoted.port(), "not a standby"), (follower.port(), "its timeline is not")]
    {
        let db = reader(&world, &[port]).await;
        is_passed_over(&db, cause).await;
        assert_eq!(follows_commits(&writer, &db).await, 0);
    }

    let unrelated = PostgresServer::start().await;
    let of_unrelated = unrelated.replica().await;
    let db = Db::builder(world.database.pool(2).await, world.cache().build().await.unwrap());
    is_passed_over(
        &db.replica(lazy_pool(&of_unrelated.url())).build().await.unwrap(),
        "its cluster is not",
    )
    .await;
    drop(world);
    drop(primary);
}

const JOIN: &str =
    "SELECT b.price FROM products a JOIN products b ON b.id = a.category_id WHERE a.id = 3";

/// A join is followed in one snapshot once other writes have caused needless reloads.
async fn follows_a_join(writer: &Db<Postgres>, reader: &Db<Postgres>) {
    let joined = || reader.query_scalar::<i64>(JOIN).fetch_one();
    eventually("the join is followed", async || {
        joined().await.unwrap();
        set_price(writer, 4, fastrand::i64(..)).await;
        origin(joined()).await == Origin::Local
    })
    .await;
    let before = reader.health().replica_loads;
    eventually("a replica answers it", async || {
        let new = fastrand::i64(..);
        set_price(writer, 2, new).await;
        assert_eq!(*joined().await.unwrap(), new);
        reader.health().replica_loads >= before + 2 && origin(joined()).await == Origin::Local
    })
    .await;
}

#[tokio::test]
async fn postgres_snapshots_and_scopes_work_on_a_replica_and_behind_poolers() {
    let (world, replica, _primary) = postgres().await;
    world
        .database
        .execute(&format!(
            "{MEMBER}; {DOCS} {BY_SETTING}; CREATE UNLOGGED TABLE scratch AS SELECT 5::int8 AS n"
        ))
        .await;
    let poolers = [
        PgBouncer::start(&world.database).await,
        PgBouncer::before(&world.database, replica.port(), "").await,
    ];
    let db = Db::builder(poolers[0].pool(3).await, world.cache().build().await.unwrap());
    let db = db.replica(lazy_pool(poolers[1].url())).build().await.unwrap();
    follows_a_join(&World::node_on(poolers[0].pool(2).await, world.cache()).await, &db).await;

    let before = db.health().replica_loads;
    eventually("scopes use it", async || {
        assert_eq!(visible(&db.bypass().scoped(org("b"))).await.unwrap(), [2]);
        db.health().replica_loads > before
    })
    .await;
    until_used(&db).await;
    assert_eq!(*db.query_scalar::<i64>("SELECT n FROM scratch").fetch_one().await.unwrap(), 5);
    assert!(!*db.query_scalar::<bool>("SELECT pg_is_in_recovery()").fetch_one().await.unwrap());
}

#[tokio::test]
async fn postgres_an_in_process_cache_behind_a_pooler_does_not_trust_its_locks() {
    let world = World::<Postgres>::new().await;
    let pooler = PgBouncer::start(&world.database).await;
    let node = async || World::node_on(pooler.pool(2).await, larder::Cache::builder("test")).await;
    let (first, second) = (node().await, node().await);
    follows_commits(&first, &second).await;
    assert!(!first.health().caching && second.stats().hits() == 0);
}

#[tokio::test]
async fn mysql_follows_gtids() {
    let [primary, replica] = MariaDbServer::with_replica().await;
    let world = World::<MySql>::with(primary.database().await, RedisServer::start().await).await;
    let (writer, db) = (world.node().await, reader(&world, &[replica.port()]).await);
    eventually("it follows commits", async || follows_commits(&writer, &db).await > 0).await;

    replica.run("STOP SLAVE").await;
    assert_eq!(follows_commits(&writer, &db).await, 0);
    replica.run("START SLAVE").await;
    until_used(&db).await;

    for (change, cause) in [
        ("STOP SLAVE; SET GLOBAL gtid_slave_pos = '0-1-1000000'", "follows another"),
        ("SET GLOBAL replicate_wild_ignore_table = '%.products'", "filters"),
    ] {
        replica.run(change).await;
        is_passed_over(&db, cause).await;
        assert_eq!(follows_commits(&writer, &db).await, 0);
    }

    let without_log = World::<MySql>::new().await;
    is_passed_over(&reader(&without_log, &[without_log.database.port()]).await, "log_bin").await;
}

#[tokio::test]
async fn sqlite_has_none() {
    let world = World::<Sqlite>::new().await;
    let pool = world.database.pool(1).await;
    let builder = Db::builder(pool.clone(), world.cache().build().await.unwrap());
    assert_refused(builder.replica(pool).build().await, "no replicas");
}
