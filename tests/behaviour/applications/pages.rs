//! Pages, held against the plain query.

use larder_tests::Log;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::{Database, Decode, Encode, Postgres, Sqlite, Type};

use super::*;

/// Keeps nothing of its column, so a cursor that relied on it would go astray.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
struct Forgotten;

impl<DB: Database> Type<DB> for Forgotten
where
    i64: Type<DB>,
{
    fn type_info() -> DB::TypeInfo {
        i64::type_info()
    }

    fn compatible(_: &DB::TypeInfo) -> bool {
        true
    }
}

impl<DB: Database> Decode<'_, DB> for Forgotten {
    fn decode(_: DB::ValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self)
    }
}

impl<DB: Database> Encode<'_, DB> for Forgotten {
    fn encode_by_ref(&self, _: &mut DB::ArgumentBuffer) -> Result<IsNull, BoxDynError> {
        Ok(IsNull::Yes)
    }
}

#[derive(Debug, FromRow, Cached)]
#[cache(table = "sorted_values", order_by(v), index(shelf, order_by(desc(v), desc(id))))]
struct Sorted {
    #[cache(id)]
    id: i64,
    shelf: i64,
    v: Forgotten,
}

const POSTGRES_TYPES: &[(&str, &str)] = &[
    ("TIMESTAMPTZ", "'2024-01-01 00:00:00.000001Z'|'2024-01-01 00:00:00.000002Z'|'infinity'"),
    ("REAL", "0.1|0.10000001|'NaN'|-1e30"),
    ("NUMERIC", "0.10000000000000000001|0.10000000000000000002|10|9"),
    ("{text_nocase}", "'a'|'A'|'B'|''|'it''s \"é\"'"),
    ("mood", "'low'|'high'|'mid'"),
    ("BYTEA", "'\\x00'|'\\xff'|''"),
    ("BOOLEAN", "TRUE|FALSE"),
];
const MYSQL_TYPES: &[(&str, &str)] = &[
    ("DATETIME(6)", "'2024-01-01 00:00:00.000001'|'2024-01-01 00:00:00.000002'|'1999-01-01'"),
    ("FLOAT", "0.1|0.10000001|-1e30"),
    ("DECIMAL(30,20)", "0.10000000000000000001|0.10000000000000000002|10|9"),
    ("{text_nocase}", "'a'|'A'|'B'|''|'it''s \"é\"'"),
    ("ENUM('low','mid','high')", "'low'|'high'|'mid'"),
    ("VARCHAR(500) COLLATE utf8mb4_bin", "'{long}c'|'{long}a'|'{long}b'"),
    ("VARBINARY(4)", "x'00'|x'ff'|''"),
    ("BIGINT UNSIGNED", "18446744073709551615|18446744073709551614|0"),
    ("BIGINT", "-9223372036854775807|-9223372036854775806|0"),
    ("TIME", "'-10:00:00'|'100:00:00'|'09:00:00'"),
];
const SQLITE_TYPES: &[(&str, &str)] = &[
    ("DATETIME", "'2024-01-01 10:00:00'|'2024-01-01T09:00:00Z'|1700000000"),
    ("REAL", "0.1|0.30000000000000004|0.3|9e999"),
    ("{text_nocase}", "'a'|'A'|'B'|''|'it''s \"é\"'"),
    ("", "1|1.5|'1'|x'01'|9007199254740993|9007199254740992.0"),
];

const OF_WRITER_1: &str =
    "SELECT id FROM stories WHERE writer_id = 1 AND NOT hidden ORDER BY stars DESC, title";

