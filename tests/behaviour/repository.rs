//! Reads and writes by id.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use larder::{CachedRepository, Error, Origin, Result};
use larder_tests::world::{Product, World};
use larder_tests::{each_database, eventually};
use parking_lot::Mutex;
use sqlx::{Postgres, Sqlite};

use crate::shortcuts::{price, traced};

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "seats")]
struct Seat {
    #[cache(id)]
    #[sqlx(rename = "row_name")]
    row: String,
    #[cache(id)]
    number: i64,
    #[cache(index)]
    #[sqlx(rename = "class")]
    kind: i64,
    #[cache(generated)]
    fare: i64,
    #[cache(version)]
    revision: i64,
}

const SEATS: &str = "
CREATE TABLE seats (row_name {text} NOT NULL, number BIGINT NOT NULL, class BIGINT NOT NULL,
    fare BIGINT GENERATED ALWAYS AS (class * 10) STORED, revision BIGINT NOT NULL,
    PRIMARY KEY (row_name, number))";

fn seat(row: &str, number: i64, kind: i64) -> Seat {
    Seat { row: row.into(), number, kind, fare: -1, revision: 0 }
}

each_database!(
    async fn with_seats() -> (World<DB>, SeatRepo<DB>) {
        let world = World::<DB>::new().await;
        world.database.execute(SEATS).await;
        let seats = world.node().await.repo::<Seat>();
        (world, seats)
    }

    #[tokio::test]
    async fn composite_ids_and_renamed_and_generated_columns() {
        let (_world, seats) = with_seats().await;
        let fares = async || {
            let ids = [("a", 11), ("a1", 1), ("a", 1)].map(|(row, at)| (row.to_owned(), at));
            let found = seats.get_many(&ids).await.unwrap();
            found.iter().map(|seat| seat.as_ref().map(|seat| seat.fare)).collect::<Vec<_>>()
        };
        assert_eq!(fares().await, [None; 3]);
        let mut first = seats.insert(&seat("a", 11, 1)).await.unwrap();
        seats.insert(&seat("a1", 1, 2)).await.unwrap();
        assert_eq!(first.fare, 10);
        assert_eq!(fares().await, [Some(10), Some(20), None]);
        assert_eq!(seats.by_kind(2).await.unwrap().len(), 1);

        first.kind = 2;
        assert_eq!(seats.update(&first).await.unwrap().fare, 20);
        assert_eq!(seats.by_kind(2).await.unwrap().len(), 2);
        assert!(seats.delete(&("a1".to_owned(), 1)).await.unwrap());
        assert_eq!(fares().await, [Some(20), None, None]);
    }

    #[tokio::test]
    async fn optimistic_locking_refuses_a_copy_that_another_write_has_overtaken() {
        let (_world, seats) = with_seats().await;
        let (id, read) = (("a".to_owned(), 1), seats.insert(&seat("a", 1, 1)).await.unwrap());
        let edits = [2, 3].map(|kind| Seat { kind, ..read.clone() });
        let outcomes = join_all(edits.iter().map(|edit| seats.update(edit))).await;
        let ([Ok(won), Err(lost)] | [Err(lost), Ok(won)]) = &outcomes[..] else {
            panic!("{outcomes:?}");
        };
        assert!(lost.is_conflict());
        assert_eq!(won.revision, 1);
        assert_eq!(seats.get(&id).await.unwrap().as_deref(), Some(won));

        assert_eq!(seats.modify(&id, |seat| seat.kind = 9).await.unwrap().revision, 2);
        assert!(seats.update(won).await.unwrap_err().is_conflict());
        assert!(seats.update(&seat("z", 1, 1)).await.unwrap_err().is_not_found());
    }

    #[tokio::test]
    async fn upsert_inserts_or_overwrites_also_when_several_race() {
        let (_world, seats) = with_seats().await;
        let id = ("a".to_owned(), 1);
        let listed = async || seats.by_kind_many([1, 2, 3]).await.unwrap().concat();
        assert_eq!((seats.get(&id).await.unwrap(), listed().await), (None, vec![]));

        let rivals = [1, 2, 3].map(|kind| seat("a", 1, kind));
        let stored = join_all(rivals.iter().map(|seat| seats.upsert(seat))).await;
        let mut stored: Vec<Seat> = stored.into_iter().map(Result::unwrap).collect();
        stored.sort_by_key(|seat| seat.revision);
        assert_eq!(stored.iter().map(|seat| seat.revision).collect::<Vec<_>>(), [0, 1, 2]);
        assert_eq!(seats.get(&id).await.unwrap().as_deref(), stored.last());
        assert_eq!(listed().await, [Arc::new(stored.remove(2))]);
    }

    #[tokio::test]
    async fn modify_reads_under_the_row_lock_so_no_increment_is_lost() {
        let world = World::<DB>::new().await;
        let db = world.node().await;
        let products = db.repo::<Product>();
        price(&db, 1).await;
        let raises = (0..12).map(|_| products.modify(1, |product| product.price += 1));
        assert!(join_all(raises).await.iter().all(Result::is_ok));
        assert_eq!(price(&db, 1).await, 112);
        assert!(products.modify(9, |_| {}).await.unwrap_err().is_not_found());
    }
);

