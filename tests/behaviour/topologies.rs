//! Two nodes on the public API while Redis changes under them: no old value, and caching resumes.

use larder::{Cache, CacheBuilder, Db};
use larder_tests::{PATIENCE, RedisCluster, RedisServer, SentinelGroup, TestDatabase, eventually};
use sqlx::Sqlite;

#[derive(Clone, Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "gauges")]
struct Gauge {
    #[cache(id)]
    id: i64,
    level: i64,
}

const IDS: std::ops::Range<i64> = 0..30;

struct Nodes {
    writer: Db<Sqlite>,
    reader: Db<Sqlite>,
    level: i64,
    _database: TestDatabase<Sqlite>,
}

impl Nodes {
    async fn on(redis: impl Fn(CacheBuilder) -> CacheBuilder) -> Self {
        let database = TestDatabase::<Sqlite>::new().await;
        database
            .execute("CREATE TABLE gauges (id INTEGER PRIMARY KEY, level INTEGER NOT NULL)")
            .await;
        larder::migrate(&database.pool(1).await).await.unwrap();
        let node = async || {
            let cache =
                redis(Cache::builder("shop").redis_timeout(PATIENCE)).build().await.unwrap();
            Db::new(database.pool(2).await, cache).await.unwrap()
        };
        let (writer, reader) = (node().await, node().await);
        let mut nodes = Self { writer, reader, level: 0, _database: database };
        nodes.assert_caching().await;
        nodes
    }

    /// Raises every gauge in one commit, and says whether it was deferred.
    async fn commit(&mut self) -> bool {
        self.level += 1;
        let mut tx = self.writer.begin().await.unwrap();
        for id in IDS {
            tx.upsert(&Gauge { id, level: self.level }).await.unwrap();
        }
        tx.commit().await.unwrap().is_deferred()
    }

    /// False if `db` may only read the cache and that lacks a row.
    async fn reads_current(&self, db: &Db<Sqlite>) -> bool {
        for id in IDS {
            match db.repo::<Gauge>().get(id).await {
                Err(error) if error.is_not_cached() => return false,
                gauge => assert_eq!(gauge.unwrap().unwrap().level, self.level),
            }
        }
        true
    }

    /// Waits until what one node loads is cached for the other, checking each read on the way.
    async fn assert_caching(&mut self) {
        eventually("a commit is not deferred", async || !self.commit().await).await;
        eventually("the nodes share entries", async || {
            self.reads_current(&self.writer).await
                && self.reads_current(&self.reader.cached_only()).await
        })
        .await;
        assert!(self.reads_current(&self.reader).await);
    }
}

#[tokio::test]
async fn nodes_move_on_from_a_primary_that_is_demoted_with_its_sockets_open() {
    let (old, mut gone) = (RedisServer::start().await, RedisServer::start().await);
    gone.kill();
    let new = old.start_replica().await;
    let proxy = old.proxy().await;
    let mut nodes = Nodes::on(|cache| cache.redis(proxy.redis_url())).await;

    // The old primary keeps its guards and hears of no later commit.
    new.run(("REPLICAOF", "NO", "ONE")).await;
    old.run(("REPLICAOF", "127.0.0.1", gone.port())).await;
    proxy.retarget(new.port());
    nodes.assert_caching().await;
}

#[tokio::test]
async fn nodes_serve_nothing_from_a_snapshot_and_survive_a_first_replica() {
    let mut redis = RedisServer::start().await;
    let mut nodes = Nodes::on(|cache| cache.redis(redis.url())).await;
    redis.run("SAVE").await;
    nodes.assert_caching().await;
    redis.restart().await;
    eventually("the reader caches again", async || {
        nodes.reads_current(&nodes.reader).await
            && nodes.reads_current(&nodes.reader.cached_only()).await
    })
    .await;

    let _replica = redis.start_replica().await;
    nodes.assert_caching().await;
}

#[tokio::test]
async fn nodes_follow_the_sentinels() {
    let mut group = SentinelGroup::start().await;
    let mut nodes = Nodes::on(|it| it.redis_sentinel(group.urls(), SentinelGroup::SERVICE)).await;
    group.fail_over().await;
    nodes.assert_caching().await;
    group.kill_primary().await;
    nodes.assert_caching().await;
}

#[tokio::test]
async fn nodes_follow_slots_and_shards() {
    let mut cluster = RedisCluster::with_replicas().await;
    let mut nodes = Nodes::on(|cache| cache.redis_cluster(cluster.urls())).await;
    let mut guards = Vec::new();
    for node in &cluster.nodes {
        guards.extend(node.keys("*:g1:r:*").await);
    }
    let bus = cluster.slot_of("larder:shop:bus1:0").await;
    for slot in [cluster.slot_of(&guards[0]).await, bus] {
        let migration = cluster.begin_migration(slot).await;
        migration.move_keys(10).await;
        assert!(!nodes.commit().await, "a migration defers no commit");
        assert!(nodes.reads_current(&nodes.reader).await);
        migration.finish().await;
        nodes.assert_caching().await;
    }
    cluster.kill_owner(bus).await;
    nodes.assert_caching().await;
}

#[tokio::test]
async fn a_wrong_password_fails_the_build_and_is_not_shown() {
    let redis = RedisServer::options().password("right").start().await;
    let builder = Cache::builder("shop").redis(redis.url().replace("right", "s3cret"));
    let shown = format!("{builder:?}");
    let error = builder.redis_timeout(PATIENCE).build().await.unwrap_err();
    assert!(error.is_setup() && error.to_string().contains("password"), "{error}");
    assert!(!format!("{shown} {error:?}").contains("s3cret"));
}
