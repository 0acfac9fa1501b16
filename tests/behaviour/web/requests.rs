//! One probe for each request, and what its reads still see.

use std::convert::Infallible;
use std::time::Duration;

use axum::routing::get;
use futures_util::stream;
use larder::web::RequestLayer;
use larder_core::read::in_request_for;
use larder_tests::world::{CategoryTotal, Product};
use larder_tests::{Hold, PATIENCE, Proxy, eventually};

use super::*;

const PROBE: &str = "larder:test:p:";

/// A checked node with every product cached, and a writer elsewhere.
struct Scene {
    reader: Db<Sqlite>,
    writer: Db<Sqlite>,
    proxy: Proxy,
    world: World<Sqlite>,
}

/// The request that commits.
enum By {
    Itself,
    Another,
}

impl Scene {
    async fn new() -> Self {
        let world = World::<Sqlite>::new().await;
        let proxy = world.redis.proxy().await;
        let cache = World::<Sqlite>::cache_at(&proxy.redis_url());
        let reader = without_outbox(world.database.pool(2).await, cache).await;
        reader.repo::<Product>().get_many(1..=4).await.unwrap();
        proxy.clear_recording();
        Self { reader, writer: node(&world).await, proxy, world }
    }

    /// Commits a price of 101 elsewhere, and runs a read of it while the reader has not heard. Only a probe
    /// lets the message through.
    async fn read_unheard(&self, by: By, read: impl Future<Output = i64>) -> i64 {
        let message = self.proxy.hold_reply("products:id:1");
        let writer = self.writer.clone();
        let commit = async move { set_price(&writer, 1, 101).await };
        match by {
            By::Itself => commit.await,
            By::Another => tokio::spawn(commit).await.unwrap(),
        }
        until_probed(&self.proxy, message, read).await
    }
}

/// Runs a read while the message is held, which it is until the reader probes.
async fn until_probed<T>(proxy: &Proxy, message: Hold, read: impl Future<Output = T>) -> T {
    message.held().await;
    proxy.clear_recording();
    let release = async {
        eventually("it probes", async || proxy.requests(PROBE) > 0).await;
        message.release();
        std::future::pending().await
    };
    tokio::select! { output = read => output, never = release => never }
}

async fn ten_reads(db: &Db<Sqlite>) -> String {
    let mut sum = 0;
    for read in 0..10 {
        sum += price(db, 1 + read % 4).await;
    }
    sum.to_string()
}

#[tokio::test]
async fn ten_reads_take_one_probe_and_each_request_takes_its_own() {
    let Scene { reader, proxy, .. } = &Scene::new().await;
    for (trust, probes) in [(PATIENCE, 1), (PATIENCE, 1), (Duration::ZERO, 10)] {
        let db = reader.clone();
        let router = Router::new().route("/", get(async move || ten_reads(&db).await));
        proxy.clear_recording();
        let reply = send(&router.layer(RequestLayer::new().trust_for(trust)), "GET /", &[]).await;
        assert_eq!((&*reply.body, proxy.requests(PROBE)), ("2300", probes));
        assert_eq!(reply.header("cache-status"), "larder; hit; detail=memory");
        assert!(
            reply
                .header("server-timing")
                .strip_prefix("larder;dur=")
                .unwrap()
                .parse::<f64>()
                .is_ok()
        );
    }
}

#[tokio::test]
async fn a_request_sees_what_had_returned_when_it_began() {
    let scene = Scene::new().await;
    larder::in_request(price(&scene.reader, 1)).await;
    assert_eq!(
        scene.read_unheard(By::Another, larder::in_request(price(&scene.reader, 1))).await,
        101
    );
}

#[tokio::test]
async fn a_request_can_miss_a_later_commit_only_while_its_trust_lasts() {
    for (trust, seen) in [(PATIENCE, 100), (Duration::from_millis(20), 101)] {
        let scene = Scene::new().await;
        let request = async {
            price(&scene.reader, 1).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
            scene.read_unheard(By::Another, price(&scene.reader, 1)).await
        };
        assert_eq!(in_request_for(trust, request).await, seen);
    }
}

#[tokio::test]
async fn a_request_sees_its_own_commit_through_another_node() {
    let scene = Scene::new().await;
    let request = async {
        price(&scene.reader, 1).await;
        scene.read_unheard(By::Itself, price(&scene.reader, 1)).await
    };
    assert_eq!(in_request_for(PATIENCE, request).await, 101);
}

#[tokio::test]
async fn a_loader_does_not_rely_on_the_probe_of_its_request() {
    let scene = Scene::new().await;
    // The first use of a key may wait for the bus for reasons of its own.
    scene.reader.fetch(CategoryTotal(8), async |_| Ok(0)).await.unwrap();
    let request = async {
        price(&scene.reader, 1).await;
        // A reader that begins after the commit may be given this value.
        let loaded = async {
            let total = scene.reader.fetch(CategoryTotal(9), async |cx| Ok(price(&cx, 1).await));
            *total.await.unwrap()
        };
        scene.read_unheard(By::Another, loaded).await
    };
    assert_eq!(in_request_for(PATIENCE, request).await, 101);
}

#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "web_posts")]
struct Post {
    #[cache(id)]
    id: i64,
    #[cache(write_behind(add))]
    views: i64,
}

#[tokio::test]
async fn a_request_does_not_lose_a_buffered_write_that_is_flushed_meanwhile() {
    let Scene { reader, writer, proxy, world } = &Scene::new().await;
    world.database.execute("CREATE TABLE web_posts (id BIGINT PRIMARY KEY, views BIGINT); INSERT INTO web_posts VALUES (1, 0)").await;
    let (posts, writer) = (reader.repo::<Post>(), writer.clone());
    posts.get(1).await.unwrap();
    let request = async {
        posts.get(1).await.unwrap();
        // Only the bus is held, so the buffer is seen to be empty.
        let message = proxy.hold_reply("web_posts:id:1");
        let flush =
            async move { writer.repo::<Post>().add_views(1, 5).await.and(writer.flush().await) };
        tokio::spawn(flush).await.unwrap().unwrap();
        until_probed(proxy, message, posts.views_with_pending(1)).await.unwrap()
    };
    assert_eq!(in_request_for(PATIENCE, request).await, Some(5));
}

#[tokio::test]
async fn a_streamed_body_is_not_part_of_the_request() {
    let Scene { reader, proxy, .. } = &Scene::new().await;
    let db = reader.clone();
    let handler = async move || {
        Body::from_stream(stream::once(async move { Ok::<_, Infallible>(ten_reads(&db).await) }))
    };
    let layer = RequestLayer::new().trust_for(PATIENCE).status_headers(false);
    let reply = send(&Router::new().route("/", get(handler)).layer(layer), "GET /", &[]).await;
    assert_eq!(
        (&*reply.body, proxy.requests(PROBE), reply.header("server-timing")),
        ("2300", 10, "")
    );
}
