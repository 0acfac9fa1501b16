//! Buffered counters and last-write-wins columns.

mod exactly_once;
mod outages;
mod rejections;
mod stored_format;
mod topologies;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use larder::{Cache, CacheBuilder, Db, Dialect, RejectedWrite, Stored};
use larder_tests::world::World;
use larder_tests::{Backend, Proxy};
use parking_lot::Mutex;

larder::cache_key! { TopicViews(topic: i64) -> i64 = "topic:{topic}:views"; }

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "behind_posts", invalidates(TopicViews(topic)))]
struct Post {
    #[cache(id)]
    id: i64,
    #[cache(index(order_by(desc(views))))]
    topic: i64,
    #[cache(write_behind(add))]
    views: i64,
    #[cache(write_behind(set), index)]
    state: Option<String>,
    #[cache(version)]
    revision: i64,
}

const POSTS: &str = "
CREATE TABLE behind_posts (
    id BIGINT PRIMARY KEY, topic BIGINT NOT NULL DEFAULT 1, state {text} UNIQUE,
    views BIGINT NOT NULL DEFAULT 0, revision BIGINT NOT NULL DEFAULT 0, CHECK (views >= 0));
INSERT INTO behind_posts (id) VALUES (1), (2), (3), (4), (5), (6);";

/// Parts of the scripts, by which a proxy tells the calls apart.
const DISCARD: &str = "if head ~= ARGV";
const PEEK: &str = "local function look";

/// An amount that a proxy can find in a request or a reply.
const MARK: i64 = 7_654_321;

/// Posts 1 to 6 exist, in topic 1, with no views and no state.
async fn world<DB: Backend + Dialect>() -> World<DB> {
    let world = World::new().await;
    world.database.execute(POSTS).await;
    world
}

/// Flushes only when told to.
fn manual(cache: CacheBuilder) -> CacheBuilder {
    cache.flush_interval(Duration::from_secs(3600))
}

async fn node<DB: Backend + Dialect>(world: &World<DB>) -> Db<DB> {
    world.node_with(manual(world.cache())).await
}

async fn proxied_node<DB: Backend + Dialect>(world: &World<DB>) -> (Db<DB>, Proxy) {
    let proxy = world.redis.proxy().await;
    (world.node_with(manual(World::<DB>::cache_at(&proxy.redis_url()))).await, proxy)
}

/// A world and the settings of a cache, first with Redis and then without.
async fn both_stores<DB: Backend + Dialect>() -> [(World<DB>, CacheBuilder); 2] {
    let (shared, alone) = (world().await, world().await);
    let cache = manual(shared.cache());
    [(shared, cache), (alone, manual(Cache::builder("test")))]
}

type Rejected = Arc<Mutex<Vec<RejectedWrite>>>;

async fn watched_node<DB: Backend + Dialect>(
    world: &World<DB>,
    cache: CacheBuilder,
) -> (Db<DB>, Rejected) {
    let rejected = Rejected::default();
    let list = rejected.clone();
    let db = Db::builder(world.database.pool(4).await, cache.build().await.unwrap());
    (db.on_rejected_write(move |write| list.lock().push(write)).build().await.unwrap(), rejected)
}

/// The post as the database has it.
async fn stored<DB: Dialect>(db: &Db<DB>, id: i64) -> Arc<Post>
where
    Post: Stored<DB, Repo = PostRepo<DB>>,
{
    db.bypass().repo::<Post>().get(id).await.unwrap().unwrap()
}

fn state(text: &str) -> Option<String> {
    Some(text.to_owned())
}

fn flush_in_task<DB: Dialect>(db: &Db<DB>) -> tokio::task::JoinHandle<larder::Result<()>> {
    let db = db.clone();
    tokio::spawn(async move { db.flush().await })
}
