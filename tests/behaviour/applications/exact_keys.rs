//! Enums, and keys of which only some parts are exact.

use larder::KeyPart;
use serde::{Deserialize, Serialize};
use sqlx::Postgres;

use super::*;

/// Its variants are not spelled as the database has them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, sqlx::Type, KeyPart)]
#[sqlx(type_name = "phase", rename_all = "snake_case")]
enum Phase {
    Open,
    OnHold,
    #[sqlx(rename = "done")]
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, sqlx::Type, KeyPart)]
#[repr(i32)]
enum Urgency {
    Low = 1,
    High = 20,
}

/// Stored as the opposite of what it is called.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, KeyPart)]
enum Side {
    Left,
    Right,
}

impl From<String> for Side {
    fn from(text: String) -> Self {
        if text == "Right" { Self::Left } else { Self::Right }
    }
}

impl From<Side> for String {
    fn from(side: Side) -> Self {
        if side == Side::Left { "Right" } else { "Left" }.into()
    }
}

#[derive(Clone, Debug, PartialEq, FromRow, Cached)]
#[cache(table = "helpdesk", index(queue, tag))]
struct Ticket {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    phase: Option<Phase>,
    #[cache(index)]
    urgency: Urgency,
    #[cache(index)]
    #[sqlx(try_from = "String")]
    side: Side,
    queue: i64,
    tag: String,
}

#[derive(Clone, Debug, PartialEq, FromRow, Cached)]
#[cache(table = "nicknames")]
struct Nickname {
    #[cache(id)]
    nick: String,
    #[cache(id)]
    room: i64,
    score: i64,
}

fn helpdesk<DB: Backend>() -> String {
    let (declare, phase) = match DB::DIALECT {
        "postgres" => ("CREATE TYPE phase AS ENUM ('open', 'on_hold', 'done');", "phase"),
        "mysql" => ("", "ENUM('open', 'on_hold', 'done')"),
        _ => ("", "TEXT"),
    };
    format!(
        "{declare} CREATE TABLE helpdesk (id BIGINT PRIMARY KEY, phase {phase}, urgency INTEGER NOT NULL,
             side {{text}} NOT NULL, queue BIGINT NOT NULL, tag {{text_nocase}} NOT NULL);
         INSERT INTO helpdesk VALUES (1, 'on_hold', 20, 'Right', 1, 'a');
         CREATE TABLE nicknames (nick {{text_nocase}} NOT NULL, room BIGINT NOT NULL, score BIGINT NOT NULL, PRIMARY KEY (nick, room));
         INSERT INTO nicknames VALUES ('ann', 1, 0), ('bob', 2, 0)"
    )
}

fn ticket(id: i64, is_like_the_first: bool) -> Ticket {
    match is_like_the_first {
        true => Ticket {
            id,
            phase: Some(Phase::OnHold),
            urgency: Urgency::High,
            side: Side::Left,
            queue: 1,
            tag: "A".into(),
        },
        false => Ticket {
            id,
            phase: Some(Phase::Closed),
            urgency: Urgency::Low,
            side: Side::Right,
            queue: 2,
            tag: "a".into(),
        },
    }
}

each_database!(
    async fn like_the_first(db: &Db<DB>) -> Result<[usize; 5]> {
        let tickets = db.repo::<Ticket>();
        let lists = [
            tickets.by_phase(Some(Phase::OnHold)).await?,
            tickets.by_urgency(Urgency::High).await?,
            tickets.by_side(Side::Left).await?,
            tickets.by_queue_and_tag(1, "A").await?,
            tickets.by_phase(None).await?,
        ];
        Ok(lists.map(|list| list.len()))
    }

    #[tokio::test]
    async fn a_list_outlives_writes_under_other_values_and_follows_its_own() {
        let site = Site::<DB>::capturing(&helpdesk::<DB>(), &["helpdesk"]).await;
        let tickets = site.writer.repo::<Ticket>();
        assert_eq!(site.read(like_the_first).await, [1, 1, 1, 1, 0]);
        tickets.insert(&ticket(2, false)).await.unwrap();
        assert!(
            is_hit(like_the_first(&site.local)).await && is_hit(like_the_first(&site.remote)).await
        );

        tickets.insert(&ticket(3, true)).await.unwrap();
        assert_eq!(site.read(like_the_first).await, [2, 2, 2, 2, 0]);
        site.database.execute("UPDATE helpdesk SET phase = NULL, urgency = 1, side = 'Left', tag = 'b' WHERE id = 1").await;
        site.writer.catch_up().await.unwrap();
        assert_eq!(site.read(like_the_first).await, [1, 1, 1, 1, 1]);
    }

    #[tokio::test]
    async fn a_row_is_guarded_by_the_exact_part_of_its_id() {
        let site = Site::<DB>::new(&helpdesk::<DB>()).await;
        let nicknames = site.writer.repo::<Nickname>();
        let score =
            async |db: &Db<DB>| Ok(db.repo::<Nickname>().get(("ANN", 1)).await?.unwrap().score);
        assert_eq!(site.read(score).await, 0);
        nicknames.modify(("bob", 2), |it| it.score = 1).await.unwrap();
        assert!(is_hit(score(&site.local)).await && is_hit(score(&site.remote)).await);
        nicknames.modify(("Ann", 1), |it| it.score = 2).await.unwrap();
        assert_eq!(site.read(score).await, 2);
        site.database.execute("UPDATE nicknames SET score = 3").await;
        nicknames.invalidate(("ann", 1)).await.unwrap();
        assert_eq!(site.read(score).await, 3);
        // It is all that a program deletes whose type for this id is exact in every part.
        let guards = nicknames.explain(("ann", 1)).await.unwrap().guards;
        assert!(guards.iter().any(|it| it.starts_with("I:")), "{guards:?}");
    }
);

