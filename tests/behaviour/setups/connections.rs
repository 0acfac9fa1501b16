//! Rows that depend on the connection go to nobody else.

use larder::{Cx, Db, Dialect, Origin, Result};
use larder_tests::world::World;
use larder_tests::{Backend, Gate, Log, each_database, eventually};
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, MySql, Pool, Postgres, Sqlite};

use super::{Dial, Gauge, TABLES, gauge};
use crate::schemas::site::{Site, by_dialect};
use crate::shortcuts::traced;

larder::cache_key! {
    Summary -> Option<i64> = "setups:summary";
    Count -> i64 = "setups:count";
}

#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "secured_notes", invalidates(Count))]
struct Note {
    #[cache(id)]
    id: i64,
}

/// Every Postgres has this role, so no test need create one for the whole server.
const SECURED: &str = "
GRANT ALL ON ALL TABLES IN SCHEMA public TO pg_monitor;
ALTER TABLE gauges ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON gauges USING (id = current_setting('app.tenant')::bigint);";

async fn pool_after<DB: Backend>(url: &str, script: &str) -> Pool<DB> {
    let script = script.to_owned();
    let options = PoolOptions::<DB>::new().after_connect(move |connection, _| {
        let script = script.clone();
        Box::pin(async move { DB::run_script(connection, &script).await })
    });
    options.connect_with(DB::connect_options(url)).await.unwrap()
}

impl<DB: Backend + Dialect> Site<DB> {
    async fn node_after(&self, script: &str, single_tenant: bool) -> Db<DB> {
        let cache = World::<DB>::cache_at(&self.redis.url()).build().await.unwrap();
        let builder = Db::builder(pool_after(self.database.url(), script).await, cache);
        builder.single_tenant(single_tenant).outbox(false).build().await.unwrap()
    }
}

async fn tenant(site: &Site<Postgres>, id: i64, single_tenant: bool) -> Db<Postgres> {
    site.node_after(&format!("SET ROLE pg_monitor; SET app.tenant = {id}"), single_tenant).await
}

async fn summary(db: &Db<Postgres>) -> Option<i64> {
    *db.fetch(Summary, |cx| async move { gauge(&cx).await }).await.unwrap()
}

#[tokio::test]
async fn postgres_row_security_keeps_a_table_out_of_the_cache_and_says_why() {
    let indirect = "CREATE VIEW inner_view WITH (security_invoker) AS TABLE gauges;
        CREATE VIEW outer_view WITH (security_invoker) AS TABLE inner_view;
        CREATE FUNCTION own_id() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT min(id) FROM gauges';";
    let (site, log) =
        (Site::<Postgres>::new(&format!("{TABLES} {indirect} {SECURED}")).await, Log::warnings());
    // The table's owner sees every row, and caches them.
    assert_eq!((site.read(gauge).await, summary(&site.local).await), (Some(7), Some(7)));
    for (id, n) in [(1, Some(7)), (2, None)] {
        let db = tenant(&site, id, false).await;
        assert_eq!((gauge(&db).await.unwrap(), summary(&db).await), (n, n));
        for sql in ["SELECT id FROM gauges", "SELECT id FROM outer_view", "SELECT own_id()"] {
            assert_eq!(
                db.query_as::<(i64,)>(sql).ttl_only().fetch_one().await.unwrap().0,
                id,
                "{sql}"
            );
        }
        assert_eq!((db.stats().hits(), db.stats().uncertain), (0, 5));
        let explained = db.repo::<Gauge>().explain(1).await.unwrap();
        assert!(!explained.caching && explained.to_string().contains("row-level security"));
        assert_eq!(db.health().uncached_because, [explained.uncached_because.unwrap()]);
        assert_eq!(log.count("single_tenant"), id as usize);
        db.repo::<Dial>().get(1).await.unwrap();
        assert!(db.cached_only().repo::<Dial>().get(1).await.is_ok());
    }
}

#[tokio::test]
async fn postgres_a_value_built_on_secured_rows_is_not_shared_with_those_who_wait() {
    let site = Site::<Postgres>::new(&format!("{TABLES} {SECURED}")).await;
    let (db, gate) = (tenant(&site, 1, false).await, Gate::new());
    let read = |caller: i64| {
        let gate = gate.clone();
        let loader = move |cx: Cx<Postgres>| async move {
            gate.pass().await;
            Ok(gauge(&cx).await?.map(|_| caller))
        };
        db.fetch(Summary, loader)
    };
    // The second and third wait for the first, and then one of them would lead a load for both.
    let (first, second, third, ()) = tokio::join!(read(1), read(2), read(3), async {
        gate.reached().await;
        gate.open();
    });
    assert_eq!([first, second, third].map(|it| it.unwrap().unwrap()), [1, 2, 3]);
}

#[tokio::test]
async fn postgres_a_key_that_a_secured_model_declares_is_not_cached() {
    let notes = format!("{TABLES} {SECURED}").replace("gauges", "secured_notes");
    let site = Site::<Postgres>::new(&notes).await;
    for (id, count) in [(1, 1), (3, 0)] {
        let loader = |cx: Cx<Postgres>| async move {
            Ok(sqlx::query_scalar("SELECT count(*) FROM secured_notes")
                .fetch_one(cx.pool())
                .await?)
        };
        assert_eq!(*tenant(&site, id, false).await.fetch(Count, loader).await.unwrap(), count);
    }
}

