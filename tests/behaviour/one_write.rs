//! A repository's write is a transaction of its own, with all that a commit owes.

use larder::Capture;
use larder_tests::eventually;
use larder_tests::world::{CategoryTotal, Product, World};
use sqlx::Postgres;

use crate::faults::scene::{Captured, Shop, View, cache_at, outbox_empties, outbox_rows, proxied};

fn first(sku: &str, price: i64) -> Product {
    Product { id: 1, ..Product::new(sku, 1, price) }
}

#[tokio::test]
async fn the_outbox_holds_every_guard_whether_or_not_a_key_changed() {
    for row in [first("a", 1), first("z", 100)] {
        let world = World::<Postgres>::new().await;
        let (writer, link) = proxied(&world).await;
        let reader = world.node_with(cache_at(&world.redis.url())).await;
        let before = Shop.warm(&reader).await;
        link.refuse();
        writer.repo::<Product>().update(&row).await.unwrap();
        assert_ne!(Shop.truth(&reader).await, before);
        Shop.becomes_fresh(&reader).await;
        outbox_empties(&reader).await;
    }
}

#[tokio::test]
async fn the_writer_knows_all_its_outbox_rows_with_and_without_capture() {
    let world = World::<Postgres>::new().await;
    Capture::new().model::<Product>().install(&world.database.pool(1).await).await.unwrap();
    let uncaptured = World::<Postgres>::new().await;
    for world in [world, uncaptured] {
        let writer = world.node().await;
        outbox_empties(&writer).await;
        for row in [first("a", 1), first("z", 1)] {
            writer.repo::<Product>().update(&row).await.unwrap();
        }
        // That stops the relay, which would otherwise remove what the writer forgot.
        writer.shutdown().await.unwrap();
        assert_eq!(outbox_rows(&writer).await, 0);
    }
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "labels")]
struct Label {
    #[cache(id)]
    id: i64,
    sku: String,
}

#[tokio::test]
async fn what_else_an_update_writes_is_collected_before_the_commit_returns() {
    // The price is no key of any model, so these updates change no other guard.
    let cascade =
        "ALTER TABLE products ADD COLUMN tag TEXT GENERATED ALWAYS AS (price::text) STORED UNIQUE;
        ALTER TABLE labels ADD FOREIGN KEY (sku) REFERENCES products (tag) ON UPDATE CASCADE";
    let rule = "CREATE RULE relabel AS ON UPDATE TO products
        DO ALSO UPDATE labels SET sku = NEW.price::text";
    let trigger = "CREATE FUNCTION relabel() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN UPDATE labels SET sku = NEW.price::text; RETURN NULL; END';
        CREATE TRIGGER relabel AFTER UPDATE ON products FOR EACH ROW EXECUTE FUNCTION relabel()";
    for link in [cascade, rule, trigger] {
        let setup = format!(
            "CREATE TABLE labels (id BIGINT PRIMARY KEY, sku TEXT NOT NULL);
            INSERT INTO labels VALUES (1, '100'); {link}"
        );
        let site = Captured::<Postgres>::new(&setup, Capture::new().model::<Label>()).await;
        let label = async || site.reader.repo::<Label>().get(1).await.unwrap().unwrap().sku.clone();
        assert_eq!(label().await, "100");
        site.writer.repo::<Product>().modify(1, |product| product.price = 7).await.unwrap();
        assert_eq!(label().await, "7", "{link}");
    }
}

#[tokio::test]
async fn a_captured_write_saves_a_second_row_only_for_what_the_first_does_not_lead_to() {
    let site = Captured::<Postgres>::products().await;
    let Captured { reader, world, .. } = &site;
    let database = world.database.proxy().await;
    let link = world.redis.proxy().await;
    let pool = world.database.pool_through(&database, 1).await;
    let writer = World::node_on(pool, cache_at(&link.redis_url())).await;
    let rows_saved = async |price: i64, also: fn(&mut larder::Tx<'_, Postgres>)| {
        let mut tx = writer.begin().await.unwrap();
        tx.update(&first("z", price)).await.unwrap();
        also(&mut tx);
        database.clear_recording();
        tx.commit().await.unwrap();
        database.replies("INSERT 0 1")
    };
    assert_eq!(rows_saved(1, |tx| tx.invalidate(CategoryTotal(9))).await, 1);

    let before = Shop.warm(reader).await;
    link.refuse();
    assert_eq!(rows_saved(2, |_| ()).await, 0);
    assert_ne!(Shop.truth(reader).await, before);
    Shop.becomes_fresh(reader).await;

    let trigger = "CREATE TABLE labels (id BIGINT PRIMARY KEY, sku TEXT NOT NULL);
        CREATE FUNCTION relabel() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN UPDATE labels SET sku = NEW.sku; RETURN NULL; END';
        CREATE TRIGGER relabel AFTER UPDATE ON products FOR EACH ROW EXECUTE FUNCTION relabel()";
    world.database.execute(trigger).await;
    eventually("its trigger counts", async || rows_saved(3, |_| ()).await == 1).await;
    assert_eq!(rows_saved(4, |_| ()).await, 1);
}

#[tokio::test]
async fn a_write_saves_its_own_row_if_the_triggers_lack_a_declared_key() {
    let Captured { world, .. } = &Captured::<Postgres>::products().await;
    let without_keys = r"DO $$ BEGIN EXECUTE (
        SELECT regexp_replace(pg_get_functiondef(oid), ' F:\S+', '', 'g') FROM pg_proc
        WHERE proname LIKE 'larder_products%'); END $$";
    world.database.execute(without_keys).await;
    let database = world.database.proxy().await;
    let pool = world.database.pool_through(&database, 1).await;
    let writer = World::node_on(pool, world.cache()).await;

    let mut tx = writer.begin().await.unwrap();
    tx.update(&first("z", 1)).await.unwrap();
    database.clear_recording();
    tx.commit().await.unwrap();
    assert_eq!(database.replies("INSERT 0 1"), 1);
}
