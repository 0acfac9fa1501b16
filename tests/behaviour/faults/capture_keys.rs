//! Keys that a trigger does not simply read: generated columns, and floats.

use larder::{Capture, Db, Dialect, Result};
use larder_tests::world::World;
use larder_tests::{Backend, RedisServer, TestDatabase, each_database};
use sqlx::{Postgres, Sqlite};

use super::scene::*;
use crate::schemas::site::{by_dialect, ids, swept};

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "keyed_users")]
struct User {
    #[cache(id)]
    id: i64,
    #[cache(generated, unique)]
    handle: String,
}

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "keyed_scores")]
struct Score {
    #[cache(id)]
    id: i64,
    #[cache(index(order_by(points)))]
    board: i64,
    points: f64,
}

struct Users;
struct Ranking;

each_database!(
    impl View<DB> for Users {
        type Answer = String;

        async fn read(&self, db: &Db<DB>) -> Result<String> {
            let users = db.repo::<User>();
            let by_handle = users.by_handle_many(["a1", "b1", "c1"]).await?;
            Ok(format!("{:?} {by_handle:?}", users.get_many(1..=3).await?))
        }
    }

    impl View<DB> for Ranking {
        type Answer = Vec<i64>;

        async fn read(&self, db: &Db<DB>) -> Result<Vec<i64>> {
            Ok(ids(&db.repo::<Score>().by_board(1).await?))
        }
    }
);

/// `captured` is also the name of a variable in the trigger on Postgres.
fn users<DB: Backend>() -> String {
    format!(
        "CREATE TABLE keyed_users (id BIGINT PRIMARY KEY, captured {{text}}, suffix {{text}}, note {{text}},
             handle {{text}} GENERATED ALWAYS AS ({}) VIRTUAL {});
         INSERT INTO keyed_users (id, captured, suffix) VALUES (1, 'A', '1'), (2, 'B', '1')",
        by_dialect::<DB>("lower(captured) || suffix", "concat(lower(captured), suffix)", "lower(captured) || suffix"),
        // Postgres indexes no virtual column.
        by_dialect::<DB>("", "UNIQUE", "UNIQUE"),
    )
}

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "keyed_members")]
struct Member {
    #[cache(id)]
    id: i64,
    #[cache(generated, index)]
    handle: String,
}

struct Members;

impl View<Postgres> for Members {
    type Answer = Vec<Vec<i64>>;

    async fn read(&self, db: &Db<Postgres>) -> Result<Self::Answer> {
        let lists = db.repo::<Member>().by_handle_many(["a1", "b1", "c1"]).await?;
        Ok(lists.iter().map(|list| ids(list)).collect())
    }
}

async fn members(more: &str) -> World<Postgres> {
    let world = World::with(TestDatabase::on_postgres_18().await, RedisServer::start().await).await;
    world
        .database
        .execute(&(users::<Postgres>().replace("keyed_users", "keyed_members") + more))
        .await;
    world
}

#[tokio::test]
async fn postgres_a_virtual_column_is_captured() {
    let with_child = "; CREATE TABLE child () INHERITS (keyed_members)";
    for more in ["", with_child] {
        let scene = Captured::on(members(more).await, Capture::new().model::<Member>()).await;
        let rename = "UPDATE keyed_members SET captured = 'C' WHERE id = 1";
        let committed = scene.check(&Members, Via::Tx, rename).await.unwrap();
        assert_eq!(swept(&committed, "keyed_members"), more == with_child);
        let insert = "INSERT INTO keyed_members (id, captured, suffix) VALUES (3, 'A', '1')";
        scene.check(&Members, Via::Outside, insert).await;
        scene.check(&Members, Via::Outside, "DELETE FROM keyed_members WHERE id = 2").await;
    }
}

each_database!(
    #[on(mysql, sqlite)]
    mod generated {
        #[tokio::test]
        async fn a_virtual_column_is_captured() {
            let scene = Captured::<DB>::new(&users::<DB>(), Capture::new().model::<User>()).await;
            let rename = "UPDATE keyed_users SET captured = 'C' WHERE id = 1";
            assert!(!has_wide_guard_but_of_products(
                &scene.check(&Users, Via::Tx, rename).await.unwrap()
            ));
            let replace = "REPLACE INTO keyed_users (id, captured, suffix) VALUES (3, 'B', '1')";
            scene.check(&Users, Via::Outside, replace).await;
        }
    }
);

