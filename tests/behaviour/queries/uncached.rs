//! Statements that go to the database each time, and those that are refused.

use larder_tests::{Log, each_database};
use sqlx::{MySql, Postgres, Sqlite};

use super::*;
use crate::schemas::site::{assert_refused, by_dialect};

/// Each must be answered, by the database, for the given cause.
async fn assert_uncached<DB: Backend + Dialect>(db: &Db<DB>, cases: &[(&str, &str)])
where
    (i64,): for<'r> FromRow<'r, DB::Row>,
    i64: for<'q> Encode<'q, DB> + Type<DB>,
{
    for (sql, cause) in cases {
        let uncertain = db.stats().uncertain;
        assert!(!ask(db, sql, &[]).await.1 && !ask(db, sql, &[]).await.1, "{sql}");
        assert_eq!(db.stats().uncertain, uncertain + 2, "{sql}");
        let explanation = db.query_scalar::<i64>(DB::sql(sql)).explain().await.unwrap();
        let given = explanation.uncached_because.unwrap();
        assert!(given.contains(cause) && !explanation.caching, "{sql}: {given}");
    }
}

async fn assert_cached<DB: Backend + Dialect>(db: &Db<DB>, expressions: &[&str])
where
    (i64,): for<'r> FromRow<'r, DB::Row>,
    i64: for<'q> Encode<'q, DB> + Type<DB>,
{
    for expression in expressions {
        let sql = format!("SELECT count(*) FROM (SELECT {expression} AS x FROM events e) d");
        ask(db, &sql, &[]).await;
        let explanation = db.query_scalar::<i64>(DB::sql(&sql)).explain().await.unwrap();
        assert!(ask(db, &sql, &[]).await.1, "{sql}: {explanation}");
    }
}

const EVENTS: &str = "CREATE TABLE events (id BIGINT PRIMARY KEY, at TIMESTAMP NULL, note TEXT);
    INSERT INTO events VALUES (1, '2020-01-01 00:00:00', 'now')";

each_database!(
    #[tokio::test]
    async fn the_clock_is_warned_of_once_and_a_declaration_overrides_it() {
        const PAST: &str =
            "SELECT count(*) FROM events WHERE at < CURRENT_TIMESTAMP AND note <> 'secret'";
        let (site, log) = (Site::<DB>::new(EVENTS).await, Log::warnings());
        assert_uncached(&site.local, &[(PAST, "reads the clock")]).await;
        assert_eq!((log.count("reads the clock"), log.count("secret")), (1, 0));
        let causes = site.local.health().uncached_because;
        assert!(causes.len() == 1 && causes[0].contains("behaviour/queries/"), "{causes:?}");

        larder::cache_key! { Hourly = "hourly"; }
        let tagged = async |db: &Db<DB>| db.query_scalar::<i64>(PAST).tag(Hourly).fetch_one().await;
        assert_eq!(*site.read(tagged).await, 1);
        write(&site.writer, "DELETE FROM events").await;
        assert_eq!(*site.read(tagged).await, 0);
        assert_eq!(
            *site.read(async |db| db.query_scalar::<i64>(PAST).ttl_only().fetch_one().await).await,
            0
        );
        assert!(!ask(&site.local, PAST, &[]).await.1);
    }

    #[tokio::test]
    async fn a_statement_that_writes_is_refused_whatever_it_declares() {
        let site = Site::<DB>::new(EVENTS).await;
        let hidden = by_dialect::<DB>(
            "WITH gone AS (DELETE FROM events RETURNING id) SELECT id FROM gone",
            "REPLACE events SET id = 2 RETURNING id",
            "WITH one AS (SELECT 1) DELETE FROM events RETURNING id",
        );
        for sql in ["DELETE FROM events RETURNING id", "/* a read */ DROP TABLE events", hidden] {
            let query = || site.local.query_scalar::<i64>(DB::sql(sql));
            assert_refused(query().fetch_all().await, "`Tx`");
            assert_refused(query().ttl_only().fetch_all().await, "`Tx`");
            assert_refused(query().depends_on_table("events").fetch_optional().await, "`Tx`");
        }
        assert_eq!(ask(&site.local, "SELECT id FROM events", &[]).await.0, [1]);
    }

    #[tokio::test]
    async fn long_or_deep_sql_is_answered_and_wrong_sql_fails_as_in_the_database() {
        let site = Site::<DB>::new(EVENTS).await;
        let wide = format!("SELECT count(*) FROM events WHERE id IN (0{})", ", (1)".repeat(5_000));
        let long = format!("SELECT count(*) FROM events /* {} */", "x".repeat(1 << 20));
        assert_uncached(&site.local, &[(&wide, "too long"), (&long, "too long")]).await;
        for sql in ["SELECT id FROM later", "SELECT 'open", "", "SELECT id FROM events WHERE"] {
            let direct = DB::integers(site.local.pool(), sql).await;
            let ours = site.local.query_scalar::<i64>(sql).fetch_all().await;
            assert!(
                direct.is_ok() == ours.is_ok() && !ours.is_err_and(|it| it.is_setup()),
                "{sql}"
            );
        }
        site.database.execute("CREATE TABLE later (id BIGINT)").await;
        ask(&site.local, "SELECT id FROM later", &[]).await;
        assert_eq!(ask(&site.local, "SELECT id FROM later", &[]).await, hit(&[]));
    }
);

