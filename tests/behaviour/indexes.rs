//! Finders give what the database would, through every write.

use std::sync::Arc;

use larder::{Db, Origin};
use larder_tests::each_database;
use larder_tests::world::{Product, World};
use sqlx::{Postgres, Sqlite};

use crate::gated_store::gated_node;
use crate::shortcuts::{price, set_price, traced, without_outbox};

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "songs", unique(album, number), index(album, genre))]
struct Song {
    #[cache(id)]
    id: i64,
    #[cache(index(order_by(desc(plays))))]
    album: i64,
    number: i64,
    #[cache(index)]
    genre: Option<String>,
    #[cache(unique)]
    code: Option<String>,
    plays: i64,
}

const SONGS: &str = "
CREATE TABLE songs (id BIGINT PRIMARY KEY, album BIGINT NOT NULL, number BIGINT NOT NULL,
    genre {text}, code {text} UNIQUE, plays BIGINT NOT NULL, UNIQUE (album, number));
INSERT INTO songs VALUES (1, 1, 1, NULL, NULL, 10), (2, 1, 2, '', NULL, 30),
    (3, 1, 3, 'null', 'x', 20), (4, 2, 1, '!', 'y', 20), (5, 2, 2, NULL, NULL, 20);";

const GENRES: [Option<&str>; 4] = [None, Some(""), Some("null"), Some("!")];

fn ids(songs: &[Arc<Song>]) -> Vec<i64> {
    songs.iter().map(|song| song.id).collect()
}

each_database!(
    async fn with_songs() -> (World<DB>, Db<DB>) {
        let world = World::<DB>::new().await;
        world.database.execute(SONGS).await;
        let db = without_outbox(world.database.pool(2).await, world.cache()).await;
        (world, db)
    }

    #[tokio::test]
    async fn changed_index_value_the_old_one_comes_from_the_database_not_the_struct() {
        let world = World::<DB>::new().await;
        let products = world.node().await.repo::<Product>();
        let original = products.by_sku("a").await.unwrap().unwrap();
        let found = async || {
            let found = products.by_sku_many(["a", "a2", "a3"]).await.unwrap();
            found.iter().map(Option::is_some).collect::<Vec<_>>()
        };
        assert_eq!(found().await, [true, false, false]);
        products.update(&Product { sku: "a2".into(), ..(*original).clone() }).await.unwrap();
        assert_eq!(found().await, [false, true, false]);

        let mut tx = world.node().await.begin().await.unwrap();
        tx.update(&Product { sku: "a3".into(), ..(*original).clone() }).await.unwrap();
        let committed = tx.commit().await.unwrap();
        assert!(committed.guards().any(|name| name.starts_with("i:") && name.ends_with(":a2")));
        assert_eq!(found().await, [false, false, true]);
    }

    #[tokio::test]
    async fn cached_absence_of_the_next_id_or_a_unique_value_ends_with_the_insert() {
        let world = World::<DB>::new().await;
        let (writer, products) = (world.node().await, world.node().await.repo::<Product>());
        let look = async || {
            let (by_id, by_sku) = (products.get(5).await, products.by_sku("e").await);
            (by_id.unwrap(), by_sku.unwrap(), products.by_category_id(9).await.unwrap())
        };
        look().await;
        assert_eq!(traced(look()).await, ((None, None, vec![]), Origin::Local));

        let new = writer.repo::<Product>().insert(&Product::new("e", 9, 1)).await.unwrap();
        let new = Arc::new(new);
        assert_eq!(look().await, (Some(new.clone()), Some(new.clone()), vec![new]));
    }

    #[tokio::test]
    async fn null_empty_text_and_the_word_null_are_different_values() {
        let (_world, db) = with_songs().await;
        let songs = db.repo::<Song>();
        let one_by_one = async || {
            let mut found = Vec::new();
            for genre in GENRES {
                found.push(ids(&songs.by_genre(genre).await.unwrap()));
            }
            found
        };
        assert_eq!(one_by_one().await, [vec![1, 5], vec![2], vec![3], vec![4]]);
        assert_eq!(traced(one_by_one()).await.1, Origin::Local);

        songs.modify(1, |song| song.genre = Some("null".into())).await.unwrap();
        songs.modify(2, |song| song.genre = None).await.unwrap();
        let together = songs.by_genre_many(GENRES).await.unwrap();
        let together: Vec<_> = together.iter().map(|songs| ids(songs)).collect();
        assert_eq!(together, [vec![2, 5], vec![], vec![1, 3], vec![4]]);
        assert_eq!(one_by_one().await, together);
    }

    #[tokio::test]
    async fn an_ordered_index_follows_its_order_column_and_ignores_the_others() {
        let (_world, db) = with_songs().await;
        let songs = db.repo::<Song>();
        assert_eq!(ids(&songs.by_album(1).await.unwrap()), [2, 3, 1]);
        assert_eq!(ids(&songs.by_album(2).await.unwrap()), [4, 5]);

        songs.modify(1, |song| song.plays = 99).await.unwrap();
        assert_eq!(ids(&songs.by_album(1).await.unwrap()), [1, 2, 3]);
        assert_eq!(traced(songs.by_album(2)).await.1, Origin::Local);

        songs.modify(1, |song| song.code = Some("z".into())).await.unwrap();
        let loads = db.stats().loads;
        assert_eq!(songs.by_album(1).await.unwrap()[0].code.as_deref(), Some("z"));
        assert_eq!(db.stats().loads, loads + 1, "the row is loaded again, and not the list");
    }

    #[tokio::test]
    async fn composite_and_nullable_indexes_equal_the_table_through_random_writes() {
        let (_world, db) = with_songs().await;
        let (songs, mut random) = (db.repo::<Song>(), fastrand::Rng::with_seed(7));
        for _ in 0..30 {
            let id = random.i64(1..=7);
            let song = Song {
                id,
                album: random.i64(1..=2),
                number: random.i64(1..=4),
                genre: GENRES[random.usize(..4)].map(String::from),
                code: random.choice([None, None, Some("x"), Some("y")]).unwrap().map(String::from),
                plays: random.i64(0..3),
            };
            if random.u8(..4) == 0 {
                songs.delete(id).await.unwrap();
            } else if let Err(error) = songs.upsert(&song).await {
                assert!(error.is_unique_violation(), "{error:?}");
            }

            let all = sqlx::query_as("SELECT * FROM songs ORDER BY id").fetch_all(db.pool());
            let all: Vec<Arc<Song>> = all.await.unwrap().into_iter().map(Arc::new).collect();
            let those = |test: &dyn Fn(&Song) -> bool| -> Vec<_> {
                all.iter().filter(|song| test(song)).cloned().collect()
            };
            for album in 1..=2 {
                let mut expected = those(&|song| song.album == album);
                expected.sort_by_key(|song| -song.plays);
                assert_eq!(songs.by_album(album).await.unwrap(), expected);
                for (number, genre) in (1..).zip(GENRES) {
                    assert_eq!(
                        songs.by_album_and_number(album, number).await.unwrap(),
                        those(&|song| (song.album, song.number) == (album, number)).pop()
                    );
                    assert_eq!(
                        songs.by_album_and_genre(album, genre).await.unwrap(),
                        those(&|song| (song.album, song.genre.as_deref()) == (album, genre))
                    );
                }
            }
            let expected = those(&|song| song.code.as_deref() == Some("x")).pop();
            assert_eq!(songs.by_code("x").await.unwrap(), expected);
        }
    }
);