#[tokio::test]
async fn postgres_a_query_that_reads_a_setting_itself_or_through_a_function_is_not_cached() {
    let view = "CREATE FUNCTION tenant() RETURNS bigint STABLE RETURN current_setting('app.tenant')::bigint;
        CREATE VIEW own AS SELECT tenant() AS id; GRANT ALL ON own TO pg_monitor";
    let site = Site::<Postgres>::new(view).await;
    for id in [1, 2] {
        let db = tenant(&site, id, false).await;
        for sql in ["SELECT id FROM own", "SELECT current_setting('app.tenant')::bigint"] {
            assert_eq!(db.query_as::<(i64,)>(sql).ttl_only().fetch_one().await.unwrap().0, id);
        }
    }
}

#[tokio::test]
async fn postgres_row_security_that_is_turned_on_later_is_noticed() {
    let site = Site::<Postgres>::new(&format!("{TABLES} GRANT ALL ON gauges TO pg_monitor")).await;
    let db = tenant(&site, 2, false).await;
    assert_eq!(summary(&db).await, Some(7));
    site.database.execute(SECURED).await;
    let is_told = || !db.health().uncached_because.is_empty();
    eventually("it is noticed", async || summary(&db).await.is_none() && is_told()).await;
}

#[tokio::test]
async fn postgres_a_single_tenant_caches_unless_a_policy_reads_another_table() {
    let site = Site::<Postgres>::new(&format!("{TABLES} {SECURED}")).await;
    let db = tenant(&site, 1, true).await;
    gauge(&db).await.unwrap();
    assert_eq!(traced(gauge(&db)).await.1, Origin::Local);
    site.database.execute("ALTER POLICY own ON gauges USING (id IN (SELECT id FROM dials))").await;
    let is_told = || db.health().uncached_because.concat().contains("functions of its policies");
    eventually("it is noticed", async || is_told()).await;
}

#[tokio::test]
async fn mysql_a_view_that_reads_the_sessions_user_is_not_cached() {
    let view = "CREATE VIEW own AS SELECT n FROM gauges WHERE USER() <> ''";
    let site = Site::<MySql>::new(&format!("{TABLES} {view}")).await;
    for _ in 0..2 {
        let query = site.local.query_as::<(i64,)>("SELECT n FROM own").depends_on::<Gauge>();
        assert_eq!(traced(query.fetch_one()).await.1, Origin::Load);
    }
    assert!(site.local.health().uncached_because[0].contains("`own`"));
}

each_database!(
    #[on(postgres, mysql)]
    mod other_schemas {
        async fn read(db: &Db<DB>) -> Result<[Option<i64>; 3]> {
            let query = db.query_as::<(i64,)>(AssertSqlSafe("SELECT n FROM gauges")).ttl_only();
            let key = db.fetch(Summary, |cx| async move { gauge(&cx).await });
            Ok([gauge(db).await?, Some(query.fetch_one().await?.0), *key.await?])
        }

        #[tokio::test]
        async fn nodes_that_resolve_names_differently_share_no_entry() {
            let site = Site::<DB>::new(TABLES).await;
            let other = larder_tests::TestDatabase::<DB>::new().await;
            let name = other.url().rsplit('/').next().unwrap().split('?').next().unwrap();
            let (create, enter) =
                (format!("CREATE SCHEMA {name}"), format!("SET search_path = {name}"));
            site.database.execute(by_dialect::<DB>(&create, "SELECT 1", "")).await;
            let enter = by_dialect::<DB>(&enter, &format!("USE {name}"), "").to_owned();
            site.database.execute(&format!("{enter}; {TABLES} UPDATE gauges SET n = 8")).await;

            assert_eq!(site.read(read).await, [Some(7); 3]);
            assert_eq!(read(&site.node_after(&enter, false).await).await.unwrap(), [Some(8); 3]);
            let alike = site.node_after(&enter, false).await;
            assert_eq!(read(&alike.cached_only()).await.unwrap(), [Some(8); 3]);
            assert_eq!(read(&site.remote.cached_only()).await.unwrap(), [Some(7); 3]);
        }
    }
);

#[tokio::test]
async fn a_handle_that_a_loader_clones_takes_its_reads_along_to_another_task() {
    let site = Site::<Sqlite>::new(TABLES).await;
    let read = async || {
        let db = site.local.clone();
        let loader = |_| async move {
            let db = db.clone();
            tokio::spawn(async move { gauge(&db).await }).await.unwrap()
        };
        let (value, origin) = traced(site.local.fetch(Summary, loader)).await;
        (*value.unwrap(), origin)
    };
    assert_eq!([read().await, read().await], [(Some(7), Origin::Load), (Some(7), Origin::Local)]);
    site.writer.repo::<Gauge>().modify(1, |gauge| gauge.n = 8).await.unwrap();
    assert_eq!(read().await.0, Some(8));
}