const PUSH_OUT: &str = "UPDATE OR REPLACE keyed_users SET captured = 'B' WHERE id = 1";

#[tokio::test]
async fn sqlite_a_row_that_an_update_pushes_out_through_a_generated_column_is_captured() {
    let scene = Captured::<Sqlite>::new(&users::<Sqlite>(), Capture::new().model::<User>()).await;
    assert!(!has_wide_guard_but_of_products(
        &scene.check(&Users, Via::Tx, PUSH_OUT).await.unwrap()
    ));
    scene.world.database.execute("ALTER TABLE keyed_users DROP COLUMN note").await;
}

const SCORES: &str = "
CREATE TABLE keyed_scores (id BIGINT PRIMARY KEY, board BIGINT, points DOUBLE PRECISION);
INSERT INTO keyed_scores VALUES (1, 1, 0.3), (2, 1, 0.3)";

const NUDGE: &str = "UPDATE keyed_scores SET points = 0.30000000000000004 WHERE id = 1";

fn rounding<DB: Backend>(script: &str) -> String {
    format!("{} {script}", by_dialect::<DB>("SET extra_float_digits = 0;", "", ""))
}

each_database!(
    #[on(postgres, mysql, sqlite)]
    mod floats {
        #[tokio::test]
        async fn the_smallest_change_of_a_float_is_captured() {
            let scene = Captured::<DB>::new(SCORES, Capture::new().model::<Score>()).await;
            scene.check(&Ranking, Via::Outside, &rounding::<DB>(NUDGE)).await;
            let back = rounding::<DB>("UPDATE keyed_scores SET points = 0.3 WHERE id = 1");
            assert!(!has_wide_guard_but_of_products(
                &scene.check(&Ranking, Via::Tx, &back).await.unwrap()
            ));
        }
    }
);

#[tokio::test]
async fn postgres_a_typed_write_sees_a_change_that_its_session_rounds_away() {
    let world = World::<Postgres>::new().await;
    world.database.execute(SCORES).await;
    let db = world.in_process_node().await;
    Ranking.warm(&db).await;
    let mut tx = db.begin().await.unwrap();
    Postgres::run_script(&mut tx, "SET LOCAL extra_float_digits = 0").await.unwrap();
    tx.modify::<Score>(1, |score| score.points = 0.1 + 0.2).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(Ranking.read(&db).await.unwrap(), [2, 1]);
}

/// The triggers that the first release wrote start a node, and it invalidates more. `install`
/// replaces them.
async fn check_released<DB: Backend + Dialect>(
    world: World<DB>,
    (capture, triggers): (Capture, &str),
    view: impl View<DB>,
    write: &str,
) {
    world.database.execute(triggers).await;
    let scene = Captured::as_installed(world, capture.clone()).await;
    assert!(has_wide_guard(&scene.check(&view, Via::Tx, write).await.unwrap()));

    let log = larder_tests::Log::warnings();
    Captured::on(scene.world, capture.clone()).await.writer.shutdown().await.unwrap();
    assert_eq!(log.count("generate them again"), 1, "only `install` should find them");
}

#[tokio::test]
async fn postgres_released_triggers_miss_no_float_and_no_virtual_column() {
    let world = World::<Postgres>::new().await;
    world.database.execute(SCORES).await;
    let released = (Capture::new().model::<Score>(), include_str!("format_1/postgres_float.sql"));
    check_released(world, released, Ranking, &rounding::<Postgres>(NUDGE)).await;

    let released =
        (Capture::new().model::<Member>(), include_str!("format_1/postgres_virtual.sql"));
    let rename = "UPDATE keyed_members SET captured = 'C' WHERE id = 1";
    check_released(members("").await, released, Members, rename).await;
}

#[tokio::test]
async fn sqlite_released_triggers_miss_no_row_that_is_pushed_out() {
    let world = World::<Sqlite>::new().await;
    world.database.execute(&users::<Sqlite>()).await;
    let released = (Capture::new().model::<User>(), include_str!("format_1/sqlite_generated.sql"));
    check_released(world, released, Users, PUSH_OUT).await;
}
