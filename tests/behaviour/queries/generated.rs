//! Made-up statements, held against the database after each of many made-up writes.

use larder::query::Query;
use larder_tests::each_database;
use sqlx::Postgres;

use super::generator::{Generator, TABLES, Value};
use super::*;

type Row = (Option<i64>, Option<i64>, Option<i64>);

const STATEMENTS: usize = 300;
const WRITES: usize = 72;

/// `LARDER_QUERY_SEEDS=100` tries more.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("LARDER_QUERY_SEEDS").map_or(1, |count| count.parse().unwrap())
}

async fn site_of<DB: Backend + Dialect>(generator: &mut Generator) -> Site<DB> {
    Site::capturing(&generator.schema(), &TABLES.map(|table| table.trim_matches('"'))).await
}

macro_rules! bound {
    ($query:expr, $values:expr) => {
        $values.iter().fold($query, |query, value| match value {
            Value::Integer(number) => query.bind(*number),
            Value::Text(text) => query.bind(*text),
        })
    };
}

each_database!(
    /// MariaDB answers a few prepared statements differently, or fails, from their second run on.
    async fn contradicts_itself(site: &Site<DB>, sql: &str, values: &[Value]) -> bool {
        let (pool, mut answers) = (site.database.pool(1).await, Vec::new());
        for _ in 0..2 {
            let query = bound!(sqlx::query_as::<DB, Row>(DB::sql(sql)), values);
            let mut rows = query.fetch_all(&pool).await.ok();
            rows.iter_mut().for_each(|it| it.sort());
            answers.push(rows);
        }
        DB::DIALECT == "mysql" && answers[0] != answers[1]
    }

    #[tokio::test]
    async fn every_answer_is_the_databases_and_many_outlive_a_write_to_their_tables() {
        for seed in seeds() {
            let mut generator = Generator::new(DB::DIALECT, seed);
            let site = site_of::<DB>(&mut generator).await;
            let statements = Vec::from_iter((0..STATEMENTS).map(|_| generator.statement()));
            let (mut last, mut possible, mut hits) = (vec![None; STATEMENTS], 0, 0);
            let mut refused = std::collections::HashSet::new();
            for _ in 0..WRITES {
                let (table, change) = generator.write();
                write(&site.writer, &change).await;
                let may_read =
                    |sql: &String| sql.contains(table.trim_matches('"')) || sql.contains("gamma");
                for (at, (sql, values)) in
                    statements.iter().enumerate().filter(|(_, it)| may_read(&it.0))
                {
                    let direct = bound!(sqlx::query_as::<DB, Row>(DB::sql(sql)), values);
                    // MariaDB refuses a few valid ones.
                    let Ok(mut truth) = direct.fetch_all(site.writer.pool()).await else {
                        refused.insert(sql);
                        continue;
                    };
                    let node = if at % 4 == 0 { &site.remote } else { &site.local };
                    let query: Query<'_, Row, DB> = bound!(node.query_as(DB::sql(sql)), values);
                    let (rows, observed) = observe(query.fetch_all()).await;
                    let mut rows = rows.map(|rows| rows.to_vec());
                    rows.iter_mut().chain([&mut truth]).for_each(|it| it.sort());
                    if rows.as_ref().ok() != Some(&truth)
                        && contradicts_itself(&site, sql, values).await
                    {
                        println!("the database contradicts itself on {sql} with {values:?}");
                        refused.insert(sql);
                        continue;
                    }
                    let rows = rows.unwrap();
                    assert_eq!(rows, truth, "seed {seed}: {sql} with {values:?}, after {change}");
                    if sql.contains(table.trim_matches('"')) && last[at].as_ref() == Some(&truth) {
                        possible += 1;
                        hits += usize::from(observed.origin() != Some(Origin::Load));
                    }
                    last[at] = Some(truth);
                }
            }
            println!(
                "seed {seed}: {hits} of {possible} possible hits after a write to a table that is used"
            );
            assert_eq!(site.local.health().uncached_because, [""; 0], "seed {seed}");
            assert!(refused.len() < STATEMENTS / 30, "seed {seed}: {refused:?}");
            assert!(hits * 5 > possible, "seed {seed}: {hits} of {possible}");
        }
    }
);

#[tokio::test]
async fn each_table_that_postgres_locks_is_among_those_inferred() {
    const LOCKED: &str =
        "SELECT 'public.' || relname FROM pg_locks JOIN pg_class c ON c.oid = relation
        WHERE pid = pg_backend_pid() AND relkind = 'r' AND relnamespace = 'public'::regnamespace";
    for seed in seeds() {
        let mut generator = Generator::new("postgres", seed);
        let site = site_of::<Postgres>(&mut generator).await;
        for (sql, values) in (0..300).map(|_| generator.statement()) {
            let mut tx = site.writer.pool().begin().await.unwrap();
            bound!(sqlx::query(Postgres::sql(&sql)), values).execute(&mut *tx).await.unwrap();
            let locked: Vec<String> = sqlx::query_scalar(LOCKED).fetch_all(&mut *tx).await.unwrap();
            let query = bound!(site.local.query_as::<Row>(Postgres::sql(&sql)), values);
            let tables = query.explain().await.unwrap().tables;
            let is_inferred = |name: &String| tables.iter().any(|it| it.table == *name);
            assert!(!locked.is_empty() && locked.iter().all(is_inferred), "{sql}: {locked:?}");
        }
    }
}
