//! A forum's joins and writes, through Larder and through plain sqlx.
//!
//! Each side has tables of its own, so that only Larder's have capture triggers. Both make the same
//! number of requests, so that their tables grow alike.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;
use larder::{Capture, Db, Freshness};
use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, PgPool, Postgres};
use tokio::task::JoinSet;

use crate::load::{Ids, median};
use crate::ratios::{Turns, alternate};
use crate::report::{Report, time};
use crate::rig::Rig;

const MEMBERS: i64 = 1_000;
const THREADS: i64 = 3_000;
const REPLIES: i64 = 9_000;
const LABELS: i64 = 200;

const REQUESTS_TO_WARM: usize = 48_000;
const REQUESTS_PER_TURN: usize = 6_400;
const REPEATS: usize = 7;

const TABLES: [&str; 6] = ["members", "threads", "subscriptions", "votes", "replies", "labels"];

/// Here and below, `@` stands for the schema of one side.
const CREATE: &str = "DROP SCHEMA IF EXISTS @ CASCADE; CREATE SCHEMA @; SELECT setseed(0);
CREATE TABLE @.members (id BIGINT PRIMARY KEY, handle TEXT NOT NULL UNIQUE, about TEXT NOT NULL);
CREATE TABLE @.threads (id BIGINT PRIMARY KEY, path TEXT NOT NULL UNIQUE,
    starter_id BIGINT NOT NULL REFERENCES @.members, subject TEXT NOT NULL);
CREATE TABLE @.subscriptions (reader_id BIGINT REFERENCES @.members, writer_id BIGINT REFERENCES @.members,
    PRIMARY KEY (reader_id, writer_id));
CREATE TABLE @.votes (thread_id BIGINT REFERENCES @.threads, member_id BIGINT REFERENCES @.members,
    PRIMARY KEY (thread_id, member_id));
CREATE TABLE @.replies (id BIGINT PRIMARY KEY, thread_id BIGINT NOT NULL REFERENCES @.threads,
    member_id BIGINT NOT NULL REFERENCES @.members, message TEXT NOT NULL);
CREATE TABLE @.labels (label TEXT, thread_id BIGINT REFERENCES @.threads, PRIMARY KEY (label, thread_id));
CREATE INDEX ON @.threads (starter_id);
CREATE INDEX ON @.subscriptions (writer_id);
CREATE INDEX ON @.replies (thread_id);
CREATE INDEX ON @.labels (thread_id);
INSERT INTO @.members SELECT n, 'm' || n, 'Hello' FROM generate_series(1, 1000) n;
INSERT INTO @.threads SELECT n, 't' || n, 1 + floor(random() * 1000), 'Thread ' || n FROM generate_series(1, 3000) n;
INSERT INTO @.subscriptions SELECT 1 + floor(random() * 1000), 1 + floor(random() * 1000)
    FROM generate_series(1, 5000) ON CONFLICT DO NOTHING;
INSERT INTO @.votes SELECT 1 + floor(random() * 3000), 1 + floor(random() * 1000)
    FROM generate_series(1, 9000) ON CONFLICT DO NOTHING;
INSERT INTO @.replies SELECT n, 1 + floor(random() * 3000), 1 + floor(random() * 1000), 'Reply ' || n
    FROM generate_series(1, 9000) n;
INSERT INTO @.labels SELECT 'l' || 1 + floor(random() * 200), 1 + floor(random() * 3000)
    FROM generate_series(1, 4000) ON CONFLICT DO NOTHING;
ANALYZE @.members, @.threads, @.subscriptions, @.votes, @.replies, @.labels";

/// How an argument is drawn.
#[derive(Clone, Copy)]
enum Draw {
    PopularMember,
    PopularThread,
    PopularHandle,
    PopularPath,
    PopularLabel,
    /// A popular member for one request in five, and otherwise NULL.
    Visitor,
    UpTo(i64),
    NewId,
}

use Draw::*;

/// Its weight among the reads or the writes, its SQL and its arguments.
type Statement = (u32, &'static str, &'static [Draw]);

type Row = (String, String, i64);

