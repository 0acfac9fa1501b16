//! Keys that are invalidated faster than they are read.

use std::time::Duration;

use larder::{CacheBuilder, Db, Origin};
use larder_tests::world::{Product, World};
use larder_tests::{Proxy, eventually};
use sqlx::Sqlite;

use crate::shortcuts::{price, set_price, total, traced, without_outbox};

larder::cache_key! {
    Doubled -> i64 = "doubled";
}

struct Nodes {
    reader: Db<Sqlite>,
    writer: Db<Sqlite>,
    /// Between the reader and Redis.
    link: Proxy,
    _world: World<Sqlite>,
}

impl Nodes {
    /// Product 1 is written and read in turn, until a read does without Redis.
    async fn heated(set: impl FnOnce(CacheBuilder) -> CacheBuilder) -> Self {
        let world = World::<Sqlite>::new().await;
        let link = world.redis.proxy().await;
        let cache = set(World::<Sqlite>::cache_at(&link.redis_url()));
        let reader = without_outbox(world.database.pool(2).await, cache).await;
        let writer = without_outbox(world.database.pool(2).await, world.cache()).await;
        let nodes = Self { reader, writer, link, _world: world };
        eventually("a read skips Redis", async || !nodes.reload_uses_redis().await).await;
        nodes
    }

    async fn reload_uses_redis(&self) -> bool {
        let new = fastrand::i64(1_000..1 << 40);
        set_price(&self.writer, 1, new).await;
        self.link.clear_recording();
        assert_eq!(traced(price(&self.reader, 1)).await, (new, Origin::Load));
        [":e:", ":g1:", ":l:"].into_iter().any(|name| self.link.requests(name) > 0)
    }
}

#[tokio::test]
async fn it_is_kept_locally_and_invalidated_and_its_first_hit_brings_it_back() {
    let nodes = Nodes::heated(|cache| cache).await;
    assert_eq!(traced(price(&nodes.reader, 1)).await.1, Origin::Local);
    assert!(nodes.reload_uses_redis().await);
    assert_eq!(traced(price(&nodes.writer, 1)).await.1, Origin::Redis);
}

#[tokio::test]
async fn a_pause_brings_it_back() {
    let nodes = Nodes::heated(|cache| cache).await;
    larder::testing::advance_clock(&nodes.reader, Duration::from_secs(2));
    assert!(nodes.reload_uses_redis().await);
}

#[tokio::test]
async fn with_no_local_tier_it_hits_again_within_sixteen_reads() {
    let Nodes { reader, .. } = &Nodes::heated(|cache| cache.local_capacity(0)).await;
    for _ in 0..16 {
        price(reader, 1).await;
    }
    for _ in 0..3 {
        assert_eq!(traced(price(reader, 1)).await.1, Origin::Redis);
    }
}

#[tokio::test]
async fn a_value_that_is_built_from_it_reaches_redis() {
    let nodes = Nodes::heated(|cache| cache).await;
    let doubled = async |db: &Db<Sqlite>| {
        let load = |cx: larder::Cx<Sqlite>| async move {
            Ok(2 * cx.repo::<Product>().get(1).await?.unwrap().price)
        };
        traced(db.fetch(Doubled, load)).await.1
    };
    assert_eq!(doubled(&nodes.reader).await, Origin::Load);
    assert_eq!(doubled(&nodes.writer).await, Origin::Redis);
}

#[tokio::test]
async fn a_loader_keeps_filling_redis_for_others() {
    let Nodes { reader, writer, .. } = &Nodes::heated(|cache| cache).await;
    for price in 0..20 {
        set_price(writer, 1, price).await;
        total(reader).await;
        assert_eq!(traced(total(writer)).await, (price + 200, Origin::Redis));
    }
}
