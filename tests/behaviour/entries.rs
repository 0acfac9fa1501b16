//! Entries in Redis: damaged ones, those of another release, and absent rows.

use std::time::Duration;

use larder::testing::advance_clock;
use larder::{Origin, Policy};
use larder_tests::world::{Product, World};
use serde::{Deserialize, Serialize};
use sqlx::Sqlite;

use crate::shortcuts::{price, set_price, traced, without_outbox};

mod old_release {
    #[derive(Clone, Debug, sqlx::FromRow, larder::Cached)]
    #[cache(table = "deployed_gadgets")]
    pub struct Gadget {
        #[cache(id)]
        pub id: i32,
        #[cache(unique)]
        pub name: String,
    }
}

mod new_release {
    #[derive(Clone, Debug, sqlx::FromRow, larder::Cached)]
    #[cache(table = "deployed_gadgets")]
    pub struct Gadget {
        pub weight: i64,
        #[cache(unique)]
        #[sqlx(rename = "name")]
        pub title: String,
        #[cache(id)]
        pub id: i64,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, sqlx::FromRow, larder::Cached)]
#[cache(table = "hidden_logins")]
struct Login {
    #[cache(id)]
    id: i64,
    name: String,
    #[serde(skip)]
    hash: String,
}

#[tokio::test]
async fn rolling_deploy_two_shapes_keep_their_own_entries_and_invalidate_each_other() {
    let world = World::<Sqlite>::new().await;
    let gadgets = "CREATE TABLE deployed_gadgets (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, weight INTEGER NOT NULL);
        INSERT INTO deployed_gadgets VALUES (1, 'a', 5)";
    world.database.execute(gadgets).await;
    let old = world.redis_only_node().await.repo::<old_release::Gadget>();
    let new = world.redis_only_node().await.repo::<new_release::Gadget>();
    let names = async || {
        let (old, new) = (old.get(1).await.unwrap().unwrap(), new.get(1).await.unwrap().unwrap());
        assert_eq!(new.weight, 5);
        [old.name.clone(), new.title.clone()]
    };
    assert_eq!(names().await, ["a", "a"]);
    assert_eq!(traced(names()).await.1, Origin::Redis);
    assert_eq!(world.redis.keys("larder:test:e:*").await.len(), 2);

    assert!(new.by_title("b").await.unwrap().is_none());
    old.update(&old_release::Gadget { id: 1, name: "b".into() }).await.unwrap();
    assert_eq!(names().await, ["b", "b"]);
    assert!(new.by_title("b").await.unwrap().is_some());

    assert!(old.by_name("c").await.unwrap().is_none());
    new.modify(1, |gadget| gadget.title = "c".into()).await.unwrap();
    assert_eq!(names().await, ["c", "c"]);
    assert!(old.by_name("c").await.unwrap().is_some());
}

#[tokio::test]
async fn bad_bytes_in_an_entry_are_a_counted_miss_and_are_replaced() {
    let world = World::<Sqlite>::new().await;
    let db = world.redis_only_node().await;
    price(&db, 1).await;
    let name = world.redis.keys("larder:test:e:*").await.remove(0);
    let good: Vec<u8> = world.redis.query(("GET", &name)).await;
    let header =
        good.strip_suffix(&larder_core::codec::encode(&(1, "a", 1, 100)).unwrap()[..]).unwrap();

    let mut damaged: Vec<Vec<u8>> = (0..good.len()).map(|length| good[..length].to_vec()).collect();
    damaged.extend([
        [header, &larder_core::codec::encode(&(1, "a", 7)).unwrap()].concat(),
        [header, &larder_core::codec::encode(&(1, "a", 1, "7")).unwrap()].concat(),
        [&[good[0] + 1], &good[1..]].concat(),
        br#"{"id":1,"sku":"a","category_id":1,"price":7}"#.to_vec(),
    ]);
    for (count, bytes) in (1..).zip(damaged) {
        world.redis.run(("SET", &name, &bytes[..])).await;
        assert_eq!(traced(price(&db, 1)).await, (100, Origin::Load), "{bytes:?}");
        assert_eq!(db.stats().corrupt, count, "{bytes:?}");
        assert_eq!(traced(price(&db, 1)).await, (100, Origin::Redis));
    }
}

#[tokio::test]
async fn hidden_field_survives_a_trip_through_redis_and_an_update() {
    let world = World::<Sqlite>::new().await;
    let logins = "CREATE TABLE hidden_logins (id INTEGER PRIMARY KEY, name TEXT NOT NULL, hash TEXT NOT NULL);
        INSERT INTO hidden_logins VALUES (1, 'ada', 'kept')";
    world.database.execute(logins).await;
    let db = world.redis_only_node().await;
    let logins = db.repo::<Login>();
    logins.get(1).await.unwrap();
    let (login, origin) = traced(logins.get(1)).await;
    assert_eq!(origin, Origin::Redis);

    let login = Login { name: "grace".into(), ..(*login.unwrap().unwrap()).clone() };
    logins.update(&login).await.unwrap();
    let stored = sqlx::query_as::<_, (String, String)>("SELECT name, hash FROM hidden_logins");
    assert_eq!(stored.fetch_one(db.pool()).await.unwrap(), ("grace".into(), "kept".into()));
}

#[tokio::test]
async fn not_found_is_cached_for_a_shorter_time_than_a_row() {
    for (capacity, tier) in [(1 << 20, Origin::Local), (0, Origin::Redis)] {
        let world = World::<Sqlite>::new().await;
        let hour = Duration::from_secs(3600);
        let policy = Policy::new().ttl(10 * hour).missing_ttl(hour);
        let db = world.node_with(world.cache().local_capacity(capacity).policy(policy)).await;
        let products = db.repo::<Product>();
        let origins = async || {
            let row = traced(products.get(1)).await.1;
            [row, traced(products.get(9)).await.1, traced(products.by_sku("z")).await.1]
        };
        assert_eq!(origins().await, [Origin::Load; 3]);
        advance_clock(&db, hour / 2);
        assert_eq!(origins().await, [tier; 3]);
        advance_clock(&db, hour);
        assert_eq!(origins().await, [tier, Origin::Load, Origin::Load]);
    }
}

#[tokio::test]
async fn an_error_from_redis_on_a_read_falls_back_to_the_database() {
    let world = World::<Sqlite>::new().await;
    let db = without_outbox(world.database.pool(2).await, world.cache().local_capacity(0)).await;
    price(&db, 1).await;
    set_price(&db, 1, 101).await;
    world.redis.run(("ACL", "SETUSER", "default", "-mget", "-get")).await;
    assert_eq!(traced(price(&db, 1)).await, (101, Origin::Load));
    assert_eq!(db.stats().unavailable, 1);
}