const READS: [Statement; 7] = [
    (
        30,
        "SELECT t.subject, m.handle || m.about, 2 * (SELECT count(*) FROM @.votes v WHERE v.thread_id = t.id)
            + CASE WHEN EXISTS (SELECT 1 FROM @.votes v WHERE v.thread_id = t.id AND v.member_id = $2) THEN 1 ELSE 0 END
        FROM @.threads t JOIN @.members m ON m.id = t.starter_id WHERE t.path = $1",
        &[PopularPath, Visitor],
    ),
    (
        25,
        "SELECT r.message, m.handle, r.id FROM @.replies r JOIN @.members m ON m.id = r.member_id
        WHERE r.thread_id = $1 ORDER BY r.id DESC LIMIT 20",
        &[PopularThread],
    ),
    (
        10,
        "SELECT m.handle, m.about, count(s.reader_id) FROM @.members m
        LEFT JOIN @.subscriptions s ON s.writer_id = m.id WHERE m.handle = $1 GROUP BY m.id",
        &[PopularHandle],
    ),
    (
        10,
        "SELECT t.path, t.subject, (SELECT count(*) FROM @.replies r WHERE r.thread_id = t.id)
        FROM @.threads t WHERE t.starter_id = $1 ORDER BY t.id DESC LIMIT 20",
        &[PopularMember],
    ),
    (
        10,
        "SELECT t.subject, m.handle, t.id FROM @.subscriptions s JOIN @.threads t ON t.starter_id = s.writer_id
        JOIN @.members m ON m.id = t.starter_id WHERE s.reader_id = $1 ORDER BY t.id DESC LIMIT 20",
        &[PopularMember],
    ),
    (
        5,
        "SELECT t.path, t.subject, t.id FROM @.threads t
        WHERE t.id IN (SELECT l.thread_id FROM @.labels l WHERE l.label = $1) ORDER BY t.id DESC LIMIT 20",
        &[PopularLabel],
    ),
    (5, "SELECT path, subject, id FROM @.threads ORDER BY id DESC LIMIT 20", &[]),
];

const WRITES: [Statement; 8] = [
    (
        20,
        "INSERT INTO @.votes VALUES ($1, $2) ON CONFLICT DO NOTHING",
        &[PopularThread, UpTo(MEMBERS)],
    ),
    (
        10,
        "INSERT INTO @.replies VALUES ($1, $2, $3, 'Agreed')",
        &[NewId, PopularThread, UpTo(MEMBERS)],
    ),
    (
        5,
        "INSERT INTO @.subscriptions VALUES ($1, $2) ON CONFLICT DO NOTHING",
        &[UpTo(MEMBERS), PopularMember],
    ),
    (4, "INSERT INTO @.threads VALUES ($1, 't' || $1, $2, 'New')", &[NewId, UpTo(MEMBERS)]),
    (4, "UPDATE @.threads SET subject = 'Edit ' || $2 WHERE id = $1", &[UpTo(THREADS), NewId]),
    (3, "UPDATE @.members SET about = 'Edit ' || $2 WHERE id = $1", &[UpTo(MEMBERS), NewId]),
    (
        2,
        "INSERT INTO @.labels VALUES ($1, $2) ON CONFLICT DO NOTHING",
        &[PopularLabel, UpTo(THREADS)],
    ),
    (2, "DELETE FROM @.replies WHERE id = $1", &[UpTo(REPLIES)]),
];

enum Argument {
    Number(Option<i64>),
    Text(String),
}

/// One side's forum.
#[derive(Clone)]
struct Forum {
    pool: PgPool,
    /// `None` for plain sqlx.
    db: Option<Db<Postgres>>,
    /// Each statement as often as its weight says.
    reads: Arc<[(&'static str, &'static [Draw])]>,
    writes: Arc<[(&'static str, &'static [Draw])]>,
    percent_of_writes: u8,
    /// Of members, threads and labels.
    popular: [Ids; 3],
    last_id: Arc<AtomicI64>,
}

impl Forum {
    async fn create(rig: &Rig, is_cached: bool, percent_of_writes: u8) -> Result<Self> {
        let schema = if is_cached { "cached" } else { "plain" };
        sqlx::raw_sql(AssertSqlSafe(CREATE.replace('@', schema))).execute(&rig.pool).await?;
        let mut db = None;
        if is_cached {
            let capture = TABLES.iter().fold(Capture::new(), |all, it| all.table_in(schema, it));
            capture.install(&rig.pool).await?;
            db = Some(rig.larder(Freshness::Checked).await?.db);
        }
        let weighted = |&(weight, sql, draws): &Statement| {
            vec![(&*sql.replace('@', schema).leak(), draws); weight as usize]
        };
        Ok(Self {
            pool: rig.pool.clone(),
            db,
            reads: READS.iter().flat_map(weighted).collect(),
            writes: WRITES.iter().flat_map(weighted).collect(),
            percent_of_writes,
            popular: [MEMBERS, THREADS, LABELS].map(Ids::zipf),
            last_id: Arc::new(REPLIES.into()),
        })
    }