each_database!(
    #[tokio::test]
    async fn pages_are_the_list_at_every_size_and_after_every_kind_of_write() {
        let (site, mut random) = (press::<DB>().await, fastrand::Rng::with_seed(1));
        let stories = site.writer.repo::<Story>();
        let mut stars = || Some(random.i64(0..4)).filter(|&it| it > 0);
        let more = Vec::from_iter((0..16).map(|at| NewStory { stars: stars(), ..story(1, at) }));
        stories.insert_many(&more).await.unwrap();
        for (step, limit) in [1, 2, 3, 5, 7, 18].into_iter().enumerate() {
            let truth = DB::integers(site.writer.pool(), OF_WRITER_1).await.unwrap();
            let whole = "SELECT id FROM stories WHERE NOT hidden ORDER BY stars, id";
            let whole = DB::integers(site.writer.pool(), whole).await.unwrap();
            // The last size is read again, so that its entries have to have been invalidated.
            for limit in [limit, 4] {
                let read = async |db: &Db<DB>| {
                    let stories = db.repo::<Story>();
                    let of_value =
                        walk(limit, async |it| stories.page(of_writer(1), it).await).await?;
                    let third = stories.page(of_writer(1), Paging::limit(4).offset(8)).await?;
                    Ok((
                        of_value,
                        ids(&third.rows),
                        walk(limit, async |it| stories.page_all(it).await).await?,
                    ))
                };
                assert_eq!(
                    site.read(read).await,
                    (truth.clone(), truth[8..12].to_vec(), whole.clone())
                );
            }
            match step {
                0 => drop(
                    stories
                        .insert_new(&NewStory { stars: Some(2), ..story(1, "new") })
                        .await
                        .unwrap(),
                ),
                1 => drop(stories.modify(6, |it| it.stars = Some(9)).await.unwrap()),
                2 => drop(stories.modify(7, |it| it.writer_id = Some(2)).await.unwrap()),
                3 => assert!(stories.delete(8).await.unwrap()),
                _ => assert_eq!(stories.restore(8).await.unwrap(), step == 4),
            }
        }
    }

    #[tokio::test]
    async fn a_cursor_keeps_its_place_among_values_of_any_type() {
        let types = match DB::DIALECT {
            "postgres" => POSTGRES_TYPES,
            "mysql" => MYSQL_TYPES,
            _ => SQLITE_TYPES,
        };
        let database = larder_tests::TestDatabase::<DB>::new().await;
        database
            .execute(by_dialect::<DB>(
                "CREATE TYPE mood AS ENUM ('low', 'mid', 'high')",
                "DO 1",
                "SELECT 1",
            ))
            .await;
        for (column, values) in types {
            let values = values.replace("{long}", &"a".repeat(300));
            let values = values.split('|').chain(["NULL"]).cycle().take(14).zip(1..);
            let rows =
                Vec::from_iter(values.map(|(value, id)| format!("({id}, 1, {value})"))).join(", ");
            database.execute(&format!(
                "DROP TABLE IF EXISTS sorted_values; CREATE TABLE sorted_values (id BIGINT PRIMARY KEY, shelf BIGINT, v {column});
                 INSERT INTO sorted_values VALUES {rows}"
            )).await;
            let db = larder::testing::db(database.pool(2).await).await.unwrap();
            let truth = async |order| {
                DB::integers(db.pool(), &format!("/*M! SET STATEMENT max_sort_length = 8192 FOR */ SELECT id FROM sorted_values ORDER BY {order}"))
                    .await
                    .unwrap()
            };
            let sorted = db.repo::<Sorted>();
            let up = walk(1, async |it| sorted.page_all(it).await).await.unwrap();
            let down = walk(1, async |it| sorted.page(SortedByShelf(1), it).await).await.unwrap();
            assert_eq!(
                (up, down),
                (truth("v, id").await, truth("v DESC, id DESC").await),
                "{column}"
            );
            db.pool().close().await;
        }
    }

    #[tokio::test]
    async fn only_a_write_that_changes_the_list_costs_its_pages_and_counts_a_miss() {
        let site = press::<DB>().await;
        let (stories, written) = (site.local.repo::<Story>(), site.writer.repo::<Story>());
        let page = async || stories.page(of_writer(1), Paging::limit(1)).await;
        let read = async || (page().await.unwrap(), stories.count(of_writer(1)).await.unwrap());
        // The relay may repeat an invalidation, so a hit is tried for more than once.
        let outlives = async |write: &dyn Fn(i32) -> NewStory| {
            for attempt in 0..5 {
                read().await;
                written.insert_new(&write(attempt)).await.unwrap();
                if is_hit(page()).await && is_hit(stories.count(of_writer(1))).await {
                    return true;
                }
            }
            false
        };
        assert!(outlives(&|at| story(2, format!("elsewhere {at}"))).await);
        assert!(!outlives(&|at| story(1, format!("here {at}"))).await);

        let writers = site.local.repo::<Writer>();
        assert_eq!(writers.count_all().await.unwrap(), 3);
        site.writer.repo::<Writer>().modify(3, |it| it.name = "d".into()).await.unwrap();
        assert!(is_hit(writers.count_all()).await);
    }
);

