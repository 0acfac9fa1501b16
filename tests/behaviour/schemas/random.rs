//! Random transactions, savepoints, rollbacks and reads: every cached answer is the direct query's.

use std::sync::Arc;

use fastrand::Rng;
use larder::{Db, Tx};
use larder_tests::{Backend, each_database};

use super::site::Site;

const ROUNDS: usize = 60;
const NAMES: [&str; 5] = ["a", "A", "b", "B", "c"];

larder::cache_key! {
    Points(team_id: i64) -> Vec<(i64,)> = "random:team:{team_id}:points";
    Roster(team_id: i64) -> Vec<String> = "random:team:{team_id}:roster";
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "random_teams")]
struct Team {
    #[cache(id)]
    id: i64,
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "random_players", invalidates(Points(team_id)))]
struct Player {
    #[cache(id)]
    id: i64,
    #[cache(unique)]
    shirt: i64,
    #[cache(index)]
    name: String,
    #[cache(index(order_by(desc(points))))]
    team_id: Option<i64>,
    points: i64,
    #[cache(soft_delete)]
    retired: bool,
}

const SCHEMA: &str = "
CREATE TABLE random_teams (id BIGINT PRIMARY KEY);
CREATE TABLE random_players (id BIGINT PRIMARY KEY, shirt BIGINT NOT NULL UNIQUE,
    name {text_nocase} NOT NULL, team_id BIGINT, points BIGINT NOT NULL, retired BOOLEAN NOT NULL,
    FOREIGN KEY (team_id) REFERENCES random_teams (id) ON DELETE SET NULL ON UPDATE CASCADE);
INSERT INTO random_teams VALUES (0), (1), (2);";

fn player(random: &mut Rng) -> Player {
    Player {
        id: random.i64(0..6),
        shirt: random.i64(0..12),
        name: NAMES[random.usize(..NAMES.len())].into(),
        team_id: Some(random.i64(0..4)).filter(|&team| team < 3),
        points: random.i64(0..4),
        retired: false,
    }
}