    fn draw(&mut self, draw: Draw) -> Argument {
        let [members, threads, labels] = &mut self.popular;
        match draw {
            PopularMember => Argument::Number(Some(members.draw())),
            PopularThread => Argument::Number(Some(threads.draw())),
            PopularHandle => Argument::Text(format!("m{}", members.draw())),
            PopularPath => Argument::Text(format!("t{}", threads.draw())),
            PopularLabel => Argument::Text(format!("l{}", labels.draw())),
            Visitor => Argument::Number((fastrand::u8(..5) == 0).then(|| members.draw())),
            UpTo(last) => Argument::Number(Some(fastrand::i64(1..=last))),
            NewId => Argument::Number(Some(self.last_id.fetch_add(1, Relaxed) + 1)),
        }
    }

    async fn request(&mut self) -> Result<()> {
        let is_write = fastrand::u8(..100) < self.percent_of_writes;
        let statements = if is_write { &self.writes } else { &self.reads };
        let (sql, draws) = statements[fastrand::usize(..statements.len())];
        let arguments = Vec::from_iter(draws.iter().map(|&draw| self.draw(draw)));
        macro_rules! bound {
            ($query:expr) => {
                arguments.into_iter().fold($query, |query, argument| match argument {
                    Argument::Number(number) => query.bind(number),
                    Argument::Text(text) => query.bind(text),
                })
            };
        }
        match (&self.db, is_write) {
            (None, false) => {
                drop(bound!(sqlx::query_as::<_, Row>(sql)).fetch_all(&self.pool).await?)
            }
            (None, true) => _ = bound!(sqlx::query(sql)).execute(&self.pool).await?,
            (Some(db), false) => drop(bound!(db.query_as::<Row>(sql)).fetch_all().await?),
            (Some(db), true) => {
                let mut tx = db.begin().await?;
                bound!(sqlx::query(sql)).execute(&mut tx).await?;
                tx.commit().await?;
            }
        }
        Ok(())
    }

    /// Requests a second.
    async fn serve(&self, requests: usize, tasks: usize) -> Result<f64> {
        let (mut running, started) = (JoinSet::new(), Instant::now());
        let left = Arc::new(AtomicI64::new(requests as i64));
        for _ in 0..tasks {
            let mut forum =
                Self { popular: self.popular.each_ref().map(Ids::fork), ..self.clone() };
            let left = left.clone();
            running.spawn(async move {
                while left.fetch_sub(1, Relaxed) > 0 {
                    forum.request().await?;
                }
                anyhow::Ok(())
            });
        }
        running.join_all().await.into_iter().collect::<Result<()>>()?;
        Ok(requests as f64 / started.elapsed().as_secs_f64())
    }
}

pub async fn run(rig: &Rig, percent: u8, tasks: usize, report: &mut Report) -> Result<Turns> {
    let sides =
        [Forum::create(rig, true, percent).await?, Forum::create(rig, false, percent).await?];
    for forum in &sides {
        forum.serve(REQUESTS_TO_WARM, tasks).await?;
    }
    let stats = || sides[0].db.as_ref().map(Db::stats).unwrap_or_default();
    let (before, seconds) = (stats(), [(); 2].map(|()| Mutex::new(Vec::new())));
    let turn = async |side: usize| {
        let clock = rig.postgres_clock().await?;
        let rate = sides[side].serve(REQUESTS_PER_TURN, tasks).await?;
        seconds[side].lock().push(clock.elapsed() / REQUESTS_PER_TURN as f64);
        Ok(rate)
    };
    let turns = alternate(REPEATS, async || turn(0).await, async || turn(1).await).await?;
    let (hits, misses) = (stats().hits() - before.hits(), stats().misses() - before.misses());
    let [ours, theirs] = seconds.map(|seconds| time(median(seconds.into_inner())));
    let share = format!("{:.0}%", 100.0 * hits as f64 / (hits + misses) as f64);
    report.forum.push([format!("{percent}%"), share, ours, theirs]);
    Ok(turns)
}