#[tokio::test]
async fn a_cursor_fits_a_url_outlives_its_row_and_is_refused_if_damaged() {
    let site = press::<Sqlite>().await;
    let stories = site.local.repo::<Story>();
    let after =
        async |cursor: &str| stories.page(of_writer(1), Paging::limit(1).after(cursor)).await;
    let cursor = after("").await.unwrap().next.unwrap();
    assert!(cursor.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)));
    stories.delete(1).await.unwrap();
    assert_eq!(ids(&after(&format!(" {cursor}\n")).await.unwrap().rows), [2]);

    let of_another_list = stories.page_all(Paging::limit(1)).await.unwrap().next.unwrap();
    let changed = (0..cursor.len()).map(|at| {
        let other = if &cursor[at..=at] == "A" { "Q" } else { "A" };
        [&cursor[..at], other, &cursor[at + 1..]].concat()
    });
    let cut = (1..cursor.len()).map(|at| cursor[..at].to_owned());
    for bad in changed.chain(cut).chain([of_another_list, "é'".into(), "A".repeat(1 << 20)]) {
        assert!(after(&bad).await.unwrap_err().is_invalid_input(), "{bad}");
    }
    for limit in [0, 10_001, usize::MAX] {
        let error = stories.page_all(Paging::limit(limit)).await.unwrap_err();
        assert!(error.is_invalid_input() && error.to_string().contains("from 1 to 10000"));
    }
    let beyond = Paging::limit(1).after(&*cursor).offset(u64::MAX);
    assert_eq!(stories.page(of_writer(1), beyond).await.unwrap().rows, []);
}

/// A cursor is kept in links and bookmarks, so a later release must read it.
#[tokio::test]
async fn a_cursor_of_format_1_is_read() {
    let site = press::<Postgres>().await;
    let stories = site.local.repo::<Story>();
    let first = stories.page(of_writer(1), Paging::limit(1)).await.unwrap();
    assert_eq!(first.next.as_deref(), Some("WyI1Iiwib25lIiwiMSJdTUtArA"));
}

#[tokio::test]
async fn a_cursor_from_before_its_column_changed_type_is_refused() {
    let table = "CREATE TABLE sorted_values (id BIGINT PRIMARY KEY, shelf BIGINT, v TEXT);
        INSERT INTO sorted_values VALUES (1, 1, 'a'), (2, 1, 'b')";
    let site = Site::<Postgres>::new(table).await;
    let cursor = site.local.repo::<Sorted>().page_all(Paging::limit(1)).await.unwrap().next;
    site.database.execute("ALTER TABLE sorted_values ALTER v TYPE INT USING 0").await;
    let page =
        site.remote.repo::<Sorted>().page_all(Paging::limit(1).after(cursor.as_deref())).await;
    assert!(page.unwrap_err().is_invalid_input());
}

const LONG_LIST: &str = "
INSERT INTO stories (writer_id, stars, title) SELECT 3, 1, 'long ' || n FROM generate_series(1, 10001) AS n;
CREATE INDEX ON stories (writer_id, stars DESC, title, id); ANALYZE stories";

#[tokio::test]
async fn a_deep_page_among_ties_reads_few_rows() {
    let site = Site::<Postgres>::new(&format!("{PRESS}{LONG_LIST}")).await;
    let pool = site.database.pool(1).await;
    let db = larder_tests::world::World::node_on(
        pool,
        larder_tests::world::World::<Postgres>::cache_at(&site.redis.url()),
    )
    .await;
    let stories = db.bypass().repo::<Story>();
    let deep = stories.page(of_writer(3), Paging::limit(20).offset(9_000)).await.unwrap().next;
    let rows_read = async || {
        sqlx::query("SELECT pg_stat_force_next_flush()").execute(db.pool()).await.unwrap();
        let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'stories'";
        Postgres::integers(db.pool(), read).await.unwrap()[0]
    };
    let before = rows_read().await;
    let page = stories.page(of_writer(3), Paging::limit(20).after(deep.as_deref())).await.unwrap();
    let read = rows_read().await - before;
    assert!(page.rows.len() == 20 && (20..200).contains(&read), "{read} rows were read");
}

#[tokio::test]
async fn a_finder_past_its_limit_loads_once_each_time_and_warns_once() {
    let site = Site::<Postgres>::new(&format!("{PRESS}{LONG_LIST}")).await;
    let (stories, log) = (site.local.repo::<Story>(), Log::warnings());
    for loads in [1, 2] {
        let lists = stories.by_writer_id_many([Some(3), Some(1), Some(9)]).await.unwrap();
        assert_eq!(Vec::from_iter(lists.iter().map(Vec::len)), [10_001, 2, 0]);
        assert_eq!(site.local.stats().loads, loads);
    }
    assert_eq!(log.count("use `page`"), 1, "{}", log.text());
    assert_eq!(site.redis.keys("*:[eb]:*").await.len(), 0);
}