#[tokio::test]
async fn on_postgres() {
    let more = "CREATE SEQUENCE tickets; CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE FOREIGN TABLE outside (id int8) SERVER files OPTIONS (filename '/dev/null');
        CREATE VIEW due AS SELECT id FROM events WHERE at < now();
        CREATE FUNCTION hidden() RETURNS int8 IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM events; END';
        CREATE FUNCTION until(timestamptz DEFAULT now()) RETURNS int8 LANGUAGE sql AS 'SELECT count(*) FROM events WHERE at < $1';
        CREATE FUNCTION later(uuid, uuid) RETURNS uuid RETURN greatest($1, $2);
        CREATE AGGREGATE max(uuid) (SFUNC = later, STYPE = uuid);
        CREATE FUNCTION ticket() RETURNS int8 LANGUAGE sql AS 'UPDATE events SET id = id + 1 RETURNING id'";
    let site = Site::<Postgres>::new(&format!("{EVENTS}; {more}")).await;
    let cases = [
        ("SELECT id FROM due", "the view `public`.`due`, which it uses, calls `now`"),
        ("SELECT id FROM events WHERE at < 'tomorrow'", "clock"),
        ("SELECT id FROM events WHERE at < note::timestamp", "text such as 'now'"),
        ("SELECT id FROM events ORDER BY pg_catalog.random()", "`random`"),
        ("SELECT nextval('tickets')", "`nextval`"),
        ("SELECT last_value FROM tickets", "no table or view"),
        ("SELECT length(pg_catalog.current_setting('role'))::int8", "session"),
        ("SELECT count(*) FROM pg_stat_activity", "a system table"),
        ("SELECT count(*) FROM larder_outbox", "Larder's"),
        ("SELECT id FROM outside", "foreign"),
        ("SELECT hidden()", "`hidden`"),
        ("SELECT until()", "`now`"),
        ("SELECT id FROM events FOR UPDATE", "locks rows"),
    ];
    assert_uncached(&site.local, &cases).await;
    let everyday = [
        "lower(note) || max(e.id) OVER ()::text",
        "jsonb_build_object('day', to_char(date_trunc('day', at), 'DD'), 'n', coalesce(length(note), 0))",
        "(SELECT string_agg(n::text, ',' ORDER BY n) FROM generate_series(1, 3) n)",
        "at::date + interval '1 day' BETWEEN date '2020-01-01' AND at AT TIME ZONE 'UTC'",
        "to_tsvector('english', note) @@ websearch_to_tsquery('tea')",
        "ARRAY(SELECT unnest(string_to_array(note, ','))) && ARRAY['a']",
        "extract(epoch FROM at) + rank() OVER (ORDER BY id) + position('a' IN trim(note))",
    ];
    assert_cached(&site.local, &everyday).await;

    let before = async |time: &str| {
        let query =
            site.local.query_scalar::<i64>("SELECT count(*) FROM events WHERE at < $1::timestamp");
        observe(query.bind(time).fetch_one()).await.1.origin().unwrap()
    };
    let origins = [
        before("NOW").await,
        before("NOW").await,
        before("2021-01-01").await,
        before("2021-01-01").await,
    ];
    assert_eq!(origins, [Origin::Load, Origin::Load, Origin::Load, Origin::Local]);
    for expected in [2, 3] {
        let ticket = site.local.query_scalar::<i64>("SELECT ticket()").ttl_only().fetch_one();
        assert_eq!(*ticket.await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_temporary_table_is_not_cached() {
    let site = Site::<Postgres>::new(EVENTS).await;
    let cache = larder_tests::world::World::<Postgres>::cache_at(&site.redis.url());
    let db = Db::new(site.database.pool(1).await, cache.build().await.unwrap()).await.unwrap();
    sqlx::raw_sql("CREATE TEMP TABLE scratch (id int8)").execute(db.pool()).await.unwrap();
    assert_uncached(&db, &[("SELECT id FROM scratch", "a temporary table")]).await;
}

#[tokio::test]
async fn on_mysql() {
    let more = "CREATE TABLE loose (id BIGINT) ENGINE = MyISAM;
        CREATE TABLE passes (until DATETIME, live BIGINT AS (/*M! until > now() AND */ 1) VIRTUAL);
        CREATE FUNCTION hidden() RETURNS BIGINT DETERMINISTIC RETURN (SELECT count(*) FROM events)";
    let site = Site::<MySql>::new(&format!("{EVENTS}; {more}")).await;
    let cases = [
        ("SELECT id FROM events WHERE at < NOW()", "`NOW`"),
        ("SELECT id FROM events WHERE at < UTC_TIMESTAMP", "clock"),
        ("SELECT id FROM events ORDER BY rand()", "`rand`"),
        ("SELECT id FROM events WHERE id <> @@max_connections", "session"),
        ("SELECT count(*) FROM mysql.time_zone", "a system table"),
        ("SELECT id FROM loose", "without transactions"),
        ("SELECT hidden()", "`hidden`"),
        ("SELECT id FROM events LOCK IN SHARE MODE", "not cached"),
    ];
    assert_uncached(&site.local, &cases).await;
    // MySQL itself allows no such column.
    if ask(&site.local, "SELECT count(*) FROM events WHERE version() LIKE '%MariaDB%'", &[]).await.0
        == [1]
    {
        assert_uncached(&site.local, &[("SELECT live FROM passes", "a virtual column")]).await;
    }
    let everyday = [
        "CONCAT(IFNULL(note, ''), DATE_FORMAT(at + INTERVAL 1 DAY, '%d'), LEFT(note, 1))",
        "(SELECT GROUP_CONCAT(DISTINCT note ORDER BY id SEPARATOR ',') FROM events)",
        "TIMESTAMPDIFF(DAY, at, '2021-01-01') + IF(id > 1, 1, 0) + (SELECT 1 FROM DUAL)",
    ];
    assert_cached(&site.local, &everyday).await;
}

#[tokio::test]
async fn on_sqlite() {
    let site =
        Site::<Sqlite>::new(&format!("{EVENTS}; CREATE VIRTUAL TABLE words USING fts5 (word)"))
            .await;
    let cases = [
        ("SELECT unixepoch()", "clock"),
        ("SELECT id FROM events WHERE at < datetime('now', '-1 day')", "clock"),
        ("SELECT unixepoch(note) FROM events", "text such as 'now'"),
        ("SELECT random()", "`random`"),
        ("SELECT total_changes()", "`total_changes`"),
        ("SELECT count(*) FROM sqlite_master", "not cached"),
        ("SELECT count(*) FROM pragma_table_list", "not cached"),
        ("SELECT count(*) FROM words", "virtual"),
    ];
    assert_uncached(&site.local, &cases).await;
    let everyday = [
        "strftime('%Y', at) || date(at, '+1 day') || ifnull(note, 'now') || e.rowid",
        "(SELECT group_concat(value) FROM json_each('[1]'))",
    ];
    assert_cached(&site.local, &everyday).await;
}
