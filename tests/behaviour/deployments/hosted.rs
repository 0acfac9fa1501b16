//! Servers that are not quite Redis, credentials that rotate, and a configuration from deadpool.

use std::sync::Arc;
use std::time::Duration;

use larder::{Cache, CacheBuilder, RedisCredentials};
use larder_tests::world::{Product, World};
use larder_tests::{Log, RedisServer, TestDatabase, eventually};
use parking_lot::Mutex;
use sqlx::Sqlite;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::*;
use crate::schemas::site::assert_refused;
use crate::shortcuts::{price, set_price, traced, without_outbox};

/// A real Redis whose `INFO` has some fields renamed, each to a name as long. It ends with the set.
async fn disguised(redis: &RedisServer, renamed: &'static [(&str, &str)]) -> (String, JoinSet<()>) {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), redis.port());
    let (url, mut task) = (format!("redis://{}", listener.local_addr().unwrap()), JoinSet::new());
    task.spawn(async move {
        let mut links = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            let (mut from_client, mut to_client) = client.into_split();
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)).await else { continue };
            let (mut from_server, mut to_server) = server.into_split();
            links.spawn(async move { _ = tokio::io::copy(&mut from_client, &mut to_server).await });
            links.spawn(async move {
                let mut buffer = vec![0; 1 << 20];
                while let Ok(length @ 1..) = from_server.read(&mut buffer).await {
                    for (old, new) in renamed {
                        while let Some(at) = memchr::memmem::find(&buffer[..length], old.as_bytes())
                        {
                            buffer[at..at + old.len()].copy_from_slice(new.as_bytes());
                        }
                    }
                    let _ = to_client.write_all(&buffer[..length]).await;
                }
            });
        }
    });
    (url, task)
}

async fn assert_caches_in_redis_alone(world: &World<Sqlite>, url: &str, cause: &str) -> Db<Sqlite> {
    let log = Log::warnings();
    let node =
        async || without_outbox(world.database.pool(2).await, World::<Sqlite>::cache_at(url)).await;
    let (reader, writer) = (node().await, node().await);
    for new in [1, 2] {
        set_price(&writer, 1, new).await;
        for origin in [Origin::Load, Origin::Redis, Origin::Redis] {
            assert_eq!(traced(price(&reader, 1)).await, (new, origin));
        }
    }
    assert!(reader.repo::<Product>().explain(1).await.unwrap().local.is_none());
    assert!(reader.health().caching && !reader.health().local_tier);
    assert_eq!((log.count("no local tier"), log.count(cause)), (2, 2), "{}", log.text());
    reader
}

#[tokio::test]
async fn a_server_that_looks_like_dragonfly_is_used_without_the_local_tier() {
    let mut world = World::<Sqlite>::new().await;
    let renamed = &[("run_id", "hidden"), ("uptime_in_seconds", "dragonfly_version")];
    let (url, _proxy) = disguised(&world.redis, renamed).await;
    let db = assert_caches_in_redis_alone(&world, &url, "Dragonfly").await;

    world.redis.run("SAVE").await;
    set_price(&db, 1, 3).await;
    world.redis.restart().await;
    eventually("it caches again", async || {
        let (seen, origin) = traced(price(&db, 1)).await;
        assert_eq!(seen, 3);
        origin == Origin::Redis
    })
    .await;
}

#[tokio::test]
async fn a_server_without_pub_sub_is_used_without_the_local_tier() {
    for (missing, cause) in
        [(&["SUBSCRIBE", "PUBLISH"][..], "no SUBSCRIBE"), (&["PUBLISH"], "no PUBLISH")]
    {
        let options = missing.iter().fold(RedisServer::options(), |it, name| {
            it.setting(format!(r#"rename-command {name} """#))
        });
        let world = World::with(TestDatabase::new().await, options.start().await).await;
        assert_caches_in_redis_alone(&world, &world.redis.url(), cause).await;
    }
}

#[tokio::test]
async fn a_server_that_hides_its_incarnation_is_told_what_it_lacks() {
    let redis = RedisServer::start().await;
    let cases: [(&[_], _); 4] = [
        (&[("run_id", "hidden")], "no `run_id`"),
        (&[("master_replid", "something_new")], "no `master_replid`"),
        (&[("redis_git_dirty", "upstash_version")], "Upstash"),
        (&[("redis_git_sha1", "a\nrlec_version")], "Redis Enterprise"),
    ];
    for (renamed, cause) in cases {
        let (url, _proxy) = disguised(&redis, renamed).await;
        let error = Cache::builder("test").redis(url).build().await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("or later"), "{error}");
    }
}

#[tokio::test]
async fn credentials_rotate_on_open_connections_and_for_new_ones() {
    let world = World::<Sqlite>::new().await;
    let add_user = async |name: &str| {
        world.redis.run(&["ACL", "SETUSER", name, "on", ">t0ken", "~*", "&*", "+@all"][..]).await
    };
    let connections_of = async |name: &str| {
        world
            .redis
            .query::<String>(("CLIENT", "LIST"))
            .await
            .matches(&format!("user={name} "))
            .count()
    };
    add_user("first").await;
    let current = Arc::new(Mutex::new(Some("first")));
    let given = current.clone();
    let cache =
        world.cache().redis_credentials(move || {
            let user = given.lock().ok_or_else(|| larder::Error::other("no token today"));
            async move {
                Ok(RedisCredentials::new(user?, "t0ken\n").renew_after(Duration::from_millis(20)))
            }
        });
    let (log, db) =
        (Log::warnings(), without_outbox(world.database.pool(2).await, cache.clone()).await);
    price(&db, 1).await;

    *current.lock() = None;
    eventually("the failure is logged", async || log.count("no token today") > 0).await;
    add_user("second").await;
    *current.lock() = Some("second");
    eventually("all three have changed", async || connections_of("second").await == 3).await;
    // That would close any connection which still was the first user's.
    world.redis.run(("ACL", "DELUSER", "first")).await;
    assert_eq!(traced(price(&db, 1)).await, (100, Origin::Local));

    world.redis.run(("CLIENT", "KILL", "USER", "second")).await;
    eventually("it is back", async || connections_of("second").await == 3 && db.health().caching)
        .await;
    drop(db);
    eventually("nothing is left open", async || connections_of("second").await == 0).await;

    *current.lock() = Some("unknown");
    assert_refused(cache.build().await, "user name or password");
    assert!(
        !log.text().contains("t0ken")
            && !format!("{:?}", RedisCredentials::new("a", "t0ken")).contains("t0ken")
    );
}

#[tokio::test]
async fn a_deadpool_configuration_names_the_server() {
    use deadpool_redis::{Config, ConnectionAddr, ConnectionInfo, RedisConnectionInfo};

    let redis = RedisServer::options().password("open sesame").start().await;
    let world = World::<Sqlite>::with(TestDatabase::new().await, redis).await;
    let connection = ConnectionInfo {
        addr: ConnectionAddr::Tcp("127.0.0.1".into(), world.redis.port()),
        redis: RedisConnectionInfo { password: Some("open sesame".into()), ..Default::default() },
    };
    let configs =
        [Config::from_url(world.redis.url()), Config::from_connection_info(connection.clone())];
    let with = |config: &Config| -> CacheBuilder { world.cache().redis_config(config) };
    for (config, origin) in configs.iter().zip([Origin::Load, Origin::Redis]) {
        assert_eq!(traced(price(&world.node_with(with(config)).await, 1)).await, (100, origin));
    }
    assert_refused(
        with(&Config { connection: Some(connection), ..configs[0].clone() }).build().await,
        "both",
    );
}
