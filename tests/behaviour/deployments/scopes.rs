//! Scopes stay apart, and leave nothing on a connection.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::future::join_all;
use larder::web::ResponseCacheLayer;
use larder::{Cache, Capture};
use larder_tests::world::{Product, World};
use larder_tests::{PgBouncer, each_database, eventually};
use sqlx::PgPool;
use tower::ServiceExt;

use super::*;
use crate::schemas::site::assert_refused;

larder::cache_key! { Sum -> i64 = "docs:sum"; }

async fn sum(db: &Db<Postgres>) -> Result<i64> {
    let own_sql = async |cx: larder::Cx<Postgres>| {
        Ok(sqlx::query_scalar("SELECT coalesce(sum(n), 0)::int8 FROM tenant_docs")
            .fetch_one(&cx)
            .await?)
    };
    Ok(*db.fetch(Sum, own_sql).await?)
}

#[tokio::test]
async fn each_scope_has_its_own_entries_and_a_write_in_one_invalidates_all() {
    let site = docs(BY_SETTING).await;
    let seen = async |scope: Scope| {
        site.read(async |db| {
            Ok((visible(&db.scoped(scope.clone())).await?, sum(&db.scoped(scope.clone())).await?))
        })
        .await
    };
    assert_eq!(seen(org("a")).await, (vec![1], 40));
    assert_eq!(seen(org("b")).await, (vec![2], 20));
    assert_eq!(seen(org("a'; RESET ROLE; --")).await, (vec![], 0));
    assert_eq!(seen(Scope::new()).await, (vec![1, 2], 60));

    site.writer.scoped(org("a")).repo::<Doc>().modify(1, |doc| doc.n = 11).await.unwrap();
    assert!(
        site.writer
            .scoped(org("b"))
            .repo::<Doc>()
            .modify(1, |doc| doc.n = 0)
            .await
            .unwrap_err()
            .is_not_found()
    );
    assert_eq!((seen(org("a")).await.1, seen(Scope::new()).await.1), (41, 61));
    // No indexed column changes, and yet the row joins another scope's list.
    site.writer.repo::<Doc>().modify(1, |doc| doc.org = "b".into()).await.unwrap();
    assert_eq!((seen(org("a")).await, seen(org("b")).await), ((vec![], 30), (vec![1, 2], 31)));

    let respelled = site.local.scoped(Scope::new().set(" App.Org", "b")).scoped(member());
    assert_eq!(origin(visible(&respelled)).await, Origin::Local);
    assert!(site.local.health().uncached_because.is_empty());
}

#[tokio::test]
async fn a_value_that_holds_another_scopes_rows_is_not_cached() {
    let site = docs(BY_SETTING).await;
    for outer in [site.local.clone(), site.local.scoped(org("c"))] {
        for (name, seen) in [("a", Some(10)), ("b", None)] {
            let loader = async move |cx: larder::Cx<Postgres>| {
                Ok(n(&cx.scoped(org(name)), 1).await?.unwrap_or(-1))
            };
            assert_eq!(*outer.fetch(Sum, loader).await.unwrap(), seen.unwrap_or(-1));
        }
    }
}

#[tokio::test]
async fn a_response_is_cached_in_the_scope_of_its_request() {
    let site = docs(BY_SETTING).await;
    let db = site.local.clone();
    let handler = async move |Extension(scope): Extension<Scope>| {
        format!("{:?}", visible(&db.scoped(scope)).await.unwrap())
    };
    let router = Router::new()
        .route("/", get(handler).layer(ResponseCacheLayer::new(&site.local, "docs").per_scope()));
    for (name, body, status) in
        [("a", "[1]", "miss"), ("b", "[2]", "miss"), ("a", "[1]", "hit"), ("b", "[2]", "hit")]
    {
        let request =
            Request::builder().extension(org(name)).header("cookie", "session").body(Body::empty());
        let (head, bytes) = router.clone().oneshot(request.unwrap()).await.unwrap().into_parts();
        assert_eq!(to_bytes(bytes, 100).await.unwrap(), body);
        assert!(head.headers["cache-status"].to_str().unwrap().contains(status));
    }
}