#[tokio::test]
async fn an_upsert_that_loses_the_race_to_insert_invalidates_what_the_winner_wrote() {
    let world = World::<Postgres>::new().await;
    world.database.execute(SEATS).await;
    let db = world.node().await;
    let seats = db.repo::<Seat>();
    let (mut winner, mut loser) = (db.begin().await.unwrap(), db.begin().await.unwrap());
    winner.upsert(&seat("a", 1, 1)).await.unwrap();

    let late = seat("a", 1, 2);
    let (stored, ()) = tokio::join!(loser.upsert(&late), async {
        let waiting = "SELECT count(*) FROM pg_stat_activity \
            WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually("the second insert waits for the first", async || {
            sqlx::query_scalar::<_, i64>(waiting).fetch_one(db.pool()).await.unwrap() == 1
        })
        .await;
        winner.commit().await.unwrap();
    });
    assert_eq!(stored.unwrap().revision, 1);
    assert_eq!(seats.by_kind(1).await.unwrap().len(), 1);
    loser.commit().await.unwrap();
    let listed = seats.by_kind_many([1, 2]).await.unwrap();
    assert_eq!((listed[0].len(), listed[1].len()), (0, 1));
}

#[tokio::test]
async fn modify_writes_only_what_changed() {
    let world = World::<Sqlite>::new().await;
    let trigger = "CREATE TRIGGER frozen BEFORE UPDATE OF id, sku, category_id ON products \
        BEGIN SELECT RAISE(ABORT, 'frozen'); END";
    world.database.execute(trigger).await;
    let products = world.node().await.repo::<Product>();
    let changed = products.modify(1, |product| product.price = 101).await.unwrap();
    assert_eq!(changed.price, 101);
    assert!(products.update(&changed).await.unwrap_err().to_string().contains("frozen"));
}

#[tokio::test]
async fn a_modify_that_changes_nothing_or_refuses_invalidates_nothing() {
    let world = World::<Sqlite>::new().await;
    let db = world.node().await;
    price(&db, 1).await;
    let mut tx = db.begin().await.unwrap();
    tx.modify::<Product>(1, |product| product.price = 100).await.unwrap();
    let refuse = |product: &mut Product| {
        product.price = 0;
        Err(Error::other("too cheap"))
    };
    assert_eq!(tx.try_modify(1, refuse).await.unwrap_err().to_string(), "too cheap");
    assert!(!tx.delete::<Product>(9).await.unwrap());
    assert_eq!(tx.commit().await.unwrap().guards().len(), 0);
    assert_eq!(traced(price(&db, 1)).await, (100, Origin::Local));
    assert_eq!(price(&db.bypass(), 1).await, 100);
}

#[tokio::test]
async fn a_batch_asks_the_database_once_and_for_the_misses_only() {
    let world = World::<Postgres>::new().await;
    world.database.execute("UPDATE products SET sku = concat('sku-', id)").await;
    let proxy = world.database.proxy().await;
    let db = World::node_on(world.database.pool_through(&proxy, 1).await, world.cache()).await;
    price(&db, 1).await;
    price(&world.node().await, 2).await;
    proxy.clear_recording();

    let found = db.repo::<Product>().get_many([4, 1, 9, 2, 3, 4]).await.unwrap();
    let prices: Vec<_> = found.iter().map(|row| row.as_ref().map(|row| row.price)).collect();
    assert_eq!(prices, [Some(400), Some(100), None, Some(200), Some(300), Some(400)]);
    assert_eq!([1, 2, 3, 4].map(|id| proxy.replies(format!("sku-{id}"))), [0, 0, 1, 1]);
    assert_eq!(proxy.replies("SELECT 2\0"), 1, "one query gave both rows");
    assert_eq!(db.stats().loads, 2);
    assert_eq!(db.repo::<Product>().get_many([0_i64; 0]).await.unwrap(), []);
}

/// What an application might put behind the trait in its own tests.
#[derive(Default)]
struct InMemory(Mutex<HashMap<i64, Arc<Product>>>);

#[larder::async_trait]
impl CachedRepository<Product> for InMemory {
    async fn get(&self, id: i64) -> Result<Option<Arc<Product>>> {
        Ok(self.0.lock().get(&id).cloned())
    }

    async fn get_many(&self, ids: Vec<i64>) -> Result<Vec<Option<Arc<Product>>>> {
        Ok(ids.iter().map(|id| self.0.lock().get(id).cloned()).collect())
    }

    async fn insert(&self, row: &Product) -> Result<Product> {
        let id = self.0.lock().keys().max().map_or(1, |last| last + 1);
        self.update(&Product { id, ..row.clone() }).await
    }

    async fn update(&self, row: &Product) -> Result<Product> {
        self.0.lock().insert(row.id, Arc::new(row.clone()));
        Ok(row.clone())
    }

    async fn delete(&self, id: i64) -> Result<bool> {
        Ok(self.0.lock().remove(&id).is_some())
    }

    async fn invalidate(&self, _: i64) -> Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn the_trait_object_takes_larders_repository_or_an_applications_own() {
    let world = World::<Sqlite>::new().await;
    let repositories: [Arc<dyn CachedRepository<Product>>; 2] =
        [Arc::new(world.node().await.repo::<Product>()), Arc::new(InMemory::default())];
    for products in &repositories {
        let new = products.insert(&Product::new("e", 1, 1)).await.unwrap();
        assert_eq!(products.get(new.id).await.unwrap().as_deref(), Some(&new));
        let new = products.update(&Product { price: 2, ..new }).await.unwrap();
        let found = products.get_many(vec![99, new.id]).await.unwrap();
        assert_eq!(found, [None, Some(Arc::new(new.clone()))]);
        assert!(products.delete(new.id).await.unwrap());
        assert!(!products.delete(new.id).await.unwrap());
        assert_eq!(products.get(new.id).await.unwrap(), None);
    }

    let products = &repositories[0];
    products.get(1).await.unwrap();
    world.database.execute("UPDATE products SET price = 101 WHERE id = 1").await;
    assert_eq!(products.get(1).await.unwrap().unwrap().price, 100);
    products.invalidate(1).await.unwrap();
    assert_eq!(products.get(1).await.unwrap().unwrap().price, 101);
}
