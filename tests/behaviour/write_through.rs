//! Write-through: the commit leaves its rows cached.

use larder::{Db, Freshness, Policy};
use larder_tests::each_database;
use larder_tests::world::{Product, World};

use crate::shortcuts::without_outbox;

#[derive(Clone, Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "stickers", write_through)]
struct Sticker {
    #[cache(id, generated)]
    id: i64,
    price: i64,
    #[cache(generated)]
    doubled: i64,
}

const STICKERS: &str = "CREATE TABLE stickers (id {id}, price BIGINT NOT NULL, doubled BIGINT GENERATED ALWAYS AS (price * 2) STORED)";

each_database!(
    async fn cached(db: &Db<DB>) -> Option<i64> {
        db.cached_only().repo::<Sticker>().get(1).await.ok().map(|sticker| sticker.unwrap().doubled)
    }

    #[tokio::test]
    async fn the_next_read_on_any_node_is_a_hit_with_the_row_as_stored() {
        let world = World::<DB>::new().await;
        world.database.execute(STICKERS).await;
        let leased = async || {
            let cache = world.cache().freshness(Freshness::leased());
            without_outbox(world.database.pool(2).await, cache).await
        };
        let (writer, reader) = (leased().await, leased().await);
        writer.repo::<Sticker>().insert(&Sticker { id: 0, price: 1, doubled: 0 }).await.unwrap();
        assert_eq!((cached(&writer).await, cached(&reader).await), (Some(2), Some(2)));

        let mut tx = writer.begin().await.unwrap();
        tx.modify::<Sticker>(1, |sticker| sticker.price = 2).await.unwrap();
        let mut savepoint = tx.savepoint().await.unwrap();
        savepoint.modify::<Sticker>(1, |sticker| sticker.price = 3).await.unwrap();
        savepoint.commit().await.unwrap();
        tx.commit().await.unwrap();
        assert_eq!((cached(&writer).await, cached(&reader).await), (Some(6), Some(6)));
    }

    #[tokio::test]
    async fn it_is_off_by_default_and_a_call_decides_first() {
        let world = World::<DB>::new().await;
        world.database.execute(STICKERS).await;
        let db = world.in_process_node().await;
        let with = |write_through| db.with_policy(Policy::new().write_through(write_through));
        with(false)
            .repo::<Sticker>()
            .insert(&Sticker { id: 0, price: 1, doubled: 0 })
            .await
            .unwrap();
        assert_eq!(cached(&db).await, None);
        db.repo::<Product>().modify(1, |product| product.price = 1).await.unwrap();
        with(true).repo::<Product>().modify(2, |product| product.price = 2).await.unwrap();
        let products = db.cached_only().repo::<Product>();
        assert!(products.get(1).await.unwrap_err().is_not_cached());
        assert_eq!(products.get(2).await.unwrap().unwrap().price, 2);
    }

    #[tokio::test]
    async fn a_first_commits_cache_write_that_arrives_last_does_not_win() {
        let world = World::<DB>::new().await;
        world
            .database
            .execute(&format!("{STICKERS}; INSERT INTO stickers (price) VALUES (0)"))
            .await;
        let link = world.redis.proxy().await;
        let node = async |cache| without_outbox(world.database.pool(2).await, cache).await;
        let first = node(World::<DB>::cache_at(&link.redis_url())).await;
        let second = node(world.cache()).await;
        let fill = link.hold_request(":e:");
        let stickers = first.repo::<Sticker>();
        let (slow, ()) = tokio::join!(stickers.modify(1, |sticker| sticker.price = 1), async {
            fill.held().await;
            second.repo::<Sticker>().modify(1, |sticker| sticker.price = 2).await.unwrap();
            fill.release();
        });
        assert_eq!(slow.unwrap().doubled, 2);
        for db in [&node(world.cache().local_capacity(0)).await, &first, &second] {
            assert_eq!(db.repo::<Sticker>().get(1).await.unwrap().unwrap().doubled, 4);
        }
    }
);