#[tokio::test]
async fn a_transaction_keeps_its_role_to_the_end_and_buffers_nothing() {
    let deferred = "CREATE TABLE tenant_log (who TEXT); GRANT ALL ON tenant_log TO PUBLIC;
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO tenant_log VALUES (current_user); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER note AFTER UPDATE ON tenant_docs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();";
    let site = docs(&format!("{deferred} {BY_SETTING}")).await;
    Capture::new().model::<Doc>().install(site.writer.pool()).await.unwrap();
    let (a, b) = (site.writer.scoped(org("a")), site.writer.scoped(org("b")));
    write(&a, "UPDATE tenant_docs SET n = n + 1").await;
    let mut adopted = b.adopt(site.writer.pool().begin().await.unwrap()).await.unwrap();
    sqlx::query("UPDATE tenant_docs SET n = n + 2").execute(&mut *adopted).await.unwrap();
    adopted.commit().await.unwrap();
    assert_eq!(sum(&site.local).await.unwrap(), 64);

    a.repo::<Doc>().add_views(1, 5).await.unwrap();
    assert!(b.repo::<Doc>().add_views(1, 5).await.unwrap_err().is_not_found());
    let views = async |db: &Db<Postgres>| db.repo::<Doc>().views_with_pending(1).await.unwrap();
    assert_eq!(
        (views(&a).await, views(&b).await, site.writer.health().buffered_rows),
        (Some(5), None, 0)
    );
    let who = sqlx::query_scalar::<_, String>("SELECT DISTINCT who FROM tenant_log");
    assert_eq!(who.fetch_all(site.writer.pool()).await.unwrap(), ["larder_member"]);
}

#[tokio::test]
async fn a_scope_that_cannot_hold_is_refused_by_name() {
    let site = docs(BY_SETTING).await;
    for (scope, cause) in [
        (Scope::new().role("none"), "`none`"),
        (Scope::new().role("nobody_at_all"), "nobody_at_all"),
        (org("a").set("session_authorization", "postgres"), "session_authorization"),
        (org("a").set("tenant", "a"), "tenant"),
    ] {
        let db = site.local.scoped(scope);
        assert!(n(&db, 1).await.unwrap_err().to_string().contains(cause));
        assert!(db.begin().await.unwrap_err().to_string().contains(cause));
    }
    assert_refused(
        n(&site.local.scoped(org("a").set("larder.captured", "")), 1).await,
        "larder.captured",
    );
    assert!(!format!("{:?}", org("secret")).contains("secret"));
}

const TENANTS: i64 = 40;

