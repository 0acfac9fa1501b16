//! What the tests of faults share.

use std::fmt::Debug;
use std::time::Duration;

use larder::{CacheBuilder, Capture, Committed, Cx, Db, Dialect, Policy, Result};
use larder_tests::world::{Bestsellers, CategoryTotal, Product, World};
use larder_tests::{Backend, Proxy, eventually};
use sqlx::{MySql, Postgres, Sqlite};

/// No entry expires while a test waits, so only an invalidation can end the wait.
pub fn cache_at(url: &str) -> CacheBuilder {
    World::<Sqlite>::cache_at(url).policy(Policy::new().missing_ttl(Duration::from_secs(300)))
}

/// A node that reaches Redis through a proxy of its own.
pub async fn proxied<DB: Backend + Dialect>(world: &World<DB>) -> (Db<DB>, Proxy) {
    let proxy = world.redis.proxy().await;
    (world.node_with(cache_at(&proxy.redis_url())).await, proxy)
}

pub async fn without_outbox<DB: Backend + Dialect>(world: &World<DB>, url: &str) -> Db<DB> {
    let cache = cache_at(url).build().await.unwrap();
    Db::builder(world.database.pool(4).await, cache).outbox(false).build().await.unwrap()
}

/// A writer whose proxy refuses it Redis, and a reader that has the [`Shop`] cached.
pub async fn cut_off_without_outbox<DB: Backend + Dialect>(
    world: &World<DB>,
) -> (Db<DB>, Proxy, Db<DB>)
where
    Shop: View<DB>,
{
    let proxy = world.redis.proxy().await;
    let writer = without_outbox(world, &proxy.redis_url()).await;
    let reader = without_outbox(world, &world.redis.url()).await;
    Shop.warm(&reader).await;
    proxy.refuse();
    (writer, proxy, reader)
}

pub async fn outbox_rows<DB: Backend + Dialect>(db: &Db<DB>) -> i64 {
    DB::integers(db.pool(), "SELECT count(*) FROM larder_outbox").await.unwrap()[0]
}

pub async fn outbox_empties<DB: Backend + Dialect>(db: &Db<DB>) {
    eventually("the outbox is empty", async || outbox_rows(db).await == 0).await;
}

/// Inserts products with these ids, in category 3.
pub fn more_products(ids: std::ops::Range<i64>) -> String {
    let rows: Vec<String> = ids.map(|id| format!("({id}, 'p{id}', 3, 1)")).collect();
    format!("INSERT INTO products (id, sku, category_id, price) VALUES {}", rows.join(", "))
}

pub fn has_wide_guard(committed: &Committed) -> bool {
    committed.guards().any(|name| name.starts_with(char::is_uppercase))
}

/// Except on Postgres, SQL on the bare connection also invalidates the products, if they are not captured.
pub fn has_wide_guard_but_of_products(committed: &Committed) -> bool {
    let of_products = |name: &str| name.contains("products") || name.starts_with("F:category");
    committed.guards().any(|name| name.starts_with(char::is_uppercase) && !of_products(name))
}

/// Something that a node reads, through the cache unless the handle says otherwise.
pub trait View<DB: Dialect> {
    type Answer: Debug + PartialEq;

    async fn read(&self, db: &Db<DB>) -> Result<Self::Answer>;

    /// Waits until the node answers from its cache, and returns that answer.
    async fn warm(&self, db: &Db<DB>) -> Self::Answer {
        let mut cached = None;
        eventually("the node caches", async || {
            self.read(db).await.unwrap();
            cached = self.read(&db.cached_only()).await.ok();
            cached.is_some()
        })
        .await;
        cached.unwrap()
    }

    async fn truth(&self, db: &Db<DB>) -> Self::Answer {
        self.read(&db.bypass()).await.unwrap()
    }

    async fn assert_fresh(&self, db: &Db<DB>) {
        assert_eq!(self.read(db).await.unwrap(), self.truth(db).await);
    }

    async fn becomes_fresh(&self, db: &Db<DB>) {
        let truth = self.truth(db).await;
        eventually("the node sees the change", async || self.read(db).await.unwrap() == truth)
            .await;
    }

