use std::collections::{HashMap, HashSet};

use larder::{CacheKey, Origin};
use larder_tests::Log;
use larder_tests::world::World;
use serde::{Deserialize, Serialize};
use sqlx::Sqlite;

use super::{Millis, Secret, secret};
use crate::shortcuts::traced;

#[derive(Debug, Serialize, Deserialize)]
struct Flagged {
    id: i64,
    small: i32,
    #[serde(skip)]
    flag: bool,
}

#[derive(Serialize, Deserialize)]
struct Bare {
    id: i64,
    title: String,
}

#[derive(Serialize, Deserialize)]
struct BareSkipped {
    id: i64,
    #[serde(skip)]
    title: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct Session {
    user: String,
    #[serde(skip, default = "no_token")]
    token: Secret,
}

fn no_token() -> Secret {
    secret("")
}

#[derive(Debug, Serialize, Deserialize)]
struct EqualById {
    id: i64,
    #[serde(skip)]
    title: String,
}

impl PartialEq for EqualById {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

larder::cache_key! {
    Sessions -> Vec<Session> = "lossy:sessions";
    ById -> EqualById = "lossy:by-id";
    Masked -> Vec<Secret> = "lossy:masked";
    Delay(id: i64) -> Millis = "lossy:delay:{id}";
    Flags(id: i64) -> Vec<Flagged> = "lossy:flags:{id}";
    Nested -> Option<Option<i64>> = "lossy:nested";
    Plain -> Bare = "lossy:plain";
    PlainList -> Vec<Bare> = "lossy:plain-list";
    SkippedList -> Vec<BareSkipped> = "lossy:skipped-list";
    Unordered -> (HashSet<i64>, HashMap<String, f64>) = "lossy:unordered";
}

/// Where a second node gets the value from, after checking what both nodes get.
async fn second_origin<K: CacheKey + Clone>(
    world: &World<Sqlite>,
    key: K,
    make: fn() -> K::Value,
    is_right: fn(&K::Value) -> bool,
) -> Origin {
    let mut origins = Vec::new();
    for node in [world.node().await, world.node().await] {
        let (value, origin) =
            traced(node.fetch(key.clone(), move |_| async move { Ok(make()) })).await;
        assert!(is_right(&value.unwrap()));
        origins.push(origin);
    }
    origins[1]
}

#[tokio::test]
async fn values_that_serde_would_alter_stay_out_of_redis() {
    let (log, world) = (Log::warnings(), World::new().await);
    let flagged = || vec![Flagged { id: 1, small: 2, flag: true }];
    let skipped = || vec![BareSkipped { id: 1, title: "a".into() }];
    let sessions = || vec![Session { user: "ada".into(), token: secret("a") }];
    let by_id = || EqualById { id: 1, title: "a".into() };
    let origins = [
        second_origin(&world, Sessions, sessions, |it| it[0].token.0 == "a").await,
        second_origin(&world, ById, by_id, |it| it.title == "a").await,
        second_origin(&world, Masked, || vec![secret("a")], |it| it[0].0 == "a").await,
        second_origin(&world, Delay(1), || Millis(2500), |it| it.0 == 2500).await,
        second_origin(&world, Flags(1), flagged, |it| it[0].flag).await,
        second_origin(&world, Nested, || Some(None), |it| it.is_some()).await,
        second_origin(&world, SkippedList, skipped, |it| it[0].title == "a").await,
    ];
    assert_eq!(origins, [Origin::Load; 7]);
    assert_eq!(log.count("Secret>` stays out of Redis"), 2, "one for each node");
}

#[tokio::test]
async fn values_that_serde_keeps_are_shared() {
    let world = World::new().await;
    let unflagged = || vec![Flagged { id: 1, small: 2, flag: false }];
    let unordered = || ((0..50).collect(), (0..50).map(|it| (it.to_string(), f64::NAN)).collect());
    let list = || vec![Bare { id: 1, title: "a".into() }];
    let origins = [
        second_origin(&world, Delay(2), || Millis(2000), |it| it.0 == 2000).await,
        second_origin(&world, Flags(2), unflagged, |it| !it[0].flag).await,
        second_origin(&world, Plain, || Bare { id: 1, title: "a".into() }, |it| it.id == 1).await,
        second_origin(&world, PlainList, list, |it| it[0].title == "a").await,
        second_origin(&world, Unordered, unordered, |it| it.1["7"].is_nan()).await,
    ];
    assert_eq!(origins, [Origin::Redis; 5]);
}