#[tokio::test]
async fn a_row_that_leaves_a_list_as_that_is_read_is_not_returned_under_it() {
    let world = World::<Sqlite>::new().await;
    let writer = without_outbox(world.database.pool(2).await, world.cache()).await;
    let (reader, stops) = gated_node(world.database.pool(2).await, world.redis.url()).await;
    writer.repo::<Product>().by_category_id(1).await.unwrap();

    let (products, list) = (reader.repo::<Product>(), stops.after_read.arm());
    let (listed, ()) = tokio::join!(products.by_category_id(1), async {
        list.reached().await;
        writer.repo::<Product>().modify(1, |product| product.category_id = 2).await.unwrap();
        list.open();
    });
    assert_eq!(listed.unwrap().iter().map(|product| product.id).collect::<Vec<_>>(), [2]);
}

#[tokio::test]
async fn the_rows_that_an_index_query_returned_are_not_cached_from_it() {
    let world = World::<Postgres>::new().await;
    world.database.execute("UPDATE products SET sku = 'held-back' WHERE id = 1").await;
    let proxy = world.database.proxy().await;
    let reader = without_outbox(world.database.pool_through(&proxy, 1).await, world.cache()).await;
    let writer = without_outbox(world.database.pool(1).await, world.cache()).await;

    let (products, rows) = (reader.repo::<Product>(), proxy.hold_reply("held-back"));
    let (listed, ()) = tokio::join!(products.by_category_id(1), async {
        rows.held().await;
        set_price(&writer, 1, 101).await;
        rows.release();
    });
    assert_eq!(listed.unwrap().len(), 2);
    assert_eq!((price(&reader, 1).await, price(&writer, 1).await), (101, 101));
}
