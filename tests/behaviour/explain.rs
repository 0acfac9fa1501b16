//! `explain` says what is cached where, and why it counts or not.

use std::time::Duration;

use larder::testing::advance_clock;
use larder::{Explanation, Validity};
use larder_tests::world::{Product, ProductBySku, World};
use sqlx::Sqlite;

larder::cache_key! {
    Card(id: i64) -> i64 = "card:{id}";
}

const ROW: &str = "r:main.products:id:1";

fn validities(explanation: &Explanation) -> [Option<Validity>; 2] {
    [&explanation.local, &explanation.redis]
        .map(|copy| copy.as_ref().map(|copy| copy.validity.clone()))
}

fn invalidated_by(guards: &[&str]) -> Option<Validity> {
    Some(Validity::Invalidated(guards.iter().map(|guard| guard.to_string()).collect()))
}

#[tokio::test]
async fn a_row_is_followed_from_absent_to_valid_expired_invalidated_and_corrupt() {
    let world = World::<Sqlite>::new().await;
    let (db, other) = (world.node().await, world.node().await);
    let products = db.repo::<Product>();
    let keys = world.redis.keys("*").await.len();
    let cold = products.explain(1).await.unwrap();
    assert_eq!(validities(&cold), [None, None]);
    assert_eq!(cold.guards, ["N", "T:main.products", ROW]);
    assert_eq!(world.redis.keys("*").await.len(), keys, "explaining changed Redis");

    products.get(1).await.unwrap();
    advance_clock(&db, Duration::from_secs(100));
    let warm = products.explain(1).await.unwrap();
    assert_eq!(validities(&warm), [Some(Validity::Valid), Some(Validity::Valid)]);
    for copy in [warm.local.unwrap(), warm.redis.unwrap()] {
        assert!(
            copy.age.as_secs() >= 99 && copy.expires_in.as_secs() <= 200 && !copy.not_found,
            "{copy}"
        );
    }
    assert_eq!(
        validities(&other.repo::<Product>().explain(1).await.unwrap()),
        [None, Some(Validity::Valid)]
    );

    advance_clock(&db, Duration::from_secs(201));
    assert_eq!(
        validities(&products.explain(1).await.unwrap()),
        [Some(Validity::Expired), Some(Validity::Expired)]
    );

    other.repo::<Product>().modify(1, |product| product.price = 4242).await.unwrap();
    let dead = products.explain(1).await.unwrap();
    assert_eq!(validities(&dead), [invalidated_by(&[ROW]), invalidated_by(&[ROW])]);
    assert!(dead.to_string().contains(&format!("redis:  invalidated by {ROW}")), "{dead}");

    world.redis.run(("SET", format!("larder:test:e:{}", dead.entry), "junk")).await;
    assert_eq!(validities(&products.explain(1).await.unwrap())[1], Some(Validity::Corrupt));
    assert_eq!(db.stats().loads, 1);
}

#[tokio::test]
async fn a_key_names_its_parts_and_the_one_that_killed_it() {
    let world = World::<Sqlite>::new().await;
    let db = world.node().await;
    let load = |cx: larder::Cx<Sqlite>| async move {
        Ok(cx.repo::<Product>().get(1).await?.unwrap().price)
    };
    db.fetch(Card(1), load).await.unwrap();
    let warm = db.entry(Card(1)).explain().await.unwrap();
    assert!(
        [warm.local, warm.redis].iter().all(|copy| copy
            .as_ref()
            .unwrap()
            .parts
            .contains(&ROW.to_owned()))
    );
    db.repo::<Product>().modify(1, |product| product.price = 1).await.unwrap();
    db.repo::<Product>().get(1).await.unwrap();
    let dead = db.entry(Card(1)).explain().await.unwrap();
    assert_eq!(validities(&dead), [invalidated_by(&[ROW]), invalidated_by(&[ROW])]);
}

#[tokio::test]
async fn a_cached_absence_and_a_paused_node_are_named() {
    let world = World::<Sqlite>::new().await;
    let db = world.in_process_node().await;
    db.repo::<Product>().by_sku("none").await.unwrap();
    db.pause();
    let explanation =
        db.repo::<Product>().explain_lookup(ProductBySku("none".into())).await.unwrap();
    assert!(
        !explanation.caching && explanation.redis.is_none() && explanation.local.unwrap().not_found
    );
}

#[tokio::test]
async fn explaining_on_a_node_with_no_local_tier_leaves_it_caching() {
    let world = World::<Sqlite>::new().await;
    let products = world.redis_only_node().await.repo::<Product>();
    products.get(1).await.unwrap();
    let explanation = products.explain(1).await.unwrap();
    assert!(explanation.caching);
    assert_eq!(validities(&explanation), [None, Some(Validity::Valid)]);
}