#[derive(Debug, FromRow, Cached)]
#[cache(table = "sizes")]
struct Garment {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    size: String,
}

#[tokio::test]
async fn text_is_exact_in_an_enum_column_if_it_is_spelled_as_a_label() {
    let site = Site::<sqlx::MySql>::new(
        "CREATE TABLE sizes (id BIGINT PRIMARY KEY, size ENUM('small', 'large'))",
    )
    .await;
    let count =
        async |db: &Db<_>, size: &str| db.repo::<Garment>().count(GarmentBySize(size.into())).await;
    let both = async |db: &Db<_>| Ok([count(db, "small").await?, count(db, "SMALL ").await?]);
    assert_eq!(site.read(both).await, [0, 0]);
    site.writer.repo::<Garment>().insert(&Garment { id: 1, size: "large".into() }).await.unwrap();
    assert!(is_hit(count(&site.local, "small")).await);
    site.writer.repo::<Garment>().insert(&Garment { id: 2, size: "Small".into() }).await.unwrap();
    assert_eq!(site.read(both).await, [1, 1]);
}

#[tokio::test]
async fn beside_release_0_1_no_read_relies_on_a_guard_that_it_does_not_delete() {
    let claimed = "UPDATE larder_meta SET value = 'redis:test' WHERE name = 'cache'";
    let (database, redis) = (
        larder_tests::TestDatabase::<Postgres>::new().await,
        larder_tests::RedisServer::start().await,
    );
    database.execute(&format!("{PRESS}{}", helpdesk::<Postgres>())).await;
    let pool = database.pool(2).await;
    larder::migrate(&pool).await.unwrap();
    database.execute(claimed).await;
    let cache = larder_tests::world::World::<Postgres>::cache_at(&redis.url());
    let db = Db::new(pool, cache.build().await.unwrap()).await.unwrap();
    let tickets = db.repo::<Ticket>();
    let last = |explained: Result<larder::Explanation>| explained.unwrap().guards.pop().unwrap();
    assert_eq!(
        last(tickets.explain_lookup(TicketByPhase(Some(Phase::Open))).await),
        "x:public.helpdesk:phase"
    );
    assert_eq!(
        last(tickets.explain_lookup(TicketByQueueAndTag(1, "a".into())).await),
        "x:public.helpdesk:queue.tag"
    );
    assert_eq!(last(db.repo::<Nickname>().explain(("ann", 1)).await), "c:public.nicknames");
    db.repo::<Writer>().count_all().await.unwrap();
    assert_eq!(redis.keys("*:g1:[cx]:public.writers*").await, [b"larder:test:g1:c:public.writers"]);
}

#[tokio::test]
async fn triggers_without_an_inexact_id_still_pass_the_check_at_the_start() {
    let site = Site::<sqlx::Sqlite>::new(&helpdesk::<sqlx::Sqlite>()).await;
    let (pool, capture) = (site.writer.pool(), || larder::Capture::new().model::<Nickname>());
    let as_released = capture()
        .sql(pool)
        .await
        .unwrap()
        .replace("'nick', ", "'a', ")
        .replace("'room', ", "'b', ");
    site.database.execute(&as_released).await;
    let cache = larder_tests::world::World::<sqlx::Sqlite>::cache_at(&site.redis.url())
        .build()
        .await
        .unwrap();
    let db = Db::builder(pool.clone(), cache).capture(capture()).build().await.unwrap();
    let nicknames = db.repo::<Nickname>();
    assert!(
        nicknames.contains(("ann", 1)).await.unwrap() && nicknames.count_all().await.unwrap() == 2
    );
    site.database.execute("DELETE FROM nicknames").await;
    db.catch_up().await.unwrap();
    assert!(
        !nicknames.contains(("ann", 1)).await.unwrap() && nicknames.count_all().await.unwrap() == 0
    );
}