each_database!(
    async fn write(tx: &mut Tx<'_, DB>, random: &mut Rng, captured: bool) -> larder::Result<()> {
        let (new, team) = (player(random), random.i64(0..3));
        match random.u8(0..16) {
            0..=1 => drop(tx.insert(&new).await?),
            2..=4 => drop(tx.upsert(&new).await?),
            5 => drop(tx.update(&new).await?),
            6..=7 => drop(tx.modify::<Player>(new.id, |old| old.points = new.points).await?),
            8 => drop(tx.modify::<Player>(new.id, |old| old.team_id = new.team_id).await?),
            9 => drop(tx.modify::<Player>(new.id, |old| old.id = new.shirt % 6).await?),
            10 => drop(tx.delete::<Player>(new.id).await?),
            11 => drop(tx.delete::<Team>(team).await?),
            12..=13 => _ = tx.upsert(&Team { id: team }).await?,
            14 => _ = tx.modify::<Team>(team, |old| old.id = (team + 1) % 3).await?,
            _ => {
                let sql =
                    DB::sql("UPDATE random_players SET points = 3 - points WHERE team_id = ?");
                sqlx::query(sql).bind(team).execute(&mut **tx).await?;
                if !captured {
                    tx.invalidate_model::<Player>();
                }
            }
        }
        Ok(())
    }

    /// Returns whether the level was committed. One with a refused write is not.
    async fn transact(
        mut tx: Tx<'_, DB>,
        reader: &Db<DB>,
        random: &mut Rng,
        captured: bool,
        depth: u8,
    ) -> bool {
        for _ in 0..random.u8(1..4) {
            if depth < 2 && random.u8(0..3) == 0 {
                let savepoint = tx.savepoint().await.unwrap();
                Box::pin(transact(savepoint, reader, random, captured, depth + 1)).await;
            } else if let Err(error) = write(&mut tx, random, captured).await {
                let refused = error.is_unique_violation() || error.is_foreign_key_violation();
                assert!(refused || error.is_not_found(), "{error:?}");
                if refused {
                    tx.rollback().await.unwrap();
                    return false;
                }
            }
        }
        if random.u8(0..6) == 0 {
            tx.get_many::<Player>(0..6).await.unwrap();
            compare(reader).await;
        }
        match random.u8(0..8) {
            0 => tx.rollback().await.unwrap(),
            1 => drop(tx),
            _ => return tx.commit().await.map(|_| true).unwrap(),
        }
        false
    }

    async fn compare(db: &Db<DB>) {
        let all = "SELECT * FROM random_players WHERE NOT retired ORDER BY id";
        let all: Vec<Player> = sqlx::query_as(all).fetch_all(db.pool()).await.unwrap();
        let all = Vec::from_iter(all.into_iter().map(Arc::new));
        let those = |test: &dyn Fn(&Player) -> bool| {
            Vec::from_iter(all.iter().filter(|player| test(player)).cloned())
        };
        let players = db.repo::<Player>();
        let by_id = Vec::from_iter((0..6).map(|id| those(&|player| player.id == id).pop()));
        assert_eq!(players.get_many(0..6).await.unwrap(), by_id);
        let by_shirt = Vec::from_iter((0..12).map(|n| those(&|player| player.shirt == n).pop()));
        assert_eq!(players.by_shirt_many(0..12).await.unwrap(), by_shirt);
        let by_name = NAMES.map(|name| those(&|player| player.name.eq_ignore_ascii_case(name)));
        assert_eq!(players.by_name_many(NAMES).await.unwrap(), by_name);
        for team in [None, Some(0), Some(1), Some(2)] {
            let mut members = those(&|player| player.team_id == team);
            members.sort_by_key(|player| -player.points);
            assert_eq!(players.by_team_id(team).await.unwrap(), members);
            let Some(team) = team else { continue };
            let points = db.fetch(Points(team), move |cx| async move {
                let sql = DB::sql(
                    "SELECT points FROM random_players WHERE team_id = ? AND NOT retired ORDER BY 1 DESC",
                );
                Ok(sqlx::query_as(sql).bind(team).fetch_all(cx.pool()).await?)
            });
            assert_eq!(
                *points.await.unwrap(),
                Vec::from_iter(members.iter().map(|it| (it.points,)))
            );
            let roster = db.fetch(Roster(team), move |cx| async move {
                let members = cx.repo::<Player>().by_team_id(Some(team)).await?;
                Ok(members.iter().map(|player| player.name.clone()).collect())
            });
            assert_eq!(*roster.await.unwrap(), Vec::from_iter(members.iter().map(|it| &*it.name)));
        }
    }

    async fn run(seed: u64, captured: &[&str]) {
        let site = Site::<DB>::capturing(SCHEMA, captured).await;
        let nodes = [&site.writer, &site.local, &site.remote];
        let (mut random, mut commits) = (Rng::with_seed(seed), 0);
        for round in 0..ROUNDS {
            println!("seed {seed}, round {round}");
            let tx = nodes[random.usize(..3)].begin().await.unwrap();
            let reader = nodes[random.usize(..3)];
            commits +=
                usize::from(transact(tx, reader, &mut random, !captured.is_empty(), 0).await);
            compare(&site.local).await;
            compare(nodes[random.usize(..3)]).await;
        }
        assert!(commits > ROUNDS / 4, "{commits} commits");
        assert!(site.local.stats().local_hits > 100 && site.remote.stats().redis_hits > 100);
    }

    #[tokio::test]
    async fn every_cached_answer_equals_the_direct_query() {
        run(1, &[]).await;
    }

    #[tokio::test]
    async fn every_cached_answer_equals_the_direct_query_under_capture() {
        run(2, &["random_teams", "random_players"]).await;
    }
);