/// Tenant `t` owns the document `100 + t`. Half of all calls are dropped at some await.
async fn many_tenants(site: &Site<Postgres>, pool: PgPool) {
    let rows = "INSERT INTO tenant_docs SELECT 100 + t, 7, t, t FROM generate_series(0, 39) t";
    site.database.execute(rows).await;
    let db = World::node_on(pool.clone(), World::<Postgres>::cache_at(&site.redis.url())).await;
    let call = async |tenant: i64, kind: u8| {
        let db = db.scoped(org(tenant));
        let db = if kind >= 5 { db.bypass() } else { db };
        let docs = db.repo::<Doc>();
        let seen = match kind % 5 {
            0 => Vec::from_iter(
                docs.get_many(100..100 + TENANTS).await?.into_iter().flatten().map(|it| it.id),
            ),
            1 => crate::schemas::site::ids(&docs.by_folder(7).await?),
            2 => db
                .query_scalar::<i64>("SELECT id FROM tenant_docs WHERE id >= 100")
                .fetch_all()
                .await?
                .to_vec(),
            3 => vec![100 + sum(&db).await?],
            _ => {
                let mut tx = db.begin().await?;
                let touch =
                    sqlx::query_scalar("UPDATE tenant_docs SET views = views + 1 RETURNING id");
                let touched = touch.fetch_all(&mut tx).await?;
                tx.commit().await.map(|_| touched)?
            }
        };
        assert_eq!(seen, [100 + tenant]);
        Result::<()>::Ok(())
    };
    let is_clean = "SELECT current_user = session_user AND coalesce(current_setting('app.org', true), '') = ''";
    let visitor = async |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..60 {
            let tenant = random.i64(0..TENANTS) % if random.bool() { 3 } else { TENANTS };
            let mut call = Box::pin(call(tenant, random.u8(..10)));
            let mut polls = if random.bool() { random.usize(1..12) } else { usize::MAX };
            let cut = std::future::poll_fn(|task| {
                polls -= 1;
                if polls == 0 { std::task::Poll::Ready(Ok(())) } else { call.as_mut().poll(task) }
            });
            tokio::time::timeout(Duration::from_secs(60), cut).await.unwrap().unwrap();
            drop(call);
            assert!(sqlx::query_scalar::<_, bool>(is_clean).fetch_one(&pool).await.unwrap());
        }
    };
    join_all((0..8).map(visitor)).await;
    assert_eq!(db.stats().uncertain, 0);
    eventually("reads hit", async || origin(call(0, 1)).await == Origin::Local).await;
}

#[tokio::test]
async fn many_tenants_on_a_pool_of_two_never_see_anothers_row() {
    let site = docs(BY_SETTING).await;
    many_tenants(&site, site.database.pool(2).await).await;
}

#[tokio::test]
async fn nor_do_they_behind_a_pooler_in_transaction_mode() {
    let site = docs(BY_SETTING).await;
    let pooler = PgBouncer::with_settings(&site.database, "default_pool_size = 2").await;
    many_tenants(&site, pooler.pool(4).await).await;
}

#[tokio::test]
async fn ten_thousand_scopes_stay_within_the_local_tier() {
    let world = World::<sqlx::Sqlite>::new().await;
    let db = world
        .node_with(Cache::builder("test").local_capacity(1 << 20).max_value_size(1 << 10))
        .await;
    for tenant in 0..10_000 {
        db.scoped(org(tenant)).fetch(Sum, async move |_| Ok(tenant)).await.unwrap();
    }
    assert_eq!(db.stats().loads, 10_000);
    assert!(db.health().local_bytes <= 1 << 20);
}

each_database!(
    #[on(mysql, sqlite)]
    mod elsewhere {
        #[tokio::test]
        async fn a_scope_keeps_entries_apart() {
            let world = World::<DB>::new().await;
            let db = world.node().await;
            let [a, b] = ["a", "b"].map(|name| db.scoped(org(name)).repo::<Product>());
            let origins = [origin(a.get(1)).await, origin(b.get(1)).await, origin(a.get(1)).await];
            assert_eq!(origins, [Origin::Load, Origin::Load, Origin::Local]);
            b.modify(1, |product| product.price = 1).await.unwrap();
            assert_eq!(a.get(1).await.unwrap().unwrap().price, 1);
        }
    }
);

#[tokio::test]
async fn a_loader_that_opens_a_scoped_transaction_is_not_cached_for_others() {
    larder::cache_key! { First -> i64 = "tenant:first"; }
    let site = docs(BY_SETTING).await;
    for (name, expected) in [("a", 1), ("b", 2)] {
        let loader = async move |cx: larder::Cx<Postgres>| {
            let mut tx = cx.scoped(org(name)).begin().await?;
            Ok(sqlx::query_scalar("SELECT min(id) FROM tenant_docs").fetch_one(&mut tx).await?)
        };
        assert_eq!(*site.local.fetch(First, loader).await.unwrap(), expected);
    }
}
