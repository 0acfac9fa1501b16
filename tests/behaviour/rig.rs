//! The rig does what the other tests rely on.

use larder_tests::{
    Backend, Gate, PgBouncer, PostgresServer, RedisCluster, RedisServer, SentinelGroup,
    TestDatabase, each_database, eventually,
};
use redis::AsyncTypedCommands;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

each_database!(
    #[tokio::test]
    async fn column_types_compare_as_named() {
        let database = TestDatabase::<DB>::new().await;
        database
            .execute(
                "CREATE TABLE words (id {id}, exact {text}, loose {text_nocase}, raw {bytes});
                 INSERT INTO words (exact, loose) VALUES ('tea', 'tea');",
            )
            .await;
        let pool = database.pool(1).await;
        let find = async |exact: &str, loose: &str| -> Option<i64> {
            let sql = DB::sql("SELECT id FROM words WHERE exact = ? AND loose = ?");
            sqlx::query_scalar(sql).bind(exact).bind(loose).fetch_optional(&pool).await.unwrap()
        };
        assert_eq!(find("tea", "TEA").await, Some(1));
        assert_eq!(find("TEA", "tea").await, None);
        assert_eq!(find("tea ", "tea").await, None);
    }
);

each_database!(
    #[on(postgres, mysql)]
    mod behind_a_proxy {
        #[tokio::test]
        async fn a_commit_that_is_cut_never_lands() {
            let database = TestDatabase::<DB>::new().await;
            database.execute("CREATE TABLE marks (id {id})").await;
            let proxy = database.proxy().await;
            let pool = database.pool_through(&proxy, 1).await;
            let mut tx = pool.begin().await.unwrap();
            sqlx::query("INSERT INTO marks VALUES (1)").execute(&mut *tx).await.unwrap();

            let hold = proxy.hold_request("COMMIT");
            let commit = tokio::spawn(tx.commit());
            hold.held().await;
            hold.cut();

            assert!(commit.await.unwrap().is_err());
            let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM marks");
            assert_eq!(count.fetch_one(&pool).await.unwrap(), 0);
        }
    }
);

#[tokio::test]
async fn postgres_restarts_with_its_data_and_serves_pgbouncer() {
    let mut server = PostgresServer::start().await;
    let database = server.database().await;
    database.execute("CREATE TABLE marks (id {id}); INSERT INTO marks VALUES (7)").await;
    server.restart().await;

    let pooler = PgBouncer::start(&database).await;
    let mark = sqlx::query_scalar::<_, i64>("SELECT id FROM marks");
    assert_eq!(mark.fetch_one(&pooler.pool(1).await).await.unwrap(), 7);
}

#[tokio::test]
async fn redis_restarts_from_its_snapshot() {
    let mut redis = RedisServer::options().password("open sesame").start().await;
    redis.run(("SET", "key", "saved")).await;
    redis.run("SAVE").await;
    redis.run(("SET", "key", "lost")).await;
    redis.pause();
    redis.resume();
    redis.restart().await;
    assert_eq!(redis.query::<String>(("GET", "key")).await, "saved");
}

#[tokio::test]
async fn redis_serves_tls_under_its_own_authority() {
    let redis = RedisServer::options().tls().start().await;
    let root_cert = Some(redis.tls().authority_pem());
    let certificates = redis::TlsCertificates { client_tls: None, root_cert };
    let client = redis::Client::build_with_tls(redis.tls().url(), certificates).unwrap();
    let config =
        redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let connection = client.get_multiplexed_async_connection_with_config(&config).await;
    assert_eq!(connection.unwrap().ping().await.unwrap(), "PONG");
}

#[tokio::test]
async fn sentinels_replace_a_demoted_and_a_dead_primary() {
    let mut group = SentinelGroup::start().await;
    group.fail_over().await;
    assert_eq!(group.kill_primary().await, 1);
    assert_eq!(group.servers[0].info("role").await.as_deref(), Some("master"));
}

#[tokio::test]
async fn a_key_follows_its_slot_through_migration_and_failover() {
    let mut cluster = RedisCluster::with_replicas().await;
    let slot = cluster.slot_of("key").await;
    let first = cluster.owner_of(slot).await;
    cluster.nodes[first].run(("SET", "key", 1)).await;

    let migration = cluster.begin_migration(slot).await;
    assert_eq!(migration.move_keys(10).await, 1);
    let redirect = migration.source.try_query::<i64>(("GET", "key")).await.unwrap_err();
    assert_eq!(redirect.code(), Some("ASK"));
    migration.finish().await;

    let second = cluster.owner_of(slot).await;
    let replica = &cluster.nodes[second + 3];
    eventually("the key is replicated", async || replica.keys("key").await.len() == 1).await;
    cluster.fail_over(slot).await;
    assert_eq!(cluster.kill_owner(slot).await, second + 3);
    assert_eq!(cluster.nodes[second].query::<i64>(("GET", "key")).await, 1);
}

#[tokio::test]
async fn the_proxy_singles_out_a_connection() {
    let redis = RedisServer::start().await;
    let proxy = redis.proxy().await;
    let connect = async || TcpStream::connect(("127.0.0.1", proxy.port())).await.unwrap();
    let (mut frozen, mut free) = (connect().await, connect().await);

    proxy.freeze_replies_on("marked");
    frozen.write_all(b"ECHO marked\r\n").await.unwrap();
    eventually("Redis answers", async || proxy.replies("marked") == 1).await;
    free.write_all(b"PING\r\n").await.unwrap();
    assert_eq!(free.read_u8().await.unwrap(), b'+');

    assert_eq!(proxy.cut_on("marked"), 1);
    assert!(frozen.read_u8().await.is_err(), "the frozen reply arrived");
    assert_eq!((proxy.connections(), proxy.open_connections()), (2, 1));
}

#[tokio::test]
async fn a_hold_matches_bytes_that_arrive_in_pieces() {
    let redis = RedisServer::start().await;
    let proxy = redis.proxy().await;
    let mut client = TcpStream::connect(("127.0.0.1", proxy.port())).await.unwrap();

    let hold = proxy.hold_request("counter");
    client.write_all(b"INCR coun").await.unwrap();
    eventually("the first piece arrives", async || proxy.requests("coun") == 1).await;
    client.write_all(b"ter\r\n").await.unwrap();
    hold.held().await;
    assert!(redis.keys("*").await.is_empty());

    hold.release();
    assert_eq!(client.read_u8().await.unwrap(), b':');
    assert_eq!(proxy.requests("counter"), 1);
}

#[tokio::test]
async fn a_gate_admits_in_order_of_arrival() {
    let gate = Gate::new();
    let arrive = |gate: Gate| tokio::spawn(async move { gate.pass().await });
    let first = arrive(gate.clone());
    gate.reached().await;
    let second = arrive(gate.clone());
    gate.reached_by(2).await;

    gate.admit_one();
    first.await.unwrap();
    assert!(!second.is_finished());
    gate.open();
    second.await.unwrap();
}
