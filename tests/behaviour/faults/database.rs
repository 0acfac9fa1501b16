//! The database is slow, restarts, or loses a connection during COMMIT.

use larder::{Cache, CacheBuilder, Capture, Db};
use larder_tests::world::{Product, World};
use larder_tests::{Backend, Hold, PostgresServer, Proxy, RedisServer, each_database, eventually};

use super::scene::*;

each_database!(
    #[on(postgres, mysql)]
    mod over_a_network {
        /// Cutting the nearer of two proxies leaves the server with what the farther one holds.
        struct Writer {
            db: Db<DB>,
            near: Proxy,
            far: Proxy,
        }

        impl Writer {
            async fn new(world: &World<DB>, cache: CacheBuilder, outbox: bool) -> Self {
                let far = world.database.proxy().await;
                let near = Proxy::to(far.port()).await;
                let pool = world.database.pool_through(&near, 2).await;
                let builder = Db::builder(pool, cache.build().await.unwrap());
                let db = builder.outbox(outbox).build().await.unwrap();
                Shop.warm(&db).await;
                Self { db, near, far }
            }

            /// Loses the connection during a commit, and returns the COMMIT, still on its way.
            async fn lose_commit(&self) -> Hold {
                let mut tx = self.db.begin().await.unwrap();
                sqlx::raw_sql("SELECT 'doomed'").execute(&mut tx).await.unwrap();
                tx.modify::<Product>(1, |product| product.price = 1).await.unwrap();
                let (hook, ran) = tokio::sync::oneshot::channel();
                tx.after_commit(async move { hook.send(()).unwrap() });
                let commit = self.far.hold_request("COMMIT");
                let (outcome, ()) = tokio::join!(tx.commit(), async {
                    commit.held().await;
                    assert_eq!(self.near.cut_on("doomed"), 1);
                });
                let error = outcome.unwrap_err();
                assert!(error.is_unknown_commit(), "{error}");
                ran.await.expect_err("the hook is dropped");
                // A read between the error and the landing must leave nothing behind.
                assert_eq!(self.db.price(1).await, 100);
                commit
            }

            async fn land(&self, commit: Hold) {
                commit.release();
                eventually("the commit lands", async || self.db.bypass().price(1).await == 1).await;
            }
        }

        #[tokio::test]
        async fn an_unknown_commit_that_lands_late_is_relayed() {
            let world = World::<DB>::new().await;
            let (writer, reader) =
                (Writer::new(&world, world.cache(), true).await, world.node().await);
            let commit = writer.lose_commit().await;
            Shop.warm(&reader).await;
            writer.land(commit).await;
            Shop.becomes_fresh(&writer.db).await;
            Shop.becomes_fresh(&reader).await;
        }

        #[tokio::test]
        async fn an_unknown_commit_that_lands_late_stays_pending_without_redis_or_the_outbox() {
            for (redis, outbox) in [(false, false), (false, true), (true, false)] {
                let world = World::<DB>::new().await;
                let cache = if redis { world.cache() } else { Cache::builder("test") };
                let writer = Writer::new(&world, cache, outbox).await;
                writer.land(writer.lose_commit().await).await;
                Shop.assert_fresh(&writer.db).await;
                assert_eq!(writer.db.cached_only().price(3).await, 300);
            }
        }

        #[tokio::test]
        async fn an_unknown_commit_that_never_lands_changes_nothing() {
            for redis in [true, false] {
                let world = World::<DB>::new().await;
                let cache = if redis { world.cache() } else { Cache::builder("test") };
                let writer = Writer::new(&world, cache, true).await;
                writer.lose_commit().await.cut();
                // This waits for the row's lock, and so for the rollback.
                let row = writer.db.repo::<Product>().modify(1, |product| product.price += 1).await;
                assert_eq!(row.unwrap().price, 101);
                Shop.assert_fresh(&writer.db).await;
                outbox_empties(&writer.db).await;
            }
        }

        #[tokio::test]
        async fn a_database_that_is_slow_or_away_does_not_switch_the_cache_off() {
            let world = World::<DB>::new().await;
            Capture::new().model::<Product>().install(&world.database.pool(1).await).await.unwrap();
            let proxy = world.database.proxy().await;
            let node =
                World::node_on(world.database.pool_through(&proxy, 2).await, world.cache()).await;
            outbox_empties(&node).await;
            let cached = Shop.warm(&node).await;

            let poll = proxy.hold_request("");
            poll.held().await;
            proxy.freeze();
            assert_eq!(Shop.read(&node).await.unwrap(), cached);

            let connections = proxy.connections();
            proxy.refuse();
            eventually("the relay fails twice", async || proxy.connections() > connections + 1)
                .await;
            assert_eq!(Shop.read(&node).await.unwrap(), cached);
            assert!(node.health().caching);

            world.database.execute("UPDATE products SET price = 1 WHERE id = 1").await;
            proxy.thaw();
            proxy.accept();
            Shop.becomes_fresh(&node).await;
        }
    }
);

#[tokio::test]
async fn cached_entries_are_served_while_postgres_restarts() {
    let mut server = PostgresServer::start().await;
    let world = World::with(server.database().await, RedisServer::start().await).await;
    Capture::new().model::<Product>().install(&world.database.pool(1).await).await.unwrap();
    let nodes = [world.node().await, world.redis_only_node().await];
    outbox_empties(&nodes[0]).await;
    let cached = Shop.warm(&nodes[0]).await;
    Shop.warm(&nodes[1]).await;
    server.kill();
    for node in &nodes {
        assert_eq!(Shop.read(node).await.unwrap(), cached);
    }

    server.restart().await;
    nodes[1].set_price(1, 1).await.unwrap();
    Shop.assert_fresh(&nodes[0]).await;
    world.database.execute("UPDATE products SET price = 2 WHERE id = 2").await;
    Shop.becomes_fresh(&nodes[0]).await;
}

each_database!(
    #[on(postgres, sqlite)]
    mod with_deferred_constraints {
        #[tokio::test]
        async fn a_commit_that_the_database_refuses_is_not_unknown() {
            let table = "CREATE TABLE offers \
                (product_id BIGINT REFERENCES products (id) DEFERRABLE INITIALLY DEFERRED)";
            let scene = Captured::<DB>::new(table, Capture::new().table("offers")).await;
            let mut tx = scene.writer.begin().await.unwrap();
            DB::run_script(&mut tx, "INSERT INTO offers VALUES (99)").await.unwrap();
            let error = tx.commit().await.unwrap_err();
            assert!(error.is_foreign_key_violation() && !error.is_unknown_commit(), "{error}");
            assert!(!scene.writer.set_price(1, 1).await.unwrap().is_deferred());
        }
    }
);