    /// Waits until the node caches again, and checks each read on the way.
    async fn stays_fresh_until_cached(&self, db: &Db<DB>) {
        let truth = self.truth(db).await;
        eventually("caching resumes", async || {
            assert_eq!(self.read(db).await.unwrap(), truth);
            self.read(&db.cached_only()).await.is_ok_and(|cached| cached == truth)
        })
        .await;
    }
}

/// The first products by id, sku and category, and the keys that their model declares.
pub struct Shop;

pub trait Prices {
    async fn price(&self, id: i64) -> i64;

    async fn set_price(&self, id: i64, price: i64) -> Result<Committed>;
}

macro_rules! on {
    ($($database:ty),+) => {$(
        impl View<$database> for Shop {
            type Answer = String;

            async fn read(&self, db: &Db<$database>) -> Result<String> {
                let products = db.repo::<Product>();
                let mut seen = format!("{:?}", products.get_many(1..=9).await?);
                for sku in ["a", "b", "z"] {
                    seen += &format!("\n{:?}", products.by_sku(sku).await?);
                }
                // By SQL of their own, so that only the declaration invalidates them.
                let prices = async |cx: Cx<$database>, which: String| {
                    let query = format!("SELECT price FROM products WHERE {which} ORDER BY id");
                    Result::Ok(<$database>::integers(cx.pool(), &query).await?)
                };
                for category in 1..=2 {
                    let sum = move |cx| async move {
                        Ok(prices(cx, format!("category_id = {category}")).await?.iter().sum())
                    };
                    let total = db.fetch(CategoryTotal(category), sum).await?;
                    seen += &format!("\n{total} {:?}", products.by_category_id(category).await?);
                }
                let best = db.fetch(Bestsellers, move |cx| prices(cx, "id < 10".into())).await?;
                Ok(format!("{seen}\n{best:?}"))
            }
        }

        impl Prices for Db<$database> {
            async fn price(&self, id: i64) -> i64 {
                self.repo::<Product>().get(id).await.unwrap().unwrap().price
            }

            async fn set_price(&self, id: i64, price: i64) -> Result<Committed> {
                let mut tx = self.begin().await?;
                tx.modify::<Product>(id, |product| product.price = price).await?;
                tx.commit().await
            }
        }
    )+};
}

on!(Postgres, MySql, Sqlite);

/// Two nodes on a database that has triggers.
pub struct Captured<DB: Backend + Dialect> {
    pub writer: Db<DB>,
    pub reader: Db<DB>,
    pub world: World<DB>,
}

/// Who runs a statement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Tx,
    Outside,
}

impl<DB: Backend + Dialect> Captured<DB> {
    pub async fn products() -> Self {
        Self::new("SELECT 1", Capture::new().model::<Product>()).await
    }

    pub async fn new(setup: &str, capture: Capture) -> Self {
        let world = World::new().await;
        world.database.execute(setup).await;
        Self::on(world, capture).await
    }

    pub async fn on(world: World<DB>, capture: Capture) -> Self {
        capture.install(&world.database.pool(1).await).await.unwrap();
        Self::as_installed(world, capture).await
    }

    pub async fn as_installed(world: World<DB>, capture: Capture) -> Self {
        let node = async || {
            let cache = cache_at(&world.redis.url()).build().await.unwrap();
            let builder = Db::builder(world.database.pool(3).await, cache);
            builder.capture(capture.clone()).build().await.unwrap()
        };
        Self { writer: node().await, reader: node().await, world }
    }

    pub async fn commit(&self, script: &str) -> Committed {
        let mut tx = self.writer.begin().await.unwrap();
        DB::run_script(&mut tx, script).await.unwrap();
        tx.commit().await.unwrap()
    }

    /// Checks that the reader, which has the view cached, sees what the script does to it.
    pub async fn check(&self, view: &impl View<DB>, via: Via, script: &str) -> Option<Committed> {
        // A row of an earlier write could invalidate what this one misses.
        outbox_empties(&self.reader).await;
        let before = view.warm(&self.reader).await;
        let committed = if via == Via::Tx {
            let committed = self.commit(script).await;
            view.assert_fresh(&self.reader).await;
            Some(committed)
        } else {
            self.world.database.execute(script).await;
            view.becomes_fresh(&self.reader).await;
            None
        };
        assert_ne!(view.truth(&self.reader).await, before, "nothing changed: {script}");
        committed
    }
}
